// Uses one service that kernels get from the runtime and the driver, named by the argument.
#include <cassert>
#include <map>
#include <string>

#include "../../../../examples/example.h"

#include <hip/hip_cooperative_groups.h>

#define REQUIRE(condition) expect_equal(#condition, 0, bool(condition), true)

static void finish() {
  launched();
  CHECK(hipDeviceSynchronize());
}

__global__ void report() {
  const int id = blockIdx.x * blockDim.x + threadIdx.x;
  if (id % 50 == 0) printf("%s %04d %.2f %lld\n", "item", id, id / 4.0, id * 10000000000ll);
}

// More waves print than the GPU has room for at once.
static void many_printfs() {
  report<<<150, 64>>>();
  finish();
}

__global__ void insist(unsigned culprit) { assert(blockIdx.x * blockDim.x + threadIdx.x != culprit); }

static void assertions() {
  insist<<<3, 64>>>(1000);
  finish();
  puts("the first holds");
  fflush(stdout);
  insist<<<3, 64>>>(130);
  finish();
}

__host__ __device__ int words_of(int id) { return 1 + id * id % 1500; }

__global__ void take(int** blocks) {
  const int id = blockIdx.x * blockDim.x + threadIdx.x;
  int* block = blocks[id] = static_cast<int*>(malloc(words_of(id) * sizeof(int)));
  for (int i = 0; block && i < words_of(id); ++i) block[i] = id;
}

__global__ void give_back(int** blocks, int* sums) {
  const int id = blockIdx.x * blockDim.x + threadIdx.x;
  sums[id] = blocks[id] ? 0 : -1;
  for (int i = 0; blocks[id] && i < words_of(id); ++i) sums[id] += blocks[id][i];
  free(blocks[id]);
}

// Blocks of many sizes outlive their kernel, and would spoil each other's sums if they overlapped.
static void device_malloc() {
  const int count = 128;
  DeviceArray<int*> blocks(count);
  DeviceArray<int> device(count);
  std::vector<int> sums(count);
  for (int round = 0; round < 2; ++round) {
    take<<<count / 64, 64>>>(blocks.data);
    finish();
    give_back<<<count / 64, 64>>>(blocks.data, device.data);
    finish();
    device.download(sums);
    for (int id = 0; id < count; ++id) expect_equal("sums", id, sums[id], id * words_of(id));
  }
}

// In each step a work-item reads what one in the next workgroup wrote in the last.
__global__ void pass_along(unsigned* from, unsigned* to, int steps) {
  const unsigned id = blockIdx.x * blockDim.x + threadIdx.x, count = gridDim.x * blockDim.x;
  for (int step = 0; step < steps; ++step) {
    to[id] = 3 * from[(id + blockDim.x + 1) % count] + step;
    cooperative_groups::this_grid().sync();
    unsigned* done = from;
    from = to, to = done;
  }
}

// The grids are the largest that the runtime allows, a small one, and a single workgroup.
static void grid_sync() {
  int block = 128, steps = 6, per_unit, units;
  CHECK(hipOccupancyMaxActiveBlocksPerMultiprocessor(&per_unit, pass_along, block, 0));
  CHECK(hipDeviceGetAttribute(&units, hipDeviceAttributeMultiprocessorCount, 0));
  for (int groups : {per_unit * units, 3, 1}) {
    const int count = groups * block;
    std::vector<unsigned> values(count), next(count), result(count);
    for (int i = 0; i < count; ++i) values[i] = scramble(i, groups, 1000);
    DeviceArray<unsigned> first(count), second(count);
    first.upload(values);
    void* arguments[] = {&first.data, &second.data, &steps};
    CHECK(hipLaunchCooperativeKernel(pass_along, groups, block, arguments, 0, nullptr));
    finish();
    first.download(result);
    for (int step = 0; step < steps; ++step, values.swap(next)) {
      for (int i = 0; i < count; ++i) next[i] = 3 * values[(i + block + 1) % count] + step;
    }
    for (int i = 0; i < count; ++i) expect_equal("result", i, result[i], values[i]);
  }
}

static void grid_sync_in_a_plain_launch() {
  DeviceArray<unsigned> first(128), second(128);
  pass_along<<<2, 64>>>(first.data, second.data, 1);
  finish();
}

__global__ void number(int* out, int first) { out[threadIdx.x] = first + threadIdx.x; }

static void write_numbers(void* place, int first, hipStream_t stream = nullptr) {
  number<<<1, 256, 0, stream>>>(static_cast<int*>(place), first);
  launched();
}

static void expect_numbers(const void* place, int first, int count = 256) {
  std::vector<int> values(count);
  CHECK(hipMemcpy(values.data(), place, count * sizeof(int), hipMemcpyDeviceToHost));
  for (int i = 0; i < count; ++i) expect_equal("values", i, values[i], first + i);
}

static void pooled_and_managed_memory() {
  hipStream_t stream;
  CHECK(hipStreamCreate(&stream));
  for (size_t bytes : {1 << 10, 100 << 20, 1 << 20}) {
    char* block;
    CHECK(hipMallocAsync(&block, bytes, stream));
    write_numbers(block + bytes - 1024, bytes, stream);
    expect_numbers(block + bytes - 1024, bytes);
    CHECK(hipFreeAsync(block, stream));
  }

  int* managed;
  CHECK(hipMallocManaged(&managed, 1024));
  write_numbers(managed, 5, stream);
  CHECK(hipStreamSynchronize(stream));
  for (int i = 0; i < 256; ++i) expect_equal("managed", i, managed[i], 5 + i);
  CHECK(hipFree(managed));
}

constexpr size_t piece = 2 << 20;

static char* reserve(size_t bytes) {
  void* addresses;
  CHECK(hipMemAddressReserve(&addresses, bytes, 0, nullptr, 0));
  return static_cast<char*>(addresses);
}

// The runtime is HIP 6 or later, but the headers may be HIP 5's, whose structures differ.
static hipError_t create(hipMemGenericAllocationHandle_t* handle, size_t bytes) {
  int properties[8] = {hipMemAllocationTypePinned, hipMemHandleTypeNone, hipMemLocationTypeDevice, 0};
  return hipMemCreate(handle, bytes, reinterpret_cast<hipMemAllocationProp*>(properties), 0);
}

static void map(char* address, hipMemGenericAllocationHandle_t handle) {
  CHECK(hipMemMap(address, piece, 0, handle, 0));
  int access[] = {hipMemLocationTypeDevice, 0, hipMemAccessFlagsProtReadWrite};
  CHECK(hipMemSetAccess(address, piece, reinterpret_cast<hipMemAccessDesc*>(access), 1));
}

// Two buffers lie side by side, and then change places.
static void virtual_memory() {
  hipMemGenericAllocationHandle_t low, high;
  CHECK(create(&low, piece));
  CHECK(create(&high, piece));
  char *start = reserve(2 * piece), *middle = start + piece;
  map(start, low);
  map(middle, high);
  write_numbers(middle - 512, 7000);
  expect_numbers(middle - 512, 7000, 128);
  expect_numbers(middle, 7128, 128);
  CHECK(hipMemUnmap(start, piece));
  CHECK(hipMemUnmap(middle, piece));
  CHECK(hipMemAddressFree(start, 2 * piece));

  start = reserve(2 * piece), middle = start + piece;
  map(start, high);
  map(middle, low);
  expect_numbers(middle + piece - 512, 7000, 128);
  expect_numbers(start, 7128, 128);

  // Buffers count as device memory until they are released.
  for (int i = 0; i < 3; ++i) {
    hipMemGenericAllocationHandle_t most, too_much;
    CHECK(create(&most, 10ull << 30));
    REQUIRE(create(&too_much, 10ull << 30) == hipErrorOutOfMemory);
    CHECK(hipMemRelease(most));
  }
}

static void unmapped_virtual_memory() {
  hipMemGenericAllocationHandle_t handle;
  CHECK(create(&handle, piece));
  char* start = reserve(piece);
  map(start, handle);
  CHECK(hipMemUnmap(start, piece));
  write_numbers(start, 0);
  CHECK(hipDeviceSynchronize());
}

__global__ void fill_lds(unsigned* sum, unsigned words) {
  extern __shared__ unsigned table[];
  for (unsigned i = threadIdx.x; i < words; i += blockDim.x) table[i] = i;
  __syncthreads();
  for (unsigned i = threadIdx.x; i < words; i += blockDim.x) atomicAdd(sum, table[words - 1 - i]);
}

static void all_of_lds() {
  hipDeviceProp_t properties;
  CHECK(hipGetDeviceProperties(&properties, 0));
  const size_t bytes = properties.sharedMemPerBlock, words = bytes / 4;
  printf("%.6s %zu\n", properties.gcnArchName, bytes >> 10);
  std::vector<unsigned> sum(1);
  DeviceArray<unsigned> device(1);
  device.upload(sum);
  fill_lds<<<1, 256, bytes>>>(device.data, words);
  finish();
  device.download(sum);
  expect_equal("sum", 0, sum[0], words * (words - 1) / 2);
}

// Uses many workgroups and `printf`, and then waits for a line.
static void idle() {
  report<<<40, 64>>>();
  finish();
  puts("idle");
  fflush(stdout);
  getchar();
}

int main(int, char** argv) {
#define CASE(name) {#name, name}
  const std::map<std::string, void (*)()> cases = {
      CASE(many_printfs), CASE(assertions), CASE(device_malloc), CASE(grid_sync),
      CASE(grid_sync_in_a_plain_launch), CASE(pooled_and_managed_memory), CASE(virtual_memory),
      CASE(unmapped_virtual_memory), CASE(all_of_lds), CASE(idle),
  };
  cases.at(argv[1])();
  printf("PASS: launched %ld kernels\n", kernels_launched);
}
