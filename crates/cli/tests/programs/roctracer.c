/* Sets marks between calls of roctracer_start and roctracer_stop, which must still reach their library. */
#include "ranges.h"

void roctracer_start(void), roctracer_stop(void);
extern int roctracer_calls;

static int calls;

static void command(const char* word, const char* text) {
  if (IS("tracer")) {
    strcmp(text, "start") == 0 ? roctracer_start() : roctracer_stop();
    EXPECT(roctracer_calls == ++calls);
  } else {
    range_command(word, text);
  }
}

int main(void) { return obey(command); }
