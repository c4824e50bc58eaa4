/* wavetap's implementation of the ROCAttach ABI. Link with `pkg-config rocprofiler-sdk-rocattach`.
 *
 * The caller's environment at the time of an attach configures it. With no
 * ROCPROF_ATTACH_TOOL_LIBRARY, wavetap records to files as the ROCPROF_* variables say. With it, the
 * libraries that it lists are loaded into the target: see <wavetap/tool.h>.
 *
 * Any thread may call any function, and calls take turns. None is safe in a signal handler. The
 * reason for a failure is written to stderr. An attachment runs on threads that block every signal
 * and end with it. If the caller dies, the target detaches by itself. The caller receives SIGCHLD, as
 * any tracer does, and must not wait for the target, or for "any child", while it is being entered.
 */
#ifndef WAVETAP_ROCATTACH_H
#define WAVETAP_ROCATTACH_H

#include <stdint.h>

#define ROCATTACH_VERSION_MAJOR 1
#define ROCATTACH_VERSION_MINOR 0
#define ROCATTACH_VERSION_PATCH 0

#ifdef __cplusplus
extern "C" {
#endif

typedef enum rocattach_status_t {
  ROCATTACH_STATUS_SUCCESS = 0,
  ROCATTACH_STATUS_ERROR = 1,                                /* A file or a tool failed */
  ROCATTACH_STATUS_ERROR_INVALID_ARGUMENT = 2,               /* Also: attached already, or not at all */
  ROCATTACH_STATUS_ERROR_NOT_SUPPORTED = 3,                  /* This process, tool or variable */
  ROCATTACH_STATUS_ERROR_PTRACE_ERROR = 4,                   /* The process could not be entered */
  ROCATTACH_STATUS_ERROR_PTRACE_OPERATION_NOT_PERMITTED = 5,
  ROCATTACH_STATUS_ERROR_PTRACE_PROCESS_NOT_FOUND = 6,
  ROCATTACH_STATUS_LAST = 7
} rocattach_status_t;

typedef struct rocattach_version_triplet_t {
  uint32_t major, minor, patch;
} rocattach_version_triplet_t;

/* Attaches to one process. Recording, or the tools, have begun when it returns. */
rocattach_status_t rocattach_attach(int pid);

/* Also takes the descendants that use ROCm. One that fails is reported, and does not fail the call. */
rocattach_status_t rocattach_attach_tree(int pid);

/* Ends the attachment that was made with this id, or all of them for 0. The files are whole, or the
 * tools have detached, when it returns. Call it even if the process has exited. */
rocattach_status_t rocattach_detach(int pid);

/* The same, for an attachment that rocattach_attach_tree made. */
rocattach_status_t rocattach_detach_tree(int pid);

/* The version of the ABI. Any of the three may be NULL. */
rocattach_status_t rocattach_get_version(uint32_t* major, uint32_t* minor, uint32_t* patch);
rocattach_status_t rocattach_get_version_triplet(rocattach_version_triplet_t* version);

/* The enumerator's name, and a short message. Both are static, and NULL for an unknown status. */
const char* rocattach_get_status_name(rocattach_status_t status);
const char* rocattach_get_status_string(rocattach_status_t status);

#ifdef __cplusplus
}
#endif
#endif
