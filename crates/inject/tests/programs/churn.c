// Three threads that never wait, and spend most of their time in malloc and free, or with the
// argument "dlopen" in the loader.
#include "common.h"

#include <dlfcn.h>

static void *allocate(void *unused) {
    uint64_t *blocks[64] = {0}, random = 1;
    while (!finishing) {
        random = random * 6364136223846793005u + 1;
        uint64_t **slot = &blocks[random >> 58];
        CHECK(!*slot || **slot == (uintptr_t)*slot);
        free(*slot);
        // Too large for the thread's cache, so that the arena's lock is taken.
        *slot = malloc(2000 + (random >> 40) % 2000);
        **slot = (uintptr_t)*slot;
    }
    return unused;
}

static void *load(void *unused) {
    while (!finishing) {
        void *library = dlopen("libm.so.6", RTLD_NOW);
        CHECK(library && dlclose(library) == 0);
    }
    return unused;
}

int main(int argc, char **argv) {
    pthread_t others[] = {start(allocate, NULL), start(argc > 1 ? load : allocate, NULL)};
    ready();
    allocate(NULL);
    for (int i = 0; i < 2; i++) pthread_join(others[i], NULL);
    return finish();
}
