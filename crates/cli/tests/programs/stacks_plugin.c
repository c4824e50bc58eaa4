/* A library that calls back from a function of the name NAME, whose frame GCC must realign. */
__attribute__((noinline)) void NAME(void (*launch)(void), int size) {
  _Alignas(64) char aligned[64];
  char sized[size];
  __asm__ volatile("" ::"r"(aligned), "r"(sized) : "memory");
  launch();
  __asm__ volatile("");
}

void enter(void (*launch)(void)) {
  NAME(launch, 24);
  __asm__ volatile("");
}
