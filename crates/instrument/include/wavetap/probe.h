/* Probes of your own, which wavetap puts inside compiled kernels.
 *
 *     #include <wavetap/probe.h>
 *
 *     WAVETAP_PROBE void count(unsigned long long *log, unsigned site) { atomicAdd(&log[site], 1ull); }
 *     WAVETAP_BEFORE("global_load_*", count, WAVETAP_LOG, WAVETAP_SITE);
 *
 *     hipcc --genco -O2 --offload-arch=gfx942 count.hip -o count.hsaco
 *     wavetap record --probe count.hsaco -- ./program
 *
 * A probe runs on the lanes that are active at its site, and not at all if there are none. It has
 * its arguments and nothing else: no thread or block ids, global variables, stack, calls, LDS or
 * barriers. It may read any memory, and should write only its log. */
#ifndef WAVETAP_PROBE_H
#define WAVETAP_PROBE_H

#include <hip/hip_runtime.h>

/* Starts the definition of a probe, which returns void. */
#define WAVETAP_PROBE extern "C" __device__ __attribute__((used, noinline))

/* Where a probe runs. Each takes the probe, and then a value for each of its parameters.
 *
 * A pattern is a mnemonic as `wavetap inspect -d` shows it, without _e32 or the like. A star stands
 * for any text, and a bar separates alternatives: "global_load_*|ds_read*". */
#define WAVETAP_BEFORE(pattern, ...) WAVETAP_SITES_(1, pattern, __VA_ARGS__)
#define WAVETAP_AFTER(pattern, ...) WAVETAP_SITES_(2, pattern, __VA_ARGS__)
#define WAVETAP_AT_BLOCKS(...) WAVETAP_SITES_(3, "", __VA_ARGS__)
#define WAVETAP_AT_ENTRY(...) WAVETAP_SITES_(4, "", __VA_ARGS__)
#define WAVETAP_AT_EXIT(...) WAVETAP_SITES_(5, "", __VA_ARGS__)

/* The values. Any constant of up to 32 bits is one too. */
#define WAVETAP_LOG (1ull << 32)       /* a pointer: this dispatch's log, which starts as zeros */
#define WAVETAP_LOG_LOW (2ull << 32)   /* 32 bits: the low half of that pointer */
#define WAVETAP_LOG_HIGH (3ull << 32)  /* 32 bits: its high half */
#define WAVETAP_LOG_BYTES (4ull << 32) /* 32 bits: the log's size */
#define WAVETAP_SITE (5ull << 32)      /* 32 bits: the site's number in this kernel, from 0, by address */
#define WAVETAP_PC (6ull << 32)        /* 64 bits: the site's address in the kernel's code object */
#define WAVETAP_EXEC (7ull << 32)      /* 64 bits: the active lanes */
/* 64 bits, only before an access to memory: this lane's address. In LDS and scratch memory it is an
 * offset, and beyond a buffer's limit it is 0. */
#define WAVETAP_ADDRESS (8ull << 32)

/* No value: among them, it runs the probe on lane 0 alone, even where no lane is active. */
#define WAVETAP_ONCE_PER_WAVE (9ull << 32)

/* The log's size, which is 64 KiB unless this says otherwise. */
#define WAVETAP_LOG_SIZE(fixed_bytes, bytes_per_wave) \
    WAVETAP_DECLARE_(__COUNTER__, 6, "", "", 2, fixed_bytes, bytes_per_wave)

/* The rest is how those reach wavetap. */

struct alignas(16) wavetap_declaration {
    unsigned version, order, place, count;
    unsigned long long values[16];
    char function[64];
    char pattern[128];
};

namespace wavetap_detail {
using value = unsigned long long;

constexpr unsigned dwords(value what) {
    return what == WAVETAP_ONCE_PER_WAVE ? 0
           : what == WAVETAP_LOG || what == WAVETAP_PC || what == WAVETAP_EXEC || what == WAVETAP_ADDRESS ? 2 : 1;
}

/* Each is a digit in base 3, so that the order counts. */
constexpr value append(value shape, unsigned dwords) { return dwords == 0 ? shape : 3 * shape + dwords; }
constexpr value shape_of(value shape) { return shape; }
template <class... Rest> constexpr value shape_of(value shape, value first, Rest... rest) {
    return shape_of(append(shape, dwords(first)), rest...);
}

template <class Function, value shape = 0> struct signature { static constexpr value result = shape; };
template <class First, class... Rest, value shape>
struct signature<void(First, Rest...), shape> : signature<void(Rest...), append(shape, sizeof(First) == 8 ? 2 : 1)> {
    static_assert(sizeof(First) == 4 || sizeof(First) == 8, "a probe's parameters have 32 or 64 bits");
};

/* Keeps a negative constant from looking like one of the values above. */
template <class T> constexpr value widen(T what) { return sizeof(T) <= 4 ? value(unsigned(what)) : value(what); }
template <class... T> constexpr unsigned count(T...) { return sizeof...(T); }
template <class... T> constexpr value shape(T... values) { return shape_of(0, widen(values)...); }
}  // namespace wavetap_detail

#define WAVETAP_SITES_(place, pattern, probe, ...)                                                   \
    static_assert(wavetap_detail::signature<decltype(probe)>::result == wavetap_detail::shape(__VA_ARGS__), \
                  "the values do not match the number and the sizes of the parameters of " #probe);   \
    WAVETAP_DECLARE_(__COUNTER__, place, #probe, pattern, wavetap_detail::count(__VA_ARGS__), __VA_ARGS__)
#define WAVETAP_DECLARE_(order, ...) WAVETAP_DEFINE_(order, __VA_ARGS__)
#define WAVETAP_DEFINE_(order, place, function, pattern, count, ...)                  \
    extern "C" __device__ __attribute__((used, section(".wavetap.probes")))           \
    const wavetap_declaration wavetap_declaration_##order = wavetap_detail::declare(  \
        {1, order, place, count, {}, function, pattern}, wavetap_detail::list(__VA_ARGS__))

namespace wavetap_detail {
struct values { value each[16]; };
template <class... T> constexpr values list(T... what) { return {{widen(what)...}}; }

constexpr wavetap_declaration declare(wavetap_declaration declaration, values given) {
    for (unsigned index = 0; index < 16; index++) declaration.values[index] = given.each[index];
    return declaration;
}
}  // namespace wavetap_detail

#endif
