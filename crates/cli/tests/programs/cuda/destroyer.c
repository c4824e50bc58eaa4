/* Is destroying a graph nearly all the time. */
#include <pthread.h>

#include "../obey.h"

int cuInit(unsigned), cuCtxSynchronize(void), cudaGraphExecDestroy(long);
extern int stand_in_finalized, stand_in_unsafe_starts;

static void* destroy(void* unused) {
  for (;;) EXPECT(cudaGraphExecDestroy(7) == 0);
  return unused;
}

static void command(const char* word, const char* text) {
  if (!strcmp(word, "wait")) cuCtxSynchronize();
  else if (!strcmp(word, "finalized")) EXPECT(stand_in_finalized == atoi(text));
  else if (!strcmp(word, "spared")) EXPECT(stand_in_unsafe_starts == 0);
  else EXPECT(!"a known command");
}

int main(void) {
  pthread_t thread;
  EXPECT(cuInit(0) == 0 && cudaGraphExecDestroy(7) == 0);
  EXPECT(pthread_create(&thread, NULL, destroy, NULL) == 0);
  return obey(command);
}
