// Keeps known values in every register and in the red zone, and checks them and the rest of the
// thread's state, over and over.
#include "common.h"

#include <xmmintrin.h>

struct state {
    uint64_t general[14], red_zone[16], masks[8], x87, flags;
    uint8_t vectors[32][64];
};

// Loads `in`, spins with the direction flag set, and stores what is then there to `out`.
void hold(const struct state *in, struct state *out, long avx512);
__asm__(".intel_syntax noprefix\n"
        ".macro general op\n"
        "  .set at, 0\n"
        "  .irp r, rax,rbx,rcx,rdx,rsi,rbp,r8,r9,r10,r11,r12,r13,r14,r15\n"
        "    \\op mov, \\r\n"
        "    .set at, at + 8\n"
        "  .endr\n"
        ".endm\n"
        ".macro vectors op\n"
        "  cmp qword ptr [rsp], 0\n"
        "  je 2f\n"
        "  .irp i, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
        "    .set at, 320 + 64 * \\i\n"
        "    \\op vmovdqu64, zmm\\i\n"
        "  .endr\n"
        "  .irp i, 0,1,2,3,4,5,6,7\n"
        "    .set at, 240 + 8 * \\i\n"
        "    \\op kmovw, k\\i\n"
        "  .endr\n"
        "  jmp 3f\n"
        "2:\n"
        "  .irp i, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n"
        "    .set at, 320 + 64 * \\i\n"
        "    \\op vmovdqu, ymm\\i\n"
        "  .endr\n"
        "3:\n"
        ".endm\n"
        ".macro load move, r\n \\move \\r, [rdi + at]\n .endm\n"
        ".macro store move, r\n \\move [rdi + at], \\r\n .endm\n"
        ".text\n"
        "hold:\n"
        "  .irp r, rbx,rbp,r12,r13,r14,r15,rsi,rdx\n push \\r\n .endr\n"
        "  .irp i, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n"
        "    mov rax, [rdi + 112 + 8 * \\i]\n"
        "    mov [rsp - 128 + 8 * \\i], rax\n"
        "  .endr\n"
        "  fild qword ptr [rdi + 304]\n"
        "  vectors load\n"
        "  general load\n"
        "  std\n"
        "  mov edi, 1000000\n"
        "1: dec edi\n"
        "  jnz 1b\n"
        "  mov rdi, [rsp + 8]\n"
        "  general store\n"
        "  vectors store\n"
        "  fistp qword ptr [rdi + 304]\n"
        "  .irp i, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n"
        "    mov rax, [rsp - 128 + 8 * \\i]\n"
        "    mov [rdi + 112 + 8 * \\i], rax\n"
        "  .endr\n"
        "  pushfq\n"
        "  pop rax\n"
        "  and eax, 0x400\n"
        "  mov [rdi + 312], rax\n"
        "  cld\n"
        "  vzeroupper\n"
        "  .irp r, rdx,rsi,r15,r14,r13,r12,rbp,rbx\n pop \\r\n .endr\n"
        "  ret\n"
        ".att_syntax\n");

static void never(int signal) { CHECK(!signal); }

int main(void) {
    static struct state in, out;
    static char alternate[1 << 16];
    int avx512 = __builtin_cpu_supports("avx512f");
    for (size_t i = 0; i < sizeof in; i++) ((uint8_t *)&in)[i] = rand();
    in.flags = 0x400;

    CHECK(sigaltstack(&(stack_t){.ss_sp = alternate, .ss_size = sizeof alternate}, NULL) == 0);
    handle(SIGUSR2, never, 0);
    const uint64_t blocked = 1 << (SIGUSR2 - 1);
    CHECK(syscall(SYS_rt_sigprocmask, SIG_SETMASK, &blocked, NULL, 8) == 0);
    raise(SIGUSR2);
    // Rounding toward zero, and a trap on division by zero.
    const unsigned mxcsr = 0x7d80;
    _mm_setcsr(mxcsr);

    ready();
    errno = 4242;
    while (!finishing) {
        hold(&in, &out, avx512);
        CHECK(!memcmp(in.general, out.general, sizeof in.general));
        CHECK(!memcmp(in.red_zone, out.red_zone, sizeof in.red_zone));
        CHECK(in.x87 == out.x87 && in.flags == out.flags && _mm_getcsr() == mxcsr);
        for (int i = 0; i < (avx512 ? 32 : 16); i++)
            CHECK(!memcmp(in.vectors[i], out.vectors[i], avx512 ? 64 : 32));
        for (int i = 0; avx512 && i < 8; i++) CHECK(!memcmp(&in.masks[i], &out.masks[i], 2));

        uint64_t mask, pending;
        stack_t stack;
        syscall(SYS_rt_sigprocmask, SIG_BLOCK, NULL, &mask, 8);
        syscall(SYS_rt_sigpending, &pending, 8);
        sigaltstack(NULL, &stack);
        CHECK(mask == blocked && pending == blocked);
        CHECK(stack.ss_sp == alternate && stack.ss_flags == 0);
        CHECK(*(volatile int *)&errno == 4242);
    }
    return finish();
}
