//! When CUPTI can be started in a running program.
//!
//! With CUDA 13.0, a thread that is in `cudaGraphExecDestroy` while CUPTI starts can fault inside
//! CUPTI. Until CUPTI runs, nothing tells us of calls. So threads are halted through their imports,
//! before that call or one that a busy program makes often.

use std::ffi::CStr;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use super::PATIENCE;
use crate::link::Library;
use crate::link::callers::{Callers, detours};
use crate::process::{self, Process};

const RUNTIME: &str = "libcudart";
/// A program that makes none of [`STOPS`] for this long is taken to be idle.
const IDLE: Duration = Duration::from_secs(1);

/// None has more than two arguments, both integers.
const STOPS: [&CStr; 6] = [
    c"cudaDeviceSynchronize",
    c"cudaStreamSynchronize",
    c"cudaEventSynchronize",
    c"cudaStreamBeginCapture",
    c"cudaGraphLaunch",
    c"cudaGraphExecDestroy",
];
static REAL: [AtomicUsize; STOPS.len()] = [const { AtomicUsize::new(0) }; _];

type Stop = unsafe extern "C" fn(usize, usize) -> u32;

#[allow(unsafe_code)]
unsafe extern "C" fn stop<const INDEX: usize>(a: usize, b: usize) -> u32 {
    process::guarded(|| process::existing().map(|process| process.cuda.halt.obey(PATIENCE)));
    // SAFETY: a hook goes in only after its function is known. The arguments are the caller's.
    unsafe { std::mem::transmute::<usize, Stop>(REAL[INDEX].load(SeqCst))(a, b) }
}

/// Has the hooks in while `work` runs, and tells it whether any thread can be halted.
pub fn with_stops<T>(process: &Process, work: impl FnOnce(bool) -> T) -> T {
    let Some(runtime) = Library::find(RUNTIME) else {
        return work(false);
    };
    let hooks: [Stop; STOPS.len()] = [
        stop::<0>, stop::<1>, stop::<2>, stop::<3>, stop::<4>, stop::<5>,
    ];
    let hooks = hooks.map(|hook| hook as usize);
    let callers = Callers {
        detours: detours(STOPS, hooks, &REAL, |name| runtime.function(name)),
        is_callee: |file| file.starts_with(RUNTIME.as_bytes()),
    };
    callers.hook_briefly(process, work)
}

#[derive(Default)]
pub struct Halt {
    asked: AtomicBool,
    obeyed: AtomicBool,
}

/// Lets the program's threads go on when it is dropped.
pub struct Halted<'a>(&'a Halt);

impl Halt {
    /// Waits until a thread has halted or the program seems idle. Later threads halt too.
    pub fn ask_if(&self, wanted: bool) -> Option<Halted<'_>> {
        wanted.then(|| self.ask_within(IDLE))
    }

    fn ask_within(&self, limit: Duration) -> Halted<'_> {
        self.obeyed.store(false, SeqCst);
        self.asked.store(true, SeqCst);
        wait_until(limit, || self.obeyed.load(SeqCst));
        Halted(self)
    }

    /// The limit is for a thread that holds something which CUPTI needs, such as the loader's lock.
    fn obey(&self, limit: Duration) {
        wait_until(limit, || {
            let asked = self.asked.load(SeqCst);
            self.obeyed.fetch_or(asked, SeqCst);
            !asked
        });
    }
}

impl Drop for Halted<'_> {
    fn drop(&mut self) {
        self.0.asked.store(false, SeqCst);
    }
}

fn wait_until(limit: Duration, done: impl Fn() -> bool) {
    let deadline = Instant::now() + limit;
    while !done() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_micros(200));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LONG: Duration = Duration::from_secs(60);

    #[test]
    fn a_halted_thread_is_between_its_steps_and_stays_there() {
        let (halt, done) = (Halt::default(), AtomicBool::new(false));
        // Odd in the middle of a step.
        let edges = AtomicUsize::new(0);
        let pause = || std::thread::sleep(Duration::from_millis(1));
        let seen: Vec<_> = std::thread::scope(|scope| {
            scope.spawn(|| {
                while !done.load(SeqCst) {
                    edges.fetch_add(1, SeqCst);
                    pause();
                    edges.fetch_add(1, SeqCst);
                    halt.obey(LONG);
                }
            });
            let turn = |_| {
                let halted = halt.ask_within(LONG);
                let before = edges.load(SeqCst);
                pause();
                let after = edges.load(SeqCst);
                drop(halted);
                wait_until(LONG, || edges.load(SeqCst) > after);
                (before % 2, after - before)
            };
            let seen = (0..20).map(turn).collect();
            done.store(true, SeqCst);
            seen
        });
        assert_eq!(seen, [(0, 0); 20]);
    }

    #[test]
    fn neither_side_waits_for_ever() {
        let halt = Halt::default();
        assert!(halt.ask_if(false).is_none());
        let _halted = halt.ask_within(Duration::ZERO);
        assert!(!halt.obeyed.load(SeqCst));
        halt.obey(Duration::ZERO);
        assert!(halt.obeyed.load(SeqCst));
    }
}
