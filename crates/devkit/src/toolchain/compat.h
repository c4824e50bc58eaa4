// Lets HIP 5.2's headers link against ROCm 6's device libraries, which no longer define the
// function behind __syncthreads() and __threadfence(). Passed with -include.
#pragma once

#include <hip/hip_runtime.h>

// Sequential consistency is at least as strong as any order that a caller can ask for.
extern "C" __device__ inline __attribute__((always_inline)) void
__atomic_work_item_fence(__cl_mem_fence_flags, __memory_order, __memory_scope scope) {
  switch (scope) {
  case __memory_scope_work_group:
    return __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "workgroup");
  case __memory_scope_device:
    return __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "agent");
  default:
    return __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "");
  }
}
