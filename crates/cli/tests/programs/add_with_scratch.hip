#include <hip/hip_runtime.h>

// Adds 1, by way of an array that must live in scratch.
extern "C" __global__ void add(unsigned* counter) {
  volatile unsigned own[40];
  for (int i = 0; i < 40; ++i) own[i] = 1;
  atomicAdd(counter, own[*counter % 40]);
}
