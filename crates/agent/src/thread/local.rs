//! Finds the running thread's [`Thread`] faster than `thread_local!` does in a shared library.
//!
//! That calls `__tls_get_addr`, which is a large part of the cost of a traced call. A TLS descriptor
//! comes down to a constant wherever the loader has static room to spare. Unlike the
//! initial-exec model, it still works where there is none, as in many a PyTorch process.

use std::arch::{asm, global_asm};
use std::cell::Cell;

use super::Thread;

global_asm!(
    ".pushsection .tbss,\"awT\",@nobits",
    ".globl wavetap_thread",
    ".hidden wavetap_thread",
    ".type wavetap_thread, @object",
    ".balign 8",
    "wavetap_thread: .zero 8",
    ".size wavetap_thread, 8",
    ".popsection",
);

/// A place of this thread's own, which is empty at first.
#[inline(always)]
pub fn shortcut() -> &'static Cell<Option<&'static Thread>> {
    let place: *const Cell<Option<&Thread>>;
    // SAFETY: this is the ABI's sequence. Its call keeps every other general register, but in
    // glibc before 2.40 not those of vectors. The result never changes within a thread.
    unsafe {
        asm!(
            "leaq wavetap_thread@tlsdesc(%rip), %rax",
            "call *wavetap_thread@tlscall(%rax)",
            "addq %fs:0, %rax",
            out("rax") place,
            out("xmm0") _, out("xmm1") _, out("xmm2") _, out("xmm3") _,
            out("xmm4") _, out("xmm5") _, out("xmm6") _, out("xmm7") _,
            out("xmm8") _, out("xmm9") _, out("xmm10") _, out("xmm11") _,
            out("xmm12") _, out("xmm13") _, out("xmm14") _, out("xmm15") _,
            options(att_syntax, pure, nomem),
        );
    }
    // SAFETY: it lasts as long as the thread, which the reference cannot leave, and zeros are `None`.
    unsafe { &*place }
}
