#define TRACEPOINT_CREATE_PROBES
#define TRACEPOINT_DEFINE
#include "tracepoints.h"

void note_entry(int function) { tracepoint(bench, entry, function); }

void note_exit(int result) { tracepoint(bench, exit, result); }
