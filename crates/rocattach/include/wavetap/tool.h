/* What a tool library exports, to be run inside a target by ROCAttach.
 *
 * The names and layouts are rocprofiler-sdk's, so a tool may use that project's registration.h in
 * place of this file. None of that SDK's functions exist here, and a tool that calls one is refused.
 *
 *   first attach    rocprofiler_configure, rocprofiler_configure_attach, initialize, tool_attach
 *   detach          tool_detach, also when the attacher dies
 *   later attaches  tool_attach
 *   program's exit  finalize, once, on the exiting thread, with no tool_detach before it
 *
 * The others run on a thread of their own, with signals blocked, while the program runs. getenv shows
 * the attacher's ROCP* variables. Any callback may be NULL. The library is never unloaded.
 */
#ifndef WAVETAP_TOOL_H
#define WAVETAP_TOOL_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* It stays valid. The tool may set the name, and must leave the handle alone. */
typedef struct rocprofiler_client_id_t {
  size_t size;
  const char* name;
  uint32_t handle;
} rocprofiler_client_id_t;

typedef struct rocprofiler_context_id_t {
  uint64_t handle;
} rocprofiler_context_id_t;

/* A tool may call these from any thread, to have its finalize or its tool_detach run at once. */
typedef void (*rocprofiler_client_finalize_t)(rocprofiler_client_id_t);
typedef void (*rocprofiler_client_detach_t)(rocprofiler_client_id_t);

typedef struct rocprofiler_tool_configure_result_t {
  size_t size;
  int (*initialize)(rocprofiler_client_finalize_t finalize_now, void* tool_data); /* 0 is success */
  void (*finalize)(void* tool_data);
  void* tool_data;
} rocprofiler_tool_configure_result_t;

typedef struct rocprofiler_tool_configure_attach_result_t {
  size_t size;
  /* 0 is success. There are never any contexts. */
  int (*tool_attach)(rocprofiler_client_detach_t detach_now, rocprofiler_context_id_t* contexts, uint64_t count,
                     void* tool_data);
  void (*tool_detach)(void* tool_data);
  void* tool_data;
} rocprofiler_tool_configure_attach_result_t;

/* `priority` counts the tools that came earlier. NULL declines, for the life of the process. */
__attribute__((visibility("default"))) rocprofiler_tool_configure_result_t* rocprofiler_configure(
    uint32_t version, const char* runtime_version, uint32_t priority, rocprofiler_client_id_t* id);

/* Without this one, a tool is initialized once and can be neither detached nor attached again. */
__attribute__((visibility("default"))) rocprofiler_tool_configure_attach_result_t* rocprofiler_configure_attach(
    uint32_t version, const char* runtime_version, uint32_t priority, rocprofiler_client_id_t* id);

#ifdef __cplusplus
}
#endif
#endif
