/* Uses ROCTx and no GPU. It can also play another tool, which counts ROCTx's callbacks. */
#include "ranges.h"

void roctxRegisterTracerCallback(int (*)(uint32_t, uint32_t, void*)) __attribute__((weak));

static int callbacks;

static int count(uint32_t domain, uint32_t operation, void* data) { return ++callbacks; }

static void command(const char* word, const char* text) {
  if (IS("register")) {
    roctxRegisterTracerCallback(count);
  } else if (IS("expect-callbacks")) {
    EXPECT(callbacks == atoi(text));
  } else {
    range_command(word, text);
  }
}

int main(void) { return obey(command); }
