// Another HSA tool. It hooks one entry of the runtime's table, and says when that is called.
#include <hsa/hsa_ext_amd.h>
#include <stdbool.h>
#include <stdio.h>

// Every table starts with 16 bytes of version. The root's second entry is the AMD table.
enum { HEADER = 2, AMD_TABLE = 1, POOL_ALLOCATE = 13 };

static __typeof__(hsa_amd_memory_pool_allocate)* next;

static hsa_status_t allocate(hsa_amd_memory_pool_t pool, size_t size, uint32_t flags, void** address) {
  printf("the other tool saw %zu bytes allocated\n", size);
  return next(pool, size, flags, address);
}

bool OnLoad(void*** root, uint64_t version, uint64_t failed, const char* const* names) {
  void** entry = &root[HEADER + AMD_TABLE][HEADER + POOL_ALLOCATE];
  next = *entry;
  *entry = allocate;
  return true;
}
