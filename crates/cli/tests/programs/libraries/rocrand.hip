// Checks rocRAND's prebuilt kernels. This file has none of its own.
//
// Philox and Sobol are computed here from their definitions. For XORWOW and MRG32k3a, whose seeding
// is rocRAND's own, the reference is its engine compiled for the host.
#include "library.h"

#define FQUALIFIERS inline __host__ __device__
#include <rocrand/rocrand.h>
#include <rocrand/rocrand_kernel.h>

#include <array>

#define ROCRAND(call) expect_equal(#call, 0, (call), ROCRAND_STATUS_SUCCESS)

using Words = std::vector<unsigned>;

static Words philox(uint64_t seed, size_t count) {
  Words out;
  for (unsigned counter = 0; out.size() < count; ++counter) {
    std::array<unsigned, 4> x = {counter, 0, 0, 0};
    unsigned key[] = {unsigned(seed), unsigned(seed >> 32)};
    for (int round = 0; round < 10; ++round, key[0] += 0x9e3779b9, key[1] += 0xbb67ae85) {
      const uint64_t p = 0xd2511f53ull * x[0], q = 0xcd9e8d57ull * x[2];
      x = {unsigned(q >> 32) ^ x[1] ^ key[0], unsigned(q), unsigned(p >> 32) ^ x[3] ^ key[1], unsigned(p)};
    }
    out.insert(out.end(), x.begin(), x.end());
  }
  out.resize(count);
  return out;
}

// The first three dimensions, one after the other: the identity, x + 1 and x^2 + x + 1.
static Words sobol(size_t points) {
  unsigned directions[3][32];
  for (int bit = 0; bit < 32; ++bit) {
    directions[0][bit] = 1u << (31 - bit);
    unsigned *b = &directions[1][bit], *c = &directions[2][bit];
    *b = bit < 1 ? 1u << 31 : b[-1] ^ b[-1] >> 1;
    *c = bit < 1 ? 1u << 31 : bit < 2 ? 3u << 30 : c[-1] ^ c[-2] ^ c[-2] >> 2;
  }
  Words out;
  for (auto& direction : directions) {
    for (unsigned i = 0, x = 0; i < points; x ^= direction[__builtin_ctz(++i)]) out.push_back(x);
  }
  return out;
}

// Gives what `fill` writes with a new generator.
template <typename T, typename Fill>
static std::vector<T> generated(rocrand_rng_type type, uint64_t seed, size_t count, Fill fill) {
  rocrand_generator generator;
  ROCRAND(rocrand_create_generator(&generator, type));
  if (type == ROCRAND_RNG_QUASI_SOBOL32) {
    ROCRAND(rocrand_set_quasi_random_generator_dimensions(generator, 3));
  } else {
    ROCRAND(rocrand_set_seed(generator, seed));
  }
  DeviceArray<T> device(count);
  ROCRAND(fill(generator, device.data, count));
  auto values = downloaded(device);
  ROCRAND(rocrand_destroy_generator(generator));
  return values;
}

// Makes each `Step` words into two numbers.
template <size_t Step, typename Make>
static std::vector<double> pairs(const Words& words, Make make) {
  std::vector<double> out;
  for (size_t i = 0; i + Step <= words.size(); i += Step) {
    for (double value : make(&words[i])) out.push_back(value);
  }
  return out;
}

static std::array<double, 2> box_muller(double u, double v, double mean, double deviation) {
  const double radius = deviation * std::sqrt(-2 * std::log(u));
  return {mean + radius * std::sin(2 * M_PI * v), mean + radius * std::cos(2 * M_PI * v)};
}

// In (0, 1], with the rounding of a float.
static double unit(unsigned word) { return float((float(word) + 1.0) * 0x1p-32); }
static double wide_unit(const unsigned* words) { return ((words[0] ^ uint64_t(words[1]) << 21) + 1) * 0x1p-53; }

constexpr uint64_t seed = 0x0123456789abcdef;
constexpr size_t count = 10000;

static void check_philox() {
  const auto type = ROCRAND_RNG_PSEUDO_PHILOX4_32_10;
  // Random123's known answer for a counter and a key of zero.
  expect_same("philox_known", generated<unsigned>(type, 0, 4, rocrand_generate),
              {0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8});
  expect_same("philox", generated<unsigned>(type, seed, count + 3, rocrand_generate), philox(seed, count + 3));

  const Words words = philox(seed, count);
  const auto* bytes = reinterpret_cast<const unsigned char*>(words.data());
  expect_same("philox_bytes", generated<unsigned char>(type, seed, count, rocrand_generate_char), {bytes, bytes + count});
  expect_close("philox_uniform", generated<float>(type, seed, count, rocrand_generate_uniform),
               pairs<2>(words, [](auto* w) { return std::array{unit(w[0]), unit(w[1])}; }), 0);

  auto normal = [](auto generator, float* out, size_t n) { return rocrand_generate_normal(generator, out, n, 1, 2); };
  expect_close("philox_normal", generated<float>(type, seed, count, normal),
               pairs<2>(words, [](auto* w) { return box_muller(unit(w[0]), unit(w[1]), 1, 2); }), 1e-5, 1);

  auto log_normal = [](auto generator, double* out, size_t n) {
    return rocrand_generate_log_normal_double(generator, out, n, 0.5, 0.25);
  };
  auto expected = pairs<4>(words, [](auto* w) { return box_muller(wide_unit(w), wide_unit(w + 2), 0.5, 0.25); });
  for (double& value : expected) value = std::exp(value);
  expect_close("philox_log_normal", generated<double>(type, seed, count / 2, log_normal), expected, 1e-14);
}

// The library gives each number of a short request to a work-item with a subsequence of its own.
template <typename Engine, typename Finish>
static void check_subsequences(const char* name, rocrand_rng_type type, Finish finish) {
  Words expected;
  for (Engine engine(seed, 0, 0); expected.size() < count; engine.discard_subsequence(1)) {
    expected.push_back(finish(Engine(engine).next()));
  }
  expect_same(name, generated<unsigned>(type, seed, count, rocrand_generate), expected);
}

struct Generators {
  void round(unsigned) {
#ifdef SLOW_TO_SEED
    using namespace rocrand_device;
    check_subsequences<xorwow_engine>("xorwow", ROCRAND_RNG_PSEUDO_XORWOW, [](unsigned word) { return word; });
    check_subsequences<mrg32k3a_engine>("mrg32k3a", ROCRAND_RNG_PSEUDO_MRG32K3A, detail::mrg_uniform_distribution_uint);
#else
    check_philox();
    expect_same("sobol", generated<unsigned>(ROCRAND_RNG_QUASI_SOBOL32, 0, 3 * count, rocrand_generate), sobol(count));
#endif
  }
};

int main(int argc, char** argv) { return run_library<Generators>(argc, argv); }
