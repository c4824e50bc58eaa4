// A ROCAttach caller. It would build against AMD's library just as well.
//
//   cc attach_until_enter.c -o attach_until_enter $(pkg-config --cflags --libs rocprofiler-sdk-rocattach)
//   ROCPROF_KERNEL_TRACE=1 ROCPROF_OUTPUT_FORMAT=csv ./attach_until_enter PID
#include <rocprofiler-sdk-rocattach/rocattach.h>
#include <stdio.h>
#include <stdlib.h>

static void check(rocattach_status_t status) {
  if (status == ROCATTACH_STATUS_SUCCESS) return;
  fprintf(stderr, "%s: %s\n", rocattach_get_status_name(status), rocattach_get_status_string(status));
  exit(1);
}

int main(int argc, char** argv) {
  if (argc != 2) return fprintf(stderr, "usage: %s PID\n", argv[0]), 2;
  int pid = atoi(argv[1]);

  check(rocattach_attach(pid));
  puts("attached: press Enter to detach");
  fflush(stdout);
  getchar();
  check(rocattach_detach(pid));
  return 0;
}
