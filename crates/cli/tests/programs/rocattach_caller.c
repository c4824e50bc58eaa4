// Checks each ROCAttach function and status against the two processes that it is given.
#include <rocprofiler-sdk-rocattach/rocattach.h>

#include "caller.h"

int main(int argc, char** argv) {
  int first = atoi(argv[1]), second = atoi(argv[2]), descriptors = entries("/proc/self/fd");

  uint32_t major = 9, patch = 9;
  rocattach_version_triplet_t version;
  EXPECT(rocattach_get_version(&major, NULL, &patch) == 0 && major == 1 && patch == 0);
  EXPECT(rocattach_get_version_triplet(&version) == 0 && version.major == 1 && version.minor == 0);
  EXPECT(rocattach_get_version_triplet(NULL) == 2);
#define NAMED(value, name) EXPECT(name == value && !strcmp(rocattach_get_status_name(value), #name) && *rocattach_get_status_string(value))
  NAMED(0, ROCATTACH_STATUS_SUCCESS);
  NAMED(1, ROCATTACH_STATUS_ERROR);
  NAMED(2, ROCATTACH_STATUS_ERROR_INVALID_ARGUMENT);
  NAMED(3, ROCATTACH_STATUS_ERROR_NOT_SUPPORTED);
  NAMED(4, ROCATTACH_STATUS_ERROR_PTRACE_ERROR);
  NAMED(5, ROCATTACH_STATUS_ERROR_PTRACE_OPERATION_NOT_PERMITTED);
  NAMED(6, ROCATTACH_STATUS_ERROR_PTRACE_PROCESS_NOT_FOUND);
  EXPECT(!rocattach_get_status_name(ROCATTACH_STATUS_LAST) && !rocattach_get_status_string(-1));

  EXPECT(rocattach_attach(0) == 2 && rocattach_attach(-1) == 2);
  EXPECT(rocattach_attach(getpid()) == 3);
  EXPECT(rocattach_attach(0x7fffffff) == 6);
  EXPECT(rocattach_detach(first) == 2 && rocattach_detach(0) == 0);
  const struct {
    const char *name, *value;
    int status;
  } refused[] = {
      {"ROCPROF_COUNTERS", "pmc: TCC_HIT", 3},     {"ROCPROF_OUTPUT_FORMAT", "csv,nonsense", 2},
      {"ROCPROF_KERNEL_TRACE", "maybe", 2},         {"ROCPROF_OUTPUT_PATH", "%nonsense%", 2},
      {"ROCPROF_OUTPUT_PATH", "/dev/null/file", 1},
  };
  for (size_t i = 0; i < sizeof refused / sizeof *refused; ++i) {
    setenv(refused[i].name, refused[i].value, 1);
    EXPECT(rocattach_attach(first) == refused[i].status);
    unsetenv(refused[i].name);
  }

  setenv("ROCPROF_KERNEL_TRACE", "1", 1);
  setenv("ROCPROF_ROCJPEG_API_TRACE", "0", 1);
  setenv("ROCPROF_ATTACH_TOOL_LIBRARY", "/opt/rocm/lib/librocprofiler-sdk-tool.so.1", 1);
  setenv("ROCPROF_OUTPUT_FILE_NAME", "%pid%", 1);
  EXPECT(rocattach_attach(first) == 0 && rocattach_attach_tree(second) == 0);
  EXPECT(rocattach_attach(first) == 2 && rocattach_detach_tree(first) == 2);
  pause_for_test();
  EXPECT(rocattach_detach_tree(second) == 0 && rocattach_detach_tree(second) == 2);
  EXPECT(rocattach_attach(second) == 0);
  pause_for_test();
  EXPECT(rocattach_detach(0) == 0 && rocattach_detach(first) == 2);
  expect_nothing_left(descriptors);
}
