//! As much of the machine's HSA runtime as the self-test needs, loaded at run time.
//!
//! The numbers are those of `hsa.h`. Nothing is freed, since the process does nothing else.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_void};
use std::mem::transmute;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

const AGENT_NAME: u32 = 0;
const AGENT_PROFILE: u32 = 4;
const AGENT_DEVICE: u32 = 17;
const DEVICE_GPU: u32 = 1;
const REGION_SEGMENT: u32 = 0;
const REGION_FLAGS: u32 = 1;
const SEGMENT_GLOBAL: u32 = 0;
const FLAG_KERNARG: u32 = 1;
const SYMBOL_KERNEL_OBJECT: u32 = 22;
/// A kernel dispatch behind a barrier, with both fences at system scope, in one dimension.
const HEADER: u32 = 2 | 1 << 8 | 2 << 9 | 2 << 11 | 1 << 16;
const QUEUE_SIZE: u32 = 1024;
const WORKGROUP: u32 = 64;
/// Room for the kernel's own arguments, and for any that the compiler added.
const ARGUMENT_WORDS: usize = 128;
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub struct Library(*mut c_void);

/// Calls an export, with each argument's C type, and the result's if it is no status.
macro_rules! call {
    ($library:expr, $name:ident($($argument:expr => $type:ty),*) -> $result:ty) => {{
        let function = $library.symbol(stringify!($name))?;
        // SAFETY: the types are the header's, and each pointer is to as much as the function uses.
        unsafe { transmute::<*mut c_void, unsafe extern "C" fn($($type),*) -> $result>(function)($($argument),*) }
    }};
    ($library:expr, $name:ident($($argument:expr => $type:ty),*)) => {{
        let status = call!($library, $name($($argument => $type),*) -> u32);
        ensure!(status == 0, "{} failed with status {status:#x}", stringify!($name));
    }};
}

type Collect = extern "C" fn(u64, &mut Vec<u64>) -> u32;

extern "C" fn collect(handle: u64, handles: &mut Vec<u64>) -> u32 {
    handles.push(handle);
    0
}

impl Library {
    pub fn open(path: &Path) -> Result<Self> {
        let name = CString::new(path.as_os_str().as_bytes())?;
        // SAFETY: the name is NUL-terminated. The library is the machine's ROCm.
        let handle = unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_NOW | libc::RTLD_GLOBAL) };
        if handle.is_null() {
            // SAFETY: after a failure there is a NUL-terminated message.
            let message = unsafe { CStr::from_ptr(libc::dlerror()) };
            bail!("{}", message.to_string_lossy());
        }
        Ok(Self(handle))
    }

    fn symbol(self, name: &str) -> Result<*mut c_void> {
        let text = CString::new(name)?;
        // SAFETY: the handle is open, and the name NUL-terminated.
        let address = unsafe { libc::dlsym(self.0, text.as_ptr()) };
        ensure!(!address.is_null(), "the runtime lacks {name}");
        Ok(address)
    }

    /// For HIP's library. It asks twice, since the first call may be what starts the runtime.
    pub fn hip_version(self) -> Result<u32> {
        let mut version = 0;
        for _ in 0..2 {
            call!(self, hipRuntimeGetVersion(&raw mut version => *mut u32));
        }
        Ok(version)
    }

    /// Starts the runtime, and gives each GPU's handle and architecture.
    pub fn gpus(self) -> Result<Vec<(u64, String)>> {
        call!(self, hsa_init());
        let (mut agents, mut gpus) = (Vec::new(), Vec::new());
        call!(self, hsa_iterate_agents(collect => Collect, &raw mut agents => *mut Vec<u64>));
        for agent in agents {
            let (mut device, mut name) = (0, [0_u8; 64]);
            call!(self, hsa_agent_get_info(agent => u64, AGENT_DEVICE => u32, &raw mut device => *mut u32));
            call!(self, hsa_agent_get_info(agent => u64, AGENT_NAME => u32, name.as_mut_ptr() => *mut u8));
            if device == DEVICE_GPU {
                gpus.push((
                    agent,
                    CStr::from_bytes_until_nul(&name)?.to_string_lossy().into(),
                ));
            }
        }
        Ok(gpus)
    }

    /// Host memory that the GPU reads and writes coherently.
    fn shared_words(self, agent: u64, count: usize) -> Result<&'static [AtomicU32]> {
        let mut regions = Vec::new();
        call!(self, hsa_agent_iterate_regions(agent => u64, collect => Collect, &raw mut regions => *mut Vec<u64>));
        for region in regions {
            let (mut segment, mut flags) = (0, 0);
            call!(self, hsa_region_get_info(region => u64, REGION_SEGMENT => u32, &raw mut segment => *mut u32));
            if segment == SEGMENT_GLOBAL {
                call!(self, hsa_region_get_info(region => u64, REGION_FLAGS => u32, &raw mut flags => *mut u32));
            }
            if flags & FLAG_KERNARG != 0 {
                let mut words = std::ptr::null_mut();
                call!(self, hsa_memory_allocate(region => u64, 4 * count => usize, &raw mut words => *mut *mut AtomicU32));
                // SAFETY: the allocation is this long, and is never freed.
                return Ok(unsafe {
                    words.write_bytes(0, count);
                    std::slice::from_raw_parts(words, count)
                });
            }
        }
        bail!("the GPU has no memory for kernel arguments")
    }
}

/// The start of `hsa_queue_t`.
#[repr(C)]
struct Queue {
    kind_and_features: u64,
    packets: *const [AtomicU32; 16],
    doorbell: u64,
    size: u32,
}

/// A kernel that takes a buffer and two numbers, with a queue to run it on.
pub struct Loaded {
    hsa: Library,
    queue: *const Queue,
    kernel: u64,
    done: u64,
    arguments: &'static [AtomicU32],
    pub buffer: &'static [AtomicU32],
}

impl Loaded {
    /// The buffer has a word for each work-item. `batch` is the most dispatches of a run.
    pub fn new(
        hsa: Library,
        agent: u64,
        code: Vec<u8>,
        symbol: &CStr,
        items: usize,
        batch: usize,
    ) -> Result<Self> {
        let (mut profile, mut reader, mut executable, mut found, mut kernel, mut done) =
            (0, 0, 0, 0, 0, 0);
        let (code, mut queue) = (code.leak(), std::ptr::null());
        call!(hsa, hsa_agent_get_info(agent => u64, AGENT_PROFILE => u32, &raw mut profile => *mut u32));
        call!(hsa, hsa_code_object_reader_create_from_memory(code.as_ptr() => *const u8, code.len() => usize, &raw mut reader => *mut u64));
        call!(hsa, hsa_executable_create_alt(profile => u32, 0 => u32, 0 => usize, &raw mut executable => *mut u64));
        call!(hsa, hsa_executable_load_agent_code_object(executable => u64, agent => u64, reader => u64, 0 => usize, 0 => usize));
        call!(hsa, hsa_executable_freeze(executable => u64, 0 => usize));
        call!(hsa, hsa_executable_get_symbol_by_name(executable => u64, symbol.as_ptr().cast() => *const u8, &raw const agent => *const u64, &raw mut found => *mut u64));
        call!(hsa, hsa_executable_symbol_get_info(found => u64, SYMBOL_KERNEL_OBJECT => u32, &raw mut kernel => *mut u64));
        call!(hsa, hsa_signal_create(0 => i64, 0 => u32, 0 => usize, &raw mut done => *mut u64));
        call!(hsa, hsa_queue_create(agent => u64, QUEUE_SIZE => u32, 0 => u32, 0 => usize, 0 => usize, 0 => u32, 0 => u32, &raw mut queue => *mut *const Queue));
        Ok(Self {
            hsa,
            queue,
            kernel,
            done,
            arguments: hsa.shared_words(agent, batch * ARGUMENT_WORDS)?,
            buffer: hsa.shared_words(agent, items)?,
        })
    }

    /// Runs the kernel once for each pair of numbers, and waits. Only the last has a signal of its own.
    pub fn run(&self, launches: &[[u32; 2]]) -> Result<()> {
        let halves = |value: u64| [value as u32, (value >> 32) as u32];
        let store = |to: &[AtomicU32], words: &[u32]| {
            (to.iter().zip(words)).for_each(|(to, &word)| to.store(word, Ordering::Relaxed));
        };
        // SAFETY: the runtime made the queue, and these fields never change.
        let queue = unsafe { self.queue.as_ref() }.context("there is no queue")?;
        // A profiler may take a slot for each of ours.
        ensure!(
            4 * launches.len() <= queue.size as usize,
            "the queue is too small"
        );
        call!(self.hsa, hsa_signal_store_screlease(self.done => u64, 1 => i64) -> ());
        for (number, (numbers, arguments)) in launches
            .iter()
            .zip(self.arguments.chunks(ARGUMENT_WORDS))
            .enumerate()
        {
            store(
                arguments,
                &[halves(self.buffer.as_ptr() as u64), *numbers].concat(),
            );
            let index = call!(self.hsa, hsa_queue_add_write_index_screlease(self.queue => *const Queue, 1 => u64) -> u64);
            // SAFETY: the ring has `size` packets. This one is free, as every earlier run has ended.
            let packet = unsafe { &*queue.packets.add((index % u64::from(queue.size)) as usize) };
            let signal = if number + 1 == launches.len() {
                self.done
            } else {
                0
            };
            let sizes = [WORKGROUP | 1 << 16, 1, self.buffer.len() as u32, 1, 1, 0, 0];
            store(&packet[1..], &sizes);
            let addresses = [self.kernel, arguments.as_ptr() as u64, 0, signal];
            store(&packet[8..], addresses.map(halves).as_flattened());
            packet[0].store(HEADER, Ordering::Release);
            call!(self.hsa, hsa_signal_store_screlease(queue.doorbell => u64, index => u64) -> ());
        }
        let deadline = Instant::now() + PATIENCE;
        while call!(self.hsa, hsa_signal_wait_scacquire(self.done => u64, 0 => u32, 0 => i64, 100_000_000 => u64, 0 => u32) -> i64)
            != 0
        {
            ensure!(Instant::now() < deadline, "the kernels did not finish");
        }
        Ok(())
    }
}
