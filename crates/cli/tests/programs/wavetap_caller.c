// Checks wavetap's C API against the process that it is given, which is to launch five kernels.
#include <time.h>
#include <wavetap/wavetap.h>

#include "caller.h"

static uint64_t now(void) {
  struct timespec time;
  clock_gettime(CLOCK_BOOTTIME, &time);
  return time.tv_sec * 1000000000ull + time.tv_nsec;
}

int main(int argc, char** argv) {
  int pid = atoi(argv[1]), child, descriptors = entries("/proc/self/fd");
  wavetap_session_t *session, *other;

  // As a later version's header might have them.
  struct {
    wavetap_options_t known;
    uint64_t later;
  } options = {{sizeof options, WAVETAP_SOURCE_KERNELS | WAVETAP_SOURCE_HIP_RUNTIME}, 1};
  struct {
    wavetap_event_t known;
    uint64_t later;
  } buffer = {{sizeof buffer}, 1};
  wavetap_event_t* event = &buffer.known;

  EXPECT(wavetap_attach(pid, &options.known, &session) == WAVETAP_ERROR_UNSUPPORTED && !session);
  EXPECT(wavetap_attach(pid, &(wavetap_options_t){0}, &session) == WAVETAP_ERROR_INVALID_ARGUMENT);
  EXPECT(wavetap_attach(pid, NULL, NULL) == WAVETAP_ERROR_INVALID_ARGUMENT);
  EXPECT(wavetap_attach(0x7fffffff, NULL, &session) == WAVETAP_ERROR_NOT_FOUND);
  EXPECT(strstr(wavetap_last_error(), "no such process"));
  EXPECT(wavetap_launch((const char*[]){"./no-such-program", NULL}, NULL, &session, &child) == WAVETAP_ERROR_NOT_FOUND);
  EXPECT(wavetap_next(NULL, 0, event) == WAVETAP_ERROR_INVALID_ARGUMENT);
  wavetap_close(NULL);

  options.later = 0;
  uint64_t start = now(), correlations = 0;
  EXPECT(wavetap_attach(pid, &options.known, &session) == WAVETAP_OK);
  EXPECT(wavetap_attach(pid, NULL, &other) == WAVETAP_ERROR_ALREADY_ATTACHED);
  wavetap_status_t status;
  int counts[WAVETAP_KIND_NOTE + 1] = {0};
  while ((status = wavetap_next(session, 50, event)) == WAVETAP_OK) counts[event->kind]++;
  EXPECT(status == WAVETAP_TIMEOUT);
  pause_for_test();

  while ((status = wavetap_next(session, 60000, event)) == WAVETAP_OK) {
    EXPECT(event->pid == (uint32_t)pid && buffer.later == 0);
    counts[event->kind]++;
    if (event->kind == WAVETAP_KIND_CALL && !strcmp(event->name, "hipLaunchKernel")) {
      EXPECT(event->gpu == -1 && event->flags == WAVETAP_EVENT_TIMED);
      correlations += event->correlation;
    }
    if (event->kind != WAVETAP_KIND_DISPATCH) continue;
    EXPECT(!strcmp(event->name, "count(unsigned int*)") && event->tid == (uint32_t)pid && event->gpu > 0);
    EXPECT(event->flags == (WAVETAP_EVENT_TIMED | WAVETAP_EVENT_SIMULATED) && event->correlation != 0);
    EXPECT(start < event->start && event->start <= event->end && event->end < now());
    correlations -= event->correlation;
    // They have come while it is still attached.
    if (counts[WAVETAP_KIND_DISPATCH] == 5) EXPECT(wavetap_detach(session) == WAVETAP_OK);
  }
  EXPECT(status == WAVETAP_END && correlations == 0);
  EXPECT(counts[WAVETAP_KIND_PROCESS] == 1 && counts[WAVETAP_KIND_GPU] == 1 && counts[WAVETAP_KIND_DISPATCH] == 5);
  wavetap_close(session);

  EXPECT(wavetap_attach(pid, NULL, &session) == WAVETAP_OK);
  wavetap_close(session);
  expect_nothing_left(descriptors);
}
