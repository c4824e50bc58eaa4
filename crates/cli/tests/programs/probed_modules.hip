// Loads code objects as a JIT compiler does, and checks what their kernel `step` does to a global.
// The arguments are two builds of this file's device side, which add 1 and 2. A command a line.
#include <hip/hip_runtime.h>

#ifdef AMOUNT
__device__ unsigned total;
extern "C" __global__ void step(unsigned* out) { *out = total += AMOUNT; }
#else
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <fstream>
#include <iterator>
#include <string>

#define EXPECT(condition) ((condition) ? (void)0 : (fprintf(stderr, "FAIL: %s\n", #condition), _exit(1)))
#define CHECK(call) EXPECT((call) == hipSuccess)

int main(int, char** argv) {
  setvbuf(stdout, nullptr, _IOLBF, 0);
  unsigned *out, amount = 0, expected = 0;
  CHECK(hipHostMalloc(&out, sizeof *out));
  hipModule_t module = nullptr;
  hipFunction_t function = nullptr;
  std::string image;
  printf("ready %d\n", getpid());
  for (char line[64], word[32]; fgets(line, sizeof line, stdin); puts("done 0 0")) {
    unsigned number = 0;
    sscanf(line, "%31s %u", word, &number);
    const std::string command = word;
    if (command == "step") {
      for (unsigned i = 0; i < number; ++i) {
        void* arguments[] = {&out};
        CHECK(hipModuleLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, nullptr, arguments, nullptr));
        CHECK(hipDeviceSynchronize());
        EXPECT(*out == (expected += amount));
      }
    } else if (command == "overwrite") {
      // What a program may do once the module is loaded: here, put the other build in its place.
      std::ifstream(argv[3 - amount]).read(image.data(), image.size());
    } else {
      if (module) CHECK(hipModuleUnload(module));
      std::ifstream file(argv[number]);
      image.assign(std::istreambuf_iterator<char>(file), {});
      CHECK(command == "load-file" ? hipModuleLoad(&module, argv[number]) : hipModuleLoadData(&module, image.data()));
      CHECK(hipModuleGetFunction(&function, module, "step"));
      amount = number, expected = 0;
    }
  }
  puts("PASS");
}
#endif
