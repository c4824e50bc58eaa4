// Uses one part of HIP, named by the argument, and checks the results against the host.
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <map>
#include <string>

#include "../../../../examples/example.h"

#define REQUIRE(condition) expect_equal(#condition, 0, bool(condition), true)

extern "C" __global__ void affine(int* values, int count, int factor, int addend) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) values[i] = values[i] * factor + addend;
}

template <int Words>
__host__ __device__ int walk(int seed) {
  volatile int table[Words];
  for (int i = 0; i < Words; ++i) table[i] = i * seed;
  int at = seed;
  for (int step = 0; step < 8; ++step) at = table[at % Words] + step;
  return at;
}

template <int Words>
__global__ void private_walk(int* out) {
  out[threadIdx.x] = walk<Words>(threadIdx.x);
}

// Says that it runs in flags[0], and waits for flags[1].
extern "C" __global__ void spin(int* flags) {
  __atomic_store_n(&flags[0], 1, __ATOMIC_RELEASE);
  while (__atomic_load_n(&flags[1], __ATOMIC_ACQUIRE) == 0) {
  }
}

extern "C" __global__ void greet(int base) { printf("lane %d says %d\n", int(threadIdx.x), base + int(threadIdx.x)); }

__global__ void poke(int* place, int value) { *place = value; }

extern "C" __global__ void garbled() { asm volatile(".long 0xbfff0000"); }

static void apply(int* values, int count, int factor, int addend, hipStream_t stream = nullptr) {
  affine<<<(count + 63) / 64, 64, 0, stream>>>(values, count, factor, addend);
  launched();
}

static std::vector<int> numbers(int count) {
  std::vector<int> values(count);
  for (int i = 0; i < count; ++i) values[i] = scramble(i, 1, 1000);
  return values;
}

static void expect_affine(const int* values, int count, int factor, int addend) {
  for (int i = 0; i < count; ++i) expect_equal("values", i, values[i], scramble(i, 1, 1000) * factor + addend);
}

static int* pinned(int count) {
  int* values;
  CHECK(hipHostMalloc(&values, count * sizeof(int), hipHostMallocCoherent));
  memset(values, 0, count * sizeof(int));
  return values;
}

static hipStream_t new_stream() {
  hipStream_t stream;
  CHECK(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking));
  return stream;
}

static void start_spinning(int* flags, hipStream_t stream) {
  int* on_device;
  CHECK(hipHostGetDevicePointer((void**)&on_device, flags, 0));
  spin<<<1, 1, 0, stream>>>(on_device);
  launched();
  while (__atomic_load_n(&flags[0], __ATOMIC_ACQUIRE) == 0) usleep(100);
}

static void round_trip(int count = 1000) {
  auto values = numbers(count);
  DeviceArray<int> device(count);
  device.upload(values);
  apply(device.data, count, 3, 1);
  device.download(values);
  expect_affine(values.data(), count, 3, 1);
}

template <int Words>
static void scratch_of() {
  std::vector<int> out(64);
  DeviceArray<int> device(64);
  private_walk<Words><<<1, 64>>>(device.data);
  launched();
  device.download(out);
  for (int i = 0; i < 64; ++i) expect_equal("walk", i, out[i], walk<Words>(i));
}

// The third size is beyond what the runtime lets a queue keep, so it is lent and taken back.
static void scratch() {
  scratch_of<40>();
  scratch_of<300>();
  scratch_of<6000>();
  scratch_of<6000>();
  scratch_of<40>();
}

static void device_printf() {
  greet<<<1, 3>>>(40);
  launched();
  CHECK(hipDeviceSynchronize());
}

static void graphs() {
  const int count = 100, nodes = 20, replays = 100;
  int* values = pinned(count);
  memcpy(values, numbers(count).data(), count * sizeof(int));
  hipStream_t stream = new_stream();
  hipGraph_t graph;
  hipGraphExec_t replay;
  CHECK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
  for (int node = 1; node <= nodes; ++node) affine<<<2, 64, 0, stream>>>(values, count, 1, node);
  CHECK(hipStreamEndCapture(stream, &graph));
  CHECK(hipGraphInstantiate(&replay, graph, nullptr, nullptr, 0));
  for (int i = 0; i < replays; ++i) CHECK(hipGraphLaunch(replay, stream));
  kernels_launched += nodes * replays;
  CHECK(hipStreamSynchronize(stream));
  expect_affine(values, count, 1, replays * nodes * (nodes + 1) / 2);
}

static void copies() {
  // Several megabytes, so that the runtime pins the vector and a copy takes several turns.
  const int count = 1500001;
  auto values = numbers(count);
  DeviceArray<int> first(count), second(count);
  first.upload(values);
  CHECK(hipMemcpy(second.data, first.data, first.bytes, hipMemcpyDeviceToDevice));
  CHECK(hipMemset((char*)second.data + 5, 0x5a, 1002));
  memset((char*)values.data() + 5, 0x5a, 1002);

  // A rectangle goes from pinned memory to the device, moves there, and comes back.
  const int width = 13, height = 7, host_pitch = 20, pitch = 64;
  int *source = pinned(host_pitch * height), *back = pinned(host_pitch * height);
  for (int i = 0; i < host_pitch * height; ++i) source[i] = -i;
  auto rectangle = [&](int* to, int to_pitch, int* from, int from_pitch, hipMemcpyKind kind) {
    CHECK(hipMemcpy2D(to, to_pitch * 4, from, from_pitch * 4, width * 4, height, kind));
  };
  rectangle(first.data + 3, pitch, source + 1, host_pitch, hipMemcpyHostToDevice);
  rectangle(second.data + 1001, pitch, first.data + 3, pitch, hipMemcpyDeviceToDevice);
  rectangle(back + 2, host_pitch, second.data + 1001, pitch, hipMemcpyDeviceToHost);
  for (int y = 0; y < height; ++y) {
    memcpy(&values[1001 + y * pitch], &source[1 + y * host_pitch], width * 4);
    for (int x = 0; x < host_pitch; ++x) {
      int at = y * host_pitch + x;
      expect_equal("back", at, back[at], x >= 2 && x < 2 + width ? source[at - 1] : 0);
    }
  }

  std::vector<int> result(count);
  second.download(result);
  for (int i = 0; i < count; ++i) expect_equal("result", i, result[i], values[i]);
}

static void host_memory() {
  const int count = 5000;
  int *alias, *managed;
  CHECK(hipMallocManaged(&managed, count * sizeof(int)));
  memcpy(managed, numbers(count).data(), count * sizeof(int));
  CHECK(hipMemPrefetchAsync(managed, count * sizeof(int), 0, nullptr));
  apply(managed, count, 2, 5);
  CHECK(hipDeviceSynchronize());
  expect_affine(managed, count, 2, 5);
  CHECK(hipFree(managed));

  auto values = numbers(count);
  CHECK(hipHostRegister(values.data(), count * sizeof(int), hipHostRegisterMapped));
  CHECK(hipHostGetDevicePointer((void**)&alias, values.data(), 0));
  apply(alias, count, 7, 2);
  CHECK(hipDeviceSynchronize());
  CHECK(hipHostUnregister(values.data()));
  expect_affine(values.data(), count, 7, 2);
}

// One stream spins and a second waits for it. Only a third can set them free.
static void waits() {
  const int count = 200;
  int *flags = pinned(2), *values = pinned(count);
  memcpy(values, numbers(count).data(), count * sizeof(int));
  hipStream_t first = new_stream(), second = new_stream(), third = new_stream();
  hipEvent_t before, after;
  CHECK(hipEventCreate(&before));
  CHECK(hipEventCreate(&after));

  auto now = std::chrono::steady_clock::now;
  auto outer = now();
  CHECK(hipEventRecord(before, first));
  start_spinning(flags, first);
  auto inner = now();
  apply(values, count, 2, 0, first);
  CHECK(hipEventRecord(after, first));
  CHECK(hipStreamWaitEvent(second, after, 0));
  apply(values, count, 1, 9, second);
  REQUIRE(hipStreamQuery(second) == hipErrorNotReady);
  (void)hipGetLastError();
  usleep(20000);
  std::chrono::duration<float, std::milli> least = now() - inner;
  poke<<<1, 1, 0, third>>>(&flags[1], 1);
  launched();
  CHECK(hipStreamSynchronize(second));
  CHECK(hipEventSynchronize(after));
  std::chrono::duration<float, std::milli> most = now() - outer;
  expect_affine(values, count, 2, 9);

  // The margin is for the host's clock, which may be slewed while the GPU's is not.
  float elapsed;
  CHECK(hipEventElapsedTime(&elapsed, before, after));
  REQUIRE(elapsed >= 0.99f * least.count() && elapsed <= 1.01f * most.count());
}

// Hands an array from each GPU to the next, which adds to it.
static void every_gpu() {
  const int count = 1000;
  int gpus, *previous = nullptr;
  CHECK(hipGetDeviceCount(&gpus));
  auto values = numbers(count);
  for (int gpu = 0; gpu < gpus; ++gpu) {
    hipDeviceProp_t properties;
    CHECK(hipGetDeviceProperties(&properties, gpu));
    printf("GPU %d is %.6s\n", gpu, properties.gcnArchName);
    int* device;
    CHECK(hipSetDevice(gpu));
    CHECK(hipMalloc(&device, count * sizeof(int)));
    CHECK(hipMemcpy(device, previous ? previous : values.data(), count * sizeof(int), hipMemcpyDefault));
    apply(device, count, 1, gpu + 1);
    CHECK(hipDeviceSynchronize());
    previous = device;
  }
  CHECK(hipMemcpy(values.data(), previous, count * sizeof(int), hipMemcpyDeviceToHost));
  expect_affine(values.data(), count, 1, gpus * (gpus + 1) / 2);
}

static void in_child(void (*body)()) {
  int status;
  pid_t child = fork();
  if (child == 0) body(), _exit(0);
  REQUIRE(waitpid(child, &status, 0) == child && status == 0);
}

// One child uses the GPU before its parent has. The others leave while their parent's GPU is busy.
static void forks() {
  in_child([] { round_trip(); });
  int* flags = pinned(2);
  start_spinning(flags, new_stream());
  for (int i = 0; i < 20; ++i) {
    in_child([] {
      munmap(mmap(nullptr, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 4096);
      REQUIRE(fopen("/dev/kfd", "r+") != nullptr);
    });
  }
  __atomic_store_n(&flags[1], 1, __ATOMIC_RELEASE);
  round_trip();
  CHECK(hipDeviceSynchronize());
}

static void too_much_memory() {
  void* block;
  REQUIRE(hipMalloc(&block, 17ull << 30) == hipErrorOutOfMemory);
  (void)hipGetLastError();
  for (int i = 0; i < 3; ++i) {
    CHECK(hipMalloc(&block, 10ull << 30));
    CHECK(hipFree(block));
  }
  round_trip();
}

static void stray_address() {
  poke<<<1, 1>>>((int*)0x123450, 1);
  CHECK(hipDeviceSynchronize());
}

static void unknown_instruction() {
  garbled<<<1, 1>>>();
  CHECK(hipDeviceSynchronize());
}

static void unmapped_under_a_kernel() {
  int* flags = (int*)mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(hipHostRegister(flags, 4096, hipHostRegisterMapped));
  start_spinning(flags, nullptr);
  munmap(flags, 4096);
  CHECK(hipDeviceSynchronize());
}

int main(int, char** argv) {
#define CASE(name) {#name, name}
  const std::map<std::string, void (*)()> cases = {
      CASE(scratch), CASE(device_printf), CASE(graphs), CASE(copies), CASE(host_memory),
      CASE(waits), CASE(every_gpu), CASE(forks), CASE(too_much_memory), CASE(stray_address),
      CASE(unknown_instruction), CASE(unmapped_under_a_kernel),
  };
  cases.at(argv[1])();
  printf("PASS: launched %ld kernels\n", kernels_launched);
}
