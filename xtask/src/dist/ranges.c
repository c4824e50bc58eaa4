/* Says which glibc it runs on, and then makes a range for each line of its input. */
#include <gnu/libc-version.h>
#include <rocprofiler-sdk-roctx/roctx.h>
#include <stdio.h>

int main(void) {
  setvbuf(stdout, NULL, _IOLBF, 0);
  printf("glibc %s\n", gnu_get_libc_version());
  for (char line[16]; fgets(line, sizeof line, stdin); puts("done")) {
    roctxRangePushA("step");
    roctxRangePop();
  }
  return 0;
}
