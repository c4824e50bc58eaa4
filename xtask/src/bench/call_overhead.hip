// Times hipGetDevice in this thread's CPU time, so that other work on the machine counts little.
// It prints `ready`, starts on a line of input, prints its result, and ends with its input.
#include <cstdint>
#include <cstdio>
#include <ctime>
#include <hip/hip_runtime.h>
#include <sys/prctl.h>

constexpr long WARM_UP_CALLS = 100'000;
constexpr long TIMED_CALLS = 1'000'000;

// The least that a tracer can do: read the clock twice, and store 32 bytes in a ring.
struct Record {
  uint64_t function, correlation, start, end;
};
constexpr uint64_t RING_RECORDS = 1 << 15;
Record ring[RING_RECORDS];
uint64_t stored;

__attribute__((noinline)) hipError_t floor_hook(int* device) {
  uint64_t start = __builtin_ia32_rdtsc();
  hipError_t result = hipGetDevice(device);
  ring[stored % RING_RECORDS] = {1, stored, start, __builtin_ia32_rdtsc()};
  stored++;
  return result;
}

static bool call(long times) {
  int device, errors = 0;
  for (long i = 0; i < times; i++) errors |= CALLED(&device);
  return errors == 0;
}

static long cpu_nanoseconds() {
  timespec now;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

int main() {
  // Under Yama, only an ancestor could attach otherwise.
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  if (hipError_t error = hipSetDevice(0)) {
    std::fprintf(stderr, "hipSetDevice: %s\n", hipGetErrorName(error));
    return 1;
  }
  std::puts("ready");
  std::fflush(stdout);
  std::getchar();

  if (!call(WARM_UP_CALLS)) return 1;
  long start = cpu_nanoseconds();
  if (!call(TIMED_CALLS)) return 1;
  double each = double(cpu_nanoseconds() - start) / TIMED_CALLS;
  std::printf("result calls=%ld stored=%lu ns=%f\n", WARM_UP_CALLS + TIMED_CALLS, stored, each);
  std::fflush(stdout);
  while (std::getchar() != EOF) {
  }
}
