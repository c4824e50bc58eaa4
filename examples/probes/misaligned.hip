// A probe of your own: counts, for each global load and store, the lanes whose address is not a
// multiple of 16.
//
//     wavetap setup ~/wavetap
//     hipcc --genco -O2 --offload-arch=gfx942 -I ~/wavetap/include misaligned.hip -o misaligned.hsaco
//     wavetap record --probe misaligned.hsaco -- ./program
#include <wavetap/probe.h>

struct Counts {
    unsigned long long lanes, misaligned;
};

constexpr unsigned MAX_SITES = 1024;
WAVETAP_LOG_SIZE(MAX_SITES * sizeof(Counts), 0);

WAVETAP_PROBE void check(Counts *log, unsigned site, unsigned long long address, unsigned alignment) {
    if (site >= MAX_SITES) return;
    atomicAdd(&log[site].lanes, 1ull);
    if (address & (alignment - 1)) atomicAdd(&log[site].misaligned, 1ull);
}

WAVETAP_BEFORE("global_load_*|global_store_*", check, WAVETAP_LOG, WAVETAP_SITE, WAVETAP_ADDRESS, 16);
