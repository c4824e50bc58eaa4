// One thread that stays where it must not be borrowed until SIGUSR1, and then idles.
// With "fibers" it instead keeps moving between a small stack and its own.
#include "common.h"

#include <malloc.h>
#include <ucontext.h>
#if __has_include(<sys/rseq.h>)
#include <sys/rseq.h>
#endif

static volatile int released;
static void release(int signal) { released = signal; }

static void stay(void) {
    say("cornered");
    while (!released) usleep(1000);
}

static void nap(void) { usleep(500); }

// Runs `body` on a stack of 8 KiB with live data below it, as a goroutine has.
static void on_fiber(void (*body)(void)) {
    enum { BELOW = 64 << 10, STACK = 8 << 10 };
    static unsigned char memory[BELOW + STACK];
    ucontext_t caller, fiber;
    memset(memory, 0xa5, BELOW);
    getcontext(&fiber);
    fiber.uc_stack = (stack_t){.ss_sp = memory + BELOW, .ss_size = STACK};
    fiber.uc_link = &caller;
    makecontext(&fiber, body, 0);
    swapcontext(&caller, &fiber);
    CHECK(memory[0] == 0xa5 && !memcmp(memory, memory + 1, BELOW - 1));
}

static void deep_nap(void) {
    volatile char ballast[6 << 10];
    ballast[0] = 1;
    nap();
    CHECK(ballast[0]);
}

static void *heap_page;

static void fault_in_malloc(int signal) {
    mprotect(heap_page, 4096, PROT_READ | PROT_WRITE);
    CHECK(write(1, "cornered\n", 9) == 9);
    while (!released) continue;
}

static void stay_in_handler(int signal) { stay(); }

static void *with_enough_stack(void *unused) {
    idle();
    finish();
    return unused;
}

static void *with_little_stack(void *unused) {
    stay();
    start(with_enough_stack, NULL);
    return unused;
}

__attribute__((noinline)) static void in_restartable_sequence(void) {
#ifdef RSEQ_SIG
    if (__rseq_size) {
        struct rseq *area = (void *)((char *)__builtin_thread_pointer() + __rseq_offset);
        extern const char sequence_start[], sequence_end[];
        say("cornered");
        dprintf(1, "sequence at %lu %lu\n", (uintptr_t)sequence_start, (uintptr_t)sequence_end);
        __asm__ volatile(".pushsection .data\n .balign 32\n 9: .quad 0, 1f, 2f - 1f, 3f\n .popsection\n"
                         "  jmp 3f\n .long %c2\n"
                         "3: lea 9b(%%rip), %%rax\n"
                         "  mov %%rax, %0\n"
                         "sequence_start: 1: cmpl $0, %1\n"
                         "  je 1b\n"
                         "sequence_end: 2:"
                         : "=m"(area->rseq_cs)
                         : "m"(released), "i"(RSEQ_SIG)
                         : "rax", "memory");
        return;
    }
#endif
    say("cornered nowhere");
}

int main(int argc, char **argv) {
    const char *where = argv[1];
    handle(SIGUSR1, release, 0);
    // Binding a symbol takes more stack than a fiber has to spare.
    nap();
    ready();
    if (is(where, "fiber")) on_fiber(stay);
    if (is(where, "rseq")) in_restartable_sequence();
    sigset_t all, usual;
    sigfillset(&all);
    while (is(where, "fibers") && !finishing) {
        // A signal's frame would overrun the fiber too.
        sigprocmask(SIG_BLOCK, &all, &usual);
        for (int i = 0; i < 4; i++) on_fiber(deep_nap);
        sigprocmask(SIG_SETMASK, &usual, NULL);
        nap();
    }
    if (is(where, "malloc")) {
        // The next allocation updates the header that follows this block.
        char *volatile block = malloc(100000);
        heap_page = (void *)((uintptr_t)(block + malloc_usable_size(block)) & ~4095ul);
        handle(SIGSEGV, fault_in_malloc, 0);
        mprotect(heap_page, 4096, PROT_NONE);
        block = malloc(5000);
    }
    if (is(where, "altstack")) {
        // Inside the main stack, where the mappings do not give it away.
        char stack[24 << 10];
        sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
        handle(SIGUSR2, stay_in_handler, SA_ONSTACK);
        kill(getpid(), SIGUSR2);
        sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL);
        explicit_bzero(stack, sizeof stack);
    }
    if (is(where, "shallow")) {
        pthread_t thread;
        pthread_attr_t small;
        pthread_attr_init(&small);
        pthread_attr_setstacksize(&small, 24 << 10);
        CHECK(pthread_create(&thread, &small, with_little_stack, NULL) == 0);
        syscall(SYS_exit, 0);
    }
    idle();
    return finish();
}
