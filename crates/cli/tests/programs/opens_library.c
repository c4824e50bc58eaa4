// When preloaded, opens the library that LIBRARY_TO_OPEN names, privately.
#include <dlfcn.h>
#include <stdlib.h>

__attribute__((constructor)) static void open_it(void) {
  if (!dlopen(getenv("LIBRARY_TO_OPEN"), RTLD_NOW | RTLD_LOCAL)) abort();
}
