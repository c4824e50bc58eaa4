// A tool library that tells of each callback on stderr. It declares the ABI for itself, from
// rocprofiler-sdk's documented layouts, so that it checks wavetap's header and does not rely on it.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct {
  size_t size;
  const char* name;
  uint32_t handle;
} client_id;

typedef struct {
  size_t size;
  void *start, *end, *data;
} result;

#define TELL(format, ...) fprintf(stderr, "tool " NAME ": " format "\n", ##__VA_ARGS__)

static client_id* self;
static void (*finalize_now)(client_id);

static int initialize(void (*finalize)(client_id), void* data) {
  finalize_now = finalize;
  TELL("initialize %s", (char*)data);
#ifdef NEEDS_SDK
  int rocprofiler_create_context(void*);
  rocprofiler_create_context(data);
#endif
  return 0;
}

static void finalize(void* data) { TELL("finalize %s", (char*)data); }

result* rocprofiler_configure(uint32_t version, const char* text, uint32_t priority, client_id* id) {
  static result callbacks = {sizeof callbacks, initialize, finalize, "life"};
  self = id;
  TELL("configure %u %s %u %zu", version, text, priority, id->size);
#ifdef DECLINES
  return NULL;
#endif
  return &callbacks;
}

#ifndef CANNOT_DETACH
static int attach(void (*detach_now)(client_id), uint64_t* contexts, uint64_t count, void* data) {
  const char* word = getenv("ROCP_PROBE");
  TELL("attach %s %s", (char*)data, word ? word : "unset");
  if (getenv("ROCP_PROBE_ENDS")) {
    detach_now(*self);
    finalize_now(*self);
  }
  return getenv("ROCP_PROBE_FAILS") ? 7 : 0;
}

static void detach(void* data) { TELL("detach %s", (char*)data); }

result* rocprofiler_configure_attach(uint32_t version, const char* text, uint32_t priority, client_id* id) {
  static result callbacks = {sizeof callbacks, attach, detach, "visit"};
  TELL("configure_attach");
  return &callbacks;
}
#endif
