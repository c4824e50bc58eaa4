// Times HIP calls in the thread's CPU time, so that other work on the machine counts little.
// It prints `ready PID`, and answers each line of input with `result VALUE CALLS LAUNCHES`, where the
// last two count all the hipGetDevice calls and kernels so far. An argument names the one core to run on.
#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <hip/hip_runtime.h>
#include <linux/perf_event.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <thread>
#include <unistd.h>
#include <vector>

// A batch of calls wakes wavetap's recorder several times, so it holds the costs that come now and then.
constexpr long CALLS = 1 << 15, LAUNCHES = 200, NODES = 1000;
constexpr int WARM_UP_BATCHES = 3;
// The frames between a launch and `main`.
constexpr int DEPTH = 30;

#if defined(FLOOR)
// The least that a tracer can do: read the clock twice, and store 32 bytes in a ring.
struct Record {
  uint64_t function, correlation, start, end;
};
Record ring[CALLS];
uint64_t stored;

__attribute__((noinline)) hipError_t get_device(int* device) {
  uint64_t start = __builtin_ia32_rdtsc();
  hipError_t result = hipGetDevice(device);
  ring[stored % CALLS] = {1, stored, start, __builtin_ia32_rdtsc()};
  stored++;
  return result;
}
#define TRACED(function, call) call
#elif defined(LTTNG)
extern "C" void note_entry(int function), note_exit(int result);
#define TRACED(function, call) (note_entry(function), left(call))
static hipError_t left(hipError_t result) { return note_exit(result), result; }
#define get_device(device) TRACED(0, hipGetDevice(device))
#else
#define TRACED(function, call) call
#define get_device hipGetDevice
#endif

static std::atomic<long> calls, launches;

__global__ void nothing() {}

static void check(hipError_t error) {
  if (error == hipSuccess) return;
  std::fprintf(stderr, "%s\n", hipGetErrorName(error));
  _exit(1);
}

static long cpu_nanoseconds() {
  timespec now;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

// The median time of `work`. `settle` runs after each batch, and is not timed.
template <class Work, class Settle> static double median(long batches, Work work, Settle settle) {
  std::vector<long> times;
  for (long batch = -WARM_UP_BATCHES; batch < batches; batch++) {
    long start = cpu_nanoseconds();
    work();
    if (batch >= 0) times.push_back(cpu_nanoseconds() - start);
    settle();
  }
  std::sort(times.begin(), times.end());
  return times[times.size() / 2];
}

static void call(long times) {
  int device, errors = 0;
  for (long i = 0; i < times; i++) errors |= get_device(&device);
  check(hipError_t(errors));
  calls += times;
}

static double time_calls(long batches) {
  return median(batches, [] { call(CALLS); }, [] {}) / CALLS;
}

static double time_two_threads(long batches) {
  double other;
  std::thread thread([&] { other = time_calls(batches); });
  double own = time_calls(batches);
  thread.join();
  return (own + other) / 2;
}

__attribute__((noinline)) static void launch(hipStream_t stream, long times, int depth) {
  if (depth > 0) {
    launch(stream, times, depth - 1);
    asm volatile("");
    return;
  }
  for (long i = 0; i < times; i++) check(TRACED(1, hipLaunchKernel((void*)nothing, 1, 1, nullptr, 0, stream)));
}

static hipStream_t stream() {
  static hipStream_t stream;
  if (!stream) check(hipStreamCreate(&stream));
  return stream;
}

static void synchronize() { check(hipStreamSynchronize(stream())); }

static double time_launches(long batches) {
  auto work = [] { launch(stream(), LAUNCHES, DEPTH), launches += LAUNCHES; };
  return median(batches, work, synchronize) / LAUNCHES;
}

static double time_graph(long batches) {
  hipGraph_t graph;
  hipGraphExec_t replay;
  check(hipStreamBeginCapture(stream(), hipStreamCaptureModeGlobal));
  launch(stream(), NODES, 0);
  check(hipStreamEndCapture(stream(), &graph));
  check(hipGraphInstantiate(&replay, graph, nullptr, nullptr, 0));
  auto work = [&] { check(hipGraphLaunch(replay, stream())), launches += NODES; };
  return median(batches, work, synchronize) / NODES;
}

// The page faults of a new thread in its first calls, which fill a ring twice. Without the permission, NaN.
static double count_faults() {
  double count = __builtin_nan("");
  std::thread([&] {
    perf_event_attr event = {};
    event.type = PERF_TYPE_SOFTWARE, event.config = PERF_COUNT_SW_PAGE_FAULTS;
    event.size = sizeof event, event.exclude_kernel = 1;
    call(1);
    int counter = syscall(SYS_perf_event_open, &event, 0, -1, -1, 0);
    call(2 * CALLS);
    if (long faults; read(counter, &faults, sizeof faults) > 0) count = faults;
    close(counter);
  }).join();
  return count;
}

static double start_short_threads(long count) {
  for (long i = 0; i < count; i += 2) {
    std::thread one(call, 100), other(call, 100);
    one.join(), other.join();
  }
  return 0;
}

int main(int count, char** arguments) {
  // Under Yama, only an ancestor could attach otherwise.
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  if (count > 1) {
    cpu_set_t core;
    CPU_ZERO(&core);
    CPU_SET(std::atoi(arguments[1]), &core);
    sched_setaffinity(0, sizeof core, &core);
  }
  check(hipSetDevice(0));
  setvbuf(stdout, nullptr, _IOLBF, 0);
  std::printf("ready %d\n", getpid());
  char word[16];
  for (long number; std::scanf("%15s %ld", word, &number) == 2;) {
    auto is = [&](const char* name) { return std::strcmp(word, name) == 0; };
    double value = is("calls")      ? time_calls(number)
                   : is("two")      ? time_two_threads(number)
                   : is("launches") ? time_launches(number)
                   : is("graph")    ? time_graph(number)
                   : is("kernel")   ? (launch(nullptr, number, 0), check(hipDeviceSynchronize()), 0)
                   : is("faults")   ? count_faults()
                                    : start_short_threads(number);
    std::printf("result %f %ld %ld\n", value, calls.load(), launches.load());
  }
}
