// One thread loads the library that the argument names while another starts HIP.
#include <dlfcn.h>
#include <hip/hip_runtime.h>
#include <unistd.h>

#include <cstdio>
#include <thread>

__global__ void store(int* value) { *value = 7; }

int main(int, char** argv) {
  int result = 0;
  std::thread starter([&] {
    int* value;
    if (hipMalloc(&value, sizeof result) != hipSuccess) return;
    store<<<1, 1>>>(value);
    (void)hipMemcpy(&result, value, sizeof result, hipMemcpyDeviceToHost);
  });
  usleep(atoi(argv[2]));
  bool loaded = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL);
  if (!loaded) puts(dlerror());
  starter.join();
  return !(loaded && result == 7);
}
