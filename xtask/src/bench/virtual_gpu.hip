// Prints the milliseconds of one matrix product on the host, then on the GPU.
#include <hip/hip_runtime.h>

#include <chrono>
#include <cstdio>
#include <vector>

// A power of two would slow the host's loop with cache conflicts.
constexpr int n = 496, tile = 16;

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

__attribute__((noinline)) void triple_loop(const float* a, const float* b, float* product) {
  for (int row = 0; row < n; ++row)
    for (int column = 0; column < n; ++column) {
      float sum = 0;
      for (int k = 0; k < n; ++k) sum += a[row * n + k] * b[k * n + column];
      product[row * n + column] = sum;
    }
}

template <class Work> double milliseconds(Work work) {
  auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
}

void check(hipError_t error) {
  if (error != hipSuccess) fprintf(stderr, "%s\n", hipGetErrorString(error)), exit(1);
}

int main() {
  // With small whole numbers every sum is exact, in any order.
  std::vector<float> inputs(2 * n * n), expected(n * n), product(n * n);
  for (unsigned i = 0; i < inputs.size(); ++i) inputs[i] = int(i * 2654435761u >> 28) - 8;
  // Otherwise HIP spins while it waits, on a core that the GPU could use.
  check(hipSetDeviceFlags(hipDeviceScheduleBlockingSync));
  float* device;
  check(hipMalloc(&device, 3 * n * n * sizeof(float)));
  check(hipMemset(device, 0, 3 * n * n * sizeof(float)));
  check(hipMemcpy(device, inputs.data(), 2 * n * n * sizeof(float), hipMemcpyHostToDevice));
  auto multiply = [&](int size) {
    matmul<<<dim3(size / tile, size / tile), dim3(tile, tile)>>>(device, device + n * n, device + 2 * n * n, size);
    check(hipDeviceSynchronize());
  };
  multiply(tile);  // Loads the code.
  double host = milliseconds([&] { triple_loop(inputs.data(), inputs.data() + n * n, expected.data()); });
  double gpu = milliseconds([&] { multiply(n); });
  check(hipMemcpy(product.data(), device + 2 * n * n, n * n * sizeof(float), hipMemcpyDeviceToHost));
  if (product != expected) return fprintf(stderr, "the product is wrong\n");
  printf("%f %f\n", host, gpu);
}
