//! The threads that stand in for the GPUs' packet processors, one for each GPU.
//!
//! A doorbell is a plain store, so an engine polls. It gives each of its queues a short turn, round
//! after round, and a queue that is blocked or busy holds up no other.

mod aql;
mod fault;
mod helpers;
mod kernel;
mod kernels;
mod pace;
mod packet;
mod sdma;
mod signal;
mod slots;
mod source;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use aql::AqlQueue;
use fault::Fault;
use helpers::Helpers;
use kernels::Kernels;
use sdma::SdmaQueue;
use wavetap_chaos::{Behaviour, Chaos};
use wavetap_sim::WaveSync;

use crate::clock::Clock;
use crate::config::{self, Config, Gpu};
use crate::driver::{Driver, lock};
use crate::events::MemoryFault;
use crate::hooks;
use crate::memory::{DOORBELLS_PER_GPU, View};
use crate::os::{self, Errno};

/// Where flat addresses reach LDS and private memory.
pub const LDS_APERTURE: u64 = 1 << 48;
pub const SCRATCH_APERTURE: u64 = 2 << 48;

pub struct Engines {
    /// By GPU. An engine starts with its GPU's first queue.
    engines: Vec<OnceLock<Engine>>,
    /// By id.
    queues: Mutex<BTreeMap<u32, Arc<Control>>>,
    helpers: Helpers,
    log: Option<File>,
    /// Counted only to find the one that stalls.
    kernels_run: AtomicU64,
    /// Set by the first fault, which stops every GPU.
    halted: AtomicBool,
}

#[derive(Clone, Copy)]
pub enum QueueKind {
    Aql,
    Sdma,
}

/// The addresses of a queue's parts.
#[derive(Clone, Copy)]
pub struct Ring {
    pub base: u64,
    pub bytes: u64,
    pub read_index: u64,
    pub write_index: u64,
}

struct Engine {
    thread: Thread,
    new_queues: Sender<Queue>,
}

struct Queue {
    processor: Box<dyn Processor>,
    control: Arc<Control>,
}

/// What the host can do to a queue that an engine owns.
#[derive(Default)]
struct Control {
    paused: AtomicBool,
    remapped: AtomicBool,
    destroyed: AtomicBool,
    wave_sync: OnceLock<WaveSync>,
}

/// Consumes one kind of queue.
trait Processor: Send {
    /// Works for a time slice at most.
    fn turn(&mut self, context: &Context<'_>, kernels: &mut Kernels) -> Result<Turn, Fault>;

    /// The driver has taken the queue off the GPU and put it back.
    fn remap(&mut self, _: &Context<'_>) {}
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Turn {
    Worked,
    /// The queue is empty, or waits for someone else.
    Idle,
}

/// What a queue can reach during its turn.
struct Context<'a> {
    driver: &'static Driver,
    memory: View<'a>,
    clock: Clock,
    control: &'a Arc<Control>,
}

impl Context<'_> {
    fn chaos(&self) -> Chaos {
        self.driver.config.chaos
    }

    /// One write for a line keeps the lines of several processes whole.
    fn log(&self, entry: std::fmt::Arguments<'_>) {
        let Some(mut log) = self.driver.engines.log.as_ref() else {
            return;
        };
        let line = format!("{} {entry}\n", std::process::id());
        if let Err(error) = log.write_all(line.as_bytes()) {
            os::say(format_args!("cannot log {entry}: {error}"));
        }
    }
}

impl Engines {
    pub fn new(config: &Config) -> Engines {
        let log = config.log.as_ref().and_then(|path| {
            let opened = File::options().append(true).create(true).open(path);
            let complain = |error: &_| {
                os::say(format_args!(
                    "cannot log dispatches to {path:?}: {error}\n\
                     help: name a file that you can write in {}",
                    config::LOG
                ));
            };
            opened.inspect_err(complain).ok()
        });
        Engines {
            engines: config.gpus().map(|_| OnceLock::new()).collect(),
            queues: Mutex::default(),
            helpers: Helpers::default(),
            log,
            kernels_run: AtomicU64::new(0),
            halted: AtomicBool::new(false),
        }
    }

    /// Returns the queue's id, and its doorbell's offset in the device file.
    pub fn create_queue(
        &self,
        driver: &'static Driver,
        gpu: Gpu,
        kind: QueueKind,
        ring: Ring,
    ) -> Result<(u32, u64), Errno> {
        if !ring.bytes.is_power_of_two() || ring.bytes < 64 {
            return Err(Errno::INVALID);
        }
        let mut queues = lock(&self.queues);
        let id = (0..DOORBELLS_PER_GPU as u32)
            .find(|id| !queues.contains_key(id))
            .ok_or(Errno::NO_MEMORY)?;
        let (doorbell, doorbell_offset) = driver.memory.doorbell(gpu, id as usize);
        let chaos = driver.config.chaos;
        let processor: Box<dyn Processor> = match kind {
            QueueKind::Aql => {
                let queue = AqlQueue::new(&driver.memory.view(gpu), ring, doorbell, chaos, id);
                Box::new(queue.map_err(|_| Errno(libc::EFAULT))?)
            }
            QueueKind::Sdma if chaos.has(Behaviour::NoSdma) => return Err(Errno::NO_MEMORY),
            QueueKind::Sdma => Box::new(SdmaQueue::new(ring)),
        };
        let slot = &self.engines[gpu.index()];
        let engine = match slot.get() {
            Some(engine) => engine,
            None => {
                let engine = Engine::start(driver, gpu)?;
                slot.get_or_init(|| engine)
            }
        };
        let control = Arc::new(Control::default());
        let queue = Queue {
            processor,
            control: Arc::clone(&control),
        };
        engine
            .new_queues
            .send(queue)
            .map_err(|_| Errno(libc::EIO))?;
        engine.thread.unpark();
        queues.insert(id, control);
        Ok((id, doorbell_offset))
    }

    /// Abandons the queue's work. Once this returns, nothing touches its ring or its doorbell.
    pub fn destroy_queue(&self, driver: &Driver, id: u32) -> Result<(), Errno> {
        let mut queues = lock(&self.queues);
        queues
            .remove(&id)
            .ok_or(Errno::INVALID)?
            .destroyed
            .store(true, Ordering::Release);
        driver.memory.wait_for_views();
        Ok(())
    }

    /// Any change to a queue maps it anew. `paused` is `None` for one that leaves its share alone.
    /// Once this returns, no turn goes by the old mapping.
    pub fn update_queue(
        &self,
        driver: &Driver,
        id: u32,
        paused: Option<bool>,
    ) -> Result<(), Errno> {
        let queues = lock(&self.queues);
        let control = queues.get(&id).ok_or(Errno::INVALID)?;
        control.remapped.store(true, Ordering::Release);
        if let Some(paused) = paused {
            control.paused.store(paused, Ordering::Release);
        }
        driver.memory.wait_for_views();
        Ok(())
    }

    /// Gives a queue the barriers that cooperative launches need.
    pub fn allow_wave_sync(&self, id: u32) -> Result<(), Errno> {
        let queues = lock(&self.queues);
        let control = queues.get(&id).ok_or(Errno::INVALID)?;
        control.wave_sync.get_or_init(WaveSync::default);
        Ok(())
    }

    /// Makes sleeping engines look at their queues now.
    pub fn wake(&self) {
        self.engines
            .iter()
            .filter_map(OnceLock::get)
            .for_each(|engine| engine.thread.unpark());
    }
}

impl Engine {
    fn start(driver: &'static Driver, gpu: Gpu) -> Result<Engine, Errno> {
        let (new_queues, arrivals) = mpsc::channel();
        let thread = os::spawn(format!("virtual-gpu-{}", gpu.index()), move || {
            let outcome = hooks::guarded(|| Some(Ok(run(driver, gpu, &arrivals))));
            match outcome {
                Some(Ok(Ok(()))) => {}
                Some(Ok(Err(fault))) => halt(driver, gpu, &fault),
                _ => halt(driver, gpu, &Fault::Bug),
            }
        })?;
        Ok(Engine { thread, new_queues })
    }
}

/// Serves a GPU's queues until some GPU faults.
fn run(driver: &'static Driver, gpu: Gpu, arrivals: &Receiver<Queue>) -> Result<(), Fault> {
    let mut kernels = Kernels::new(driver.config);
    let mut queues: Vec<Queue> = Vec::new();
    let clock = Clock::new(driver.config.chaos, gpu);
    let mut last_work = Instant::now();
    while !driver.engines.halted.load(Ordering::Relaxed) {
        queues.extend(arrivals.try_iter());
        queues.retain(|queue| !queue.control.destroyed.load(Ordering::Acquire));
        let mut worked = false;
        for Queue { processor, control } in &mut queues {
            // The view comes first: a change to the queue counts on a turn being inside one.
            let context = Context {
                driver,
                memory: driver.memory.view(gpu),
                clock,
                control,
            };
            if control.remapped.swap(false, Ordering::Acquire) {
                processor.remap(&context);
            }
            if !control.destroyed.load(Ordering::Acquire) && !control.paused.load(Ordering::Acquire)
            {
                worked |= processor.turn(&context, &mut kernels)? == Turn::Worked;
            }
        }
        if worked {
            last_work = Instant::now();
        } else if queues.is_empty() {
            thread::park();
        } else {
            rest(last_work.elapsed());
        }
    }
    Ok(())
}

/// Waits for a small share of the time that the GPU has been idle. So a busy program is answered
/// at once, and an idle one costs a wake-up every 16 ms.
fn rest(idle: Duration) {
    const SPIN: Duration = Duration::from_micros(50);
    const LONGEST: Duration = Duration::from_millis(16);
    if idle < SPIN {
        // Not a yield: on a busy host that would give away a whole scheduler slice.
        std::hint::spin_loop();
    } else {
        thread::park_timeout((idle / 8).clamp(SPIN / 2, LONGEST));
    }
}

/// Reports the first fault, and hands it to the runtime, which aborts the program.
fn halt(driver: &Driver, gpu: Gpu, fault: &Fault) {
    if driver.engines.halted.swap(true, Ordering::Relaxed) {
        return;
    }
    os::say(format_args!("fault on GPU {} {fault}", gpu.index()));
    if !driver.events.raise(MemoryFault {
        gpu,
        address: fault.address(),
    }) {
        std::process::abort();
    }
}
