// Multiplies two square matrices, a tile at a time through LDS. One kernel a round.
#include "example.h"

constexpr int tile = 16;

// `n` is a multiple of the tile's size.
__global__ void matmul(const float* a, const float* b, float* product, int n) {
  __shared__ float a_tile[tile][tile], b_tile[tile][tile];
  int x = threadIdx.x, y = threadIdx.y;
  int column = blockIdx.x * tile + x, row = blockIdx.y * tile + y;
  float sum = 0;
  for (int base = 0; base < n; base += tile) {
    a_tile[y][x] = a[row * n + base + x];
    b_tile[y][x] = b[(base + y) * n + column];
    __syncthreads();
    for (int k = 0; k < tile; ++k) sum += a_tile[y][k] * b_tile[k][x];
    __syncthreads();
  }
  product[row * n + column] = sum;
}

struct Matmul {
  static constexpr int n = 96;
  DeviceArray<float> device_a{n * n}, device_b{n * n}, device_product{n * n};

  void round(unsigned seed) {
    // With small whole numbers every sum is exact, in any order.
    std::vector<float> a(n * n), b(n * n), product(n * n);
    for (int i = 0; i < n * n; ++i) {
      a[i] = scramble(i, seed, 17) - 8.0f;
      b[i] = scramble(n * n + i, seed, 17) - 8.0f;
    }
    device_a.upload(a);
    device_b.upload(b);
    matmul<<<dim3(n / tile, n / tile), dim3(tile, tile)>>>(device_a.data, device_b.data, device_product.data, n);
    launched();
    device_product.download(product);
    for (int i = 0; i < n * n; ++i) {
      float sum = 0;
      for (int k = 0; k < n; ++k) sum += a[i / n * n + k] * b[k * n + i % n];
      expect_equal("product", i, product[i], sum);
    }
  }
};

int main(int argc, char** argv) { return run<Matmul>(argc, argv, 4); }
