// Has no OpenMP of its own, and loads the library that its argument names, as Python would.
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char** argv) {
  void* library = dlopen(argv[1], RTLD_LAZY | RTLD_LOCAL);
  if (!library) return puts(dlerror()), 1;
  void (*start)(void) = dlsym(library, "start");
  if (start) start();
}
