#pragma once
#include <hip/hip_runtime.h>

#include <mutex>

inline std::mutex launching;

// On HIP 5, threads that launch one kernel at once get wrong results if a graph is among them,
// with no profiler too. There they take turns.
template <typename Launch>
void one_launcher_on_hip_5(Launch launch) {
  static const int version = [](int found) { return (void)hipRuntimeGetVersion(&found), found; }(0);
  std::unique_lock turn(launching, std::defer_lock);
  if (version < 60000000) turn.lock();
  launch();
}
