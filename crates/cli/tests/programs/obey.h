/* The loop of a program that does what its input says, a command a line, and answers with `done`. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define EXPECT(condition) ((condition) ? (void)0 : (fprintf(stderr, "FAIL: line %d: %s\n", __LINE__, #condition), _exit(1)))

static unsigned long now(void) {
  struct timespec time;
  clock_gettime(CLOCK_BOOTTIME, &time);
  return time.tv_sec * 1000000000ul + time.tv_nsec;
}

/* A line holds commands separated by semicolons. Each is a word, and perhaps a blank and a text. */
static int obey(void (*command)(const char* word, const char* text)) {
  setvbuf(stdout, NULL, _IOLBF, 0);
  printf("ready %d\n", getpid());
  for (char line[4096]; fgets(line, sizeof line, stdin);) {
    const unsigned long start = now();
    for (char *rest, *word = strtok_r(line, ";\n", &rest); word; word = strtok_r(NULL, ";\n", &rest)) {
      word += strspn(word, " ");
      char* text = word + strcspn(word, " ");
      if (*text) *text++ = 0;
      command(word, text);
    }
    printf("done %lu %lu\n", start, now());
  }
  puts("PASS");
  return 0;
}
