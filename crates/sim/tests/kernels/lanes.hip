// Expressions of one work-item, evaluated by the host and by the GPU on the same operands.
#include "cases.h"

#include <cmath>

#pragma clang fp contract(off)

template <class T> struct Operands { T a, b, c; };

// Every pair of edge values, then random ones. The total leaves the last wave partly empty.
constexpr u32 EDGES = 20, COUNT = EDGES * EDGES + 300;

template <class T> T edge(u32 index) {
  if constexpr (std::is_integral_v<T>) {
    constexpr u64 top = 1ull << (8 * sizeof(T) - 1);
    const u64 values[EDGES] = {0, 1, 2, 3, 7, 15, 16, 31, 32, 33, 63, 255, ~0ull, ~1ull, ~63ull,
                               top, top - 1, top + 1, 0xffffffff, 0x100800000};
    return T(values[index]);
  } else {
    using Wide = std::conditional_t<sizeof(T) == 2, f32, T>;
    using limits = std::numeric_limits<Wide>;
    const bool half = sizeof(T) == 2;
    const Wide most = half ? 65504 : limits::max(), normal = half ? 0x1p-14 : limits::min();
    const Wide least = half ? 0x1p-24 : limits::denorm_min();
    const Wide values[EDGES] = {0, -0.0, 1, -1, 0.5, 1.5, -2.5, 3, 10, 1e4, most, -most / 3, normal,
                                normal * 5 / 3, least, -least * 3, normal / 3, INFINITY, -INFINITY, NAN};
    return T(values[index]);
  }
}

template <class T> T operand(u32 index, u32 which) {
  using Element = typename element<T>::type;
  if constexpr (!std::is_same_v<T, Element>) {
    T all;
    for (u32 i = 0; i < sizeof(T) / sizeof(Element); i++) all[i] = operand<Element>(index + 7 * i, which);
    return all;
  } else if (index < EDGES * EDGES) {
    return edge<T>(which == 0 ? index % EDGES : which == 1 ? index / EDGES : random_bits() % EDGES);
  } else if constexpr (std::is_integral_v<T>) {
    return T(random_bits() >> (index % 2 ? random_bits() % 64 : 0));
  } else {
    // Half of them are moderate; the others come from the whole range.
    const int range = index % 2 ? 4 : sizeof(T) == 2 ? 20 : sizeof(T) == 4 ? 140 : 1050;
    return T(std::ldexp(f64(i64(random_bits())) * 0x1p-63, int(random_bits() % (2 * range)) - range));
  }
}

template <class T, class R>
bool write_expression(const char *name, u32 group, u32 per_result, int ulps, R (*compute)(T, T, T)) {
  std::vector<Operands<T>> in;
  std::vector<R> out;
  for (u32 i = 0; i < COUNT; i++) {
    in.push_back({operand<T>(i, 0), operand<T>(i, 1), operand<T>(i, 2)});
    out.push_back(compute(in[i].a, in[i].b, in[i].c));
  }
  write_case(name, COUNT * per_result, group, ulps, in, out);
  return true;
}

#define APPLY(name, T, R, index)                                                                   \
  KERNEL(name, Operands<T>, R) {                                                                   \
    const u32 i = index;                                                                           \
    out[i] = compute_##name(in[i].a, in[i].b, in[i].c);                                            \
  }

// `gpu` and `host` are two spellings of one expression in a, b and c.
#define SPELLED(name, T, R, ulps, gpu, host)                                                       \
  __device__ __attribute__((always_inline)) inline R compute_##name(T a, T b, T c) { return gpu; } \
  APPLY(name, T, R, __builtin_amdgcn_workgroup_id_x() * 128 + __builtin_amdgcn_workitem_id_x())    \
  ON_HOST(bool wrote_##name =                                                                      \
              write_expression<T, R>(#name, 128, 1, ulps, [](T a, T b, T c) -> R { return host; });)

#define NEAR(name, T, ulps, ...) SPELLED(name, T, T, ulps, (__VA_ARGS__), (__VA_ARGS__))
#define EXACT(name, T, R, ...) SPELLED(name, T, R, 0, (__VA_ARGS__), (__VA_ARGS__))

// Also with operands that a whole wave shares, for which the compiler picks scalar instructions.
#define INTEGER(name, T, ...)                                                                      \
  EXACT(name, T, T, __VA_ARGS__)                                                                   \
  __device__ __attribute__((always_inline)) inline T compute_##name##_uniform(T a, T b, T c) {     \
    return compute_##name(a, b, c);                                                                \
  }                                                                                                \
  APPLY(name##_uniform, T, T, __builtin_amdgcn_workgroup_id_x())                                   \
  ON_HOST(bool wrote_##name##_uniform = write_expression<T, T>(                                    \
              #name "_uniform", 1, 1, 0, [](T a, T b, T c) -> T { return __VA_ARGS__; });)

template <class T> BOTH T lesser(T a, T b) { return a < b ? a : b; }
template <class T> BOTH T greater(T a, T b) { return a > b ? a : b; }
template <class T> BOTH u32 orders(T a, T b) {
  return (a < b) | (a <= b) << 1 | (a == b) << 2 | (a != b) << 3 | (a >= b) << 4 | (a > b) << 5 |
         !(a < b) << 6 | !(a >= b) << 7 | (a < b || a > b) << 8;
}
template <class T> BOTH u32 classes(T a) {
  return !!__builtin_isnan(a) | !!__builtin_isinf(a) << 1 | !!__builtin_isnormal(a) << 2 |
         !!__builtin_issubnormal(a) << 3 | !!__builtin_iszero(a) << 4 | !!__builtin_isfinite(a) << 5;
}
template <class To, class From> BOTH To bits(From from) { return __builtin_bit_cast(To, from); }

#define INTEGERS(U, I, BITS)                                                                       \
  INTEGER(arithmetic_##U, U, U(1u * a * b + c) ^ U(a - b) ^ U(c + a + b))                          \
  INTEGER(logic_##U, U, U((a & b | ~a & c) + (a | b | c) + ~(a ^ b) + (a & ~c) + (b | ~c)))        \
  INTEGER(shifts_##U, U, U(U(a << b % BITS) + (a >> c % BITS) + U(I(b) >> a % BITS)))              \
  INTEGER(divide_##U, U, b ? U(a / b + 3 * (c % b)) : 0)                                           \
  INTEGER(divide_##I, I, b != 0 && b != -1 ? I(U(a / b) ^ U(c % b)) : 0)                           \
  INTEGER(by_constant_##I, I, I(U(a / 7) + U(b) / 10 + U(c % 1000)))                               \
  INTEGER(extremes_##U, U, U(lesser(a, b) + 3u * greater(a, c) + lesser(lesser(a, b), c)))         \
  INTEGER(extremes_##I, I, I(U(lesser(a, b)) ^ U(greater(greater(a, b), c)) ^                      \
                             U(lesser<I>(greater<I>(c, -5), 40)) << 1))                            \
  INTEGER(order_##U, U, U(orders(a, b) + 3 * orders<I>(a, b) + (a > 1000) + (I(b) < -100)))        \
  INTEGER(saturate_##U, U, U((U(a + b) < a ? U(-1) : U(a + b)) ^ U(a > c ? a - c : 0)))

INTEGERS(u8, i8, 8)
INTEGERS(u16, i16, 16)
INTEGERS(u32, i32, 32)
INTEGERS(u64, i64, 64)

INTEGER(high_product, u32, u32(u64(a) * b >> 32) + u32(i64(i32(a)) * i32(c) >> 32))
INTEGER(wide_product, u64, u64(u32(a)) * u32(b) + c ^ u64(i64(i32(a)) * i32(c)) + b)
INTEGER(product_128, u64, u64((unsigned __int128)a * b >> 64))
INTEGER(product_24, u32, (a & 0xffffff) * (b & 0xffffff) + c ^ u32(i32(a << 8) >> 8) * u32(i32(c << 8) >> 8))
INTEGER(fields, u32, (a >> 5 & 0x7ff) + u32(i32(b << 3) >> 20) + i8(c) + i16(a) + ((1u << b % 32) - 1 << c % 32))
INTEGER(fields_64, u64, (a >> 37 & 0x7ff) + u64(i64(b << 40) >> 40) + (c << 3) + a)
INTEGER(shift_add, u32, ((a << 2) + b) * ((b + c) << 7) * (a << 9 | c) * ((a ^ b) + c))
INTEGER(rotate, u32, __builtin_rotateright32(a, b) ^ __builtin_bswap32(c) ^ __builtin_bitreverse32(b))
INTEGER(count_32, u32, __builtin_popcount(a) + 64 * (b ? __builtin_clz(b) : 32) + 4096 * __builtin_ffs(c))
INTEGER(count_64, u64, __builtin_popcountll(a) + 128 * (b ? __builtin_clzll(b) : 64) + 16384 * __builtin_ffsll(c) + __builtin_bitreverse64(a))
INTEGER(absolute, i32, i32((a < 0 ? -u32(a) : a) + (u32(b) > u32(c) ? u32(b) - c : u32(c) - b)))
INTEGER(bytes, u32, (a >> 8 & 0xff) * (b >> 24) + (c >> 16) + u32(i8(a >> 16) * i16(b)) ^ (a & 0xff00ff00 | b >> 8 & 0xff | c << 16 & 0xff0000))
EXACT(saturate_i32, i32, i32, __builtin_elementwise_add_sat(a, b) ^ __builtin_elementwise_sub_sat(a, c))
EXACT(saturate_i16, i16, i16, i16(lesser(greater(a + b, -32768), 32767) ^ lesser(greater(a - c, -32768), 32767)))

using u8x4 = vec<u8, 4>;
using u16x2 = vec<u16, 2>;
using i16x2 = vec<i16, 2>;
using f16x2 = vec<f16, 2>;
using f32x2 = vec<f32, 2>;
using u32x4 = vec<u32, 4>;
EXACT(packed_u8, u8x4, u8x4, a * b + (c >> 3) - a.wzyx)
EXACT(packed_u16, u16x2, u16x2, a * b.yx + c - (a << (b & 15)) + (c.xx >> 3) + __builtin_elementwise_min(a, b) + 5)
EXACT(packed_i16, i16x2, i16x2, __builtin_elementwise_max(a, c) ^ (a >> (b & 15)) ^ __builtin_elementwise_add_sat(a, b))
EXACT(packed_f16, f16x2, f16x2, f16x2(a * -b.yx) + c.yy)
EXACT(packed_f32, f32x2, f32x2, __builtin_elementwise_fma(a, -b.yx, c) * 2.0f + a.xx)
EXACT(shuffled_f32, f32x2, f32x2, f32x2{a.y, b.x} * c)
EXACT(wide_moves, u32x4, u32x4, a.wzyx + b * c.x)

BOTH i32 dot4(u32 a, u32 b, u32 c) {
  for (int shift = 0; shift < 32; shift += 8) c += i8(a >> shift) * i8(b >> shift);
  return c;
}
SPELLED(dot_i8, u32, i32, 0, __builtin_amdgcn_sdot4(a, b, c, false), dot4(a, b, c))
SPELLED(dot_u16, u32, u32, 0, __builtin_amdgcn_udot2(bits<u16x2>(a), bits<u16x2>(b), c, false),
        (a & 0xffff) * (b & 0xffff) + (a >> 16) * (b >> 16) + c)

// Adding zero removes the sign of a zero. A minimum may have either, and clang loses it when it
// turns a half-precision product into a multiply-add.
#define FLOATS(T, f)                                                                               \
  EXACT(add_##T, T, T, T(a + b) - c)                                                               \
  EXACT(multiply_##T, T, T, T(a * -__builtin_fabs##f(b)) * T(4) + T(0))                            \
  EXACT(quotient_##T, T, T, a / b)                                                                 \
  EXACT(root_##T, T, T, __builtin_elementwise_sqrt(a))                                             \
  EXACT(extremes_##T, T, T, __builtin_fmin##f(__builtin_fmax##f(a, b), c) + T(0))                  \
  EXACT(unit_##T, T, T, __builtin_fmin##f(__builtin_fmax##f(T(a + b), 0), 1) + T(0))               \
  EXACT(down_##T, T, T, __builtin_elementwise_floor(a))                                            \
  EXACT(up_##T, T, T, __builtin_elementwise_ceil(a))                                               \
  EXACT(inward_##T, T, T, __builtin_elementwise_trunc(a))                                          \
  EXACT(nearest_##T, T, T, __builtin_elementwise_rint(a))                                          \
  EXACT(order_##T, T, u32, orders(a, b) | classes(a) << 16)                                        \
  EXACT(choose_##T, T, T, a < b ? -c : __builtin_fabs##f(b))                                       \
  EXACT(to_i32_##T, T, i32, __builtin_fabs(a) < 2e9 ? i32(a) : 0)                                  \
  EXACT(to_u32_##T, T, u32, a > -1 && f64(a) < 4e9 ? u32(a) : 0)                                   \
  EXACT(to_i64_##T, T, i64, __builtin_fabs(a) < 9e18 ? i64(a) : 0)                                 \
  EXACT(from_i16_##T, i16, T, T(a) + T(u8(b)))                                                     \
  EXACT(from_i32_##T, i32, T, T(a))                                                                \
  EXACT(from_u32_##T, u32, T, T(a))

FLOATS(f16, f)
FLOATS(f32, f)
FLOATS(f64, )

// Quotients just below the normal range, where rounding twice would show.
EXACT(tiny_quotient_f32, f32, f32, a * 0x1p-100f / (b * 0x1p27f))
EXACT(tiny_quotient_f64, f64, f64, a * 0x1p-900 / (b * 0x1p123))
EXACT(from_i64_f32, i64, f32, f32(a))
EXACT(from_u64_f64, u64, f64, f64(a))
EXACT(narrow_f64, f64, f32, f32(a))
EXACT(narrow_f32, f32, f16, f16(a))
EXACT(widen_f32, f32, f64, f64(a))
EXACT(widen_f16, f16, f32, f32(a))
EXACT(mixed_f16, f16, f32, __builtin_fmaf(a, b, -f32(c)))
EXACT(fused_constant, f32, f32, __builtin_fmaf(__builtin_fmaf(a, 3.25f, b), c, 7.5f))
SPELLED(fused_f16, f16, f16, 0, __builtin_fmaf16(a, b, c), f16(f64(a) * f64(b) + f64(c)))

// The tolerances are OpenCL's, which the device library promises. The host computes more precisely.
#define LIBRARY(T, f, Wide)                                                                        \
  NEAR(fused_##T, T, 0, fma##f(a, b, c))                                                           \
  NEAR(round_##T, T, 0, round##f(a))                                                               \
  NEAR(modulo_##T, T, 0, fmod##f(a, b))                                                            \
  NEAR(scale_##T, T, 0, ldexp##f(a, int(bits<u32>(f32(b)) % 4400) - 2200 >> (sizeof(T) == 4 ? 3 : 0))) \
  SPELLED(logb_##T, T, T, 0, logb##f(a), logb(a))                                                  \
  SPELLED(sin_##T, T, T, 4, sin##f(a), sin(Wide(a)))                                               \
  SPELLED(cos_##T, T, T, 4, cos##f(a), cos(Wide(a)))                                               \
  SPELLED(tan_##T, T, T, 5, tan##f(a), tan(Wide(a)))                                               \
  SPELLED(exp_##T, T, T, 3, exp##f(a), exp(Wide(a)))                                               \
  SPELLED(log_##T, T, T, 3, log##f(a), log(Wide(a)))                                               \
  SPELLED(pow_##T, T, T, 16, pow##f(a, b), pow(Wide(a), Wide(b)))                                  \
  SPELLED(tanh_##T, T, T, 5, tanh##f(a), tanh(Wide(a)))                                            \
  SPELLED(atan2_##T, T, T, 6, atan2##f(a, b), atan2(Wide(a), Wide(b)))                             \
  SPELLED(cbrt_##T, T, T, 4, cbrt##f(a), cbrt(Wide(a)))                                            \
  SPELLED(erf_##T, T, T, 16, erf##f(a), erf(Wide(a)))                                              \
  SPELLED(rsqrt_##T, T, T, 2, rsqrt##f(a), 1 / sqrt(Wide(a)))

LIBRARY(f32, f, f64)
LIBRARY(f64, , f64)
