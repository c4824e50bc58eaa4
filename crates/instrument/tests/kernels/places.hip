// Runs at each kind of place, and takes each kind of value.
#include <wavetap/probe.h>

using u64 = unsigned long long;
WAVETAP_LOG_SIZE(1024, 8);

WAVETAP_PROBE void add(u64 *log, int slot, int amount) { atomicAdd(&log[slot], u64((long long)amount)); }

WAVETAP_PROBE void describe(unsigned low, unsigned high, unsigned bytes, u64 pc) {
    u64 *log = reinterpret_cast<u64 *>(u64(high) << 32 | low);
    log[8] = low;
    log[9] = high;
    log[10] = bytes;
    log[11] = pc;
}

WAVETAP_PROBE void sum(u64 *log, u64 address) { atomicAdd(&log[5], address); }

WAVETAP_AT_ENTRY(add, WAVETAP_LOG, 0, 1);
WAVETAP_AT_ENTRY(describe, WAVETAP_LOG_LOW, WAVETAP_LOG_HIGH, WAVETAP_LOG_BYTES, WAVETAP_PC, WAVETAP_ONCE_PER_WAVE);
WAVETAP_AT_BLOCKS(add, WAVETAP_LOG, 1, 1, WAVETAP_ONCE_PER_WAVE);
WAVETAP_AT_EXIT(add, WAVETAP_LOG, 2, -3, WAVETAP_ONCE_PER_WAVE);
WAVETAP_BEFORE("s_and_saveexec_*", add, WAVETAP_LOG, 3, 1);
WAVETAP_AFTER("s_and_saveexec_* | S_BRANCH", add, WAVETAP_LOG, 4, 1);
WAVETAP_BEFORE("global_store_dword", sum, WAVETAP_LOG, WAVETAP_ADDRESS);
