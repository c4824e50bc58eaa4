//! The threads that take workgroups off the engines' hands. All GPUs share them.
//!
//! None starts until a kernel outlasts its first time slice, and they sleep when there is no such kernel.

use std::collections::VecDeque;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Instant;

use wavetap_sim::{Dispatch, Helper, Progress};

use super::fault::Fault;
use super::kernel::TIME_SLICE;
use super::{Context, Control, halt, rest};
use crate::clock::Clock;
use crate::config::Gpu;
use crate::driver::{Driver, lock};
use crate::{hooks, os};

#[derive(Default)]
pub struct Helpers {
    state: Mutex<State>,
    arrival: Condvar,
}

#[derive(Default)]
struct State {
    /// A job goes to the back after each time slice, so one that spins holds up no other.
    jobs: VecDeque<Job>,
    threads: usize,
}

struct Job {
    helper: Helper,
    gpu: Gpu,
    clock: Clock,
    control: Arc<Control>,
}

impl Helpers {
    /// If no thread can be started, the engine runs every workgroup itself.
    pub fn enlist(&self, dispatch: &Dispatch, context: &Context<'_>) {
        let (driver, gpu) = (context.driver, context.memory.gpu());
        let most = driver.config.threads - 1;
        let mut state = lock(&self.state);
        for helper in dispatch.helpers(most) {
            if state.threads < most {
                let name = format!("virtual-cu-{}", state.threads);
                state.threads += usize::from(os::spawn(name, move || serve(driver, gpu)).is_ok());
            }
            if state.threads > 0 {
                state.jobs.push_back(Job {
                    helper,
                    gpu,
                    clock: context.clock,
                    control: context.control.clone(),
                });
                self.arrival.notify_one();
            }
        }
    }

    /// Puts `unfinished` back, and waits for the job whose turn is next.
    fn exchange(&self, unfinished: Option<Job>) -> Job {
        let mut state = lock(&self.state);
        state.jobs.extend(unfinished);
        loop {
            if let Some(job) = state.jobs.pop_front() {
                return job;
            }
            state = self
                .arrival
                .wait(state)
                .unwrap_or_else(PoisonError::into_inner);
        }
    }
}

/// `gpu` takes the blame for a panic.
fn serve(driver: &'static Driver, gpu: Gpu) {
    let work = || {
        let (mut unfinished, mut last_work) = (None, Instant::now());
        while !driver.engines.halted.load(Ordering::Relaxed) {
            let mut job = driver.engines.helpers.exchange(unfinished.take());
            match job.turn(driver) {
                Progress::Done => {
                    driver.engines.wake();
                    last_work = Instant::now();
                    continue;
                }
                Progress::Running => last_work = Instant::now(),
                Progress::Waiting => rest(last_work.elapsed()),
            }
            unfinished = Some(job);
        }
        Some(Ok(()))
    };
    if hooks::guarded(work) != Some(Ok(())) {
        halt(driver, gpu, &Fault::Bug);
    }
}

impl Job {
    fn turn(&mut self, driver: &'static Driver) -> Progress {
        // The view comes first, as in an engine's turn.
        let context = Context {
            driver,
            memory: driver.memory.view(self.gpu),
            clock: self.clock,
            control: &self.control,
        };
        match () {
            _ if self.control.destroyed.load(Ordering::Acquire) => Progress::Done,
            _ if self.control.paused.load(Ordering::Acquire) => Progress::Waiting,
            _ => self.helper.run(&context, TIME_SLICE),
        }
    }
}
