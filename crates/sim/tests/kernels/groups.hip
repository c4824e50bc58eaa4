// Kernels whose work-items cooperate or use memory in some way, each with a sequential model.
#include "cases.h"

#include <algorithm>
#include <numeric>

using Words = std::vector<u32>;

// `model` is a block that fills `out` from `in`, which holds `inputs` random words.
#define EXPECT(name, grid, group, inputs, outputs, ...)                                            \
  ON_HOST(bool wrote_##name = [] {                                                                 \
    Words in(inputs), out(outputs);                                                                \
    for (u32 &word : in) word = random_bits();                                                     \
    __VA_ARGS__;                                                                                   \
    write_case(#name, grid, group, 0, in, out);                                                    \
    return true;                                                                                   \
  }();)
#define EACH(i, count) for (u32 i = 0; i < (count); i++)

// No axis is a multiple of the workgroup's, so the groups at the edges are smaller.
KERNEL(coordinates, u32, u32) {
  const u32 x = blockIdx.x * 5 + threadIdx.x, y = blockIdx.y * 6 + threadIdx.y, z = blockIdx.z * 3 + threadIdx.z;
  atomicAdd(&out[(z * 13 + y) * 11 + x], 1 + x + 100 * y + 10000 * z);
}
EXPECT(coordinates, dim3(11, 13, 7), dim3(5, 6, 3), 1, 11 * 13 * 7,
       EACH(z, 7) EACH(y, 13) EACH(x, 11) out[(z * 13 + y) * 11 + x] = 1 + x + 100 * y + 10000 * z)

KERNEL(dimensions, u32, u32) {
  const u32 sizes[] = {blockDim.x, blockDim.y, blockDim.z, gridDim.x, gridDim.y, gridDim.z};
  EACH(i, 6) out[i] = sizes[i];
}
EXPECT(dimensions, dim3(8, 6, 10), dim3(4, 2, 2), 1, 6, out = {4, 2, 2, 2, 3, 5})

KERNEL(tiled_product, u32, u32) {
  __shared__ u32 a[16][16], b[16][16];
  const u32 x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * 16 + y, column = blockIdx.x * 16 + x;
  u32 sum = 0;
  EACH(tile, 2) {
    a[y][x] = in[row * 32 + tile * 16 + x];
    b[y][x] = in[1024 + (tile * 16 + y) * 32 + column];
    __syncthreads();
    EACH(k, 16) sum += a[y][k] * b[k][x];
    __syncthreads();
  }
  out[row * 32 + column] = sum;
}
EXPECT(tiled_product, dim3(32, 32), dim3(16, 16), 2048, 1024,
       EACH(y, 32) EACH(x, 32) EACH(k, 32) out[y * 32 + x] += in[y * 32 + k] * in[1024 + k * 32 + x])

// The largest workgroup, and a barrier that the first waves have left by ending.
KERNEL(sorted, u32, u32) {
  __shared__ u32 keys[1024];
  const u32 i = threadIdx.x;
  keys[i] = in[i];
  __syncthreads();
  if (i < 896) return;
  const u32 me = i - 896;
  for (u32 size = 2; size <= 128; size *= 2)
    for (u32 step = size / 2; step > 0; step /= 2) {
      const u32 mine = keys[me], other = keys[me ^ step];
      __syncthreads();
      keys[me] = ((me & step) == 0) == ((me & size) == 0) ? min(mine, other) : max(mine, other);
      __syncthreads();
    }
  out[me] = keys[me];
}
EXPECT(sorted, 1024, 1024, 1024, 128, std::partial_sort_copy(&in[0], &in[128], out.begin(), out.end()))

// Bytes, halves, pairs and quadruples, signed and not, through one kind of memory.
union Cell {
  u8 bytes[32];
  i8 signed_bytes[32];
  u16 halves[16];
  i16 signed_halves[16];
  u64 pairs[4];
  vec<u32, 4> quads[2];
  struct __attribute__((packed)) { u8 skip; u32 word; u64 pair; } unaligned;
};
template <class Volatile> BOTH u32 exercise(Volatile &cell, const u32 *in) {
  cell.quads[0] = vec<u32, 4>{in[0], in[1], in[2], in[3]};
  cell.pairs[2] = u64(in[1]) * in[2];
  cell.pairs[3] = u64(in[0]) * in[3];
  cell.bytes[in[0] % 32] = in[1];
  cell.bytes[in[1] % 32] = in[2] >> 16;
  cell.halves[in[2] % 16] = in[3] >> 16;
  cell.unaligned.word = in[2];
  const vec<u32, 4> quad = cell.quads[in[3] % 2];
  const u64 pair = cell.pairs[in[0] % 4] + cell.unaligned.pair;
  return cell.bytes[in[3] % 32] + 3 * cell.signed_bytes[in[2] % 32] + 5 * cell.halves[in[1] % 16] +
         7 * cell.signed_halves[in[0] % 16] + quad.x + 11 * quad.w + u32(pair) + u32(pair >> 32);
}
#define EXPECT_EXERCISE(name)                                                                      \
  EXPECT(name, 100, 100, 400 + 800, 100, EACH(i, 100) { Cell cell; out[i] = exercise(cell, &in[4 * i]); })

KERNEL(sizes_in_lds, u32, u32) {
  __shared__ volatile Cell cells[100];
  out[threadIdx.x] = exercise(cells[threadIdx.x], &in[4 * threadIdx.x]);
}
EXPECT_EXERCISE(sizes_in_lds)

KERNEL(sizes_in_private, u32, u32) {
  Cell cell;
  out[threadIdx.x] = exercise(cell, &in[4 * threadIdx.x]);
}
EXPECT_EXERCISE(sizes_in_private)

KERNEL(sizes_in_global, u32, u32) { out[threadIdx.x] = exercise(((Cell *)&in[400])[threadIdx.x], &in[4 * threadIdx.x]); }
EXPECT_EXERCISE(sizes_in_global)

// The lanes of one instruction go to three memories.
__device__ __noinline__ u32 exercise_flat(Cell *cell, const u32 *in) { return exercise(*cell, in); }
KERNEL(sizes_in_flat, u32, u32) {
  __shared__ Cell cells[100];
  Cell own;
  const u32 i = threadIdx.x;
  out[i] = exercise_flat(i % 3 == 0 ? &cells[i] : i % 3 == 1 ? &own : (Cell *)&in[400] + i, &in[4 * i]);
}
EXPECT_EXERCISE(sizes_in_flat)

// The lanes of one instruction go to two allocations.
KERNEL(two_regions, u32, u32) {
  const u32 i = threadIdx.x;
  out[64 + i] = i;
  __threadfence();
  out[i] = *(const volatile u32 *)(in[i] % 2 ? &in[63 - i] : &out[64 + i]);
}
EXPECT(two_regions, 64, 64, 64, 128, EACH(i, 64) out[i] = in[i] % 2 ? in[63 - i] : i, out[64 + i] = i)

// Each of these gives the same total in any order. The sums of floats are exact.
struct Totals {
  u64 sum_64, max_64, xor_64;
  f64 real_64;
  u32 sum, difference, most, all, any, parity, up, down, tickets, swapped, retried;
  i32 least;
  f32 real;
  u32 padding;
};
#define UPDATE(operation, field, value) __hip_atomic_fetch_##operation(&totals.field, value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT)
__device__ __forceinline__ u32 contribute(Totals &totals, u32 word) {
  UPDATE(add, sum_64, u64(word) << 8);
  UPDATE(max, max_64, u64(word) * word);
  UPDATE(xor, xor_64, u64(word) << 20);
  UPDATE(add, real_64, f64(word));
  UPDATE(add, sum, word);
  __atomic_fetch_sub(&totals.difference, word, __ATOMIC_SEQ_CST);
  UPDATE(max, most, word);
  UPDATE(and, all, word);
  UPDATE(or, any, word & 0x80000101);
  UPDATE(xor, parity, word);
  UPDATE(min, least, i32(word));
  UPDATE(add, real, f32(word % 256));
  __builtin_amdgcn_atomic_inc32(&totals.up, 6, __ATOMIC_RELAXED, "agent");
  __builtin_amdgcn_atomic_dec32(&totals.down, 6, __ATOMIC_RELAXED, "agent");
  atomicExch(&totals.swapped, 77);
  for (u32 seen = 0, found; (found = atomicCAS(&totals.retried, seen, seen + word % 5)) != seen;) seen = found;
  return UPDATE(add, tickets, 1);
}
// After the totals comes one word for each ticket, which exactly one work-item must have drawn.
constexpr u32 TOTALS = sizeof(Totals) / 4;
#define EXPECT_TOTALS(name, group)                                                                 \
  EXPECT(name, 150, group, 150, TOTALS + 150, Totals t{}; for (u32 word : in) {                    \
    t.sum_64 += u64(word) << 8, t.max_64 = std::max(t.max_64, u64(word) * word);                   \
    t.xor_64 ^= u64(word) << 20, t.real_64 += word, t.sum += word, t.difference -= word;           \
    t.most = std::max(t.most, word), t.any |= word & 0x80000101, t.parity ^= word;                 \
    t.least = std::min(t.least, i32(word)), t.real += word % 256, t.swapped = 77;                  \
    t.up = (t.up + 1) % 7, t.down = (t.down + 6) % 7, t.retried += word % 5;                       \
    out[TOTALS + t.tickets++] = 1;                                                                 \
  } memcpy(&out[0], &t, sizeof t))

KERNEL(atomics_in_global, u32, u32) { out[TOTALS + contribute(*(Totals *)out, in[blockIdx.x * 75 + threadIdx.x])]++; }
EXPECT_TOTALS(atomics_in_global, 75)

KERNEL(atomics_in_lds, u32, u32) {
  __shared__ Totals totals;
  if (threadIdx.x < TOTALS) ((u32 *)&totals)[threadIdx.x] = 0;
  __syncthreads();
  out[TOTALS + contribute(totals, in[threadIdx.x])]++;
  __syncthreads();
  if (threadIdx.x < TOTALS) out[threadIdx.x] = ((u32 *)&totals)[threadIdx.x];
}
EXPECT_TOTALS(atomics_in_lds, 150)

// The compiler makes one atomic of a wave's, through a scan across the lanes.
KERNEL(wave_sum, u32, u32) {
  if (in[threadIdx.x] % 3) atomicAdd(out, in[threadIdx.x]);
}
EXPECT(wave_sum, 200, 200, 200, 1, for (u32 word : in) out[0] += word % 3 ? word : 0)

KERNEL(shuffles, u32, u32) {
  const u32 lane = threadIdx.x, word = in[lane];
  u32 *row = out + lane;
  row[0] = __shfl(word, word % 64);
  row[64] = __shfl_xor(word, 5);
  row[128] = __shfl_down(word, 3, 16);
  row[192] = __builtin_amdgcn_ds_permute(4 * (lane * 5 % 64), word);
  row[256] = __builtin_amdgcn_ds_swizzle(word, 0x1f | 9 << 10);
  row[320] = __builtin_amdgcn_ds_swizzle(word, 0x801b);
  row[384] = __builtin_amdgcn_readlane(word, 41);
  row[448] = __popcll(__ballot(word & 1) >> lane) + 100 * __any(word == in[7]) + 1000 * __all(word & 1);
  if (lane > 20) row[512] = __builtin_amdgcn_readfirstlane(word) + __lane_id();
}
EXPECT(shuffles, 64, 64, 64, 576, EACH(lane, 64) {
  u32 *row = &out[lane];
  row[0] = in[in[lane] % 64];
  row[64] = in[lane ^ 5];
  row[128] = in[lane % 16 < 13 ? lane + 3 : lane];
  out[192 + lane * 5 % 64] = in[lane];
  row[256] = in[lane ^ 9];
  row[320] = in[lane ^ 3];
  row[384] = in[41];
  row[448] = 100 + std::count_if(in.begin() + lane, in.end(), [](u32 word) { return word & 1; });
  row[512] = lane > 20 ? in[21] + lane : 0;
})

// The usual inclusive scan and reduction, which are right only if each control is.
#define DPP(value, control, rows) u32(__builtin_amdgcn_update_dpp(0, i32(value), control, rows, 15, false))
KERNEL(dpp, u32, u32) {
  const u32 lane = threadIdx.x, word = in[lane];
  u32 scan = word, total = word;
  scan += DPP(scan, 0x111, 15), scan += DPP(scan, 0x112, 15), scan += DPP(scan, 0x114, 15);
  scan += DPP(scan, 0x118, 15), scan += DPP(scan, 0x142, 10), scan += DPP(scan, 0x143, 12);
  total += DPP(total, 0xb1, 15), total += DPP(total, 0x4e, 15);
  total += DPP(total, 0x141, 15), total += DPP(total, 0x140, 15);
  out[lane] = scan;
  out[64 + lane] = total;
  out[128 + lane] = DPP(scan, 0x138, 15);
  out[192 + lane] = DPP(word, 0x123, 15) ^ DPP(word, 0x102, 15) ^ DPP(word, 0x134, 15);
  out[256 + lane] = __builtin_amdgcn_update_dpp(9, i32(word), 0x101, 15, 5, true);
}
EXPECT(dpp, 64, 64, 64, 320, std::inclusive_scan(in.begin(), in.end(), &out[0]);
       std::exclusive_scan(in.begin(), in.end(), &out[128], 0u); EACH(lane, 64) {
  const u32 row = lane & 48, column = lane % 16;
  out[64 + lane] = std::accumulate(&in[row], &in[row] + 16, 0u);
  out[192 + lane] = in[row + (column + 13) % 16] ^ (column < 14 ? in[lane + 2] : 0) ^ in[(lane + 1) % 64];
  out[256 + lane] = column / 4 % 2 ? 9 : in[lane + 1];
})

// Recursion, and a call whose target differs from lane to lane.
__host__ __device__ __noinline__ u32 fibonacci(u32 n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
__host__ __device__ __noinline__ u32 collatz(u32 n) {
  u32 steps = 0;
  for (n += 1; n != 1; steps++) n = n % 2 ? 3 * n + 1 : n / 2;
  return steps;
}
BOTH u32 call_one(u32 word) {
  u32 (*volatile function)(u32) = word & 16 ? fibonacci : collatz;
  return function(word % 8);
}
KERNEL(calls, u32, u32) { out[threadIdx.x] = call_one(in[threadIdx.x]); }
EXPECT(calls, 70, 70, 70, 70, EACH(i, 70) out[i] = call_one(in[i]))

// An index that the wave shares lets the array stay in registers, under GPR indexing.
BOTH u32 shuffle_array(u32 seed, const u32 *steps) {
  vec<u32, 16> array;
  EACH(i, 16) array[i] = seed * i;
#pragma nounroll
  EACH(i, 20) array[steps[i] % 16] += array[steps[i] / 16 % 16] + i;
  return array[steps[20] % 16] ^ array[seed % 16];
}
KERNEL(indexed_registers, u32, u32) { out[threadIdx.x] = shuffle_array(in[threadIdx.x], in); }
EXPECT(indexed_registers, 64, 64, 64, 64, EACH(i, 64) out[i] = shuffle_array(in[i], &in[0]))

// More live values than a workgroup of this size has registers for.
BOTH u32 crowd(const volatile u32 *in) {
  u32 values[150], sum = 0;
#pragma unroll
  EACH(i, 150) values[i] = in[i];
#pragma unroll
  EACH(i, 150) sum = sum * 31 + values[149 - i] * in[i % 7];
  return sum;
}
KERNEL(spills, u32, u32) { out[threadIdx.x] = crowd(in + threadIdx.x); }
EXPECT(spills, 64, 64, 214, 64, EACH(i, 64) out[i] = crowd(&in[i]))

constexpr u32 primes[8] = {2, 3, 5, 7, 11, 13, 17, 19};
KERNEL(constants, u32, u32) { out[threadIdx.x] = primes[in[threadIdx.x] % 8]; }
EXPECT(constants, 64, 64, 64, 64, EACH(i, 64) out[i] = primes[in[i] % 8])

// The descriptor covers 40 words. Beyond them a load gives zero and a store does nothing.
KERNEL(buffers, u32, u32) {
#ifdef __HIP_DEVICE_COMPILE__
  const auto from = __builtin_amdgcn_make_buffer_rsrc((void *)in, 0, 160, 0x27000);
  const auto to = __builtin_amdgcn_make_buffer_rsrc(out, 0, 200, 0x27000);
  const u32 word = __builtin_amdgcn_raw_buffer_load_b32(from, 4 * threadIdx.x, 0, 0);
  __builtin_amdgcn_raw_buffer_store_b32(word + 1, to, 4 * threadIdx.x, 0, 0);
#endif
}
EXPECT(buffers, 64, 64, 64, 64, EACH(i, 50) out[i] = i < 40 ? in[i] + 1 : 1)

// Each workgroup waits for the one after it, without sleeping, so all must be in flight at once.
KERNEL(chain, u32, u32) {
  u32 before = 0;
  while (blockIdx.x < 19 && !(before = __atomic_load_n(&out[blockIdx.x + 1], __ATOMIC_ACQUIRE))) {}
  __atomic_store_n(&out[blockIdx.x], before + 1, __ATOMIC_RELEASE);
}
EXPECT(chain, 20, 1, 1, 20, EACH(i, 20) out[i] = 20 - i)

// The first wave spins on LDS until the last one has run.
KERNEL(handover, u32, u32) {
  __shared__ volatile u32 flag;
  flag = 0;
  __syncthreads();
  if (threadIdx.x == 255) flag = in[0] | 1;
  if (threadIdx.x == 0) {
    while (!flag) {}
    out[0] = flag;
  }
}
EXPECT(handover, 256, 256, 1, 1, out[0] = in[0] | 1)
