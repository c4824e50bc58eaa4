// sandbox ACTION NUMBER [PROGRAM...]: installs a seccomp filter that answers one system call with
// ACTION, then idles or runs PROGRAM. The action "flags" kills only if the first argument is 77.
// sandbox only NUMBER...: kills for every call but those, and idles until its input ends.
#include "common.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>

static void allow_only(int count, char **numbers) {
    struct sock_filter code[256] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr))};
    for (int i = 0; i < count; i++)
        code[1 + i] = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, atoi(numbers[i]), count - i, 0);
    code[count + 1] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS);
    code[count + 2] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){count + 3, code}) == 0);
    _exit(write(1, "ready\n", 6) != 6 || read(0, code, 1) != 0);
}

int main(int argc, char **argv) {
    const char *name = argv[1];
    if (is(name, "only")) allow_only(argc - 2, argv + 2);
    if (is(name, "strict")) {
        char byte;
        CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) == 0);
        CHECK(write(1, "ready\n", 6) == 6);
        syscall(SYS_exit, read(0, &byte, 1) != 1);
    }
    unsigned action = is(name, "errno")  ? SECCOMP_RET_ERRNO | EPERM
                      : is(name, "trap") ? SECCOMP_RET_TRAP
                                         : SECCOMP_RET_KILL_PROCESS;
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, atoi(argv[2]), 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 77, 0, is(name, "flags")),
        BPF_STMT(BPF_RET | BPF_K, action),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){6, code}) == 0);
    if (argc > 3) CHECK(execv(argv[3], argv + 3) == 0);
    ready();
    while (!finishing) usleep(50000);
    return finish();
}
