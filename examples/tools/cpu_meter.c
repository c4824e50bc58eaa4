// A tool library, which runs inside the target. It says how much CPU time each attachment covered.
//
//   cc -shared -fPIC cpu_meter.c -o libcpu_meter.so $(pkg-config --cflags wavetap)
//   ROCP_METER_LABEL=warm-up rocprof-attach -p PID -t $PWD/libcpu_meter.so
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <wavetap/tool.h>

static struct meter {
  clock_t start;
  int attachments;
} meter;

static int attach(rocprofiler_client_detach_t detach_now, rocprofiler_context_id_t* contexts, uint64_t count, void* data) {
  struct meter* self = data;
  self->start = clock();
  self->attachments++;
  return 0;
}

static void detach(void* data) {
  struct meter* self = data;
  const char* label = getenv("ROCP_METER_LABEL");  // from the attacher's environment
  fprintf(stderr, "cpu_meter: %s took %.3f s\n", label ? label : "this", (double)(clock() - self->start) / CLOCKS_PER_SEC);
}

static void finalize(void* data) { fprintf(stderr, "cpu_meter: attachments: %d\n", ((struct meter*)data)->attachments); }

rocprofiler_tool_configure_result_t* rocprofiler_configure(uint32_t version, const char* runtime_version, uint32_t priority,
                                                           rocprofiler_client_id_t* id) {
  static rocprofiler_tool_configure_result_t result = {sizeof result, NULL, finalize, &meter};
  id->name = "cpu_meter";
  return &result;
}

rocprofiler_tool_configure_attach_result_t* rocprofiler_configure_attach(uint32_t version, const char* runtime_version,
                                                                         uint32_t priority, rocprofiler_client_id_t* id) {
  static rocprofiler_tool_configure_attach_result_t result = {sizeof result, attach, detach, &meter};
  return &result;
}
