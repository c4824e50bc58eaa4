// Sums a vector with wave shuffles. Two kernels a round: partial sums, then the sum of those.
#include "example.h"

constexpr int block = 256;

__device__ double wave_sum(double value) {
  for (int distance = warpSize / 2; distance > 0; distance /= 2) value += __shfl_down(value, distance);
  return value;
}

// Writes one sum for each block.
__global__ void reduce(const double* values, double* sums, int count) {
  __shared__ double wave_sums[block / 32];
  int lane = threadIdx.x % warpSize, wave = threadIdx.x / warpSize;
  double sum = 0;
  for (int i = blockIdx.x * block + threadIdx.x; i < count; i += gridDim.x * block) sum += values[i];
  sum = wave_sum(sum);
  if (lane == 0) wave_sums[wave] = sum;
  __syncthreads();
  if (wave != 0) return;
  sum = wave_sum(lane < block / warpSize ? wave_sums[lane] : 0);
  if (lane == 0) sums[blockIdx.x] = sum;
}

struct Reduction {
  static constexpr int count = 50000, blocks = 32;
  DeviceArray<double> device_values{count}, device_partial{blocks}, device_total{1};

  void round(unsigned seed) {
    // With eighths the sum is exact, in any order.
    std::vector<double> values(count), total(1);
    double expected = 0;
    for (int i = 0; i < count; ++i) expected += values[i] = scramble(i, seed, 8000) / 8.0;
    device_values.upload(values);
    reduce<<<blocks, block>>>(device_values.data, device_partial.data, count);
    launched();
    reduce<<<1, block>>>(device_partial.data, device_total.data, blocks);
    launched();
    device_total.download(total);
    expect_equal("total", 0, total[0], expected);
  }
};

int main(int argc, char** argv) { return run<Reduction>(argc, argv, 5); }
