/* Stands in for ROCTx libraries that no package offers.
 *
 *   -DTABLES    builds its tables at the first call and then registers them, as librocprofiler-sdk-roctx does
 *   -DREGISTRY  is the library that they are registered with
 *   neither     has no table and no callback */
#include <stddef.h>
#include <stdint.h>

int rocprofiler_register_library_api_table(const char*, void*, uint32_t, void**, uint64_t, void*);

#ifdef REGISTRY
int rocprofiler_register_library_api_table(const char* name, void* import, uint32_t version, void** tables, uint64_t count, void* id) {
  return count == 3 && *(size_t*)tables[0] == 56 ? 0 : 1;
}
#else
static __thread int depth;
static uint64_t ids;

static int nothing() { return 0; }
static int push(const char* name) { return depth++; }
static int pop(void) { return depth ? --depth : -1; }
static uint64_t start(const char* name) { return ++ids; }

#ifdef TABLES
static void* tables[15];

static void* entry(int index) {
  if (!tables[0]) {
    void* built[] = {(void*)56, nothing, push, pop, start, nothing, nothing, (void*)24, nothing, nothing, (void*)40, nothing, nothing, nothing, nothing};
    for (int i = 0; i < 15; ++i) tables[i] = built[i];
    void* each[] = {tables, tables + 7, tables + 10};
    if (rocprofiler_register_library_api_table("roctx", NULL, 1, each, 3, NULL) != 0) __builtin_trap();
  }
  return tables[index];
}
#define CALL(index, function) ((__typeof__(&function))entry(index))
#else
#define CALL(index, function) function
#endif

void roctxMarkA(const char* name) { CALL(1, nothing)(name); }
int roctxRangePushA(const char* name) { return CALL(2, push)(name); }
int roctxRangePop(void) { return CALL(3, pop)(); }
uint64_t roctxRangeStartA(const char* name) { return CALL(4, start)(name); }
void roctxRangeStop(uint64_t id) { CALL(5, nothing)(id); }
#endif
