// Adds two vectors. One kernel a round.
#include "example.h"

__global__ void vector_add(const float* a, const float* b, float* sum, int count) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) sum[i] = a[i] + b[i];
}

struct VectorAdd {
  static constexpr int count = 10000, block = 256;
  DeviceArray<float> device_a{count}, device_b{count}, device_sum{count};

  void round(unsigned seed) {
    std::vector<float> a(count), b(count), sum(count);
    for (int i = 0; i < count; ++i) {
      a[i] = scramble(i, seed, 1000) / 7.0f;
      b[i] = scramble(count + i, seed, 1000) / 3.0f;
    }
    device_a.upload(a);
    device_b.upload(b);
    vector_add<<<(count + block - 1) / block, block>>>(device_a.data, device_b.data, device_sum.data, count);
    launched();
    device_sum.download(sum);
    for (int i = 0; i < count; ++i) expect_equal("sum", i, sum[i], a[i] + b[i]);
  }
};

int main(int argc, char** argv) { return run<VectorAdd>(argc, argv, 10); }
