// Checks rocPRIM's sort, scan and reduce against the C++ library.
#include "library.h"

#include <algorithm>
#include <numeric>
#include <rocprim/device/device_radix_sort.hpp>
#include <rocprim/device/device_merge_sort.hpp>
#include <rocprim/device/device_reduce.hpp>
#include <rocprim/device/device_scan.hpp>

// Enough for many workgroups, and no multiple of what one takes.
constexpr size_t count = 50021;

// rocPRIM's algorithms are called twice: to ask for the size of their storage, and to run.
template <typename Algorithm>
static void with_storage(Algorithm algorithm) {
  size_t bytes = 0;
  CHECK(algorithm(nullptr, bytes));
  DeviceArray<char> storage(bytes);
  CHECK(algorithm(storage.data, bytes));
  CHECK(hipDeviceSynchronize());
}

template <typename T>
struct Data {
  std::vector<T> host;
  DeviceArray<T> in{count}, out{count};

  template <typename Make>
  explicit Data(Make make) {
    for (unsigned i = 0; i < count; ++i) host.push_back(make(i));
    in.upload(host);
  }
};

static void radix_sort() {
  // Many keys are equal, so the values show whether the sort is stable.
  Data<float> keys([](unsigned i) { return (scramble(i, 1, 5000) - 2500.5f) / 7; });
  Data<unsigned> values([](unsigned i) { return i; });
  with_storage([&](void* storage, size_t& bytes) {
    return rocprim::radix_sort_pairs(storage, bytes, keys.in.data, keys.out.data, values.in.data, values.out.data, count);
  });
  std::stable_sort(values.host.begin(), values.host.end(), [&](auto a, auto b) { return keys.host[a] < keys.host[b]; });
  std::sort(keys.host.begin(), keys.host.end());
  expect_same("radix_sort_keys", downloaded(keys.out), keys.host);
  expect_same("radix_sort_values", downloaded(values.out), values.host);
}

static void merge_sort() {
  Data<int64_t> keys([](unsigned i) { return (int64_t(scramble(i, 2, 1 << 24)) - (1 << 23)) * 1000003; });
  with_storage([&](void* storage, size_t& bytes) {
    return rocprim::merge_sort(storage, bytes, keys.in.data, keys.out.data, count, rocprim::greater<int64_t>());
  });
  std::sort(keys.host.begin(), keys.host.end(), std::greater<>());
  expect_same("merge_sort", downloaded(keys.out), keys.host);
}

// Each workgroup spins until those before it have published their sums.
static void scans() {
  Data<int> sums([](unsigned i) { return int(scramble(i, 3, 2000)) - 1000; });
  with_storage([&](void* storage, size_t& bytes) {
    return rocprim::inclusive_scan(storage, bytes, sums.in.data, sums.out.data, count, rocprim::plus<int>());
  });
  std::inclusive_scan(sums.host.begin(), sums.host.end(), sums.host.begin());
  expect_same("inclusive_scan", downloaded(sums.out), sums.host);

  Data<double> peaks([](unsigned i) { return scramble(i, 4, 1000) / 3.0 + i; });
  with_storage([&](void* storage, size_t& bytes) {
    return rocprim::exclusive_scan(storage, bytes, peaks.in.data, peaks.out.data, -1.0, count, rocprim::maximum<double>());
  });
  std::vector<double> expected(count);
  std::exclusive_scan(peaks.host.begin(), peaks.host.end(), expected.begin(), -1.0, rocprim::maximum<double>());
  expect_same("exclusive_scan", downloaded(peaks.out), expected);
}

template <typename T, typename Combine, typename Make>
static void reduce(const char* name, T initial, Combine combine, Make make) {
  Data<T> data(make);
  DeviceArray<T> result(1);
  with_storage([&](void* storage, size_t& bytes) {
    return rocprim::reduce(storage, bytes, data.in.data, result.data, initial, count, combine);
  });
  expect_same(name, downloaded(result), {std::accumulate(data.host.begin(), data.host.end(), initial, combine)});
}

struct Algorithms {
  void round(unsigned) {
    radix_sort();
    merge_sort();
    scans();
    // Eighths, whose sum is exact in any order.
    reduce("reduce_sum", 0.5, rocprim::plus<double>(), [](unsigned i) { return scramble(i, 5, 100000) / 8.0; });
    reduce("reduce_min", short(0), rocprim::minimum<short>(), [](unsigned i) { return scramble(i, 6, 60000) - 30000; });
  }
};

int main(int argc, char** argv) { return run_library<Algorithms>(argc, argv); }
