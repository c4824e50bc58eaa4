// A program with its own allocator, which must not be entered twice.
//   busy    spends most of its time in the allocator
//   locked  waits while it holds the allocator's lock
//   broken  has an allocator that faults
#include "common.h"

void *__libc_calloc(size_t, size_t);

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static __thread volatile int inside;
static int *volatile counter = &(int){0};

void *calloc(size_t count, size_t size) {
    CHECK(!inside);
    inside = 1;
    pthread_mutex_lock(&lock);
    for (volatile int i = 0; i < 100000; i++) ++*counter;
    void *block = __libc_calloc(count, size);
    pthread_mutex_unlock(&lock);
    inside = 0;
    return block;
}

int main(int argc, char **argv) {
    if (is(argv[1], "locked")) pthread_mutex_lock(&lock);
    if (is(argv[1], "broken")) counter = NULL;
    ready();
    while (is(argv[1], "busy") && !finishing) {
        for (int i = 0; i < 300; i++) {
            void *volatile block = calloc(1, 100);
            free(block);
        }
        usleep(5000);
    }
    idle();
    return finish();
}
