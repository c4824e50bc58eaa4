// Waits in pause(), and prints a line for each time that a signal ends it.
#include "common.h"

static volatile sig_atomic_t last;
static void note(int signal) { last = signal; }

int main(void) {
    int signals[] = {SIGUSR1, SIGSEGV, SIGTRAP, SIGRTMIN + 3};
    for (int i = 0; i < 4; i++) handle(signals[i], note, SA_RESTART);
    ready();
    for (;;) {
        CHECK(pause() == -1 && errno == EINTR);
        if (finishing) return finish();
        CHECK(last);
        dprintf(1, "woken by %d\n", last);
        last = 0;
    }
}
