// Stands in for RCCL, whose package is hundreds of megabytes. Each operation is one kernel that adds
// its count to the first word of its buffer. As in RCCL, those of a group start at its end.
#include <hip/hip_runtime.h>
#include <rccl/rccl.h>

#include <vector>

extern "C" __global__ void collective(unsigned* buffer, unsigned count) { atomicAdd(buffer, count); }

namespace {
struct Operation {
  void* buffer;
  size_t count;
  hipStream_t stream;
};

std::vector<Operation> waiting;
bool in_group;

ncclResult_t flush() {
  for (auto& each : waiting) collective<<<1, 1, 0, each.stream>>>((unsigned*)each.buffer, each.count);
  waiting.clear();
  return ncclSuccess;
}

ncclResult_t enqueue(const void* buffer, size_t count, hipStream_t stream) {
  waiting.push_back({(void*)buffer, count, stream});
  return in_group ? ncclSuccess : flush();
}
}  // namespace

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int ranks, ncclUniqueId id, int rank) {
  *comm = (ncclComm_t)0xc0;
  return id.internal[127] == 9 && rank < ranks ? ncclSuccess : ncclInvalidArgument;
}

ncclResult_t ncclGroupStart() { return in_group = true, ncclSuccess; }

ncclResult_t ncclGroupEnd() { return in_group = false, flush(); }

ncclResult_t ncclAllReduce(const void*, void* to, size_t count, ncclDataType_t, ncclRedOp_t, ncclComm_t, hipStream_t stream) {
  return enqueue(to, count, stream);
}

ncclResult_t ncclBroadcast(const void*, void* to, size_t count, ncclDataType_t, int root, ncclComm_t, hipStream_t stream) {
  return root < 0 ? ncclInvalidArgument : enqueue(to, count, stream);
}

ncclResult_t ncclSend(const void* from, size_t count, ncclDataType_t, int, ncclComm_t, hipStream_t stream) {
  return enqueue(from, count, stream);
}
