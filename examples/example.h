// What the examples share: error checks, device buffers and the loop over rounds.
//
//   PROGRAM          do the usual number of rounds
//   PROGRAM N        do N rounds
//   PROGRAM --loop   do rounds until standard input has a line or ends: something to attach to
#pragma once

#include <hip/hip_runtime.h>
#include <poll.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#define CHECK(call) check((call), #call)

inline void check(hipError_t status, const char* call) {
  if (status == hipSuccess) return;
  fprintf(stderr, "FAIL: %s: %s\n", call, hipGetErrorString(status));
  exit(1);
}

inline long kernels_launched = 0;

// Call this after each launch.
inline void launched() {
  check(hipGetLastError(), "kernel launch");
  ++kernels_launched;
}

inline void expect_equal(const char* what, size_t index, double gpu, double host) {
  if (gpu == host) return;
  fprintf(stderr, "FAIL: %s[%zu] is %.17g on the GPU and %.17g on the host\n", what, index, gpu, host);
  exit(1);
}

// Numbers below `limit` that look random, and differ from seed to seed.
inline unsigned scramble(unsigned index, unsigned seed, unsigned limit) {
  unsigned x = (index + 1) * 2654435761u + seed * 40503u;
  return ((x ^ (x >> 15)) * 2246822519u >> 8) % limit;
}

template <typename T>
struct DeviceArray {
  T* data = nullptr;
  size_t bytes;

  explicit DeviceArray(size_t count) : bytes(count * sizeof(T)) { CHECK(hipMalloc(&data, bytes)); }
  DeviceArray(const DeviceArray&) = delete;
  ~DeviceArray() { CHECK(hipFree(data)); }

  void upload(const std::vector<T>& from) { CHECK(hipMemcpy(data, from.data(), bytes, hipMemcpyHostToDevice)); }
  void download(std::vector<T>& to) { CHECK(hipMemcpy(to.data(), data, bytes, hipMemcpyDeviceToHost)); }
};

// Makes an `Example` and calls its `round`, which ends the program if a result is wrong.
template <typename Example>
int do_rounds(int argc, char** argv, long rounds) {
  const bool loop = argc == 2 && strcmp(argv[1], "--loop") == 0;
  char* rest = nullptr;
  if (argc == 2 && !loop) rounds = strtol(argv[1], &rest, 10);
  if (argc > 2 || rounds < 1 || (rest && *rest)) {
    fprintf(stderr, "usage: %s [ROUNDS | --loop]\n", argv[0]);
    return 2;
  }

  int gpus = 0;
  if (hipGetDeviceCount(&gpus) != hipSuccess || gpus == 0) {
    fprintf(stderr, "FAIL: HIP finds no GPU\nhelp: to use the virtual one, run: wavetap sim -- %s\n", argv[0]);
    return 1;
  }

  Example example;
  if (loop) {
    example.round(0);
    puts("ready");
    fflush(stdout);
    pollfd input = {0, POLLIN, 0};
    for (unsigned round = 1; poll(&input, 1, 10) <= 0; ++round) {
      example.round(round);
      printf("round %u\n", round);
      fflush(stdout);
    }
  } else {
    for (long round = 0; round < rounds; ++round) example.round(round);
  }
  return 0;
}

template <typename Example>
int run(int argc, char** argv, long rounds) {
  const int status = do_rounds<Example>(argc, argv, rounds);
  if (status == 0) printf("PASS: launched %ld kernels\n", kernels_launched);
  return status;
}
