// Uses one feature of HSA for each line of its input, with no HIP, and answers with `done` and two
// numbers. Any wrong result ends it with status 1.
#include <fcntl.h>
#include <hsa/hsa.h>
#include <hsa/hsa_ext_amd.h>
#include <hsa/hsa_ext_finalize.h>
#include <hsa/hsa_ext_image.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define EXPECT(condition) ((condition) ? (void)0 : (printf("FAIL: %s\n", #condition), exit(1)))
#define CHECK(call) EXPECT((call) == HSA_STATUS_SUCCESS)

static hsa_agent_t cpu, gpu;
static hsa_amd_memory_pool_t host_pool, gpu_pool;
static hsa_region_t host_region;
static hsa_queue_t* queue;
static uint64_t first, second;

static hsa_status_t find_pool(hsa_amd_memory_pool_t pool, void* found) {
  *(hsa_amd_memory_pool_t*)found = pool;
  return HSA_STATUS_INFO_BREAK;
}

static hsa_status_t find_region(hsa_region_t region, void* unused) {
  host_region = region;
  return HSA_STATUS_INFO_BREAK;
}

static hsa_status_t find_agents(hsa_agent_t agent, void* unused) {
  hsa_device_type_t type;
  CHECK(hsa_agent_get_info(agent, HSA_AGENT_INFO_DEVICE, &type));
  *(type == HSA_DEVICE_TYPE_GPU ? &gpu : &cpu) = agent;
  return HSA_STATUS_SUCCESS;
}

static void start(void) {
  CHECK(hsa_init());
  CHECK(hsa_iterate_agents(find_agents, NULL));
  hsa_amd_agent_iterate_memory_pools(cpu, find_pool, &host_pool);
  hsa_amd_agent_iterate_memory_pools(gpu, find_pool, &gpu_pool);
  hsa_agent_iterate_regions(cpu, find_region, NULL);
}

// Runs the kernel `add` of the code object in `path`, on a queue of its own. Answers with the kernel object.
static void dispatch(long count, const char* path) {
  hsa_code_object_reader_t reader;
  hsa_executable_t executable;
  hsa_executable_symbol_t symbol;
  hsa_signal_t signal;
  uint32_t scratch;
  struct { unsigned* counter; char hidden[1016]; unsigned value; }* memory;
  CHECK(hsa_code_object_reader_create_from_file(open(path, O_RDONLY), &reader));
  CHECK(hsa_executable_create_alt(HSA_PROFILE_FULL, HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT, NULL, &executable));
  CHECK(hsa_executable_load_agent_code_object(executable, gpu, reader, NULL, NULL));
  CHECK(hsa_executable_freeze(executable, NULL));
  CHECK(hsa_executable_get_symbol_by_name(executable, "add.kd", &gpu, &symbol));
  CHECK(hsa_executable_symbol_get_info(symbol, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT, &first));
  CHECK(hsa_executable_symbol_get_info(symbol, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_PRIVATE_SEGMENT_SIZE, &scratch));
  CHECK(hsa_queue_create(gpu, 64, HSA_QUEUE_TYPE_MULTI, NULL, NULL, 0, 0, &queue));
  CHECK(hsa_signal_create(0, 0, NULL, &signal));
  CHECK(hsa_amd_memory_pool_allocate(host_pool, sizeof *memory, 0, (void**)&memory));
  CHECK(hsa_amd_agents_allow_access(1, &gpu, NULL, memory));
  memset(memory, 0, sizeof *memory);
  memory->counter = &memory->value;
  for (long i = 0; i < count; ++i) {
    hsa_signal_store_relaxed(signal, 1);
    uint64_t index = hsa_queue_add_write_index_relaxed(queue, 1);
    hsa_kernel_dispatch_packet_t* packet = (hsa_kernel_dispatch_packet_t*)queue->base_address + index % queue->size;
    hsa_kernel_dispatch_packet_t body = {
        .workgroup_size_x = 1, .workgroup_size_y = 1, .workgroup_size_z = 1,
        .grid_size_x = 3, .grid_size_y = 1, .grid_size_z = 1, .private_segment_size = i ? 8 * scratch : scratch,
        .kernel_object = first, .kernarg_address = memory, .completion_signal = signal};
    memcpy((char*)packet + 4, (char*)&body + 4, sizeof body - 4);
    uint32_t fences = HSA_FENCE_SCOPE_SYSTEM << 9 | HSA_FENCE_SCOPE_SYSTEM << 11;
    __atomic_store_n((uint32_t*)packet, HSA_PACKET_TYPE_KERNEL_DISPATCH | fences | 1 << 16, __ATOMIC_RELEASE);
    hsa_signal_store_screlease(queue->doorbell_signal, index);
    while (hsa_signal_wait_scacquire(signal, HSA_SIGNAL_CONDITION_EQ, 0, UINT64_MAX, HSA_WAIT_STATE_BLOCKED)) {
    }
  }
  EXPECT(memory->value == 3 * count);
  CHECK(hsa_queue_destroy(queue));
  CHECK(hsa_executable_destroy(executable));
}

int main(void) {
  setvbuf(stdout, NULL, _IOLBF, 0);
  start();
  printf("ready %d\n", getpid());
  for (char line[4096]; fgets(line, sizeof line, stdin); printf("done %lu %lu\n", first, second)) {
    char word[32] = "", path[4096] = "";
    long count = 0;
    sscanf(line, "%31s %ld %4095s", word, &count, path);
    if (strcmp(word, "dispatch") == 0) {
      dispatch(count, path);
    } else if (strcmp(word, "allocate") == 0) {
      CHECK(hsa_amd_memory_pool_allocate(gpu_pool, count, 0, (void**)&first));
      CHECK(hsa_memory_allocate(host_region, 2 * count, (void**)&second));
      EXPECT(hsa_memory_allocate(host_region, 0, (void**)&second) != HSA_STATUS_SUCCESS);
    } else if (strcmp(word, "copy") == 0) {
      CHECK(hsa_amd_memory_fill((void*)first, 0x07070707, count / 4));
      char* bytes = calloc(count, 1);
      CHECK(hsa_memory_copy(bytes, (void*)first, count));
      EXPECT(bytes[0] == 7 && bytes[count - 1] == 7);
    } else if (strcmp(word, "free") == 0) {
      CHECK(hsa_amd_memory_pool_free((void*)first));
      CHECK(hsa_memory_free((void*)second));
    } else if (strcmp(word, "extensions") == 0) {
      // No GPU here has images and no release has a finalizer, so these answer with their errors.
      first = hsa_ext_image_get_capability(gpu, HSA_EXT_IMAGE_GEOMETRY_2D, NULL, NULL);
      second = hsa_ext_program_destroy((hsa_ext_program_t){77});
    } else if (strcmp(word, "nest") == 0) {
      CHECK(hsa_init());
      CHECK(hsa_shut_down());
    } else {
      EXPECT(strcmp(word, "restart") == 0);
      CHECK(hsa_shut_down());
      start();
    }
  }
  puts("PASS");
}
