//! The agent's own calls into the HSA runtime. They go beneath our hooks, and are never recorded.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr::null_mut;

use super::abi::{Queue, Signal};
use crate::api::hsa::*;
use crate::api::{Function, Ptr};
use crate::link::Library;
use crate::link::table::Indirect;

pub const SUCCESS: u32 = 0;
const VERSION_MAJOR: u32 = 0;

/// The functions that this module and [`super::abi`] call.
pub static NEEDED: &[&Function] = &[
    &hsa_init::FUNCTION,
    &hsa_shut_down::FUNCTION,
    &hsa_system_get_info::FUNCTION,
    &hsa_iterate_agents::FUNCTION,
    &hsa_agent_get_info::FUNCTION,
    &hsa_system_get_major_extension_table::FUNCTION,
    &hsa_executable_iterate_symbols::FUNCTION,
    &hsa_executable_symbol_get_info::FUNCTION,
    &hsa_signal_destroy::FUNCTION,
    &hsa_signal_store_screlease::FUNCTION,
    &hsa_executable_get_info::FUNCTION,
    &hsa_amd_agent_iterate_memory_pools::FUNCTION,
    &hsa_amd_signal_create::FUNCTION,
    &hsa_amd_pointer_info::FUNCTION,
    &hsa_amd_queue_cu_get_mask::FUNCTION,
    &hsa_amd_queue_cu_set_mask::FUNCTION,
    &hsa_amd_profiling_set_profiler_enabled::FUNCTION,
    &hsa_amd_profiling_async_copy_enable::FUNCTION,
    &hsa_amd_profiling_get_async_copy_time::FUNCTION,
    &hsa_amd_profiling_convert_tick_to_system_domain::FUNCTION,
];

/// Whether the program has started this copy of the runtime, or `None` if there is no telling.
pub fn is_started(copy: &Library) -> Option<bool> {
    let function = &hsa_system_get_info::FUNCTION;
    // From ROCm 6.3 there is no table to jump through until the first `hsa_init`.
    if Indirect::of(copy, function)?.object() == 0 {
        return Some(false);
    }
    type Signature = unsafe extern "C" fn(u32, Ptr) -> u32;
    // SAFETY: it is that function.
    let get = unsafe { std::mem::transmute::<usize, Signature>(copy.function(function.name)?) };
    // SAFETY: it fails if the runtime is down, and the buffer is larger than the attribute.
    Some(Attribute::read(|value| unsafe { get(VERSION_MAJOR, value) }).u32() != 0)
}

/// Proof that the functions above were found. They check their handles, and fail if the runtime is down.
#[derive(Clone, Copy)]
pub struct Calls(());

/// What the loader knows of a kernel.
pub struct KernelSymbol {
    pub name: Vec<u8>,
    pub agent: u64,
    pub kernel_object: u64,
    pub argument_bytes: u32,
    pub argument_alignment: u32,
    pub lds: u32,
    pub scratch: u32,
    /// The kernel descriptor, where the loader has a copy that the host can read.
    pub descriptor: Option<[u8; 64]>,
}

/// What the loader knows of a code object on one agent.
pub struct LoadedCode {
    pub executable: u64,
    pub agent: u64,
    pub base: u64,
    pub size: u64,
    pub delta: i64,
    pub uri: Vec<u8>,
    /// The address and the size of the file, as the loader was given it.
    pub storage: (u64, u64),
}

/// Enough room for any attribute that we ask for.
#[derive(Clone, Copy)]
#[repr(align(8))]
pub struct Attribute(pub [u8; 64]);

impl Attribute {
    /// Zeros, unless `get` succeeds.
    pub fn read(get: impl FnOnce(Ptr) -> u32) -> Self {
        let mut value = Self([0; 64]);
        if get((&raw mut value).cast()) == SUCCESS {
            value
        } else {
            Self([0; 64])
        }
    }

    /// The `index`th little-endian integer of `bytes` bytes.
    pub fn integer(&self, bytes: usize, index: usize) -> u64 {
        self.0[index * bytes..][..bytes]
            .iter()
            .rev()
            .fold(0, |value, &byte| value << 8 | u64::from(byte))
    }

    pub fn u32(&self) -> u32 {
        self.integer(4, 0) as u32
    }

    pub fn u64(&self) -> u64 {
        self.integer(8, 0)
    }

    pub fn text(&self) -> &[u8] {
        self.0.split(|&byte| byte == 0).next().unwrap_or_default()
    }
}

impl Calls {
    pub fn new() -> Option<Self> {
        NEEDED
            .iter()
            .all(|function| function.real() != 0)
            .then_some(Self(()))
    }

    fn system_info(self, attribute: u32) -> Attribute {
        // SAFETY: the buffer is larger than the attribute.
        Attribute::read(|value| unsafe { hsa_system_get_info::real(attribute, value) })
    }

    /// Also true while another thread is still inside the first `hsa_init`.
    pub fn is_up(self) -> bool {
        self.system_info(VERSION_MAJOR).u32() != 0
    }

    /// Adds a reference to the runtime, after any start-up in progress has ended.
    pub fn init(self) -> bool {
        // SAFETY: the call has no precondition.
        unsafe { hsa_init::real() == SUCCESS }
    }

    /// Gives back the reference that [`Calls::init`] took.
    pub fn shut_down(self) -> u32 {
        // SAFETY: the call has no precondition.
        unsafe { hsa_shut_down::real() }
    }

    pub fn ticks_per_second(self) -> u64 {
        const TIMESTAMP_FREQUENCY: u32 = 3;
        self.system_info(TIMESTAMP_FREQUENCY).u64()
    }

    pub fn agents(self) -> Vec<u64> {
        // SAFETY: the callback has the type that the function expects.
        gather(|callback, data| unsafe { hsa_iterate_agents::real(callback, data) })
    }

    pub fn agent_info(self, agent: u64, attribute: u32) -> Attribute {
        // SAFETY: callers ask only for attributes of at most 64 bytes.
        Attribute::read(|value| unsafe { hsa_agent_get_info::real(agent, attribute, value) })
    }

    pub fn pools(self, agent: u64) -> Vec<u64> {
        // SAFETY: the callback has the type that the function expects.
        gather(|callback, data| unsafe {
            hsa_amd_agent_iterate_memory_pools::real(agent, callback, data)
        })
    }

    /// 0 before ROCm 6.2, which cannot tell.
    pub fn agent_of_queue(self, queue: Queue) -> u64 {
        const AGENT: u32 = 0;
        if hsa_amd_queue_get_info::FUNCTION.real() == 0 {
            return 0;
        }
        // SAFETY: the function was found, the queue is alive, and the buffer is larger than a handle.
        Attribute::read(|agent| unsafe {
            hsa_amd_queue_get_info::real(queue.address() as Ptr, AGENT, agent)
        })
        .u64()
    }

    /// A signal that raises no interrupt, and so uses none of the driver's few events.
    pub fn create_signal(self) -> Option<Signal> {
        const GPU_ONLY: u64 = 1;
        // SAFETY: the list of consumers is empty, and the buffer is larger than a handle.
        let handle = Attribute::read(|signal| unsafe {
            hsa_amd_signal_create::real(1, 0, null_mut(), GPU_ONLY, signal)
        });
        // SAFETY: it is ours, and is forgotten when we destroy it or the runtime shuts down.
        unsafe { Signal::new(handle.u64()) }
    }

    pub fn destroy_signal(self, signal: Signal) {
        // SAFETY: it is ours, and the GPU has finished with it.
        unsafe { hsa_signal_destroy::real(signal.handle()) };
    }

    /// Never undone: it has no getter, and HIP remembers having turned it on.
    pub fn enable_copy_times(self) {
        // SAFETY: the call has no precondition.
        unsafe { hsa_amd_profiling_async_copy_enable::real(true) };
    }

    /// In system ticks.
    pub fn copy_times(self, signal: Signal) -> (u64, u64) {
        // SAFETY: the buffer is larger than the two times.
        let times = Attribute::read(|times| unsafe {
            hsa_amd_profiling_get_async_copy_time::real(signal.handle(), times)
        });
        (times.integer(8, 0), times.integer(8, 1))
    }

    /// In system ticks.
    pub fn dispatch_times(self, agent: u64, signal: Signal) -> (u64, u64) {
        let convert = |tick| {
            // SAFETY: the buffer is larger than a time.
            Attribute::read(|time| unsafe {
                hsa_amd_profiling_convert_tick_to_system_domain::real(agent, tick, time)
            })
            .u64()
        };
        match signal.ticks() {
            (0, _) | (_, 0) => (0, 0),
            (start, end) => {
                // Converting the end may resample the clocks. Both must use the same sample.
                let end = convert(end);
                (convert(start), end)
            }
        }
    }

    /// The agent whose memory holds `address`, or 0 for the host's ordinary or pinned memory.
    pub fn owner(self, address: Ptr) -> u64 {
        const ALLOCATED: u64 = 1;
        const IMPORTED: u64 = 4;
        const VIRTUAL: u64 = 6;
        let mut info = Attribute([0; 64]);
        // The structure starts with its own size. 48 bytes reach as far as the owner.
        info.0[0] = 48;
        // SAFETY: the buffer is larger than the size that it declares, and no list is asked for.
        unsafe {
            hsa_amd_pointer_info::real(
                address,
                (&raw mut info).cast(),
                null_mut(),
                null_mut(),
                null_mut(),
            )
        };
        if matches!(info.integer(4, 1), ALLOCATED | IMPORTED | VIRTUAL) {
            info.integer(8, 5)
        } else {
            0
        }
    }

    /// The code objects of one frozen executable, or of all that are frozen.
    pub fn code_objects(self, executable: Option<u64>) -> Vec<LoadedCode> {
        let (loader, mut found) = (self.loader(), Vec::new());
        self.each_executable(&loader, executable, &mut |executable| {
            const STATE: u32 = 2;
            const FROZEN: u32 = 1;
            // SAFETY: the buffer is larger than the attribute.
            let state = Attribute::read(|value| unsafe {
                hsa_executable_get_info::real(executable, STATE, value)
            });
            let (Some(iterate), Some(get), FROZEN) = (
                loader.iterate_code_objects,
                loader.code_object_info,
                state.u32(),
            ) else {
                return;
            };
            // SAFETY: the callback has the type that the function expects.
            for object in gather(|_, data| unsafe { iterate(executable, push_member as Ptr, data) })
            {
                // SAFETY: the buffer is larger than each attribute that is asked for.
                let info =
                    |attribute| Attribute::read(|value| unsafe { get(object, attribute, value) });
                let mut uri = vec![0_u8; info(code::URI_LENGTH).u32() as usize + 1];
                // SAFETY: the buffer holds the URI's length.
                unsafe { get(object, code::URI, uri.as_mut_ptr().cast()) };
                let [agent, base, size, delta] = [code::AGENT, code::BASE, code::SIZE, code::DELTA]
                    .map(|attribute| info(attribute).u64());
                found.push(LoadedCode {
                    executable,
                    agent,
                    base,
                    size,
                    delta: delta as i64,
                    uri,
                    storage: (info(code::STORAGE).u64(), info(code::STORAGE_SIZE).u64()),
                });
            }
        });
        found
    }

    /// The one that holds a GPU's `address`.
    pub fn code_object_at(self, address: u64) -> Option<LoadedCode> {
        let query = self.loader().query_executable?;
        // SAFETY: the buffer is larger than a handle.
        let executable = Attribute::read(|executable| unsafe { query(address, executable) }).u64();
        let objects = (executable != 0).then(|| self.code_objects(Some(executable)))?;
        objects
            .into_iter()
            .find(|code| address.wrapping_sub(code.base) < code.size)
    }

    /// Where the loader keeps its own copy of what it has loaded at `address`.
    pub fn host_address(self, address: u64) -> Option<u64> {
        let query = self.loader().query_host_address?;
        // SAFETY: the buffer is larger than an address.
        Some(Attribute::read(|copy| unsafe { query(address, copy) }).u64())
            .filter(|&copy| copy != 0)
    }

    /// Visits one executable, or all. For all, the loader holds its lock meanwhile.
    fn each_executable(self, loader: &Loader, only: Option<u64>, mut visit: &mut dyn FnMut(u64)) {
        unsafe extern "C" fn step(executable: u64, visit: *mut c_void) -> u32 {
            // SAFETY: it is the visitor that is passed below.
            (unsafe { &mut *visit.cast::<&mut dyn FnMut(u64)>() })(executable);
            SUCCESS
        }
        match (only, loader.iterate_executables) {
            (Some(executable), _) => visit(executable),
            // SAFETY: the callback has the type that the function expects.
            (None, Some(iterate)) => _ = unsafe { iterate(step as Ptr, (&raw mut visit).cast()) },
            (None, None) => {}
        }
    }

    /// The kernels of one frozen executable, or of all that are loaded.
    pub fn kernels(self, executable: Option<u64>) -> Vec<KernelSymbol> {
        let loader = self.loader();
        let mut kernels: Vec<KernelSymbol> = Vec::new();
        self.each_executable(&loader, executable, &mut |executable| {
            self.add_kernels(executable, &mut kernels)
        });
        // This takes the loader's lock, so it cannot be done inside the iteration.
        if let Some(query) = loader.query_host_address {
            for kernel in &mut kernels {
                // SAFETY: the buffer is larger than an address.
                let copy =
                    Attribute::read(|copy| unsafe { query(kernel.kernel_object, copy) }).u64();
                // SAFETY: it is the loader's readable copy of a descriptor. Our caller holds off unloading.
                kernel.descriptor = unsafe { (copy as *const [u8; 64]).as_ref() }.copied();
            }
        }
        kernels
    }

    fn add_kernels(self, executable: u64, kernels: &mut Vec<KernelSymbol>) {
        // SAFETY: the callback has the type that the function expects.
        let symbols = gather(|_, data| unsafe {
            hsa_executable_iterate_symbols::real(executable, push_member as Ptr, data)
        });
        for symbol in symbols {
            let info = |attribute| {
                // SAFETY: the buffer is larger than each attribute that is asked for.
                Attribute::read(|value| unsafe {
                    hsa_executable_symbol_get_info::real(symbol, attribute, value)
                })
            };
            // The kernel object is 0 until the executable is frozen.
            if info(symbol::KIND).u32() != symbol::KERNEL || info(symbol::KERNEL_OBJECT).u64() == 0
            {
                continue;
            }
            let mut name = vec![0_u8; info(symbol::NAME_LENGTH).u32() as usize + 1];
            // SAFETY: the buffer holds the name's length.
            unsafe {
                hsa_executable_symbol_get_info::real(symbol, symbol::NAME, name.as_mut_ptr().cast())
            };
            kernels.push(KernelSymbol {
                name,
                agent: info(symbol::AGENT).u64(),
                kernel_object: info(symbol::KERNEL_OBJECT).u64(),
                argument_bytes: info(symbol::ARGUMENT_BYTES).u32(),
                argument_alignment: info(symbol::ARGUMENT_ALIGNMENT).u32(),
                lds: info(symbol::LDS).u32(),
                scratch: info(symbol::SCRATCH).u32(),
                descriptor: None,
            });
        }
    }

    fn loader(self) -> Loader {
        const AMD_LOADER: u16 = 0x201;
        let mut table = Loader::default();
        // SAFETY: the runtime writes at most the size that it is given, and only function addresses.
        unsafe {
            hsa_system_get_major_extension_table::real(
                AMD_LOADER,
                1,
                size_of::<Loader>() as u64,
                (&raw mut table).cast(),
            );
        }
        table
    }
}

/// `hsa_ven_amd_loader_1_03_pfn_t`.
#[repr(C)]
#[derive(Default)]
struct Loader {
    query_host_address: Option<unsafe extern "C" fn(u64, Ptr) -> u32>,
    _query_segments: usize,
    query_executable: Option<unsafe extern "C" fn(u64, Ptr) -> u32>,
    iterate_code_objects: Option<unsafe extern "C" fn(u64, Ptr, Ptr) -> u32>,
    code_object_info: Option<unsafe extern "C" fn(u64, u32, Ptr) -> u32>,
    _create_reader: usize,
    iterate_executables: Option<unsafe extern "C" fn(Ptr, Ptr) -> u32>,
}

/// `hsa_executable_symbol_info_t`, and the one kind of symbol that matters.
mod symbol {
    pub const KIND: u32 = 0;
    pub const NAME_LENGTH: u32 = 1;
    pub const NAME: u32 = 2;
    pub const ARGUMENT_BYTES: u32 = 11;
    pub const ARGUMENT_ALIGNMENT: u32 = 12;
    pub const LDS: u32 = 13;
    pub const SCRATCH: u32 = 14;
    pub const AGENT: u32 = 20;
    pub const KERNEL_OBJECT: u32 = 22;
    pub const KERNEL: u32 = 1;
}

/// `hsa_ven_amd_loader_loaded_code_object_info_t`.
mod code {
    pub const AGENT: u32 = 3;
    pub const STORAGE: u32 = 5;
    pub const STORAGE_SIZE: u32 = 6;
    pub const DELTA: u32 = 8;
    pub const BASE: u32 = 9;
    pub const SIZE: u32 = 10;
    pub const URI_LENGTH: u32 = 11;
    pub const URI: u32 = 12;
}

/// Collects the handles of an iteration, which `iterate` starts with the callback and data given.
fn gather(iterate: impl FnOnce(Ptr, Ptr) -> u32) -> Vec<u64> {
    let mut handles = Vec::new();
    iterate(push_handle as Ptr, (&raw mut handles).cast());
    handles
}

/// # Safety
/// `handles` is the data that [`gather`] gave.
unsafe extern "C" fn push_handle(handle: u64, handles: *mut c_void) -> u32 {
    // SAFETY: the caller's promise.
    unsafe { &mut *handles.cast::<Vec<u64>>() }.push(handle);
    SUCCESS
}

/// For an iteration over what an executable holds.
///
/// # Safety
/// As for [`push_handle`].
unsafe extern "C" fn push_member(_executable: u64, handle: u64, handles: *mut c_void) -> u32 {
    // SAFETY: the caller's promise.
    unsafe { push_handle(handle, handles) }
}
