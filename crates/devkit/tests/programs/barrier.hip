// Uses a barrier and a maths function, so that it links only if the device libraries fit.
#include <cstdio>
#include <hip/hip_runtime.h>

__global__ void reverse(float* values) {
  __shared__ float tile[64];
  tile[threadIdx.x] = sinf(values[threadIdx.x]);
  __syncthreads();
  values[threadIdx.x] = tile[63 - threadIdx.x];
}

int main() { std::puts(hipGetErrorName(hipErrorOutOfMemory)); }
