// A 32-bit program that needs no 32-bit libraries. It says "ready" and pauses.
void _start(void) {
    int result;
    __asm__ volatile("int $0x80" : "=a"(result) : "a"(4), "b"(1), "c"("ready\n"), "d"(6));
    for (;;) __asm__ volatile("int $0x80" : "=a"(result) : "a"(29));
}
