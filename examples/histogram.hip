// Counts byte values with atomics, first in LDS and then in global memory. One kernel a round.
#include "example.h"

constexpr int bins = 256;

// A block has one thread for each bin.
__global__ void histogram(const unsigned char* bytes, unsigned* counts, int count) {
  __shared__ unsigned block_counts[bins];
  block_counts[threadIdx.x] = 0;
  __syncthreads();
  for (int i = blockIdx.x * bins + threadIdx.x; i < count; i += gridDim.x * bins) {
    atomicAdd(&block_counts[bytes[i]], 1u);
  }
  __syncthreads();
  atomicAdd(&counts[threadIdx.x], block_counts[threadIdx.x]);
}

struct Histogram {
  static constexpr int count = 100000, blocks = 16;
  DeviceArray<unsigned char> device_bytes{count};
  DeviceArray<unsigned> device_counts{bins};

  void round(unsigned seed) {
    std::vector<unsigned char> bytes(count);
    std::vector<unsigned> counts(bins), expected(bins);
    for (int i = 0; i < count; ++i) ++expected[bytes[i] = scramble(i, seed, bins)];
    device_bytes.upload(bytes);
    device_counts.upload(counts);
    histogram<<<blocks, bins>>>(device_bytes.data, device_counts.data, count);
    launched();
    device_counts.download(counts);
    for (int bin = 0; bin < bins; ++bin) expect_equal("counts", bin, counts[bin], expected[bin]);
  }
};

int main(int argc, char** argv) { return run<Histogram>(argc, argv, 5); }
