//! A kernel in flight, and the threads that share its workgroups.
//!
//! The caller owns every thread. It drives a [`Dispatch`] on one, and may drive [`Helper`]s on others.
//! Each takes the next workgroup that has not started, and keeps it to its end.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use crate::code::{CodeCache, Kernel, Settings, lock};
use crate::device::Device;
use crate::fault::Fault;
use crate::group::Group;
use crate::launch::{Launch, Plan};
use crate::memory::AddressSpace;
use crate::strict::{Count, Strictness, Wrapper, check_launch};
use crate::worker::Worker;

/// How a call of [`Dispatch::run`] or [`Helper::run`] ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Done,
    /// The budget ran out.
    Running,
    /// Every wave here sleeps or spins, or only helpers have work left. Nothing is lost by waiting
    /// a little before the next call.
    Waiting,
}

/// A kernel in flight. Dropping it abandons the kernel.
pub struct Dispatch {
    grid: Arc<Grid>,
    worker: Worker,
}

/// Runs some of a dispatch's workgroups. Once it has run, it must be run until it is done.
pub struct Helper {
    grid: Arc<Grid>,
    worker: Worker,
}

/// What the workers of one dispatch share.
pub struct Grid {
    pub plan: Plan,
    pub kernel: Arc<Kernel>,
    pub settings: Settings,
    pub wrapper: Option<Wrapper>,
    pub spare_groups: Arc<Mutex<Vec<Group>>>,
    groups: u64,
    started: AtomicU64,
    /// A worker adds to this last, so whoever reads the full count sees all that was done.
    pub finished: AtomicU64,
    /// How many more workgroups the device has wave slots for.
    pub vacancies: AtomicU32,
    /// The workers that have a wave which is not known to go round in circles.
    pub moving: AtomicU32,
    /// Set by a fault, and when the dispatch is dropped.
    stopped: AtomicBool,
    pub outcome: Mutex<Outcome>,
}

#[derive(Default)]
pub struct Outcome {
    fault: Option<Fault>,
    pub executed: u64,
    pub warnings: Vec<Fault>,
    pub counts: BTreeMap<u64, Count>,
}

impl Dispatch {
    pub fn new(launch: &Launch, cache: &CodeCache, device: &dyn Device) -> Result<Dispatch, Fault> {
        let memory = &mut AddressSpace::new(device);
        let (kernel, settings) = (cache.kernel(launch.kernel_object, memory)?, cache.settings);
        let plan = Plan::new(launch, &kernel, memory)?;
        if settings.strictness != Strictness::Off {
            check_launch(&plan)?;
        }
        let groups = plan.groups().map(u64::from).into_iter();
        let room = device.wave_slots() / plan.waves([0; 3]).max(1) as u32;
        let grid = Grid {
            wrapper: Wrapper::find(launch, &kernel, memory)?,
            groups: groups.fold(1, u64::saturating_mul),
            plan,
            kernel,
            settings,
            spare_groups: cache.spare_groups.clone(),
            started: AtomicU64::new(0),
            finished: AtomicU64::new(0),
            vacancies: AtomicU32::new(room.max(1)),
            moving: AtomicU32::new(0),
            stopped: AtomicBool::new(false),
            outcome: Mutex::default(),
        };
        Ok(Dispatch {
            worker: Worker::new(&grid),
            grid: Arc::new(grid),
        })
    }

    /// Runs `budget` wave instructions, and then to the end of a wave's turn: a few thousand more.
    ///
    /// Once it has given `Done` or a fault, it gives the same again.
    pub fn run(&mut self, device: &dyn Device, budget: u64) -> Result<Progress, Fault> {
        let grid = &*self.grid;
        let mut progress = grid.run(&mut self.worker, device, budget);
        if progress == Progress::Done {
            if grid.finished.load(Ordering::Acquire) < grid.groups {
                progress = Progress::Waiting;
            } else if let Some(wrapper) = &grid.wrapper
                && let Err(kind) = wrapper.check_intact(&mut AddressSpace::new(device))
            {
                grid.fail(kind.into());
            }
        }
        let fault = lock(&grid.outcome).fault.clone();
        fault.map_or(Ok(progress), Err)
    }

    /// Up to `most` helpers, and no more than there are workgroups left for.
    pub fn helpers(&self, most: usize) -> impl Iterator<Item = Helper> {
        let started = self.grid.started.load(Ordering::Relaxed);
        (started..self.grid.groups).take(most).map(|_| Helper {
            worker: Worker::new(&self.grid),
            grid: self.grid.clone(),
        })
    }

    /// The wave instructions run so far.
    pub fn executed(&self) -> u64 {
        lock(&self.grid.outcome).executed
    }

    /// The findings since the last call that did not stop the kernel. An instruction gives one for
    /// each rule at most, for as long as its code is cached.
    pub fn take_warnings(&self) -> Vec<Fault> {
        std::mem::take(&mut lock(&self.grid.outcome).warnings)
    }

    /// How often each instruction ran, by address. It is empty unless the cache is counting.
    pub fn counts(&self) -> BTreeMap<u64, Count> {
        lock(&self.grid.outcome).counts.clone()
    }
}

impl Drop for Dispatch {
    fn drop(&mut self) {
        self.grid.stopped.store(true, Ordering::Relaxed);
    }
}

impl Helper {
    /// As [`Dispatch::run`], which also reports a helper's fault.
    pub fn run(&mut self, device: &dyn Device, budget: u64) -> Progress {
        self.grid.run(&mut self.worker, device, budget)
    }
}

impl Grid {
    /// The id of the next workgroup, which is now the caller's. x changes fastest.
    pub fn claim(&self) -> Option<[u32; 3]> {
        let mut number = self.started.fetch_add(1, Ordering::Relaxed);
        (number < self.groups).then(|| {
            self.plan.groups().map(|count| {
                let coordinate = number % u64::from(count);
                number /= u64::from(count);
                coordinate as u32
            })
        })
    }

    /// `Done` says only that this worker has nothing more to do.
    fn run(&self, worker: &mut Worker, device: &dyn Device, budget: u64) -> Progress {
        if self.stopped.load(Ordering::Relaxed) {
            return Progress::Done;
        }
        worker.run(self, device, budget).unwrap_or_else(|fault| {
            self.fail(fault);
            Progress::Done
        })
    }

    fn fail(&self, fault: Fault) {
        lock(&self.outcome).fault.get_or_insert(fault);
        self.stopped.store(true, Ordering::Relaxed);
    }
}
