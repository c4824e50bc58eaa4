// Kernels that break strict mode's rules. Each marked line is the one that a finding must name.
#include <hip/hip_runtime.h>
#include <stdio.h>
#include <string.h>

__global__ void hasty(int *data) {
    int value, copy;
    asm volatile("global_load_dword %0, %1, off" : "=v"(value) : "v"(data)); // the load
    asm volatile("v_mov_b32 %0, %1" : "=v"(copy) : "v"(value));              // the use
    asm volatile("s_waitcnt vmcnt(0)");
    data[1] = copy;
}

__global__ void overrun(char *data, int count) {
    data[threadIdx.x + count - 64] = 1; // the overrun
}

// Long enough for every thread to take a share.
__global__ void contend(unsigned *lock, volatile unsigned *locked, unsigned *atomic) {
    for (int round = 0; round < 20; round++) {
        atomicAdd(atomic, 1);
        if (threadIdx.x == 0) {
            while (atomicCAS(lock, 0, 1) != 0) {}
            __threadfence();
            *locked = *locked + 1;
            __threadfence();
            atomicExch(lock, 0);
        }
    }
}

int main(int, char **argv) {
    unsigned *data, host[3] = {};
    if (hipMalloc(&data, 1001) != hipSuccess || hipMemset(data, 0, 1001) != hipSuccess) return 1;
    if (!strcmp(argv[1], "hasty")) {
        for (int i = 0; i < 3; i++) hasty<<<2, 64>>>((int *)data);
    } else if (!strcmp(argv[1], "contend")) {
        contend<<<500, 256>>>(data, data + 1, data + 2);
    } else {
        overrun<<<1, 64>>>((char *)data, atoi(argv[1]));
    }
    if (hipMemcpy(host, data, sizeof host, hipMemcpyDeviceToHost) != hipSuccess) return 1;
    printf("ended with %u %u %u\n", host[0], host[1], host[2]);
}
