/* The CUDA runtime, with one slow call. */
#include <unistd.h>

extern _Atomic int stand_in_destroying;

int cudaGraphExecDestroy(long graph) {
  stand_in_destroying = 1;
  usleep(20000);
  stand_in_destroying = 0;
  return graph != 7;
}
