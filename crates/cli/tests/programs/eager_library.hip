// The workload as a library that uses the GPU while it is being loaded, under the loader's lock.
#include "workload.hip"

static const bool has_copied = (Buffers(65536).round_trip(nullptr, 7), true);
