// Uses one feature of HIP for each line of its input, and answers with `done`. Any wrong result
// ends it with status 1.
#include <hip/hip_runtime.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <string>

#define EXPECT(condition) ((condition) ? (void)0 : fail(#condition, __LINE__))
#define CHECK(call) EXPECT((call) == hipSuccess)

[[noreturn]] void fail(const char* what, int line) {
  fprintf(stderr, "FAIL: line %d: %s\n", line, what);
  _exit(1);
}

unsigned long now() {
  timespec time;
  clock_gettime(CLOCK_BOOTTIME, &time);
  return time.tv_sec * 1000000000ul + time.tv_nsec;
}

__global__ void count(unsigned* counter) {
  if (threadIdx.x == 0) atomicAdd(counter, 1u);
}

__global__ void hold(volatile unsigned* state) {
  *state = 1;
  while (*state == 1) __builtin_amdgcn_s_sleep(64);
}

const size_t ROOM = 1 << 20;
hipStream_t stream;
unsigned* counter;
// In the order of these letters: pageable, pinned, a second pinned, two on GPU 0, one on GPU 1.
const char PLACES[] = "hpqdeo";
char* buffers[6];

char* buffer(char letter) { return buffers[strchr(PLACES, letter) - PLACES]; }

void set_up() {
  int gpus;
  CHECK(hipGetDeviceCount(&gpus));
  CHECK(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking));
  CHECK(hipHostMalloc(&counter, sizeof *counter));
  buffers[0] = (char*)calloc(ROOM, 1);
  for (int i : {1, 2}) CHECK(hipHostMalloc(&buffers[i], ROOM));
  for (int i : {3, 4}) CHECK(hipMalloc(&buffers[i], ROOM));
  if (gpus > 1) {
    CHECK(hipDeviceEnablePeerAccess(1, 0));
    CHECK(hipSetDevice(1));
    CHECK(hipDeviceEnablePeerAccess(0, 0));
    CHECK(hipMalloc(&buffers[5], ROOM));
    CHECK(hipSetDevice(0));
  }
}

template <typename Capture>
void replay(long times, Capture capture) {
  hipGraph_t graph;
  hipGraphExec_t executable;
  CHECK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
  capture();
  CHECK(hipStreamEndCapture(stream, &graph));
  CHECK(hipGraphInstantiate(&executable, graph, nullptr, nullptr, 0));
  for (long i = 0; i < times; ++i) CHECK(hipGraphLaunch(executable, stream));
  CHECK(hipStreamSynchronize(stream));
  CHECK(hipGraphExecDestroy(executable));
  CHECK(hipGraphDestroy(graph));
}

// Holds the GPU until the host has seen the kernel start, and `milliseconds` more.
void keep_busy(long milliseconds) {
  volatile unsigned* state = counter;
  while (*state != 1) usleep(100);
  usleep(milliseconds * 1000);
  *state = 0;
  CHECK(hipStreamSynchronize(stream));
}

// Loads the code object in `path`, runs the kernel that `path`.name names, and unloads it.
void run_module(const std::string& path) {
  static char name[1 << 16];
  FILE* file = fopen((path + ".name").c_str(), "r");
  name[fread(name, 1, sizeof name - 1, file)] = 0;
  fclose(file);
  hipModule_t module;
  hipFunction_t function;
  void* arguments[] = {&counter};
  CHECK(hipModuleLoad(&module, path.c_str()));
  CHECK(hipModuleGetFunction(&function, module, name));
  CHECK(hipModuleLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, arguments, nullptr));
  CHECK(hipStreamSynchronize(stream));
  EXPECT(*counter == 1);
  CHECK(hipModuleUnload(module));
}

int main() {
  setvbuf(stdout, nullptr, _IOLBF, 0);
  setvbuf(stdin, nullptr, _IONBF, 0);
  set_up();
  printf("ready %d\n", getpid());
  for (char line[4096]; fgets(line, sizeof line, stdin);) {
    char word[32] = "", text[4096] = "";
    long a = 0, b = 0;
    sscanf(line, "%31s %ld %ld %4095s", word, &a, &b, text);
    const std::string command = word;
    *counter = 0;
    // A command may answer with two numbers of its own.
    unsigned long first = now(), second = 0;
    if (command == "arguments") {
      EXPECT(hipSetDevice(-3) == hipErrorInvalidDevice);
      EXPECT(hipGetLastError() == hipErrorInvalidDevice);
      count<<<dim3(5, 3, 2), dim3(8, 1, 1), 128, stream>>>(counter);
      hipEvent_t event;
      CHECK(hipEventCreateWithFlags(&event, hipEventDisableTiming));
      CHECK(hipEventRecord(event, stream));
      CHECK(hipEventSynchronize(event));
      EXPECT(*counter == 30);
      first = (unsigned long)stream, second = (unsigned long)event;
    } else if (command == "graph") {
      // Node n has workgroups of n work-items.
      replay(b, [&] {
        for (long node = 1; node <= a; ++node) count<<<1, node, 0, stream>>>(counter);
      });
      EXPECT(*counter == a * b);
    } else if (command == "mixed-graph") {
      replay(b, [&] {
        count<<<1, 1, 0, stream>>>(counter);
        CHECK(hipMemsetAsync(buffer('d'), 7, a, stream));
        CHECK(hipMemcpyAsync(buffer('e'), buffer('d'), a, hipMemcpyDeviceToDevice, stream));
        count<<<1, 1, 0, stream>>>(counter);
      });
      EXPECT(*counter == 2 * b);
    } else if (command == "copy") {
      CHECK(hipMemcpyAsync(buffer(text[1]) + b, buffer(text[0]) + b, a, hipMemcpyDefault, stream));
      CHECK(hipStreamSynchronize(stream));
    } else if (command == "copy-2d") {
      CHECK(hipMemcpy2DAsync(buffer('e'), 1024, buffer('d'), 512, a, b, hipMemcpyDeviceToDevice, stream));
      CHECK(hipStreamSynchronize(stream));
    } else if (command == "fill") {
      CHECK(hipMemsetAsync(buffer('d') + b, 7, a, stream));
      CHECK(hipStreamSynchronize(stream));
    } else if (command == "fill-2d") {
      CHECK(hipMemset2DAsync(buffer('d'), 512, 7, a, b, stream));
      CHECK(hipStreamSynchronize(stream));
    } else if (command == "allocate") {
      void* memory;
      CHECK(hipMalloc(&memory, a));
      CHECK(hipFree(memory));
      first = (unsigned long)memory;
    } else if (command == "busy") {
      hold<<<1, 1, 0, stream>>>(counter);
      keep_busy(a);
    } else if (command == "busy-graph") {
      hipGraph_t graph;
      hipGraphExec_t executable;
      CHECK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
      hold<<<1, 1, 0, stream>>>(counter);
      CHECK(hipStreamEndCapture(stream, &graph));
      CHECK(hipGraphInstantiate(&executable, graph, nullptr, nullptr, 0));
      CHECK(hipGraphLaunch(executable, stream));
      keep_busy(a);
    } else if (command == "idle") {
      usleep(a * 1000);
    } else {
      EXPECT(command == "module");
      run_module(text);
    }
    printf("done %lu %lu\n", first, second ? second : now());
  }
  puts("PASS");
}
