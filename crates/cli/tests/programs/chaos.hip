// Work for a hostile GPU. It does what its input says, a command a line, and answers each with
// `done` once the GPUs are idle. Any wrong result ends it with status 1.
#include <dlfcn.h>
#include <hip/hip_ext.h>
#include <hip/hip_runtime.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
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

// A thread may be preempted between writing a packet and ringing for it. This makes that common.
std::atomic<long> dawdle_every, dawdle_microseconds;
extern "C" void hsa_signal_store_screlease(uint64_t signal, int64_t value) {
  static auto* real = (void (*)(uint64_t, int64_t))dlsym(RTLD_NEXT, __func__);
  static std::atomic<long> stores;
  if (long every = dawdle_every; every && ++stores % every == 0) usleep(dawdle_microseconds);
  real(signal, value);
}

// HIP profiles all its queues, and other runtimes do not. These are the ones that it has made.
std::vector<void*> queues;
bool unprofiled;
extern "C" int hsa_amd_profiling_set_profiler_enabled(void* queue, int enable) {
  static auto* real = (int (*)(void*, int))dlsym(RTLD_NEXT, __func__);
  if (unprofiled) queues.push_back(queue);
  return real(queue, enable && !unprofiled);
}

// The result tells if a step ran twice, never, or out of turn.
__host__ __device__ unsigned stepped(unsigned state, unsigned by) { return state * 31 + by; }
extern "C" __global__ void step(unsigned* state, unsigned by) { *state = stepped(*state, by); }

extern "C" __global__ void step_in_scratch(unsigned* state, unsigned by) {
  volatile unsigned own[40];
  for (int i = 0; i < 40; ++i) own[i] = i;
  *state = stepped(*state, own[by]);
}

extern "C" __global__ void any_order(unsigned* count) { atomicAdd(count, 1u); }

// Waits for its turn, and passes it on.
extern "C" __global__ void relay(unsigned* turn, unsigned own) {
  while (__atomic_load_n(turn, __ATOMIC_ACQUIRE) != own) __builtin_amdgcn_s_sleep(64);
  __atomic_store_n(turn, own + 1, __ATOMIC_RELEASE);
}

extern "C" __global__ void stray(unsigned* nowhere) { *nowhere = 1; }

int gpus;

unsigned* pinned(size_t bytes = 8) {
  unsigned* words;
  CHECK(hipHostMalloc(&words, bytes, hipHostMallocPortable | hipHostMallocCoherent));
  return (unsigned*)memset(words, 0, bytes);
}

struct Lane {
  int gpu;
  hipStream_t stream;
  hipEvent_t before, after;
  unsigned *state, expected = 0;

  explicit Lane(int gpu) : gpu(gpu) {
    CHECK(hipSetDevice(gpu));
    CHECK(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking));
    CHECK(hipEventCreate(&before));
    CHECK(hipEventCreate(&after));
    state = pinned();
  }
  void steps(unsigned count) {
    for (unsigned by = 0; by < count; ++by) step<<<1, 1, 0, stream>>>(state, by);
  }
  void expect(unsigned count) {
    for (unsigned by = 0; by < count; ++by) expected = stepped(expected, by);
  }
  void verify() {
    CHECK(hipStreamSynchronize(stream));
    EXPECT(*state == expected);
  }
  void replay(unsigned nodes, long times) {
    hipGraph_t graph;
    hipGraphExec_t runnable;
    CHECK(hipStreamBeginCapture(stream, hipStreamCaptureModeThreadLocal));
    steps(nodes);
    CHECK(hipStreamEndCapture(stream, &graph));
    CHECK(hipGraphInstantiate(&runnable, graph, nullptr, nullptr, 0));
    for (long i = 0; i < times; ++i, expect(nodes)) CHECK(hipGraphLaunch(runnable, stream));
  }
  // A step that carries the two events itself, and so has a completion signal of HIP's.
  void step_between_events() {
    hipExtLaunchKernelGGL(step, 1, 1, 0, stream, before, after, 0, state, 0u);
    expect(1);
  }
  long elapsed_nanoseconds() {
    float milliseconds = -1;
    CHECK(hipEventSynchronize(after));
    CHECK(hipEventElapsedTime(&milliseconds, before, after));
    return milliseconds * 1e6;
  }
};

// Kernels of every kind, a graph, fills, events, and copies by way of the next GPU.
void mix(int gpu, long rounds) {
  const size_t bytes = 32 << 10;
  const int peer = (gpu + 1) % gpus;
  char *here, *there;
  CHECK(hipSetDevice(peer));
  CHECK(hipMalloc(&there, bytes));
  Lane lane(gpu);
  CHECK(hipMalloc(&here, 2 * bytes));
  unsigned *up = pinned(bytes), *down = pinned(bytes), *count = pinned();
  for (unsigned round = 1; round <= rounds; ++round) {
    one_launcher_on_hip_5([&] {
      lane.steps(20);
      lane.expect(20);
      lane.replay(10, 2);
    });
    step_in_scratch<<<1, 1, 0, lane.stream>>>(lane.state, 7);
    lane.expected = stepped(lane.expected, 7);
    for (int i = 0; i < 12; ++i) {
      hipExtLaunchKernelGGL(any_order, 1, 1, 0, lane.stream, nullptr, nullptr, hipExtAnyOrderLaunch, count);
    }
    one_launcher_on_hip_5([&] { lane.step_between_events(); });

    memset(up, round, bytes);
    CHECK(hipMemcpyAsync(here, up, bytes, hipMemcpyHostToDevice, lane.stream));
    CHECK(hipMemsetAsync(here, 0xee, 64, lane.stream));
    CHECK(hipMemcpyPeerAsync(there, peer, here, gpu, bytes, lane.stream));
    CHECK(hipMemcpyPeerAsync(here + bytes, gpu, there, peer, bytes, lane.stream));
    CHECK(hipMemcpyAsync(down, here + bytes, bytes, hipMemcpyDeviceToHost, lane.stream));
    lane.verify();
    memset(up, 0xee, 64);
    EXPECT(memcmp(up, down, bytes) == 0 && *count == 12 * round);
    EXPECT(lane.elapsed_nanoseconds() > 0);
  }
}

template <typename Work>
void on_threads(int threads, Work work) {
  std::vector<std::thread> running;
  for (int i = 0; i < threads; ++i) running.emplace_back(work, i);
  for (auto& thread : running) thread.join();
}

unsigned long now() {
  timespec time;
  clock_gettime(CLOCK_BOOTTIME, &time);
  return time.tv_sec * 1000000000ul + time.tv_nsec;
}

int main() {
  setvbuf(stdout, nullptr, _IOLBF, 0);
  setvbuf(stdin, nullptr, _IONBF, 0);
  CHECK(hipGetDeviceCount(&gpus));
  Lane lane(0);
  printf("ready %d\n", getpid());

  for (char line[256]; fgets(line, sizeof line, stdin);) {
    char word[32] = "";
    long a = 0, b = 0;
    sscanf(line, "%31s %ld %ld", word, &a, &b);
    const std::string command = word;
    const unsigned long start = now();
    if (command == "dawdle") {
      dawdle_every = a, dawdle_microseconds = b;
    } else if (command == "unprofiled") {
      unprofiled = true;
      lane = Lane(0);
      lane.steps(1);
      lane.expect(1);
      unprofiled = false;
    } else if (command == "profiled") {
      for (void* queue : queues) EXPECT(hsa_amd_profiling_set_profiler_enabled(queue, 1) == 0);
    } else if (command == "mix") {
      on_threads(a, [&](int thread) { mix(thread % gpus, b); });
    } else if (command == "steps") {
      lane.steps(a);
      lane.expect(a);
    } else if (command == "replay") {
      lane.replay(a, b);
    } else if (command == "poll") {
      // No packet follows the last kernel until the next command.
      lane.steps(a);
      lane.expect(a);
      while (__atomic_load_n(lane.state, __ATOMIC_ACQUIRE) != lane.expected) usleep(100);
      printf("done %lu %lu\n", start, now());
      continue;
    } else if (command == "back-to-back") {
      // On each GPU, all the steps are in the queue before the first starts.
      for (int gpu = gpus - 1; gpu >= 0; --gpu) {
        Lane own(gpu);
        unsigned* turn = pinned();
        relay<<<1, 1, 0, own.stream>>>(turn, 1);
        own.steps(a);
        own.expect(a);
        __atomic_store_n(turn, 1, __ATOMIC_RELEASE);
        own.verify();
      }
    } else if (command == "relay") {
      unsigned* turn = pinned();
      on_threads(gpus, [&](int gpu) {
        Lane own(gpu);
        for (long lap = 0; lap < a; ++lap) relay<<<1, 1, 0, own.stream>>>(turn, lap * gpus + gpu);
        own.verify();
      });
      EXPECT(*turn == a * gpus);
    } else if (command == "time-launch") {
      lane.step_between_events();
      printf("elapsed %ld\n", lane.elapsed_nanoseconds());
    } else if (command == "time-steps") {
      CHECK(hipEventRecord(lane.before, lane.stream));
      lane.steps(a);
      lane.expect(a);
      CHECK(hipEventRecord(lane.after, lane.stream));
      printf("elapsed %ld\n", lane.elapsed_nanoseconds());
    } else if (command == "fork") {
      // The children leave at once, while the GPU is busy.
      for (long i = 0; i < a; ++i, lane.expect(5)) {
        int status = -1;
        lane.steps(5);
        pid_t child = fork();
        if (child == 0) _exit(0);
        EXPECT(waitpid(child, &status, 0) == child && status == 0);
      }
    } else {
      EXPECT(command == "fault");
      stray<<<1, 1, 0, lane.stream>>>((unsigned*)0x123450);
    }
    lane.verify();
    printf("done %lu %lu\n", start, now());
  }
  lane.verify();
  puts("PASS");
}
