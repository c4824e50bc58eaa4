// Talks to the driver with no runtime, for what no runtime can be made to ask.
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#define REQUIRE(condition) ((condition) ? (void)0 : (printf("FAIL: %s\n", #condition), exit(1)))
#define NODES "/sys/devices/virtual/kfd/kfd/topology/nodes"

// Distributions ship <linux/kfd_ioctl.h> without the headers that it includes.
#define DRIVER(request, argument) ioctl(kfd, _IOWR('K', request, argument), &argument)
enum { CREATE_QUEUE = 0x02, ALLOCATE = 0x16, MAP = 0x18, SDMA = 1, USER_MEMORY = 4, WRITABLE = 1u << 31 };

static int kfd;
static uint32_t gpu_id;

static void* share(size_t bytes) {
  void* memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  struct {
    void* address;
    uint64_t bytes, handle;
    void* host_address;
    uint32_t gpu_id, flags;
  } allocate = {memory, bytes, 0, memory, gpu_id, USER_MEMORY | WRITABLE};
  REQUIRE(DRIVER(ALLOCATE, allocate) == 0);
  struct {
    uint64_t handle;
    uint32_t *gpu_ids, count, done;
  } map = {allocate.handle, &gpu_id, 1, 0};
  REQUIRE(DRIVER(MAP, map) == 0 && map.done == 1);
  return memory;
}

// Runs one packet on a new SDMA queue.
static void run_sdma(const uint32_t* packet, size_t bytes) {
  uint64_t* indices = share(4096);
  struct {
    void *ring, *write_index, *read_index;
    uint64_t doorbell;
    uint32_t ring_bytes, gpu_id, kind, percentage, priority, id;
  } queue = {memcpy(share(4096), packet, bytes), &indices[1], &indices[0], 0, 4096, gpu_id, SDMA, 100, 0, 0};
  REQUIRE(DRIVER(CREATE_QUEUE, queue) == 0);
  __atomic_store_n(&indices[1], bytes, __ATOMIC_RELEASE);
  while (__atomic_load_n(&indices[0], __ATOMIC_ACQUIRE) != bytes) usleep(100);
}

static void fill(void) {
  const uint32_t count = 700000;
  uint32_t* words = share(3 << 20);
  uintptr_t to = (uintptr_t)(words + 1);
  uint32_t packet[] = {0x8000000b, to, to >> 32, 0x01020304, (count - 1) * 4};
  run_sdma(packet, sizeof packet);
  for (uint32_t i = 0; i < count + 9; ++i) REQUIRE(words[i] == (i >= 1 && i <= count ? 0x01020304 : 0));
}

// The GPU's thread runs by now. If it took this signal, the process would end.
static void signals(void) {
  sigset_t user;
  int taken;
  sigemptyset(&user);
  sigaddset(&user, SIGUSR1);
  sigprocmask(SIG_BLOCK, &user, NULL);
  kill(getpid(), SIGUSR1);
  REQUIRE(sigwait(&user, &taken) == 0);
}

int main(int argc, char** argv) {
  errno = EDOM;
  kfd = open("/dev/kfd", O_RDWR);
  FILE* id = fopen(NODES "/1/gpu_id", "r");
  REQUIRE(kfd >= 0 && id && errno == EDOM && fscanf(id, "%u", &gpu_id) == 1);

  // More often than listings can be open at once.
  for (int i = 0; i < 40; ++i) {
    DIR* nodes = opendir(NODES);
    REQUIRE(!strcmp(readdir(nodes)->d_name, "0") && !strcmp(readdir64(nodes)->d_name, "1") && !readdir(nodes));
    closedir(nodes);
  }
  REQUIRE(open64(NODES "/2/properties", O_RDONLY) == -1 && errno == ENOENT);

  errno = EDOM;
  fill();
  REQUIRE(errno == EDOM);
  signals();
  REQUIRE(DRIVER(0x7e, gpu_id) == -1 && errno == EOPNOTSUPP);
  if (argc > 1) run_sdma((uint32_t[]){0x63}, 4);
  puts("PASS");
}
