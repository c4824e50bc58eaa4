// Counts what `blocks` counts, at every instruction, so that the simulator can check both.
#include <wavetap/probe.h>

using u64 = unsigned long long;
WAVETAP_LOG_SIZE(16 << 14, 0);

WAVETAP_PROBE void count(u64 *log, unsigned site, u64 exec) {
    atomicAdd(&log[2 * site], 1ull);
    if (exec != 0) atomicAdd(&log[2 * site + 1], u64(__builtin_popcountll(exec)));
}

WAVETAP_BEFORE("*", count, WAVETAP_LOG, WAVETAP_SITE, WAVETAP_EXEC, WAVETAP_ONCE_PER_WAVE);
