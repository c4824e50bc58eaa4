/* Commands for the calls that both ROCTx libraries have. Each checks what the library returns. */
#pragma once

#include <pthread.h>
#include <roctracer/roctx.h>
#include <sys/wait.h>

#include "obey.h"

#define IS(name) (strcmp(word, name) == 0)

static int depth;
static roctx_range_id_t started[16];
static int starts;

static void* stop_range(void* id) {
  roctxRangeStop(*(roctx_range_id_t*)id);
  return NULL;
}

static void range_command(const char* word, const char* text) {
  if (IS("mark")) {
    roctxMark(text);
  } else if (IS("push")) {
    EXPECT(roctxRangePush(text) == depth++);
  } else if (IS("pop")) {
    EXPECT(roctxRangePop() == depth - 1);
    depth -= depth > 0;
  } else if (IS("start")) {
    started[starts++] = roctxRangeStart(text);
  } else if (IS("stop")) {
    pthread_t other;
    EXPECT(pthread_create(&other, NULL, stop_range, &started[atoi(text)]) == 0 && pthread_join(other, NULL) == 0);
  } else if (IS("nest")) {
    for (int i = 0; i < atoi(text); ++i) range_command("push", "nested");
    for (int i = 0; i < atoi(text); ++i) range_command("pop", "");
  } else if (IS("push-odd")) {
    range_command("push", "a \"quote\", a\nnewline, \033[31mred and \xff bad");
  } else if (IS("push-long")) {
    char* name = (char*)calloc(atoi(text) + 1, 1);
    range_command("push", (char*)memset(name, 'x', atoi(text)));
    free(name);
  } else if (IS("fork")) {
    int status = -1;
    pid_t child = fork();
    if (child == 0) roctxMark(text), _exit(0);
    EXPECT(waitpid(child, &status, 0) == child && status == 0);
  } else {
    EXPECT(IS("sleep-ms"));
    usleep(1000 * atoi(text));
  }
}
