// A producer that uses HSA with no HIP. It submits barrier packets, each in the way that a line of
// its input names, and answers `done` when the GPU has completed them.
#include <hsa/amd_hsa_signal.h>
#include <hsa/hsa.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(call) ((call) == HSA_STATUS_SUCCESS ? (void)0 : (printf("FAIL: %s\n", #call), exit(1)))

static hsa_agent_t gpu;
static hsa_queue_t* queue;
static hsa_signal_t completion;

static hsa_status_t find_gpu(hsa_agent_t agent, void* unused) {
  hsa_device_type_t type;
  CHECK(hsa_agent_get_info(agent, HSA_AGENT_INFO_DEVICE, &type));
  if (type == HSA_DEVICE_TYPE_GPU) gpu = agent;
  return HSA_STATUS_SUCCESS;
}

static void start(void) {
  CHECK(hsa_init());
  CHECK(hsa_iterate_agents(find_gpu, NULL));
  CHECK(hsa_queue_create(gpu, 64, HSA_QUEUE_TYPE_MULTI, NULL, NULL, 0, 0, &queue));
  CHECK(hsa_signal_create(0, 0, NULL, &completion));
}

static void write_packet(uint64_t index) {
  while (index - hsa_queue_load_read_index_scacquire(queue) >= queue->size) usleep(50);
  hsa_barrier_and_packet_t* packet = (hsa_barrier_and_packet_t*)queue->base_address + index % queue->size;
  memset((char*)packet + 4, 0, sizeof *packet - 4);
  packet->completion_signal = completion;
  __atomic_store_n((uint32_t*)packet, HSA_PACKET_TYPE_BARRIER_AND, __ATOMIC_RELEASE);
}

// A vendor's packet in a format that nobody knows.
static void write_vendor_packet(uint64_t index) {
  uint64_t* words = (uint64_t*)queue->base_address + index % queue->size * 8;
  for (int i = 1; i < 7; ++i) words[i] = i;
  words[7] = completion.handle;
  __atomic_store_n(words, 0x7f << 16, __ATOMIC_RELEASE);
}

static void submit(const char* way, int count) {
  if (strcmp(way, "batch") == 0) {
    // One reservation, larger than the ring, rung packet by packet.
    uint64_t first = hsa_queue_add_write_index_relaxed(queue, count);
    for (uint64_t index = first; index < first + count; ++index) {
      write_packet(index);
      hsa_signal_store_relaxed(queue->doorbell_signal, index);
    }
    return;
  }
  for (int i = 0; i < count; ++i) {
    uint64_t index = hsa_queue_load_write_index_relaxed(queue);
    if (strcmp(way, "store") == 0) {
      write_packet(index);
      hsa_queue_store_write_index_screlease(queue, index + 1);
    } else if (strcmp(way, "add-after") == 0) {
      write_packet(index);
      hsa_queue_add_write_index_screlease(queue, 1);
    } else if (strcmp(way, "cas") == 0) {
      if (hsa_queue_cas_write_index_scacq_screl(queue, index + 5, 0) != index) exit(1);
      if (hsa_queue_cas_write_index_scacq_screl(queue, index, index + 1) != index) exit(1);
      write_packet(index);
    } else if (strcmp(way, "vendor") == 0) {
      write_vendor_packet(index = hsa_queue_add_write_index_relaxed(queue, 1));
    } else {
      write_packet(index = hsa_queue_add_write_index_relaxed(queue, 1));
    }
    if (strcmp(way, "direct") == 0) {
      __atomic_store_n(((amd_signal_t*)queue->doorbell_signal.handle)->hardware_doorbell_ptr, index, __ATOMIC_RELEASE);
    } else if (strcmp(way, "no-doorbell") != 0) {
      hsa_signal_store_screlease(queue->doorbell_signal, index);
    }
  }
}

#ifdef AT_LOAD
// As a library, it uses the GPU while the loader's lock is held.
__attribute__((constructor)) static void submit_at_load(void) {
  start();
  hsa_signal_store_relaxed(completion, 3);
  submit("store", 3);
  while (hsa_signal_wait_scacquire(completion, HSA_SIGNAL_CONDITION_EQ, 0, UINT64_MAX, HSA_WAIT_STATE_BLOCKED) != 0) {
  }
}
#endif

int main(void) {
  setvbuf(stdout, NULL, _IOLBF, 0);
  start();
  printf("ready %d\n", getpid());
  char way[32];
  for (int count; scanf("%31s %d", way, &count) == 2; puts("done 0 0")) {
    if (strcmp(way, "restart") == 0) {
      CHECK(hsa_queue_destroy(queue));
      CHECK(hsa_signal_destroy(completion));
      CHECK(hsa_shut_down());
      start();
      continue;
    }
    hsa_signal_store_relaxed(completion, count);
    submit(way, count);
    while (hsa_signal_wait_scacquire(completion, HSA_SIGNAL_CONDITION_EQ, 0, UINT64_MAX, HSA_WAIT_STATE_BLOCKED) != 0) {
    }
  }
  puts("PASS");
}
