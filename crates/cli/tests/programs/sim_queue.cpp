// Writes AQL packets by hand, to show what the packet processor does with them.
// The arguments are a case's name and the code object of sim_hip.hip.
#include <fcntl.h>
#include <hsa/hsa.h>
#include <hsa/hsa_ext_amd.h>
#include <hsa/amd_hsa_signal.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>

#define REQUIRE(condition) ((condition) ? void() : (printf("FAIL: %s\n", #condition), exit(1)))
#define CHECK(call) REQUIRE((call) == HSA_STATUS_SUCCESS)

static hsa_agent_t gpu;
static hsa_region_t host_memory;
static const char* code_object;

static hsa_queue_t* new_queue() {
  hsa_queue_t* queue;
  CHECK(hsa_queue_create(gpu, 64, HSA_QUEUE_TYPE_MULTI, nullptr, nullptr, 0, 0, &queue));
  return queue;
}

static hsa_signal_t new_signal() {
  hsa_signal_t signal;
  CHECK(hsa_signal_create(1, 0, nullptr, &signal));
  return signal;
}

static void wait_for(hsa_signal_t signal) {
  while (hsa_signal_wait_scacquire(signal, HSA_SIGNAL_CONDITION_LT, 1, UINT64_MAX, HSA_WAIT_STATE_BLOCKED) > 0) {
  }
  REQUIRE(hsa_signal_load_relaxed(signal) == 0);
}

template <typename Packet>
static Packet* slot(hsa_queue_t* queue, uint64_t index) {
  return (Packet*)queue->base_address + index % queue->size;
}

// Stores the header last, and rings no doorbell. Returns the packet's completion signal.
template <typename Packet>
static hsa_signal_t write(hsa_queue_t* queue, uint64_t index, uint16_t type, Packet packet) {
  packet.header = HSA_PACKET_TYPE_INVALID;
  packet.completion_signal = new_signal();
  *slot<Packet>(queue, index) = packet;
  __atomic_store_n(&slot<Packet>(queue, index)->header, type, __ATOMIC_RELEASE);
  return packet.completion_signal;
}

static hsa_signal_t write_barrier(hsa_queue_t* queue, uint64_t index, uint16_t type = HSA_PACKET_TYPE_BARRIER_AND,
                                  hsa_signal_t first = {}, hsa_signal_t second = {}) {
  hsa_barrier_and_packet_t packet = {};
  packet.dep_signal[0] = first;
  packet.dep_signal[4] = second;
  return write(queue, index, type, packet);
}

static uint64_t reserve(hsa_queue_t* queue, int count = 1) { return hsa_queue_add_write_index_screlease(queue, count); }

// Returns once the GPU has been round all its queues twice, so that they have done all they can.
static void let_the_gpu_look() {
  static hsa_queue_t* queue = new_queue();
  for (int i = 0; i < 8; ++i) {
    uint64_t index = reserve(queue);
    hsa_signal_t done = write_barrier(queue, index);
    hsa_signal_store_screlease(queue->doorbell_signal, index);
    wait_for(done);
  }
}

static bool is_pending(hsa_signal_t signal) {
  let_the_gpu_look();
  return hsa_signal_load_scacquire(signal) == 1;
}

static void fetching() {
  hsa_queue_t* queue = new_queue();
  // A valid packet is not taken beyond the write index, nor behind an invalid one.
  hsa_signal_t first = write_barrier(queue, 0);
  REQUIRE(is_pending(first));
  reserve(queue, 3);
  wait_for(first);
  hsa_signal_t third = write_barrier(queue, 2);
  for (int doorbell : {2, 0, 0}) {
    hsa_signal_store_screlease(queue->doorbell_signal, doorbell);
    REQUIRE(is_pending(third));
  }
  wait_for(write_barrier(queue, 1));
  wait_for(third);

  // A packet is read once: a later edit has no effect.
  hsa_signal_t gate = new_signal(), late = new_signal();
  hsa_signal_t early = write_barrier(queue, reserve(queue), HSA_PACKET_TYPE_BARRIER_AND, gate);
  REQUIRE(is_pending(early));
  slot<hsa_barrier_and_packet_t>(queue, 3)->completion_signal = late;
  hsa_signal_store_screlease(gate, 0);
  wait_for(early);
  REQUIRE(is_pending(late));

  // The ring wraps.
  for (int i = 0; i < 200; ++i) wait_for(write_barrier(queue, reserve(queue)));
  REQUIRE(hsa_queue_load_read_index_scacquire(queue) == 204);
}

// What a producer leaves that is preempted while it copies a packet with a valid header.
static void half_written() {
  hsa_queue_t* queue = new_queue();
  let_the_gpu_look();
  hsa_barrier_and_packet_t packet = {};
  packet.header = HSA_PACKET_TYPE_BARRIER_AND;
  packet.completion_signal = new_signal();
  auto* place = slot<hsa_barrier_and_packet_t>(queue, reserve(queue));
  auto start = std::chrono::steady_clock::now();
  memcpy(place, &packet, 48);
  let_the_gpu_look();
  memcpy(&place->reserved2, &packet.reserved2, 16);
  // The GPU gives a packet only 250 ms to become whole, which a busy machine can take.
  if (std::chrono::steady_clock::now() - start > std::chrono::milliseconds(200)) return half_written();
  wait_for(packet.completion_signal);
}

static void barriers() {
  hsa_queue_t *both = new_queue(), *either = new_queue();
  hsa_signal_t a = new_signal(), b = new_signal();
  hsa_signal_t after_both = write_barrier(both, reserve(both), HSA_PACKET_TYPE_BARRIER_AND, a, b);
  hsa_signal_t after_either = write_barrier(either, reserve(either), HSA_PACKET_TYPE_BARRIER_OR, a, b);
  REQUIRE(is_pending(after_either));
  hsa_signal_store_screlease(b, 0);
  wait_for(after_either);
  REQUIRE(is_pending(after_both));
  hsa_signal_store_screlease(a, 0);
  wait_for(after_both);
}

// A dispatch of the kernel `spin`, which sets the first flag and waits for the second.
static hsa_kernel_dispatch_packet_t spin_packet(int** flags) {
  hsa_code_object_reader_t reader;
  hsa_executable_t executable;
  hsa_executable_symbol_t symbol;
  hsa_kernel_dispatch_packet_t packet = {};
  CHECK(hsa_code_object_reader_create_from_file(open(code_object, O_RDONLY), &reader));
  CHECK(hsa_executable_create_alt(HSA_PROFILE_BASE, HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT, nullptr, &executable));
  CHECK(hsa_executable_load_agent_code_object(executable, gpu, reader, nullptr, nullptr));
  CHECK(hsa_executable_freeze(executable, nullptr));
  CHECK(hsa_executable_get_symbol_by_name(executable, "spin.kd", &gpu, &symbol));
  CHECK(hsa_executable_symbol_get_info(symbol, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT, &packet.kernel_object));
  CHECK(hsa_memory_allocate(host_memory, 4096, &packet.kernarg_address));
  CHECK(hsa_memory_allocate(host_memory, 4 << 20, (void**)flags));
  memset(*flags, 0, 8);
  memcpy(packet.kernarg_address, flags, 8);
  packet.setup = packet.workgroup_size_x = packet.workgroup_size_y = packet.workgroup_size_z = 1;
  packet.grid_size_x = packet.grid_size_y = packet.grid_size_z = 1;
  return packet;
}

// Starts the kernel `spin`, and returns once it runs.
static hsa_signal_t start_spinning(hsa_queue_t* queue, int** flags) {
  hsa_kernel_dispatch_packet_t packet = spin_packet(flags);
  hsa_signal_t done = write(queue, reserve(queue), HSA_PACKET_TYPE_KERNEL_DISPATCH, packet);
  while (__atomic_load_n(*flags, __ATOMIC_ACQUIRE) == 0) usleep(100);
  return done;
}

static uint64_t now() {
  uint64_t time;
  CHECK(hsa_system_get_info(HSA_SYSTEM_INFO_TIMESTAMP, &time));
  return time;
}

static void ticks() {
  hsa_queue_t* queue = new_queue();
  for (bool profiling : {false, true}) {
    int* flags;
    CHECK(hsa_amd_profiling_set_profiler_enabled(queue, profiling));
    uint64_t submitted = now();
    hsa_signal_t done = start_spinning(queue, &flags);
    uint64_t running = now();
    usleep(5000);
    uint64_t released = now();
    __atomic_store_n(&flags[1], 1, __ATOMIC_RELEASE);
    wait_for(done);
    uint64_t finished = now();

    auto* raw = (amd_signal_t*)done.handle;
    if (!profiling) {
      REQUIRE(raw->start_ts == 0 && raw->end_ts == 0);
      continue;
    }
    // The margin is for the runtime's conversion of ticks, which is a fit to two samples.
    hsa_amd_profiling_dispatch_time_t time;
    CHECK(hsa_amd_profiling_get_dispatch_time(gpu, done, &time));
    const uint64_t margin = (released - running) / 10;
    REQUIRE(submitted <= time.start + margin && time.start <= running + margin);
    REQUIRE(released <= time.end + margin && time.end <= finished + margin);
  }
}

static void destroyed_under_a_kernel() {
  int* flags;
  hsa_queue_t* queue = new_queue();
  hsa_signal_t done = start_spinning(queue, &flags);
  CHECK(hsa_queue_destroy(queue));
  CHECK(hsa_memory_free(flags));
  REQUIRE(is_pending(done));
}

static void freed_under_a_kernel() {
  int* flags;
  hsa_signal_t done = start_spinning(new_queue(), &flags);
  CHECK(hsa_memory_free(flags));
  wait_for(done);
}

static void early_doorbell() {
  hsa_queue_t* queue = new_queue();
  reserve(queue, 2);
  hsa_signal_store_screlease(queue->doorbell_signal, 5);
  wait_for(new_signal());
}

static void unknown_packet() {
  hsa_queue_t* queue = new_queue();
  wait_for(write_barrier(queue, reserve(queue), 0x77));
}

// One signal counts the kernels in flight, and is polled: it is never stored to, nor waited on.
static void counting_signal() {
  int* flags;
  hsa_queue_t* queue = new_queue();
  hsa_kernel_dispatch_packet_t packet = spin_packet(&flags);
  packet.header = HSA_PACKET_TYPE_INVALID;
  CHECK(hsa_signal_create(0, 0, nullptr, &packet.completion_signal));
  flags[1] = 1;
  for (int i = 0; i < 100; ++i) {
    hsa_signal_add_relaxed(packet.completion_signal, 1);
    uint64_t index = reserve(queue);
    auto* place = &(*slot<hsa_kernel_dispatch_packet_t>(queue, index) = packet);
    __atomic_store_n(&place->header, HSA_PACKET_TYPE_KERNEL_DISPATCH, __ATOMIC_RELEASE);
    hsa_signal_store_screlease(queue->doorbell_signal, index);
    while (hsa_signal_load_scacquire(packet.completion_signal) != 0) usleep(20);
  }
}

// The cases from here on each need one chaos behaviour.

// Says whether an edit comes too late for a packet that waits behind a blocked one, or behind a gap.
static bool is_prefetched(bool gap) {
  hsa_queue_t* queue = new_queue();
  hsa_signal_t gate = new_signal(), late = new_signal();
  reserve(queue, 2);
  if (!gap) write_barrier(queue, 0, HSA_PACKET_TYPE_BARRIER_AND, gate);
  hsa_signal_t early = write_barrier(queue, 1);
  REQUIRE(is_pending(early));
  slot<hsa_barrier_and_packet_t>(queue, 1)->completion_signal = late;
  if (gap) write_barrier(queue, 0);
  hsa_signal_store_screlease(gate, 0);
  wait_for(write_barrier(queue, reserve(queue)));
  REQUIRE(is_pending(early) != is_pending(late));
  return is_pending(late);
}

static void polite() { REQUIRE(!is_prefetched(false) && !is_prefetched(true)); }
static void eager() { REQUIRE(is_prefetched(false) && !is_prefetched(true)); }
static void stale() { REQUIRE(is_prefetched(false) && is_prefetched(true)); }

static void lazy() {
  hsa_queue_t* queue = new_queue();
  reserve(queue, 3);
  hsa_signal_t first = write_barrier(queue, 0), second = write_barrier(queue, 1);
  REQUIRE(is_pending(first));
  hsa_signal_store_screlease(queue->doorbell_signal, 0);
  wait_for(second);
  let_the_gpu_look();
  hsa_signal_t third = write_barrier(queue, 2);
  REQUIRE(is_pending(third));
  hsa_signal_store_screlease(queue->doorbell_signal, 0);
  wait_for(third);
}

// A packet without the barrier bit overtakes a kernel, whose slot is free, and full of garbage.
static void overtaking() {
  int* flags;
  hsa_queue_t* queue = new_queue();
  hsa_signal_t kernel = start_spinning(queue, &flags);
  wait_for(write_barrier(queue, reserve(queue)));
  hsa_signal_t in_order = write_barrier(queue, reserve(queue), HSA_PACKET_TYPE_BARRIER_AND | 1 << HSA_PACKET_HEADER_BARRIER);
  REQUIRE(is_pending(kernel) && is_pending(in_order) && hsa_queue_load_read_index_scacquire(queue) == 2);
  REQUIRE(slot<hsa_barrier_and_packet_t>(queue, 0)->completion_signal.handle != kernel.handle);
  __atomic_store_n(&flags[1], 1, __ATOMIC_RELEASE);
  wait_for(in_order);
  wait_for(kernel);
}

static void misuse_signal(void (*misuse)(hsa_signal_t)) {
  hsa_queue_t* queue = new_queue();
  hsa_signal_t never = new_signal();
  misuse(write_barrier(queue, 0));
  reserve(queue);
  wait_for(never);
}

static void destroyed_signal() {
  misuse_signal([](hsa_signal_t signal) { CHECK(hsa_signal_destroy(signal)); });
}

static void completed_signal() {
  misuse_signal([](hsa_signal_t signal) { hsa_signal_store_screlease(signal, 0); });
}

int main(int, char** argv) {
  CHECK(hsa_init());
  code_object = argv[2];
  hsa_iterate_agents([](hsa_agent_t agent, void*) { return gpu = agent, HSA_STATUS_SUCCESS; }, nullptr);
  auto find_host_memory = [](hsa_region_t region, void*) {
    uint32_t flags = 0;
    hsa_region_get_info(region, HSA_REGION_INFO_GLOBAL_FLAGS, &flags);
    if (flags & HSA_REGION_GLOBAL_FLAG_KERNARG) host_memory = region;
    return HSA_STATUS_SUCCESS;
  };
  CHECK(hsa_agent_iterate_regions(gpu, find_host_memory, nullptr));
#define CASE(name) {#name, name}
  const std::map<std::string, void (*)()> cases = {
      CASE(fetching), CASE(half_written), CASE(barriers), CASE(ticks), CASE(destroyed_under_a_kernel),
      CASE(freed_under_a_kernel), CASE(early_doorbell), CASE(unknown_packet), CASE(polite), CASE(eager),
      CASE(stale), CASE(lazy), CASE(overtaking), CASE(destroyed_signal), CASE(completed_signal),
      CASE(counting_signal),
  };
  cases.at(argv[1])();
  puts("PASS");
}
