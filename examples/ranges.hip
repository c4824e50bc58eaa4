// Marks its phases with ROCTx. Two kernels a round. Link it with -lroctx64.
//
//   wavetap record --kernel-rename -- ./ranges    names the kernels `fill` and `square`
//   wavetap record --range square -- ./ranges     records only the second
#include <roctracer/roctx.h>

#include "example.h"

// Open for as long as the value lives.
struct Range {
  explicit Range(const char* name) { roctxRangePush(name); }
  ~Range() { roctxRangePop(); }
};

__global__ void update(unsigned* values, unsigned seed, bool square) {
  unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
  values[index] = square ? values[index] * values[index] : seed + index;
}

struct Ranges {
  static constexpr unsigned count = 8192, block = 256;
  DeviceArray<unsigned> device{count};

  void phase(const char* name, unsigned seed, bool square) {
    Range range(name);
    update<<<count / block, block>>>(device.data, seed, square);
    launched();
  }

  void round(unsigned seed) {
    Range range("round");
    phase("fill", seed, false);
    phase("square", seed, true);
    std::vector<unsigned> values(count);
    device.download(values);
    for (unsigned i = 0; i < count; ++i) expect_equal("values", i, values[i], (seed + i) * (seed + i));
    roctxMark("checked");
  }
};

int main(int argc, char** argv) { return run<Ranges>(argc, argv, 10); }
