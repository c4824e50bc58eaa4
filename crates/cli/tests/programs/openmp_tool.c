// An OMPT tool that counts events, and checks that the runtime's storage is its alone.
// With OLDER it asks for the target events of OpenMP 5.0.
#include <omp-tools.h>
#include <stdatomic.h>
#include <stdio.h>

enum { REGION = 0x1111, TASK = 0x2222, TARGET = 0x3333, OPERATION = 0x4444, TOOL = 0x5555 };
static atomic_long regions, shares, waits, targets, bytes_moved, submits, faults;

static void claim(uint64_t* word, uint64_t mark) {
  faults += *word != 0;
  *word = mark;
}

static void parallel_begin(ompt_data_t* task, const ompt_frame_t* frame, ompt_data_t* region,
                           unsigned requested, int flags, const void* codeptr) {
  claim(&region->value, REGION);
}

static void parallel_end(ompt_data_t* region, ompt_data_t* task, int flags, const void* codeptr) {
  faults += region->value != REGION;
  ++regions;
}

static void implicit_task(ompt_scope_endpoint_t endpoint, ompt_data_t* region, ompt_data_t* task,
                          unsigned threads, unsigned index, int flags) {
  if (flags & ompt_task_initial) return;
  if (endpoint == ompt_scope_end) {
    faults += task->value != TASK;
    return;
  }
  faults += region->value != REGION;
  task->value = TASK;
  ++shares;
}

// An event that wavetap has no use for.
static void wait(ompt_sync_region_t kind, ompt_scope_endpoint_t endpoint, ompt_data_t* region,
                 ompt_data_t* task, const void* codeptr) {
  waits += endpoint == ompt_scope_begin && kind == ompt_sync_region_barrier_explicit;
}

static int is_copy(ompt_target_data_op_t type) {
  return type == ompt_target_data_transfer_to_device || type == ompt_target_data_transfer_from_device;
}

#ifdef OLDER
enum { TARGET_EVENT = ompt_callback_target, DATA_EVENT, SUBMIT_EVENT };
static ompt_id_t current;

static void target(ompt_target_t kind, ompt_scope_endpoint_t endpoint, int device, ompt_data_t* task,
                   ompt_id_t id, const void* codeptr) {
  faults += (endpoint == ompt_scope_begin) == (id == current);
  current = id;
  targets += endpoint == ompt_scope_end;
}

static void operation(ompt_id_t region, ompt_id_t id, ompt_target_data_op_t type, void* source, int from,
                      void* destination, int to, size_t bytes, const void* codeptr) {
  faults += region != current;
  if (is_copy(type)) bytes_moved += bytes;
}

static void submit(ompt_id_t region, ompt_id_t id, unsigned teams) {
  faults += region != current;
  ++submits;
}
#else
enum { TARGET_EVENT = ompt_callback_target_emi, DATA_EVENT, SUBMIT_EVENT };

static void target(ompt_target_t kind, ompt_scope_endpoint_t endpoint, int device, ompt_data_t* task,
                   ompt_data_t* target_task, ompt_data_t* region, const void* codeptr) {
  if (endpoint == ompt_scope_begin) return claim(&region->value, TARGET);
  faults += region->value != TARGET;
  ++targets;
}

static void operation(ompt_scope_endpoint_t endpoint, ompt_data_t* target_task, ompt_data_t* region,
                      ompt_id_t* id, ompt_target_data_op_t type, void* source, int from,
                      void* destination, int to, size_t bytes, const void* codeptr) {
  if (endpoint == ompt_scope_begin) *id = OPERATION;
  faults += region->value != TARGET || *id != OPERATION;
  if (endpoint == ompt_scope_end && is_copy(type)) bytes_moved += bytes;
}

static void submit(ompt_scope_endpoint_t endpoint, ompt_data_t* region, ompt_id_t* id, unsigned teams) {
  faults += region->value != TARGET;
  submits += endpoint == ompt_scope_end;
}
#endif

static int initialize(ompt_function_lookup_t lookup, int device, ompt_data_t* data) {
  ompt_set_callback_t set = (ompt_set_callback_t)lookup("ompt_set_callback");
#define SET(event, callback) faults += set((int)event, (ompt_callback_t)callback) != ompt_set_always
  SET(ompt_callback_parallel_begin, parallel_begin);
  SET(ompt_callback_parallel_end, parallel_end);
  SET(ompt_callback_implicit_task, implicit_task);
  SET(ompt_callback_sync_region_wait, wait);
  SET(TARGET_EVENT, target);
  SET(DATA_EVENT, operation);
  SET(SUBMIT_EVENT, submit);
  faults += data->value != TOOL || !lookup("ompt_get_thread_data");
  return 1;
}

static void finalize(ompt_data_t* data) {
  faults += data->value != TOOL;
  printf("tool: %ld regions, %ld shares, %ld waits, %ld targets, %ld bytes, %ld submits, %ld faults\n",
         regions, shares, waits, targets, bytes_moved, submits, faults);
}

ompt_start_tool_result_t* ompt_start_tool(unsigned version, const char* runtime) {
  static ompt_start_tool_result_t tool = {initialize, finalize, {.value = TOOL}};
  return &tool;
}
