// Puts itself in the state that its argument names, then idles.
#include "common.h"

#include <dlfcn.h>
#include <link.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

static char **arguments;

static const char *libc_path(void) {
    Dl_info info;
    CHECK(dladdr(dlsym(RTLD_DEFAULT, "getpid"), &info));
    return info.dli_fname;
}

// Maps libc as a plain file below the real one: whole and executable, and from other offsets.
static void map_libc_again(void) {
    struct stat file;
    int fd = open(libc_path(), O_RDONLY);
    CHECK(fstat(fd, &file) == 0);
    for (long i = 0; i < 3; i++) {
        void *low = (void *)(0x10000000 * (i + 1));
        long offset = i == 1 ? 0 : 4096 * (i + 1);
        CHECK(mmap(low, file.st_size - offset, PROT_READ | PROT_EXEC, MAP_PRIVATE, fd, offset) == low);
    }
    close(fd);
}

// Loads a library from each low descriptor number, so that the loader remembers those paths.
static void load_through_proc(const char *library) {
    int fd = open(library, O_RDONLY);
    for (int number = fd; number < fd + 8; number++) {
        char path[64];
        dup2(fd, number);
        sprintf(path, "/proc/self/fd/%d", number);
        CHECK(dlopen(path, RTLD_NOW));
        if (number != fd) close(number);
    }
    close(fd);
}

static void *outlive_leader(void *leader) {
    pthread_join((pthread_t)leader, NULL);
    ready();
    idle();
    finish();
    return NULL;
}

static void *fork_and_wait(void *unused) {
    pid_t child = fork();
    if (child == 0) {
        ready();
        idle();
        finish();
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    _exit(0);
}

static void exec_again(int signal) { execl(arguments[0], arguments[0], "plain", NULL); }

// glibc makes every thread take part in this.
static void change_ids(int signal) {
    CHECK(setgid(getgid()) == 0);
    say("changed");
}

// Replaces whatever low descriptors there are with files of its own.
static void reuse_descriptors(int signal) {
    for (int fd = 3; fd < 32; fd++) dup2(1, fd);
    say("reused");
}

int main(int argc, char **argv) {
    const char *state = (arguments = argv)[1];
    if (is(state, "libc-twice")) map_libc_again();
    if (is(state, "own-memfds")) load_through_proc(argv[2]);
    if (is(state, "dlmopen")) CHECK(dlmopen(LM_ID_NEWLM, argv[2], RTLD_NOW));
    if (is(state, "no-stdin")) close(0);
    if (is(state, "few-files")) CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){4, 4}) == 0);
    if (is(state, "no-memory")) CHECK(setrlimit(RLIMIT_AS, &(struct rlimit){4 << 20, 4 << 20}) == 0);
    if (is(state, "exec")) handle(SIGUSR1, exec_again, 0);
    if (is(state, "setgid")) handle(SIGUSR1, change_ids, 0);
    if (is(state, "reuse")) handle(SIGUSR1, reuse_descriptors, 0);
    if (is(state, "forked")) pthread_join(start(fork_and_wait, NULL), NULL);
    // PR_SET_MDWE, PR_MDWE_REFUSE_EXEC_GAIN. An old kernel refuses, which leaves a plain program.
    if (is(state, "mdwe")) prctl(65, 1, 0, 0, 0);
    if (is(state, "pinned")) {
        cpu_set_t one = {0};
        CPU_SET(sched_getcpu(), &one);
        CHECK(sched_setaffinity(0, sizeof one, &one) == 0);
    }
    if (is(state, "nobody") || is(state, "undumpable")) {
        CHECK(setgid(65534) == 0 && setuid(65534) == 0);
        prctl(PR_SET_DUMPABLE, is(state, "nobody"));
    }
    if (is(state, "looped-list") || is(state, "wild-list")) {
        struct link_map *first = _r_debug.r_map;
        first->l_next->l_next = is(state, "looped-list") ? first : (void *)-8;
    }
    if (is(state, "no-leader")) {
        start(outlive_leader, (void *)pthread_self());
        syscall(SYS_exit, 0);
    }
    ready();
    idle();
    return finish();
}
