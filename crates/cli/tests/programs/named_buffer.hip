// Allocates a buffer, and frees it inside a ROCTx range that is named by its address.
#include <hip/hip_runtime.h>
#include <roctracer/roctx.h>

#include <string>

int main() {
  void* buffer = nullptr;
  if (hipMalloc(&buffer, 6 << 20) != hipSuccess) return 1;
  roctxRangePush(std::to_string(reinterpret_cast<size_t>(buffer)).c_str());
  const hipError_t freed = hipFree(buffer);
  roctxRangePop();
  return freed != hipSuccess;
}
