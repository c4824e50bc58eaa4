// Launches one kernel from several places. Each call that leads to a launch announces its own line.
#include <csignal>
#include <dlfcn.h>
#include <hip/hip_runtime.h>
#include <thread>
#include <ucontext.h>

#include "obey.h"

#define KEPT extern "C" __attribute__((noinline))
// The statement after the call keeps the caller's frame on the stack.
#define AT(call) do { printf("at %s %d\n", __func__, __LINE__); call; asm volatile(""); } while (0)

__global__ void count(int* total) { *total += 1; }

static int* total;
static int launched;

KEPT void launch() {
  launched++;
  AT(hipLaunchKernelGGL(count, 1, 1, 0, 0, total));
}

__attribute__((always_inline)) static inline void inlined() { AT(launch()); }

KEPT void first_place() { AT(launch()); }

KEPT void second_place() { AT(inlined()); }

KEPT void call_back(void (*python)()) { AT(python()); }

KEPT void recurse(int depth) {
  if (depth == 0) return launch();
  recurse(depth - 1);
  asm volatile("");
}

KEPT void with_frame_pointer(int size) {
  char* bytes = (char*)__builtin_alloca(size);
  asm volatile("" ::"r"(bytes));
  AT(launch());
}

KEPT void handler(int) { AT(launch()); }

KEPT void signalled() {
  static char other_stack[1 << 20];
  stack_t stack = {other_stack, 0, sizeof other_stack};
  struct sigaction action = {};
  action.sa_handler = handler;
  action.sa_flags = SA_ONSTACK;
  EXPECT(sigaltstack(&stack, nullptr) == 0 && sigaction(SIGUSR1, &action, nullptr) == 0);
  AT(raise(SIGUSR1));
}

KEPT void coroutine() { AT(launch()); }

static void switch_stacks() {
  static char other_stack[1 << 20];
  ucontext_t there, here;
  getcontext(&there);
  there.uc_stack = {other_stack, 0, sizeof other_stack};
  there.uc_link = &here;
  makecontext(&there, coroutine, 0);
  swapcontext(&here, &there);
}

KEPT void threaded() { AT(launch()); }

KEPT void through(const char* path) {
  void* library = dlopen(path, RTLD_NOW);
  EXPECT(library);
  AT(((void (*)(void (*)()))dlsym(library, "enter"))(launch));
  dlclose(library);
}

KEPT void wait_for_gpu() { AT(EXPECT(hipDeviceSynchronize() == hipSuccess)); }

KEPT void check() {
  int* copy;
  EXPECT(hipMalloc(&copy, sizeof *copy) == hipSuccess && *total == launched);
  AT(EXPECT(hipMemcpy(copy, &launched, sizeof *copy, hipMemcpyHostToDevice) == hipSuccess));
}

KEPT void set_up() {
  setvbuf(stdout, nullptr, _IOLBF, 0);
  EXPECT(hipHostMalloc(&total, sizeof *total) == hipSuccess);
  *total = 0;
}

static void command(const char* word, const char* text) {
  auto is = [&](const char* name) { return strcmp(word, name) == 0; };
  if (is("first")) first_place();
  if (is("second")) second_place();
  if (is("deep")) recurse(atoi(text));
  if (is("alloca")) with_frame_pointer(atoi(text));
  if (is("signal")) signalled();
  if (is("coroutine")) switch_stacks();
  if (is("thread")) std::thread(threaded).join();
  if (is("through")) through(text);
  if (is("wait")) wait_for_gpu();
  if (is("check")) check();
}

int main() {
  set_up();
  return obey(command);
}
