//! Hooks on the functions that compiled OpenMP code calls, in the callers' import tables.
//!
//! All their arguments are integers, and some take any number of them. So they share one trampoline,
//! which copies the arguments on the stack. When there is nothing to record it jumps to the runtime
//! instead, which then sees the program's own return address.
#![allow(unsafe_code)]

use std::arch::naked_asm;
use std::collections::HashMap;
use std::ffi::CStr;
use std::mem::{self, MaybeUninit, offset_of};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use super::callbacks::HEARS_DEVICES;
use super::kinds::{self, Kind};
use super::{loader, place, tool};
use crate::link::{Library, imports};
use crate::process::Process;
use crate::sys;
use crate::thread::OpenSpan;

const REGISTERS: usize = 6;

struct Entry {
    name: &'static CStr,
    kind: &'static Kind,
    arguments: Arguments,
    hook: unsafe extern "C-unwind" fn(),
    real: AtomicUsize,
    /// An import that the loader has yet to bind would be bound to `real`.
    is_certain: AtomicBool,
    /// `__kmpc_global_thread_num`, if `real` is in LLVM's host runtime.
    start_runtime: AtomicUsize,
}

#[derive(Clone, Copy)]
enum Arguments {
    /// At most this many, of which the first is the place in the source.
    Llvm(usize),
    /// The place, a count, a function, and that many more.
    Counted,
    Gnu(usize),
}

macro_rules! entries {
    ($($kind:ident $arguments:expr => $($name:ident)+;)*) => {
        static ALL: &[&Entry] = &[$($({
            #[unsafe(naked)]
            unsafe extern "C-unwind" fn hook() {
                naked_asm!(".cfi_startproc", "endbr64", "lea r11, [rip + {}]", "jmp {}", ".cfi_endproc", sym ENTRY, sym trampoline)
            }
            static ENTRY: Entry = Entry {
                name: match CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes()) {
                    Ok(name) => name,
                    Err(_) => panic!("a name ends in NUL"),
                },
                kind: &kinds::$kind,
                arguments: { use Arguments::*; $arguments },
                hook,
                real: AtomicUsize::new(0),
                is_certain: AtomicBool::new(false),
                start_runtime: AtomicUsize::new(0),
            };
            &ENTRY
        },)+)*];
    };
}

entries! {
    PARALLEL      Counted  => __kmpc_fork_call;
    PARALLEL      Llvm(5)  => __kmpc_fork_call_if;
    TEAMS         Counted  => __kmpc_fork_teams;
    BARRIER       Llvm(2)  => __kmpc_barrier __kmpc_cancel_barrier;
    TASK_CREATE   Llvm(7)  => __kmpc_omp_task __kmpc_omp_task_with_deps __kmpc_omp_task_begin_if0;
    TASKWAIT      Llvm(2)  => __kmpc_omp_taskwait;
    MUTEX_ACQUIRE Llvm(4)  => __kmpc_critical __kmpc_critical_with_hint;
    TARGET        Llvm(10) => __tgt_target_kernel __tgt_target_kernel_nowait;
    ENTER_DATA    Llvm(13) => __tgt_target_data_begin_mapper __tgt_target_data_begin_nowait_mapper;
    EXIT_DATA     Llvm(13) => __tgt_target_data_end_mapper __tgt_target_data_end_nowait_mapper;
    UPDATE        Llvm(13) => __tgt_target_data_update_mapper __tgt_target_data_update_nowait_mapper;
    PARALLEL      Gnu(8)   => GOMP_parallel GOMP_parallel_reductions GOMP_parallel_sections
                              GOMP_parallel_loop_static GOMP_parallel_loop_dynamic GOMP_parallel_loop_guided
                              GOMP_parallel_loop_runtime GOMP_parallel_loop_nonmonotonic_dynamic
                              GOMP_parallel_loop_nonmonotonic_guided GOMP_parallel_loop_nonmonotonic_runtime
                              GOMP_parallel_loop_maybe_nonmonotonic_runtime;
    BARRIER       Gnu(0)   => GOMP_barrier GOMP_barrier_cancel;
    TASK_CREATE   Gnu(10)  => GOMP_task;
    TASKWAIT      Gnu(0)   => GOMP_taskwait;
    MUTEX_ACQUIRE Gnu(1)   => GOMP_critical_start GOMP_critical_name_start;
}

/// Hooks every caller, for as long as `allowed` holds.
pub fn hook(process: &Process, allowed: impl Fn() -> bool) {
    locate();
    edit_imports(process, |import, entry| {
        // Anything else there is another runtime's function, or another tool's hook.
        let is_real = import.get() == entry.real.load(Acquire)
            || import.is_unbound() && entry.is_certain.load(Relaxed);
        if is_real && allowed() {
            import.set(entry.hook as usize);
        }
    });
}

pub fn unhook(process: &Process) {
    edit_imports(process, |import, entry| {
        if import.get() == entry.hook as usize && process.sessions.current().is_none() {
            import.set(entry.real.load(Acquire));
        }
    });
}

/// Finds each function once, and keeps its runtime loaded for good.
fn locate() {
    let runtimes: Vec<Library> = loader::runtimes().collect();
    for entry in ALL.iter().filter(|_| !runtimes.is_empty()) {
        let global = loader::first(entry.name);
        let offers = runtimes
            .iter()
            .filter_map(|runtime| Some((runtime, runtime.function(entry.name)?)));
        let offers: Vec<_> = offers.collect();
        let chosen = offers.iter().find(|&&(_, real)| Some(real) == global);
        let Some(&(runtime, real)) = chosen.or(offers.first()) else {
            continue;
        };
        if entry.real.load(Acquire) == 0 {
            let start = runtime.function(c"__kmpc_global_thread_num");
            entry.start_runtime.store(start.unwrap_or(0), Relaxed);
            let _ = entry.real.compare_exchange(0, real, Release, Relaxed);
        }
        let is_certain = global.map_or(offers.len() == 1, |global| {
            global == entry.real.load(Acquire)
        });
        entry.is_certain.store(is_certain, Relaxed);
    }
    runtimes.into_iter().for_each(Library::pin);
}

fn edit_imports(process: &Process, edit: impl Fn(&imports::Import, &Entry)) {
    let located = ALL.iter().filter(|entry| entry.real.load(Acquire) != 0);
    let located: HashMap<&CStr, &Entry> = located.map(|&entry| (entry.name, entry)).collect();
    if located.is_empty() {
        return;
    }
    for caller in Library::each(|name| !loader::is_runtime(name)) {
        for (import, entry) in imports::find(&caller, &located) {
            let _hooking = sys::lock(&process.hooking);
            edit(&import, entry);
        }
    }
}

impl Entry {
    fn is_reported_by_ompt(&self) -> bool {
        static RUNTIME_STARTED: AtomicBool = AtomicBool::new(false);
        if self.kind.offloads() {
            return HEARS_DEVICES.load(Relaxed);
        }
        let start = self.start_runtime.load(Relaxed);
        // The runtime picks its tool as it starts, which this very call would otherwise make it do.
        if start != 0 && !RUNTIME_STARTED.load(Acquire) {
            // SAFETY: it takes a place in the source, which may be null, and any thread may call it.
            unsafe { mem::transmute::<usize, unsafe extern "C" fn(usize) -> i32>(start)(0) };
            RUNTIME_STARTED.store(true, Release);
        }
        start != 0 && tool::is_active()
    }
}

/// What the trampoline keeps on the stack.
#[repr(C, align(16))]
struct Frame {
    registers: [usize; REGISTERS],
    /// To a variadic function, the number of vector registers in use. Later, the result.
    rax: usize,
    real: MaybeUninit<usize>,
    span: MaybeUninit<OpenSpan>,
}

/// Gives the number of arguments on the stack if a span has begun, and otherwise -1.
extern "C" fn enter(frame: &mut Frame, entry: &Entry, codeptr: usize) -> isize {
    frame.real.write(entry.real.load(Acquire));
    let [first, second, ..] = frame.registers;
    let (ident, count) = match entry.arguments {
        Arguments::Llvm(count) => (first, count),
        Arguments::Counted => (first, 3 + (second as i32).max(0) as usize),
        Arguments::Gnu(count) => (0, count),
    };
    // SAFETY: that is what the first argument of LLVM's entry points is.
    unsafe { place::note(codeptr, ident as *const place::Ident) };
    if !entry.kind.is_recorded() {
        return -1;
    }
    if entry.is_reported_by_ompt() {
        if !entry.kind.offloads() {
            place::await_callback();
        }
        return -1;
    }
    let values = [codeptr as u64, second as u64];
    let known = if entry.kind.offloads() { 2 } else { 1 };
    let Some(span) = place::begin(entry.kind, codeptr, &values[..known]) else {
        return -1;
    };
    frame.span.write(span);
    count.saturating_sub(REGISTERS) as isize
}

unsafe extern "C" fn leave(frame: &Frame) {
    // SAFETY: the trampoline comes here only if `enter` began a span.
    unsafe { frame.span.assume_init() }.end();
}

/// Takes its [`Entry`] in `r11`, and everything else as the hooked function does.
#[unsafe(naked)]
unsafe extern "C-unwind" fn trampoline() {
    naked_asm!(
        ".cfi_startproc",
        "push rbp",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset rbp, -16",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        "sub rsp, {size}",
        "mov [rsp], rdi",
        "mov [rsp + 8], rsi",
        "mov [rsp + 16], rdx",
        "mov [rsp + 24], rcx",
        "mov [rsp + 32], r8",
        "mov [rsp + 40], r9",
        "mov [rsp + {saved_rax}], rax",
        "mov rdi, rsp",
        "mov rsi, r11",
        "mov rdx, [rbp + 8]",
        "call {enter}",
        "mov r10, rax",
        "mov rdi, [rsp]",
        "mov rsi, [rsp + 8]",
        "mov rdx, [rsp + 16]",
        "mov rcx, [rsp + 24]",
        "mov r8, [rsp + 32]",
        "mov r9, [rsp + 40]",
        "mov rax, [rsp + {saved_rax}]",
        "mov r11, [rsp + {real}]",
        "test r10, r10",
        "js 4f",
        "jz 3f",
        // An odd number of arguments would leave the stack misaligned.
        "test r10, 1",
        "jz 2f",
        "push 0",
        "2:",
        "push qword ptr [rbp + 8 + 8 * r10]",
        "dec r10",
        "jnz 2b",
        "3:",
        "call r11",
        "lea rsp, [rbp - {size}]",
        "mov [rsp + {saved_rax}], rax",
        "mov rdi, rsp",
        "call {finish}",
        "mov rax, [rsp + {saved_rax}]",
        ".cfi_remember_state",
        "leave",
        ".cfi_def_cfa rsp, 8",
        ".cfi_restore rbp",
        "ret",
        ".cfi_restore_state",
        "4:",
        "leave",
        ".cfi_def_cfa rsp, 8",
        ".cfi_restore rbp",
        "jmp r11",
        ".cfi_endproc",
        size = const size_of::<Frame>(),
        saved_rax = const offset_of!(Frame, rax),
        real = const offset_of!(Frame, real),
        enter = sym enter,
        finish = sym leave,
    )
}
