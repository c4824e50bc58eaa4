// Starts with no GPU runtime, as Python does. It then loads the library that its first line of
// input names, privately, and runs that library's `main`.
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char** argv) {
#ifdef ONLY_WAIT
  return pause();
#else
  char path[4096];
  setvbuf(stdin, NULL, _IONBF, 0);
  printf("ready %d\n", getpid());
  fflush(stdout);
  if (!fgets(path, sizeof path, stdin)) return 1;
  void* library = dlopen(strtok(path, "\n"), RTLD_NOW | RTLD_LOCAL);
  if (!library) return puts(dlerror()), 1;
  return ((int (*)(int, char**))dlsym(library, "main"))(argc, argv);
#endif
}
