// Runs each kind of Kokkos kernel inside a region, and checks the results.
#include <roctracer/roctx.h>

#include <Kokkos_Core.hpp>
#include <cstdio>

int main(int argc, char** argv) {
  Kokkos::ScopeGuard guard(argc, argv);
  Kokkos::View<long*> values(Kokkos::view_alloc("values", Kokkos::WithoutInitializing), 100);
  long sum = 0;
  Kokkos::Profiling::pushRegion("solve");
  Kokkos::parallel_for("fill", 100, [=](int i) { values(i) = i; });
  Kokkos::parallel_scan("prefix", 100, [=](int i, long& total, bool last) {
    total += values(i);
    if (last) values(i) = total;
  });
  Kokkos::Profiling::markEvent("half way");
  // This range outlasts the region that it began in.
  roctxRangePush("crossing");
  Kokkos::Profiling::popRegion();
  Kokkos::parallel_reduce("sum", 100, [=](int i, long& total) { total += values(i); }, sum);
  roctxRangePop();
  roctxMark("after");
  puts(sum == 166650 ? "PASS" : "FAIL");
}
