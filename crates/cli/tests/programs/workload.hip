// Does what its input says, a command a line, and answers each with `done`. So a test knows exactly
// what ran while wavetap was watching. Any wrong result ends it with status 1.
#include <hip/hip_runtime.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <thread>
#include <vector>

#include "hip5.h"

#define EXPECT(condition) ((condition) ? (void)0 : fail(#condition, __LINE__))
#define CHECK(call) EXPECT((call) == hipSuccess)

[[noreturn]] void fail(const char* what, int line) {
  fprintf(stderr, "FAIL: line %d: %s\n", line, what);
  _exit(1);
}

__global__ void count(unsigned* counter) { atomicAdd(counter, 1u); }

__global__ void spin(volatile unsigned* release) {
  while (*release == 0) __builtin_amdgcn_s_sleep(64);
}

namespace shapes {
// Has static and dynamic LDS, and an array that must live in scratch.
template <typename T, int N>
__global__ void resources(T* out, int pick) {
  __shared__ T fixed[N];
  extern __shared__ unsigned sized[];
  volatile T own[40];
  for (int i = 0; i < 40; ++i) own[i] = i;
  fixed[threadIdx.x] = own[pick];
  sized[threadIdx.x] = 1;
  __syncthreads();
  *out = fixed[pick] + sized[pick];
}
}  // namespace shapes

// A stream, and a counter in pinned memory: reading that needs no copy and no further kernel.
struct Lane {
  hipStream_t stream;
  unsigned* counter;
  unsigned expected = 0;

  Lane() {
    CHECK(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking));
    CHECK(hipHostMalloc(&counter, sizeof *counter));
    *counter = 0;
  }
  ~Lane() {
    CHECK(hipStreamDestroy(stream));
    CHECK(hipHostFree(counter));
  }
  void launch(long times) {
    for (long i = 0; i < times; ++i, ++expected) count<<<1, 1, 0, stream>>>(counter);
  }
  void verify() {
    CHECK(hipStreamSynchronize(stream));
    EXPECT(*counter == expected);
  }
  hipGraphExec_t capture(long nodes) {
    hipGraph_t graph;
    hipGraphExec_t runnable;
    CHECK(hipStreamBeginCapture(stream, hipStreamCaptureModeThreadLocal));
    for (long i = 0; i < nodes; ++i) count<<<1, 1, 0, stream>>>(counter);
    CHECK(hipStreamEndCapture(stream, &graph));
    CHECK(hipGraphInstantiate(&runnable, graph, nullptr, nullptr, 0));
    return runnable;
  }
  void replay(hipGraphExec_t graph, long nodes, long times) {
    for (long i = 0; i < times; ++i, expected += nodes) CHECK(hipGraphLaunch(graph, stream));
  }
};

void make_calls(long calls) {
  for (long i = 0; i < calls; ++i) {
    int device;
    errno = EDOM;
    CHECK(hipGetDevice(&device));
    EXPECT(errno == EDOM);
  }
}

template <typename Work>
void on_threads(long threads, Work work) {
  std::vector<std::thread> running;
  for (long i = 0; i < threads; ++i) running.emplace_back(work);
  for (auto& thread : running) thread.join();
}

// Copies above 16 KiB go by DMA in every ROCm release, so no copy kernel is launched.
struct Buffers {
  size_t bytes;
  char *up, *down, *device;

  explicit Buffers(size_t bytes) : bytes(bytes) {
    CHECK(hipHostMalloc(&up, bytes));
    CHECK(hipHostMalloc(&down, bytes));
    CHECK(hipMalloc(&device, bytes));
  }
  void round_trip(hipStream_t stream, int value) {
    memset(up, value, bytes);
    CHECK(hipMemcpyAsync(device, up, bytes, hipMemcpyHostToDevice, stream));
    CHECK(hipMemcpyAsync(down, device, bytes, hipMemcpyDeviceToHost, stream));
    CHECK(hipStreamSynchronize(stream));
    EXPECT(memcmp(up, down, bytes) == 0);
  }
};

std::atomic<bool> stop_churning;
std::atomic<long> churn_rounds;

// Kernels, a graph, copies and timed events without end, all of them checked.
void churn() {
  Lane lane;
  Buffers buffers(32 << 10);
  hipGraphExec_t graph;
  one_launcher_on_hip_5([&] { graph = lane.capture(5); });
  hipEvent_t before, after;
  CHECK(hipEventCreate(&before));
  CHECK(hipEventCreate(&after));
  for (int round = 0; !stop_churning; ++round, ++churn_rounds) {
    float elapsed = -1;
    CHECK(hipEventRecord(before, lane.stream));
    one_launcher_on_hip_5([&] {
      lane.launch(3);
      lane.replay(graph, 5, 1);
    });
    CHECK(hipEventRecord(after, lane.stream));
    buffers.round_trip(lane.stream, round);
    lane.verify();
    CHECK(hipEventElapsedTime(&elapsed, before, after));
    EXPECT(elapsed > 0 && elapsed < 100000);
  }
}

// Writes noise over the start of the memory shared with the profiler, and over its first rings.
void scribble(long seed) {
  srandom(seed);
  FILE* maps = fopen("/proc/self/maps", "r");
  unsigned long start = 0, end = 0;
  char line[512];
  while (end - start < 1ul << 30 || !strstr(line, "memfd:") || strstr(line, "wavetap-gpu")) {
    EXPECT(fgets(line, sizeof line, maps));
    sscanf(line, "%lx-%lx", &start, &end);
  }
  fclose(maps);
  // A second mapping, since the profiler may detach and remove its own at any moment.
  start = (unsigned long)mremap((void*)start, 0, 4 << 20, MREMAP_MAYMOVE);
  EXPECT((void*)start != MAP_FAILED);
  // The first page is left alone for even seeds: noise there soon ends the recording.
  for (auto* word = (unsigned long*)start + (seed % 2 ? 0 : 512); word < (unsigned long*)(start + (4 << 20)); ++word) {
    if (random() % (1 + seed) == 0) *word = random() % 3 ? random() * random() : random() % 64;
  }
}

unsigned long now() {
  timespec time;
  clock_gettime(CLOCK_BOOTTIME, &time);
  return time.tv_sec * 1000000000ul + time.tv_nsec;
}

int main(int argc, char** argv) {
  setvbuf(stdout, nullptr, _IOLBF, 0);
  setvbuf(stdin, nullptr, _IONBF, 0);
  // With `--cold` the GPU is not started until a command needs it.
  Lane* made = nullptr;
  auto lane = [&]() -> Lane& { return *(made ? made : made = new Lane); };
  if (argc < 2 || strcmp(argv[1], "--cold") != 0) lane();
  printf("ready %d\n", getpid());

  std::vector<std::thread> churners;
  hipGraphExec_t graph = nullptr;
  long nodes = 0;
  unsigned* release = nullptr;
  for (char line[256]; fgets(line, sizeof line, stdin);) {
    char word[32] = "";
    long a = 0, b = 0;
    sscanf(line, "%31s %ld %ld", word, &a, &b);
    const std::string command = word;
    const unsigned long start = now();
    if (command == "launch") {
      lane().launch(a);
      lane().verify();
    } else if (command == "launch-on-threads") {
      on_threads(a, [&] {
        Lane own;
        own.launch(b);
        own.verify();
      });
    } else if (command == "launch-on-new-streams") {
      for (long i = 0; i < a; ++i) {
        Lane own;
        own.launch(1);
        own.verify();
      }
    } else if (command == "launch-and-leave") {
      lane().launch(a);
      return 0;
    } else if (command == "launch-and-die") {
      lane().launch(a);
      lane().verify();
      raise(SIGKILL);
    } else if (command == "die") {
      raise(SIGKILL);
    } else if (command == "capture") {
      graph = lane().capture(nodes = a);
    } else if (command == "replay") {
      lane().replay(graph, nodes, a);
      lane().verify();
    } else if (command == "resources") {
      shapes::resources<unsigned, 100><<<dim3(5, 3, 2), dim3(8, 4, 2), 1024>>>(lane().counter, 7);
      CHECK(hipDeviceSynchronize());
      EXPECT(*lane().counter == (lane().expected = 8));
    } else if (command == "copy") {
      Buffers buffers(a);
      for (long i = 0; i < b; ++i) buffers.round_trip(lane().stream, i);
    } else if (command == "calls") {
      make_calls(a);
    } else if (command == "calls-on-threads") {
      on_threads(a, [&] { make_calls(b); });
    } else if (command == "calls-on-short-threads") {
      for (long i = 0; i < a; ++i) on_threads(1, [&] { make_calls(b); });
    } else if (command == "spin") {
      CHECK(hipHostMalloc(&release, sizeof *release));
      *release = 0;
      spin<<<1, 1, 0, lane().stream>>>(release);
    } else if (command == "release") {
      *release = 1;
      lane().verify();
    } else if (command == "churn") {
      for (long i = 0; i < a; ++i) churners.emplace_back(churn);
    } else if (command == "await-rounds") {
      for (long until = churn_rounds + a; churn_rounds < until;) usleep(200);
    } else if (command == "fork") {
      // Each child makes `b` calls and exits.
      for (long i = 0; i < a; ++i) {
        int status = -1;
        pid_t child = fork();
        if (child == 0) make_calls(b), _exit(0);
        EXPECT(waitpid(child, &status, 0) == child && status == 0);
      }
    } else if (command == "fork-while-calling") {
      // Four threads make `b` calls each, while `a` children make one call and exit or are killed.
      std::thread callers([&] { on_threads(4, [&] { make_calls(b); }); });
      for (long i = 0; i < a; ++i) {
        int status = -1;
        pid_t child = fork();
        // In HIP 5.2 most calls take a lock, which another thread may have held at the fork.
        if (child == 0) hipGetErrorName(hipSuccess), i % 2 ? raise(SIGTERM) : 0, _exit(0);
        EXPECT(waitpid(child, &status, 0) == child && status == (i % 2 ? SIGTERM : 0));
      }
      callers.join();
    } else if (command == "scribble") {
      scribble(a);
    } else if (command == "exec") {
      execv("/proc/self/exe", argv);
    } else if (command == "exit") {
      break;
    } else {
      EXPECT(command == "ping");
    }
    printf("done %lu %lu\n", start, now());
  }
  stop_churning = true;
  for (auto& thread : churners) thread.join();
  if (made) made->verify();
  puts("PASS");
}
