// For programs that check one of the C APIs.
#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define EXPECT(condition) ((condition) ? (void)0 : (fprintf(stderr, "FAIL: line %d: %s\n", __LINE__, #condition), exit(1)))

static int entries(const char* path) {
  int count = 0;
  DIR* folder = opendir(path);
  while (readdir(folder)) ++count;
  closedir(folder);
  return count;
}

// Lets the test run the target.
static void pause_for_test(void) {
  puts("paused");
  fflush(stdout);
  getchar();
}

static void expect_nothing_left(int descriptors) {
  // A joined thread can stay listed for a moment.
  for (int tries = 0; entries("/proc/self/task") != 3; usleep(1000)) EXPECT(++tries < 30000);
  EXPECT(entries("/proc/self/fd") == descriptors);
  sigset_t mask;
  sigprocmask(SIG_BLOCK, NULL, &mask);
  for (int signal = 1; signal < 32; ++signal) {
    struct sigaction action;
    sigaction(signal, NULL, &action);
    EXPECT((action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) && !sigismember(&mask, signal));
  }
  puts("PASS");
}
