// What a compiler makes of branches, loops, calls, tables and each kind of memory.
#include <hip/hip_runtime.h>

#define KERNEL(name) extern "C" __global__ void name(unsigned *out, const unsigned *in)
#define ITEM unsigned item = blockIdx.x * blockDim.x + threadIdx.x

KERNEL(branches) {
    ITEM;
    unsigned value = in[item], steps = 0;
    if (item % 3 == 0) return;
    while (value > 1 && steps < 40) {
        if (value & 1) {
            value = 3 * value + in[value & 63];
            if (value % 5 == 0) out[1024 + item] = steps;
        } else {
            value = in[value & 127] % 7 + value / 4;
            if (value % 11 == 0) break;
        }
        steps++;
    }
    out[item] = value + steps;
}

KERNEL(reduction) {
    __shared__ unsigned sums[128];
    ITEM;
    sums[threadIdx.x] = in[item];
    for (unsigned width = blockDim.x / 2; width > 0; width /= 2) {
        __syncthreads();
        if (threadIdx.x < width) sums[threadIdx.x] += sums[threadIdx.x + width];
    }
    if (threadIdx.x == 0) atomicAdd(out, sums[0]);
}

__device__ unsigned total;
__constant__ unsigned primes[8] = {2, 3, 5, 7, 11, 13, 17, 19};

KERNEL(globals) {
    ITEM;
    atomicAdd(&total, 1);
    out[item] = primes[in[item] % 8];
}

KERNEL(read_total) { out[0] = total; }

__device__ __attribute__((noinline)) unsigned mix(unsigned value, const unsigned *in) {
    return value & 2 ? in[value & 63] : value * 7;
}

__device__ __attribute__((noinline)) unsigned twice(unsigned value, const unsigned *in) {
    return mix(value, in) ^ mix(value / 3, in);
}

KERNEL(calls) {
    ITEM;
    unsigned value = in[item];
    for (unsigned turn = 0; turn < item % 4; turn++) value += twice(value, in);
    out[item] = value;
}

KERNEL(private_array) {
    ITEM;
    unsigned own[40];
    for (unsigned index = 0; index < 40; index++) own[index] = in[index + item];
    own[in[item] % 40] = item;
    out[item] = own[in[item + 1] % 40] + own[in[0] % 40];
}

KERNEL(indexed_registers) {
    using Vector = unsigned __attribute__((ext_vector_type(16)));
    ITEM;
    Vector own = reinterpret_cast<const Vector *>(in)[item % 8];
    own[in[item] % 16] = item;
    out[item] = own[in[item + 1] % 16];
}
