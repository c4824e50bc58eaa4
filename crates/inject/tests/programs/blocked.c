// Makes one blocking call that should end after three seconds, checks its result, and prints how
// long it took.
#include "common.h"

#include <linux/futex.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <sys/timerfd.h>
#include <sys/wait.h>

enum { SECONDS = 3, LARGE = 1 << 20 };

static long now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

int main(int argc, char **argv) {
    static char buffer[LARGE];
    const char *call = argv[1];
    struct timespec span = {SECONDS};
    struct timeval interval = {SECONDS};
    struct epoll_event event = {EPOLLIN};
    int epoll = epoll_create1(0), timer = timerfd_create(CLOCK_MONOTONIC, 0), pair[2];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0);
    sigset_t none;
    sigemptyset(&none);
    int *word = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    *word = 2;

    long begin = now_ms();
    timerfd_settime(timer, 0, &(struct itimerspec){.it_value = span}, NULL);
    // A child ends the calls that have no timeout.
    if (fork() == 0) {
        close(pair[0]);
        if (is(call, "waitall")) CHECK(write(pair[1], buffer, 1) == 1);
        sleep(SECONDS);
        if (is(call, "waitall")) CHECK(write(pair[1], buffer, 1) == 1);
        if (is(call, "write")) recv(pair[1], buffer, LARGE, MSG_WAITALL);
        if (is(call, "lock")) *word = 0, syscall(SYS_futex, word, FUTEX_WAKE, 1);
        _exit(0);
    }
    ready();

    if (is(call, "nanosleep")) CHECK(nanosleep(&span, NULL) == 0);
    if (is(call, "poll")) CHECK(poll(NULL, 0, SECONDS * 1000) == 0);
    if (is(call, "ppoll")) CHECK(ppoll(NULL, 0, &span, &none) == 0);
    if (is(call, "select")) CHECK(select(0, NULL, NULL, NULL, &interval) == 0);
    if (is(call, "futex"))
        CHECK(syscall(SYS_futex, &(int){0}, FUTEX_WAIT, 0, &span) == -1 && errno == ETIMEDOUT);
    if (is(call, "lock")) CHECK(syscall(SYS_futex, word, FUTEX_WAIT, 2, NULL) == 0 || (errno == EAGAIN && !*word));
    if (is(call, "read")) CHECK(read(timer, buffer, 8) == 8);
    if (is(call, "wait")) CHECK(wait(NULL) > 0);
    if (is(call, "epoll")) {
        epoll_ctl(epoll, EPOLL_CTL_ADD, timer, &event);
        CHECK(epoll_wait(epoll, &event, 1, -1) == 1);
    }
    if (is(call, "epoll-timed")) CHECK(epoll_wait(epoll, &event, 1, SECONDS * 1000) == 0);
    if (is(call, "sigtimedwait")) CHECK(sigtimedwait(&none, NULL, &span) == -1 && errno == EAGAIN);
    if (is(call, "recv-timed")) {
        setsockopt(pair[0], SOL_SOCKET, SO_RCVTIMEO, &interval, sizeof interval);
        CHECK(recv(pair[0], buffer, 1, 0) == -1 && errno == EAGAIN);
    }
    if (is(call, "write")) CHECK(write(pair[0], buffer, LARGE) == LARGE);
    if (is(call, "waitall")) CHECK(recv(pair[0], buffer, 2, MSG_WAITALL) == 2);

    dprintf(1, "took %ld\n", now_ms() - begin);
    idle();
    return finish();
}
