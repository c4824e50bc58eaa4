/* A user's own Kokkos tool. It prints what it is told, and calls one of its own entry points. */
#include <stdint.h>
#include <stdio.h>

struct Space {
  char name[64];
};

void kokkosp_begin_parallel_for(const char* name, uint32_t device, uint64_t* id) {
  printf("tool: %s\n", name);
  *id = 42;
}

void kokkosp_begin_parallel_reduce(const char* name, uint32_t device, uint64_t* id) { kokkosp_begin_parallel_for(name, device, id); }

void kokkosp_end_parallel_reduce(uint64_t id) { printf("tool: end %lu\n", id); }

void kokkosp_allocate_data(struct Space space, const char* name, void* data, uint64_t bytes) {
  if (name[0] == 'v') printf("tool: %s in %s, %lu bytes\n", name, space.name, bytes);
}
