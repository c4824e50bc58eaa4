//! The ways into the library: the loader, the injector, the HSA runtime and the CUDA driver.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::os::fd::FromRawFd;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;

use wavetap_wire::{Channel, Sources};

use crate::link::{fork, notice};
use crate::markers::Roctx;
use crate::process::{self, guarded};
use crate::service::{self, Runtime};
use crate::{hip, thread};

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = constructor;

#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = destructor;

/// Says whether the process was started under a recorder. A preloaded library's constructor runs
/// after the other libraries', so whatever those can reach calls this first.
pub fn initialize() -> bool {
    static LAUNCHED: OnceLock<bool> = OnceLock::new();
    *LAUNCHED.get_or_init(|| {
        // This hook belongs to our own copy of `std`. The program's stderr is not ours to write to.
        std::panic::set_hook(Box::new(|_| {}));
        process::initialize();
        thread::initialize();
        fork::initialize();
        process::is_usable() && service::note_recorder()
    })
}

extern "C" fn constructor() {
    guarded(|| {
        if !initialize() {
            return;
        }
        notice::listen();
        crate::openmp::prepare();
        if hip::is_loaded() || Roctx::is_loaded() || crate::mpi::Mpi::is_loaded() {
            let process = process::get();
            service::look_for_recorder(process);
            if let Some(session) = process.sessions.current() {
                process.stacks.start(process, &session);
                process.hip.start(process, &session);
                process.rccl.start(process, &session);
                process.mpi.start(process, &session);
                process.roctx.start(process, &session);
            }
        }
    });
}

extern "C" fn destructor() {
    if let Some(process) = process::existing() {
        guarded(|| {
            process.exiting.store(true, SeqCst);
            Roctx::check_at_exit(process);
            process.hsa.collect_at_exit();
        });
    }
}

/// Records until the recorder detaches or dies.
///
/// # Safety
/// `channel` must be an open descriptor that nothing else owns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wavetap_agent_attach(channel: c_int) {
    // SAFETY: the caller hands the descriptor over.
    let channel = Channel::open(&unsafe { File::from_raw_fd(channel) });
    if let (Ok(channel), true) = (channel, process::is_usable()) {
        guarded(|| service::attach(process::get(), channel));
    }
}

/// From ROCm 6.1 or so, `hsa_init` calls [`OnLoad`] in every loaded library that exports this.
/// That serves an attach that comes before the runtime has started.
#[unsafe(no_mangle)]
pub static HSA_AMD_TOOL_PRIORITY: u32 = 1000;

/// Notice from `hsa_init` that the runtime is up, before the program can use it.
#[unsafe(no_mangle)]
pub extern "C" fn OnLoad(
    _table: *const c_void,
    _version: u64,
    _failed: u64,
    _names: *const c_void,
) -> bool {
    guarded(initialize);
    if process::is_usable() {
        guarded(|| {
            let process = process::get();
            service::look_for_recorder(process);
            let session = process.sessions.current();
            process.hsa.runtime_started(process, session.as_ref());
            let Some(session) = session else { return };
            process.stacks.start(process, &session);
            if hip::is_loaded() && !process.hip.is_started(&session) {
                process.hip.start(process, &session);
                if session
                    .settings
                    .sources
                    .has_any(Sources::HIP_RUNTIME.with(Sources::HIP_COMPILER))
                {
                    session.note("HIP was loaded while the program ran, so its calls are recorded from the one after that which started the GPU");
                }
            }
            service::start_thread(process, session);
        });
    }
    true
}

/// Notice from `cuInit`, to the library that `CUDA_INJECTION64_PATH` names.
#[unsafe(no_mangle)]
pub extern "C" fn InitializeInjection() -> c_int {
    if guarded(initialize) == Some(true) {
        guarded(|| {
            let process = process::get();
            service::look_for_recorder(process);
            let session = process.sessions.current()?;
            process.stacks.start(process, &session);
            process.cuda.driver_is_starting(process, &session);
            process.nvtx.start(process, &session);
            service::start_thread(process, session);
            Some(())
        });
    }
    1
}
