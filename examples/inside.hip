// Three kernels with a problem each, and two that mend them. A trace cannot tell why the first three
// are slower, and probes can:
//
//   wavetap record --probe blocks --probe memory -- ./inside
//
// Compile it with -g, so that the report has source lines. Five kernels a round.
#include "example.h"

constexpr int side = 64, count = side * side;

// Keeps the compiler from merging accesses, so that the figures are easy to check by hand.
#define ROW_BY_ROW _Pragma("clang loop unroll(disable) vectorize(disable) interleave(disable)")

// Adjacent lanes read a whole row apart.
__global__ void transpose_strided(const float* in, float* out) {
  float value = in[threadIdx.x * side + blockIdx.x];  // strided
  out[blockIdx.x * side + threadIdx.x] = value;
}

// Going through LDS mends that. But all of a column of this tile lies in one bank.
__global__ void transpose_conflicting(const float* in, float* out) {
  __shared__ float tile[side][side];
  ROW_BY_ROW
  for (int row = 0; row < side; ++row) tile[row][threadIdx.x] = in[row * side + threadIdx.x];
  __syncthreads();
  ROW_BY_ROW
  for (int row = 0; row < side; ++row) {
    float value = tile[threadIdx.x][row];  // bank-conflict
    out[row * side + threadIdx.x] = value;
  }
}

__global__ void transpose_padded(const float* in, float* out) {
  __shared__ float tile[side][side + 1];
  ROW_BY_ROW
  for (int row = 0; row < side; ++row) tile[row][threadIdx.x] = in[row * side + threadIdx.x];
  __syncthreads();
  ROW_BY_ROW
  for (int row = 0; row < side; ++row) out[row * side + threadIdx.x] = tile[threadIdx.x][row];
}

__host__ __device__ inline float polish(float x) {
  for (int step = 0; step < 20; ++step) x = __builtin_fmaf(x, 0.5f, 1.0f);
  return x;
}

// One lane in four has work, so every wave runs it with three quarters of its lanes off.
__global__ void polish_divergent(float* data) {
  int i = blockIdx.x * side + threadIdx.x;
  if (i % 4 == 0) {  // divergent
    data[i] = polish(data[i]);
  }
}

// The same amount of work, in whole waves.
__global__ void polish_grouped(float* data) {
  int i = blockIdx.x * side + threadIdx.x;
  if (i < count / 4) data[i] = polish(data[i]);
}

struct Inside {
  DeviceArray<float> device_in{count}, device_out{count};

  void round(unsigned seed) {
    std::vector<float> in(count), out(count);
    for (int i = 0; i < count; ++i) in[i] = scramble(i, seed, 1000);
    device_in.upload(in);
    auto check_transposed = [&] {
      launched();
      device_out.download(out);
      for (int i = 0; i < count; ++i) expect_equal("transposed", i, out[i], in[i % side * side + i / side]);
      device_out.upload(in);
    };
    transpose_strided<<<side, side>>>(device_in.data, device_out.data);
    check_transposed();
    transpose_conflicting<<<1, side>>>(device_in.data, device_out.data);
    check_transposed();
    transpose_padded<<<1, side>>>(device_in.data, device_out.data);
    check_transposed();

    polish_divergent<<<side, side>>>(device_in.data);
    launched();
    device_in.download(out);
    for (int i = 0; i < count; ++i) expect_equal("polished", i, out[i], i % 4 == 0 ? polish(in[i]) : in[i]);
    polish_grouped<<<side, side>>>(device_out.data);
    launched();
    device_out.download(out);
    for (int i = 0; i < count; ++i) expect_equal("grouped", i, out[i], i < count / 4 ? polish(in[i]) : in[i]);
  }
};

int main(int argc, char** argv) { return run<Inside>(argc, argv, 4); }
