__device__ inline float root(float x) { return __builtin_amdgcn_sqrtf(x); }
