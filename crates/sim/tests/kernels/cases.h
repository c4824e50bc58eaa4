// Each source that includes this is compiled twice. For the GPU it is a set of kernels. For the
// host it is a program that writes, for each kernel, an input and the output to expect.
//
// A kernel takes (const In *in, Out *out), and finds `out` full of zeros.
#pragma once

#include <hip/hip_runtime.h>

#include <cstdint>
#include <cstdio>
#include <limits>
#include <type_traits>
#include <vector>

using u8 = uint8_t;
using i8 = int8_t;
using u16 = uint16_t;
using i16 = int16_t;
using u32 = uint32_t;
using i32 = int32_t;
using u64 = uint64_t;
using i64 = int64_t;
using f16 = _Float16;
using f32 = float;
using f64 = double;
template <class T, int N> using vec = T __attribute__((ext_vector_type(N)));

#define BOTH __host__ __device__ __attribute__((always_inline)) inline

#ifdef __HIP_DEVICE_COMPILE__
#define KERNEL(name, In, Out) extern "C" __global__ void name(const In *in, Out *out)
#define ON_HOST(...)
#else
// Without a kernel to register, the host program needs no device code.
#define KERNEL(name, In, Out) __device__ inline void name(const In *in, Out *out)
#define ON_HOST(...) __VA_ARGS__
#endif

template <class T> struct element { using type = T; };
template <class T, int N> struct element<vec<T, N>> { using type = T; };

inline u64 random_bits() {
  static u64 state = 0x2545f4914f6cdd1d;
  state ^= state << 13, state ^= state >> 7, state ^= state << 17;
  return state;
}

inline FILE *cases_file() {
  static FILE *file = fopen(getenv("CASES"), "wb");
  return file;
}

// `grid` counts work-items. Floating-point results may be off by `ulps` in their last place.
template <class In, class Out>
void write_case(const char *name, dim3 grid, dim3 group, int ulps, const std::vector<In> &in,
                const std::vector<Out> &out) {
  using Element = typename element<Out>::type;
  fprintf(cases_file(), "%s %u %u %u %u %u %u %zu %d %zu %zu\n", name, grid.x, grid.y, grid.z,
          group.x, group.y, group.z, sizeof(Element), std::is_integral_v<Element> ? -1 : ulps,
          in.size() * sizeof(In), out.size() * sizeof(Out));
  fwrite(in.data(), sizeof(In), in.size(), cases_file());
  fwrite(out.data(), sizeof(Out), out.size(), cases_file());
}

int main() { return fclose(cases_file()); }
