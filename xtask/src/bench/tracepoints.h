/* The two LTTng-UST events around a call. LTTng includes this file several times. */
#undef TRACEPOINT_PROVIDER
#define TRACEPOINT_PROVIDER bench
#undef TRACEPOINT_INCLUDE
#define TRACEPOINT_INCLUDE "tracepoints.h"

#if !defined(BENCH_TRACEPOINTS) || defined(TRACEPOINT_HEADER_MULTI_READ)
#define BENCH_TRACEPOINTS
#include <lttng/tracepoint.h>

TRACEPOINT_EVENT(bench, entry, TP_ARGS(int, function), TP_FIELDS(ctf_integer(int, function, function)))
TRACEPOINT_EVENT(bench, exit, TP_ARGS(int, result), TP_FIELDS(ctf_integer(int, result, result)))
#endif

#include <lttng/tracepoint-event.h>
