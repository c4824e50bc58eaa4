/* Has the stand-in play its capture back, and marks ranges with NVIDIA's own NVTX. */
#include <nvtx3/nvToolsExt.h>
#include <signal.h>

#include "../obey.h"

int cuInit(unsigned), cuCtxSynchronize(void), cuptiSubscribe(void**, void*, void*);
void stand_in_play(void);
extern int stand_in_finalized, stand_in_withholds;

static void profiler(void) {}

static void every_kind_of_range(void) {
  nvtxMarkW(L"wide \u00e9");
  const nvtxRangeId_t id = nvtxRangeStartA("started");
  nvtxDomainHandle_t domain = nvtxDomainCreateA("domain");
  nvtxEventAttributes_t event = {.version = NVTX_VERSION, .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE};
  event.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
  event.message.registered = nvtxDomainRegisterStringA(domain, "registered");
  nvtxDomainRangePushEx(domain, &event);
  nvtxRangeEnd(id);
  nvtxDomainRangePop(domain);
}

static void command(const char* word, const char* text) {
  void* handle;
  if (!strcmp(word, "play")) stand_in_play();
  else if (!strcmp(word, "wait")) cuCtxSynchronize();
  else if (!strcmp(word, "push")) EXPECT(nvtxRangePushA(text) == NVTX_NO_PUSH_POP_TRACKING);
  else if (!strcmp(word, "pop")) nvtxRangePop();
  else if (!strcmp(word, "ranges")) every_kind_of_range();
  else if (!strcmp(word, "profile")) EXPECT(cuptiSubscribe(&handle, profiler, NULL) == 0);
  else if (!strcmp(word, "finalized")) EXPECT(stand_in_finalized == atoi(text));
  else if (!strcmp(word, "withhold")) stand_in_withholds = 1;
  else if (!strcmp(word, "die")) raise(SIGKILL);
  else EXPECT(!"a known command");
}

int main(void) {
  EXPECT(cuInit(0) == 0);
  return obey(command);
}
