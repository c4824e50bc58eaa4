/* Markers and ranges: the part of ROCTx that every library of that name has. Link with -lroctx64.
 *
 * The calls do nothing unless a profiler is listening. Any thread may make them. A name is a C
 * string, which need not outlive the call. */
#ifndef WAVETAP_ROCTX_RANGES_H
#define WAVETAP_ROCTX_RANGES_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef uint64_t roctx_range_id_t;

/* Marks this instant. */
void roctxMarkA(const char* name);

/* Opens a range inside those that this thread has open. Returns how many of those there are. */
int roctxRangePushA(const char* name);

/* Closes this thread's innermost range. Returns how many remain, or -1 if there was none. */
int roctxRangePop(void);

/* Opens a range that may overlap others. Any thread may pass the result to roctxRangeStop. */
roctx_range_id_t roctxRangeStartA(const char* name);
void roctxRangeStop(roctx_range_id_t id);

/* The version of libroctx64's interface. */
uint32_t roctx_version_major(void);
uint32_t roctx_version_minor(void);

#define roctxMark(name) roctxMarkA(name)
#define roctxRangePush(name) roctxRangePushA(name)
#define roctxRangeStart(name) roctxRangeStartA(name)

#ifdef __cplusplus
}
#endif

#endif
