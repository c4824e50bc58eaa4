// container ROOT MODE: runs ROOT/idle as process 1 of new user, mount, pid, network and time
// namespaces, with ROOT as its root.
//   proc    has /proc, and nowhere to write
//   bare    has no /proc, a /tmp that forbids execution, and a /run that allows it
//   sealed  has neither
#include "common.h"

#include <sched.h>
#include <sys/mount.h>
#include <sys/wait.h>

#ifndef CLONE_NEWTIME
#define CLONE_NEWTIME 0x80
#endif

static void permitted(int succeeded) {
    if (!succeeded) {
        say("ready: not permitted");
        _exit(0);
    }
}

static void put(const char *path, const char *format, int id) {
    int fd = open(path, O_WRONLY);
    permitted(dprintf(fd, format, id) > 0);
    close(fd);
}

int main(int argc, char **argv) {
    CHECK(chdir(argv[1]) == 0);
    if (getuid() == 0) {
        permitted(setgid(65534) == 0 && setuid(65534) == 0);
        prctl(PR_SET_DUMPABLE, 1);
    }
    int uid = getuid(), gid = getgid();
    permitted(unshare(CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWTIME) == 0);
    put("/proc/self/setgroups", "deny", 0);
    put("/proc/self/uid_map", "0 %d 1", uid);
    put("/proc/self/gid_map", "0 %d 1", gid);
    put("/proc/self/timens_offsets", "monotonic %d 0", 86400);

    pid_t child = fork();
    if (child == 0) {
        if (is(argv[2], "proc")) permitted(mount("proc", "proc", "proc", 0, NULL) == 0);
        if (is(argv[2], "bare")) {
            permitted(mount("tmpfs", "tmp", "tmpfs", MS_NOEXEC, NULL) == 0);
            permitted(mount("tmpfs", "run", "tmpfs", 0, NULL) == 0);
        }
        CHECK(chroot(".") == 0);
        // Without capabilities, it cannot write to folders that are read-only to their owner.
        for (int capability = 0; capability < 64; capability++) prctl(PR_CAPBSET_DROP, capability);
        CHECK(execle("/idle", "idle", NULL, (char *[]){"LD_LIBRARY_PATH=/lib64", NULL}) == 0);
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child);
    return status != 0;
}
