// Kernels that fault, wait or talk to the host. Each takes two pointers.
#include <hip/hip_runtime.h>

#define KERNEL(name) extern "C" __global__ void name(unsigned *in, unsigned *out)

KERNEL(copy) { out[blockIdx.x * 64 + threadIdx.x] = in[blockIdx.x * 64 + threadIdx.x]; }

KERNEL(traps) { __builtin_trap(); }

KERNEL(illegal) { asm volatile("s_nop 1\n.long 0xffffffff"); }

KERNEL(unsupported) { asm volatile("s_sethalt 1"); }

KERNEL(unreached) {
  if (in[0]) asm volatile(".long 0xffffffff");
  out[0] = 1;
}

// The assembler is not told that this is `v_mov_b32 v200, 0`, so the kernel asks for few registers.
KERNEL(beyond_registers) { asm volatile(".long 0x7f900280"); }

KERNEL(beyond_lds) {
  __shared__ unsigned words[128];
  words[threadIdx.x] = threadIdx.x;
  __syncthreads();
  out[0] = words[in[0]];
}

KERNEL(beyond_private) {
  volatile unsigned words[64];
  words[in[0]] = 1;
}

KERNEL(misaligned) { atomicAdd((unsigned *)((char *)out + 2), 1); }

KERNEL(jumps_away) { ((void (*)())(size_t)in[0])(); }

KERNEL(halves) { ((float *)out)[threadIdx.x] = ((float *)in)[threadIdx.x] * 0.5f; }

// Asks the host, as device printf does, and waits for the answer.
KERNEL(asks) {
  atomicAdd(&out[1], 1);
  __builtin_amdgcn_s_sendmsg(1, 42);
  while (!__atomic_load_n(in, __ATOMIC_ACQUIRE)) __builtin_amdgcn_s_sleep(1);
  atomicAdd(&out[0], in[0]);
}

KERNEL(spins) {
  while (!__atomic_load_n(in, __ATOMIC_RELAXED)) {}
  out[0] = 1;
}

// Reads the same word over and over, but gets somewhere.
KERNEL(counts) {
  unsigned sum = 0;
#pragma nounroll
  for (int i = 0; i < 20000; i++) sum += __atomic_load_n(in, __ATOMIC_RELAXED);
  out[0] = sum;
}

KERNEL(waits_for_clock) {
  while (__builtin_amdgcn_s_memrealtime() < 1000) {}
  out[0] = 1;
}

// The first wave releases the others in three steps, each when the host says so.
KERNEL(semaphore) {
  const auto await = [&](unsigned step) {
    while (__atomic_load_n(in, __ATOMIC_ACQUIRE) < step) __builtin_amdgcn_s_sleep(1);
  };
  if (threadIdx.x >= 64) {
    __builtin_amdgcn_ds_gws_sema_p(3);
    atomicAdd(out, 1);
    return;
  }
  await(1), __builtin_amdgcn_ds_gws_sema_v(3);
  await(2), __builtin_amdgcn_ds_gws_sema_br(2, 3);
  await(3), __builtin_amdgcn_ds_gws_sema_release_all(3);
}

KERNEL(places) { out[blockIdx.x * 8 + threadIdx.x / 64] = __builtin_amdgcn_s_getreg(31 << 11 | 4); }
