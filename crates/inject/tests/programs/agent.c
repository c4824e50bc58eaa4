// The library that the tests inject. It describes its thread in the channel, as `Report` in
// support.rs expects, then stays for as long as the first word of the channel is not zero.
#define _GNU_SOURCE
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <xmmintrin.h>

#ifndef BUILD
#define BUILD 1
#endif

#ifdef NEEDS_MISSING_SYMBOL
void nobody_defines_this(void);
void use_missing_symbol(void) { nobody_defines_this(); }
#endif

static uint64_t calls;

void agent_main(int channel) {
    uint64_t blocked = 0, hold = 0;
    cpu_set_t cpus;
    syscall(SYS_rt_sigprocmask, SIG_BLOCK, NULL, &blocked, sizeof blocked);
    sched_getaffinity(0, sizeof cpus, &cpus);
    uint64_t report[] = {
        __atomic_add_fetch(&calls, 1, __ATOMIC_SEQ_CST),
        BUILD,
        getpid(),
        blocked,
        CPU_COUNT(&cpus),
        _mm_getcsr(),
        channel,
        fcntl(channel, F_GETFD),
    };
    if (pwrite(channel, report, sizeof report, sizeof hold) == sizeof report)
        while (pread(channel, &hold, sizeof hold, 0) == sizeof hold && hold) usleep(1000);
    close(channel);
}
