// Something to attach to: it has run a kernel, and has eight threads that sleep until its input ends.
// Nothing but a stop wakes them, so the kernel's count of their context switches shows who was stopped.
#include <hip/hip_runtime.h>
#include <pthread.h>
#include <unistd.h>

#include <cstdio>
#include <thread>

__global__ void nothing() {}

int main() {
  nothing<<<1, 1>>>();
  if (hipDeviceSynchronize() != hipSuccess) return 1;
  for (int i = 0; i < 8; ++i) {
    std::thread sleeper([] {
      for (;;) pause();
    });
    pthread_setname_np(sleeper.native_handle(), "sleeper");
    sleeper.detach();
  }
  puts("ready");
  fflush(stdout);
  while (getchar() != EOF) {
  }
  nothing<<<1, 1>>>();
  return hipDeviceSynchronize() != hipSuccess;
}
