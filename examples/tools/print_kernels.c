// wavetap's C API: prints each kernel as it finishes, until the program ends.
//
//   cc print_kernels.c -o print_kernels $(pkg-config --cflags --libs wavetap)
//   ./print_kernels -p PID
//   ./print_kernels PROGRAM [ARGUMENT]...
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <wavetap/wavetap.h>

int main(int argc, const char** argv) {
  if (argc < 2) return fprintf(stderr, "usage: %s -p PID | PROGRAM [ARGUMENT]...\n", argv[0]), 2;
  setlinebuf(stdout);

  wavetap_options_t options = {.size = sizeof options, .sources = WAVETAP_SOURCE_KERNELS};
  wavetap_session_t* session;
  int child = 0, status = 0;
  if ((argc == 3 && strcmp(argv[1], "-p") == 0 ? wavetap_attach(atoi(argv[2]), &options, &session)
                                               : wavetap_launch(argv + 1, &options, &session, &child)) != WAVETAP_OK)
    return fprintf(stderr, "%s\n", wavetap_last_error()), 1;
  puts("recording");

  wavetap_event_t event = {.size = sizeof event};
  while (wavetap_next(session, -1, &event) == WAVETAP_OK) {
    if (event.kind == WAVETAP_KIND_DISPATCH)
      printf("kernel %s: grid %" PRIu32 ", %" PRIu64 " ns%s\n", event.name, event.grid[0], event.end - event.start,
             event.flags & WAVETAP_EVENT_SIMULATED ? " (simulated)" : "");
    else if (event.kind == WAVETAP_KIND_LOSS)
      fprintf(stderr, "lost %" PRIu64 " %s\n", event.lost, event.name);
    else if (event.kind == WAVETAP_KIND_NOTE)
      fprintf(stderr, "%s\n", event.name);
  }
  wavetap_close(session);
  if (child) waitpid(child, &status, 0);
  return status != 0;
}
