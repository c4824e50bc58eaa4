/* All of ROCTx: markers and ranges, pause and resume, and names. Link with -lrocprofiler-sdk-roctx.
 *
 * The functions declared here return 0 on success. */
#ifndef WAVETAP_ROCTX_H
#define WAVETAP_ROCTX_H

#include "../roctracer/roctx.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef uint64_t roctx_thread_id_t;
struct hsa_agent_s;
struct ihipStream_t;

/* Stores the kernel's id for the calling thread. */
int roctxGetThreadId(roctx_thread_id_t* tid);

/* Ask the profiler to stop and to go on. A tid of 0 means every thread; wavetap takes any tid so. */
int roctxProfilerPause(roctx_thread_id_t tid);
int roctxProfilerResume(roctx_thread_id_t tid);

/* Give the trace a name for the calling thread, a device or a stream. */
int roctxNameOsThread(const char* name);
int roctxNameHsaAgent(const char* name, const struct hsa_agent_s* agent);
int roctxNameHipDevice(const char* name, int device);
int roctxNameHipStream(const char* name, const struct ihipStream_t* stream);

#ifdef __cplusplus
}
#endif

#endif
