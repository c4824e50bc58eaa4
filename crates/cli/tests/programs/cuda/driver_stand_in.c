/* Stands in for the CUDA driver and CUPTI, and plays back what xtask/tests/cuda/capture.py saved of
 * them on a real card. Only the records' times and their pointers to names are changed. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { DRIVER = 1, CONTEXT = 9, KERNEL = 10, MEMORY = 49, DEVICE_COUNT = 4, SYNCHRONIZE = 17, MOST = 64 };

static struct { unsigned id, correlation; char name[64]; } calls[MOST];
static struct { uint64_t address; char text[64]; } texts[MOST];
static struct { size_t size; uint64_t words[64]; } records[MOST];
static size_t call_count, text_count, record_count;
static uint64_t first_time, last_time;
static unsigned version, plays;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void (*callback)(void*, unsigned, unsigned, const void*);
static void (*request)(char**, size_t*, size_t*);
static void (*complete)(void*, unsigned, char*, size_t, size_t);
static uint64_t (*read_clock)(void);
static char heard[1024], enabled[MOST], *buffer;
static size_t buffer_size, used;
static int started;
int stand_in_finalized, stand_in_withholds, stand_in_unsafe_starts;
_Atomic int stand_in_destroying;

__attribute__((constructor)) static void read_capture(void) {
  FILE* file = getenv("CAPTURE") ? fopen(getenv("CAPTURE"), "r") : NULL;
  for (char line[1100]; file && fgets(line, sizeof line, file);) {
    sscanf(line, "version %u", &version);
    sscanf(line, "clock %lu %lu", &first_time, &last_time);
    text_count += sscanf(line, "text %lu %63s", &texts[text_count].address, texts[text_count].text) == 2;
    call_count += sscanf(line, "call 1 %u %u %63s", &calls[call_count].id, &calls[call_count].correlation, calls[call_count].name) == 3;
    if (strncmp(line, "record ", 7)) continue;
    unsigned char* bytes = (unsigned char*)records[record_count].words;
    size_t* size = &records[record_count++].size;
    while (sscanf(line + 7 + 2 * *size, "%2hhx", bytes + *size) == 1) ++*size;
  }
  if (getenv("CUPTI_VERSION")) version = atoi(getenv("CUPTI_VERSION"));
}

static void announce(unsigned id, unsigned correlation) {
  unsigned result = 0;
  struct { unsigned site; const void *name, *parameters, *result, *unread[4]; unsigned correlation; } data = {
      .result = &result, .correlation = correlation};
  for (; data.site < 2; data.site++)
    if (callback && heard[id]) callback(NULL, DRIVER, id, &data);
}

/* The context's record, or all the others. */
static void deliver(int contexts, uint64_t shift) {
  pthread_mutex_lock(&lock);
  for (size_t index = 0, most; index < record_count; index++) {
    const unsigned kind = (unsigned)records[index].words[0];
    if (!enabled[kind] || (kind == CONTEXT) != contexts) continue;
    if (!buffer) request(&buffer, &buffer_size, &most);
    uint64_t* words = memcpy(buffer + used, records[index].words, records[index].size);
    used += records[index].size;
    if (kind == MEMORY) words[4] += shift;
    else if (kind != CONTEXT) words[2] += shift, words[3] += shift;
    for (size_t text = 0; kind == KERNEL && text < text_count; text++)
      if (words[13] == texts[text].address) words[13] = (uint64_t)texts[text].text;
  }
  pthread_mutex_unlock(&lock);
}

void stand_in_play(void) {
  for (size_t index = 0; index < call_count; index++) announce(calls[index].id, calls[index].correlation);
  if (!enabled[KERNEL]) return;
  const uint64_t shift = read_clock() - first_time;
  while (read_clock() < last_time + shift) usleep(500);
  deliver(0, shift);
}

int cuInit(unsigned flags) {
  const char* tool = getenv("CUDA_INJECTION64_PATH");
  if (tool) ((int (*)(void))dlsym(dlopen(tool, RTLD_NOW), "InitializeInjection"))();
  started = 1;
  return flags;
}
int cuCtxSynchronize(void) { return announce(SYNCHRONIZE, 1000 + plays++), 0; }
int cuDriverGetVersion(int* number) { return *number = getenv("NO_CUPTI") ? 1000 : 13000, 0; }
int cuDeviceGetCount(int* count) { return announce(DEVICE_COUNT, 999), *count = 1, started ? 0 : 3; }
int cuDeviceGetName(char* name, int size, int device) { return snprintf(name, size, "Stand-in %d", device), 0; }
int cuDeviceGetAttribute(int* value, int which, int device) { return *value = which == 75 ? 9 : which == 16 ? 132 : 0, device; }

int cuptiGetVersion(unsigned* number) { return *number = version, 0; }
int cuptiGetResultString(int status, const char** text) { return *text = "?", status; }
int cuptiGetCallbackName(unsigned domain, unsigned id, const char** name) {
  if (domain == DRIVER && id == DEVICE_COUNT) return *name = "cuDeviceGetCount", 0;
  for (size_t index = 0; domain == DRIVER && index < call_count; index++)
    if (calls[index].id == id) return *name = calls[index].name, 0;
  return 1;
}
int cuptiSubscribe(void** handle, void* function, void* data) {
  stand_in_unsafe_starts += stand_in_destroying;
  return callback ? 39 : (callback = function, *handle = data, 0);
}
int cuptiUnsubscribe(void* handle) { return callback = NULL, memset(heard, 0, sizeof heard), handle != NULL; }
int cuptiEnableCallback(int on, void* handle, unsigned domain, unsigned id) { return heard[id] = on, handle || domain != DRIVER; }
int cuptiActivityRegisterTimestampCallback(void* function) { return read_clock = function, 0; }
int cuptiActivityRegisterCallbacks(void* first, void* second) { return request = first, complete = second, 0; }
int cuptiActivityEnable(unsigned kind) { return stand_in_unsafe_starts += stand_in_destroying, enabled[kind] = 1, 0; }
int cuptiActivityEnableAndDump(unsigned kind) { return enabled[kind] = 1, deliver(1, 0), 0; }
int cuptiActivityGetNumDroppedRecords(void* context, unsigned stream, size_t* count) { return *count = 0, context || stream; }
int cuptiFinalize(void) { return stand_in_finalized++, memset(enabled, 0, sizeof enabled), buffer = NULL, used = 0; }

int cuptiActivityFlushAll(unsigned forced) {
  pthread_mutex_lock(&lock);
  if (buffer && (forced || !stand_in_withholds)) complete(NULL, 0, buffer, buffer_size, used), buffer = NULL, used = 0;
  return pthread_mutex_unlock(&lock);
}

int cuptiActivityGetNextRecord(char* start, size_t size, char** record) {
  size_t index = 0;
  while (*record && (unsigned)records[index].words[0] != *(unsigned*)*record) index++;
  *record = *record ? *record + records[index].size : start;
  return *record < start + size ? 0 : 12;
}
