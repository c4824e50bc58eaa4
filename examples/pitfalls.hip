// Ways to waste a GPU, each of which `wavetap report` finds, and each with its remedy.
//
//   wavetap record -o slow -- ./pitfalls allocation          && wavetap report slow.wavetap
//   wavetap record -o fast -- ./pitfalls allocation mended   && wavetap diff slow.wavetap fast.wavetap
//
// `lagging` needs two GPUs. The sizes suit the virtual GPU.
#include <unistd.h>

#include <string>

#include "example.h"

constexpr unsigned block = 64;

__host__ __device__ inline unsigned advance(unsigned value, unsigned steps) {
  for (unsigned step = 0; step < steps; ++step) value = (value ^ value >> 7) * 5 + 1;
  return value;
}

__global__ void update(unsigned* values, unsigned count, unsigned steps) {
  for (unsigned i = blockIdx.x * block + threadIdx.x; i < count; i += gridDim.x * block)
    values[i] = advance(values[i], steps);
}

// An array whose index is not known at compile time cannot live in registers.
__global__ void update_by_table(unsigned* values, unsigned steps) {
  unsigned& value = values[blockIdx.x * block + threadIdx.x];
  volatile unsigned table[64];
  for (unsigned i = 0; i < 64; ++i) table[i] = advance(value, steps);
  value = table[value % 64];
}

// One number for each work-item of a grid that fills the GPU.
struct Values {
  unsigned groups = compute_units(), count = groups * block, steps_taken = 0;
  DeviceArray<unsigned> device{count};

  static unsigned compute_units() {
    int units = 0;
    CHECK(hipDeviceGetAttribute(&units, hipDeviceAttributeMultiprocessorCount, 0));
    return units;
  }

  Values() { device.upload(std::vector<unsigned>(count, 1)); }

  void step(unsigned steps) { step(steps, groups); }

  void step(unsigned steps, unsigned workgroups) {
    update<<<workgroups, block>>>(device.data, count, steps);
    launched();
    steps_taken += steps;
  }

  ~Values() {
    std::vector<unsigned> values(count);
    device.download(values);
    const unsigned expected = advance(1, steps_taken);
    for (unsigned i = 0; i < count; ++i) expect_equal("values", i, values[i], expected);
  }
};

void launches(bool mended) {
  Values values;
  if (mended) return values.step(1000);
  for (int i = 0; i < 1000; ++i) {
    usleep(100);  // What an interpreter and a framework spend on each operation.
    values.step(1);
  }
}

void synchronization(bool mended) {
  Values values;
  for (int i = 0; i < 90; ++i) {
    values.step(1);
    if (!mended) CHECK(hipDeviceSynchronize());
  }
}

void small_copies(bool mended) {
  constexpr size_t bytes = 1 << 17;
  const size_t piece = mended ? bytes : 512;
  DeviceArray<char> device(bytes);
  char* host = nullptr;
  CHECK(hipHostMalloc(&host, bytes));
  for (size_t at = 0; at < bytes; at += piece)
    CHECK(hipMemcpyAsync(host + at, device.data + at, piece, hipMemcpyDeviceToHost));
  CHECK(hipDeviceSynchronize());
  CHECK(hipHostFree(host));
}

void pageable(bool mended) {
  constexpr size_t bytes = 4 << 20;
  DeviceArray<char> device(bytes);
  std::vector<char> plain(bytes);
  char* host = plain.data();
  if (mended) CHECK(hipHostMalloc(&host, bytes));
  for (int i = 0; i < 20; ++i) CHECK(hipMemcpyAsync(device.data, host, bytes, hipMemcpyHostToDevice));
  CHECK(hipDeviceSynchronize());
  if (mended) CHECK(hipHostFree(host));
}

void allocation(bool mended) {
  Values values;
  for (int outer = 0; outer < (mended ? 1 : 50); ++outer) {
    DeviceArray<char> workspace(64 << 20);
    for (int inner = 0; inner < (mended ? 50 : 1); ++inner) values.step(1);
  }
}

void scratch(bool mended) {
  Values values;
  for (int i = 0; i < 5; ++i) {
    if (mended) {
      values.step(1000);
      continue;
    }
    update_by_table<<<values.groups, block>>>(values.device.data, 1000);
    launched();
    values.steps_taken += 1000;
  }
}

void workgroups(bool mended) {
  Values values;
  for (int i = 0; i < 5; ++i) values.step(5000, mended ? values.groups : 1);
}

void lagging(bool mended) {
  Values first;
  CHECK(hipSetDevice(1));
  Values second;
  for (int i = 0; i < 10; ++i) {
    CHECK(hipSetDevice(0));
    first.step(mended ? 12000 : 4000);
    CHECK(hipSetDevice(1));
    second.step(mended ? 12000 : 20000);
  }
  for (int gpu : {0, 1}) {
    CHECK(hipSetDevice(gpu));
    CHECK(hipDeviceSynchronize());
  }
}

int main(int argc, char** argv) {
  const std::pair<std::string, void (*)(bool)> pitfalls[] = {
      {"launches", launches}, {"synchronization", synchronization}, {"small-copies", small_copies},
      {"pageable", pageable}, {"allocation", allocation},           {"scratch", scratch},
      {"workgroups", workgroups}, {"lagging", lagging},
  };
  const bool mended = argc == 3 && strcmp(argv[2], "mended") == 0;
  std::string names;
  for (const auto& pitfall : pitfalls) {
    names += " " + pitfall.first;
    if (argc != 2 + mended || pitfall.first != argv[1]) continue;
    pitfall.second(mended);
    printf("PASS: launched %ld kernels\n", kernels_launched);
    return 0;
  }
  fprintf(stderr, "usage: %s PITFALL [mended]\npitfalls:%s\n", argv[0], names.c_str());
  return 2;
}
