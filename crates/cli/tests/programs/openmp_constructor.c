// A library that uses OpenMP as it loads, or ON_REQUEST.
// Built as HIP, it also has GPU code to register.
#include <stdio.h>

#ifdef __HIP__
#include <hip/hip_runtime.h>
__global__ void registered(int* value) { *value = 1; }
#endif

#ifndef ON_REQUEST
__attribute__((constructor)) static
#endif
void start(void) {
  int threads = 0, answer = 0;
#pragma omp parallel num_threads(2) reduction(+ : threads)
  ++threads;
#ifdef OFFLOAD
#pragma omp target map(from : answer)  // target
#endif
  answer = 42;
  printf("constructor: %d threads, answer %d\n", threads, answer);
}
