// OpenMP constructs on command, for any compiler. It checks its own results.
// The tests find a construct's line by the comment at its end.
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static void expect(const char* what, long found, long expected) {
  if (found == expected) return;
  printf("FAIL: %s is %ld, not %ld\n", what, found, expected);
  exit(1);
}

// The two regions share an odd and an even number of variables, more than fit in registers.
static void regions(int count) {
  for (int i = 0; i < count; ++i) {
    volatile long a = i, b = 10, c = 200, d = 3000, e = 40000, f = 500000, sum = 0;
#pragma omp parallel num_threads(3)  // first region
    {
#pragma omp critical
      sum += a + b + c + d + e + f;
#pragma omp barrier  // barrier
      expect("the team's sum", sum, 3 * (i + 543210));
    }
#pragma omp parallel num_threads(3)  // second region
    if (omp_get_thread_num() == 2) sum = a + b + c + d + e;
    expect("the last thread's sum", sum, i + 43210);
  }
}

// The second thread keeps leaving a critical section while the first enters other constructs.
static void contend(int count) {
  int is_over = 0;
#pragma omp parallel num_threads(2)
  if (omp_get_thread_num() == 0) {
    for (int i = 0; i < count; ++i) {
#pragma omp taskwait  // contended
    }
    __atomic_store_n(&is_over, 1, __ATOMIC_RELAXED);
  } else {
    for (int seen = 0; !seen;) {
#pragma omp critical
      seen = __atomic_load_n(&is_over, __ATOMIC_RELAXED);
    }
  }
}

static long fibonacci(int n) {
  if (n < 2) return n;
  long a, b;
#pragma omp task shared(a)
  a = fibonacci(n - 1);
#pragma omp task shared(b)
  b = fibonacci(n - 2);
#pragma omp taskwait
  return a + b;
}

static void tasks(void) {
#pragma omp parallel num_threads(2)
#pragma omp master
  expect("the tenth Fibonacci number", fibonacci(10), 55);
}

static void locks(void) {
  omp_nest_lock_t lock;
  omp_init_nest_lock(&lock);
  omp_set_nest_lock(&lock);
  omp_set_nest_lock(&lock);
  omp_unset_nest_lock(&lock);
  omp_unset_nest_lock(&lock);
  omp_destroy_nest_lock(&lock);
}

#ifdef OFFLOAD
enum { IN = 3000, OUT = 1000, STREAMS = 4 };
static int in[IN], out[STREAMS][OUT];

static void check(int stream, int count, int offset) {
  for (int i = 0; i < count; ++i) expect("a result", out[stream][i], 3 * i + offset);
}

static void target(int count) {
  for (int round = 0; round < count; ++round) {
    int* result = out[0];
#pragma omp target teams distribute parallel for map(to : in) map(from : result[:OUT])  // target
    for (int i = 0; i < OUT; ++i) result[i] = in[3 * i] + round;
    check(0, OUT, round);
  }
}

// Each region brings back a different number of bytes, and has as many teams as its number.
static void nowait(void) {
  for (int stream = 0; stream < STREAMS; ++stream) {
    int *result = out[stream], count = 100 * (stream + 1);
#pragma omp target teams distribute nowait num_teams(stream + 1) map(from : result[:count])  // nowait
    for (int i = 0; i < count; ++i) result[i] = 3 * i + stream;
  }
#pragma omp taskwait
  for (int stream = 0; stream < STREAMS; ++stream) check(stream, 100 * (stream + 1), stream);
}

static void data(void) {
#pragma omp target enter data map(to : in)  // enter
#pragma omp target update to(in[:10])       // update
#pragma omp target exit data map(from : in)  // exit
  expect("the last input", in[IN - 1], IN - 1);
}
#endif

static long long now(void) {
  struct timespec time;
  clock_gettime(CLOCK_BOOTTIME, &time);
  return time.tv_sec * 1000000000LL + time.tv_nsec;
}

int main(void) {
  setvbuf(stdout, NULL, _IOLBF, 0);
#ifdef OFFLOAD
  for (int i = 0; i < IN; ++i) in[i] = i;
  expect("the number of GPUs", omp_get_num_devices(), 1);
#endif
  printf("ready %d\n", getpid());
  char line[80], command[80];
  for (int count = 0; fgets(line, sizeof line, stdin) && sscanf(line, "%s %d", command, &count) > 0;) {
    long long start = now();
    if (!strcmp(command, "regions")) regions(count);
    else if (!strcmp(command, "contend")) contend(count);
    else if (!strcmp(command, "tasks")) tasks();
    else if (!strcmp(command, "locks")) locks();
#ifdef OFFLOAD
    else if (!strcmp(command, "target")) target(count);
    else if (!strcmp(command, "nowait")) nowait();
    else if (!strcmp(command, "data")) data();
#endif
    else return printf("FAIL: no command %s\n", command), 1;
    printf("done %lld %lld\n", start, now());
  }
  puts("PASS");
}
