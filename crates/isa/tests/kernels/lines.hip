// Two kernels whose resources and source lines the tests know. They name these lines by number.
#include <hip/hip_runtime.h>

#include "lines.h"

__device__ inline float length(float x, float y) {
    return root(x * x + y * y);
}

__global__ void lengths(float *out, const float *x, const float *y) {
    out[threadIdx.x] = length(x[threadIdx.x], y[threadIdx.x]);
}

extern "C" __global__ void __launch_bounds__(256) reverse(int *data, int turn) {
    __shared__ int tile[5000];
    tile[threadIdx.x] = data[threadIdx.x];
    __syncthreads();
    data[threadIdx.x] = tile[turn - threadIdx.x];
}

int main() {}
