// What the target programs share. Each prints "ready", and "ok" if it ends with nothing wrong.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define CHECK(condition)                                                                     \
    do {                                                                                     \
        if (!(condition)) {                                                                  \
            dprintf(2, "%s:%d: %s (errno %d)\n", __FILE__, __LINE__, #condition, errno);     \
            _exit(1);                                                                        \
        }                                                                                    \
    } while (0)

// Set by SIGTERM, which is how a test asks a program to finish.
static volatile sig_atomic_t finishing;

static void on_sigterm(int signal) { finishing = signal; }

static inline void say(const char *line) { dprintf(1, "%s\n", line); }

static inline int is(const char *a, const char *b) { return strcmp(a, b) == 0; }

static inline void handle(int signal, void (*handler)(int), int flags) {
    struct sigaction action = {.sa_handler = handler, .sa_flags = flags};
    CHECK(sigaction(signal, &action, NULL) == 0);
}

static inline void ready(void) {
    // The attacher is not always an ancestor, which Yama may demand.
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    handle(SIGTERM, on_sigterm, 0);
    say("ready");
}

static inline int finish(void) {
    say("ok");
    _exit(0);
}

// Waits in `ppoll`, whose timeout covers a signal that comes just before it.
static inline void idle(void) {
    while (!finishing) syscall(SYS_ppoll, NULL, 0, &(struct timespec){0, 50000000}, NULL, 8);
}

static inline pthread_t start(void *(*body)(void *), void *argument) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, body, argument) == 0);
    return thread;
}
