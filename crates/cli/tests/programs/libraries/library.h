// What the programs that drive other people's kernels share. They take the examples' arguments.
//
// Every round has the same inputs. The first prints a checksum of each result, and a later round
// whose result differs in any bit ends the program.
#pragma once

#include <cinttypes>
#include <cmath>
#include <map>
#include <string>

#include "../../../../../examples/example.h"

template <typename T>
void checksum(const std::string& name, const std::vector<T>& values) {
  static std::map<std::string, uint64_t> first;
  uint64_t hash = 0xcbf29ce484222325;  // FNV-1a
  const auto* bytes = reinterpret_cast<const unsigned char*>(values.data());
  for (size_t i = 0; i < values.size() * sizeof(T); ++i) hash = (hash ^ bytes[i]) * 0x100000001b3;
  auto [known, is_new] = first.emplace(name, hash);
  if (is_new) printf("checksum %s %016" PRIx64 "\n", name.c_str(), hash);
  if (known->second == hash) return;
  fprintf(stderr, "FAIL: %s differs from the first round's\n", name.c_str());
  exit(1);
}

// Each value may be off by `tolerance` times the host's size, or times `floor` if that is more.
template <typename T, typename Reference>
void expect_close(const std::string& name, const std::vector<T>& gpu, const std::vector<Reference>& host,
                  double tolerance, double floor = 0) {
  expect_equal((name + ".size").c_str(), 0, gpu.size(), host.size());
  for (size_t i = 0; i < gpu.size(); ++i) {
    const double room = tolerance * std::fmax(std::fabs(double(host[i])), floor);
    if (!(std::fabs(double(gpu[i]) - double(host[i])) <= room)) expect_equal(name.c_str(), i, gpu[i], host[i]);
  }
  checksum(name, gpu);
}

template <typename T>
void expect_same(const std::string& name, const std::vector<T>& gpu, const std::vector<T>& host) {
  expect_close(name, gpu, host, 0);
  if (gpu == host) return;
  fprintf(stderr, "FAIL: %s differs from the host's in bits that a double lacks\n", name.c_str());
  exit(1);
}

template <typename T>
std::vector<T> downloaded(DeviceArray<T>& device) {
  std::vector<T> values(device.bytes / sizeof(T));
  device.download(values);
  return values;
}

// Only the library knows how many kernels it launched, so the last line does not say.
template <typename Program>
int run_library(int argc, char** argv) {
  const int status = do_rounds<Program>(argc, argv, 1);
  if (status == 0) puts("PASS");
  return status;
}
