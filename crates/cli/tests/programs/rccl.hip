// Makes the same few RCCL calls, on two streams, for each line of its input.
#include <hip/hip_runtime.h>
#include <rccl/rccl.h>

#include "obey.h"

hipStream_t streams[2];
unsigned* sum;

void command(const char*, const char*) {
  ncclComm_t comm;
  ncclUniqueId id = {};
  id.internal[127] = 9;
  *sum = 0;
  EXPECT(ncclCommInitRank(&comm, 8, id, 5) == ncclSuccess);
  EXPECT(ncclAllReduce(sum, sum, 1000, ncclFloat, ncclMax, comm, streams[0]) == ncclSuccess);
  EXPECT(ncclGroupStart() == ncclSuccess);
  EXPECT(ncclSend(sum, 30, ncclBfloat16, 3, comm, streams[1]) == ncclSuccess);
  EXPECT(ncclBroadcast(sum, sum, 7, ncclDouble, 2, comm, streams[0]) == ncclSuccess);
  EXPECT(ncclGroupEnd() == ncclSuccess);
  EXPECT(ncclBroadcast(sum, sum, 1, ncclInt8, -1, comm, streams[0]) == ncclInvalidArgument);
  EXPECT(hipDeviceSynchronize() == hipSuccess && *sum == 1037);
}

int main() {
  for (auto& stream : streams) EXPECT(hipStreamCreate(&stream) == hipSuccess);
  EXPECT(hipHostMalloc(&sum, sizeof *sum) == hipSuccess);
  return obey(command);
}
