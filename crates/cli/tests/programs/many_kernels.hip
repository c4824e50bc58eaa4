// The workload, with more kernel names loaded than fit in a ring: 300 of about 5 KB each.
#include "workload.hip"

#include <utility>

template <int Number, int... Padding>
__global__ void padded() {}

template <int Number, int... Padding>
const void* kernel(std::integer_sequence<int, Padding...>) {
  return (const void*)padded<Number, (1000000000 + Padding)...>;
}

template <int... Numbers>
std::vector<const void*> kernels(std::integer_sequence<int, Numbers...>) {
  return {kernel<Numbers>(std::make_integer_sequence<int, 400>())...};
}

std::vector<const void*> all_kernels = kernels(std::make_integer_sequence<int, 300>());
