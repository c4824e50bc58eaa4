// Launches kernels among ROCTx calls, as its input says.
#include <hip/hip_runtime.h>
#include <hsa/hsa.h>
#include <rocprofiler-sdk-roctx/roctx.h>

#include "ranges.h"

#define CHECK(call) EXPECT((call) == hipSuccess)

extern "C" __global__ void count(unsigned* counter) { atomicAdd(counter, 1u); }

extern "C" __global__ void spin(volatile unsigned* release) {
  while (*release == 0) __builtin_amdgcn_s_sleep(64);
}

hipStream_t stream;
unsigned *counter, *release, expected;

void command(const char* word, const char* text) {
  if (IS("launch")) {
    for (int i = 0; i < atoi(text); ++i, ++expected) count<<<1, 1, 0, stream>>>(counter);
  } else if (IS("block")) {
    *release = 0;
    spin<<<1, 1, 0, stream>>>(release);
  } else if (IS("wait")) {
    *release = 1;
    CHECK(hipStreamSynchronize(stream));
    EXPECT(*counter == expected);
  } else if (IS("pause")) {
    EXPECT(roctxProfilerPause(0) == 0);
  } else if (IS("resume")) {
    EXPECT(roctxProfilerResume(0) == 0);
  } else if (IS("name")) {
    hsa_agent_t cpu;
    auto first = [](hsa_agent_t agent, void* found) { return *(hsa_agent_t*)found = agent, HSA_STATUS_INFO_BREAK; };
    EXPECT(hsa_iterate_agents(first, &cpu) == HSA_STATUS_INFO_BREAK);
    roctx_thread_id_t tid = 0;
    EXPECT(roctxGetThreadId(&tid) == 0 && tid == (roctx_thread_id_t)getpid());
    EXPECT(roctxNameOsThread("a thread with a long name") == 0 && roctxNameHipStream("our stream", stream) == 0);
    EXPECT(roctxNameHipDevice("our GPU", 0) == 0 && roctxNameHsaAgent("our CPU", &cpu) == 0);
  } else {
    range_command(word, text);
  }
}

int main() {
  roctxRangePush("start-up");
  CHECK(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking));
  CHECK(hipHostMalloc(&counter, 2 * sizeof *counter));
  *counter = 0;
  release = counter + 1;
  roctxRangePop();
  return obey(command);
}
