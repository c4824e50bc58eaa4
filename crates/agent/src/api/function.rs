//! What the agent knows about one API function.

use std::ffi::{CStr, c_void};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

use wavetap_wire::Sources;
use wavetap_wire::message::{self, Body, Work};

use crate::session::Session;

#[derive(Clone, Copy)]
pub enum Domain {
    HipRuntime,
    HipCompiler,
    HsaCore,
    HsaAmd,
    HsaImage,
    HsaFinalizer,
    CudaRuntime,
    CudaDriver,
    Nvtx,
    Marker,
    Kokkos,
    Rccl,
    OpenMp,
    Mpi,
}

/// It holds no lock, and a forked child rightly inherits it along with the hooks themselves.
pub struct Function {
    pub id: u16,
    pub source: Sources,
    /// It returns when GPU work has finished.
    pub waits: bool,
    /// It launches, copies or waits, so `--stacks` wants to know who called it.
    pub has_stack: bool,
    /// To this function, the null stream means the calling thread's own.
    per_thread_stream: bool,
    pub name: &'static CStr,
    /// Its parameters, as [`message::Function`] gives them: each line starts with a newline.
    signature: &'static str,
    wrapper: AtomicPtr<c_void>,
    real: AtomicUsize,
    /// The address of its entry in the runtime's table, or 0 if it has none.
    pub slot: AtomicUsize,
    /// Our hook is in that entry, or beneath another tool's hook there.
    pub linked: AtomicBool,
}

impl Function {
    pub const fn new(domain: Domain, row: u16, name: &'static str, wrapper: *mut c_void) -> Self {
        let Ok(c_name) = CStr::from_bytes_with_nul(name.as_bytes()) else {
            panic!("a name ends in NUL")
        };
        assert!(row < 1 << 12);
        Self {
            id: (domain as u16) << 12 | row,
            source: match domain {
                Domain::HipRuntime => Sources::HIP_RUNTIME,
                Domain::HipCompiler => Sources::HIP_COMPILER,
                Domain::HsaCore => Sources::HSA_CORE,
                Domain::HsaAmd => Sources::HSA_AMD,
                Domain::HsaImage => Sources::HSA_IMAGE,
                Domain::HsaFinalizer => Sources::HSA_FINALIZER,
                Domain::CudaRuntime => Sources::HIP_RUNTIME.with(Sources::CUDA),
                Domain::CudaDriver => Sources::HSA_CORE.with(Sources::CUDA),
                Domain::Nvtx => Sources::MARKERS.with(Sources::CUDA),
                Domain::Marker => Sources::MARKERS,
                Domain::Kokkos => Sources::KOKKOS,
                Domain::Rccl => Sources::RCCL,
                Domain::Mpi => Sources::MPI,
                Domain::OpenMp => Sources::OPENMP,
            },
            waits: contains(name, "Synchronize")
                || contains(name, "signal_wait")
                || contains(name, "hipMemcpy") && !contains(name, "Async"),
            has_stack: contains(name, "Synchronize")
                || contains(name, "signal_wait")
                || !contains(name, "Node")
                    && (contains(name, "Launch")
                        || contains(name, "Memcpy")
                        || contains(name, "Memset")),
            per_thread_stream: contains(name, "_spt\0"),
            name: c_name,
            signature: "",
            wrapper: AtomicPtr::new(wrapper),
            real: AtomicUsize::new(0),
            slot: AtomicUsize::new(0),
            linked: AtomicBool::new(false),
        }
    }

    pub const fn with_signature(mut self, signature: &'static str) -> Self {
        self.signature = signature;
        self
    }

    /// Gives the recorder the name and signature behind its id.
    pub fn describe(&self, session: &Session) {
        let body = message::Function {
            id: self.id.into(),
            source: self.source.0,
        };
        session
            .send(&body.encode_with(&[self.name.to_bytes(), self.signature.as_bytes()].concat()));
    }

    /// The generated hook, which only records the call.
    pub fn wrapper(&self) -> usize {
        self.wrapper.load(Relaxed) as usize
    }

    /// What our hook calls, or 0 if the runtime lacks the function.
    #[inline(always)]
    pub fn real(&self) -> usize {
        self.real.load(Acquire)
    }

    pub fn set_real(&self, address: usize) {
        self.real.store(address, Release);
    }

    /// The stream that a call works on, given its stream argument if it has one.
    #[inline(always)]
    pub fn stream(&self, argument: Option<u64>) -> u64 {
        /// `hipStreamLegacy`: the default stream, whatever the function.
        const LEGACY: u64 = 1;
        match argument.unwrap_or(0) {
            0 if self.per_thread_stream => Work::THREAD_STREAM,
            LEGACY => 0,
            stream => stream,
        }
    }
}

/// The calls that frameworks make by the million, and that give the GPU neither work nor memory. They
/// need a hook only to be recorded themselves.
pub const fn is_query(name: &str) -> bool {
    contains(name, "etDevice")
        || contains(name, "LastError")
        || contains(name, "hipDeviceGetAttribute")
        || contains(name, "hipCtxGet")
        || contains(name, "hipStreamIsCapturing")
        || contains(name, "hipStreamGetCaptureInfo")
        || contains(name, "CallConfiguration")
}

/// The calls that a runtime makes for each packet that it submits.
pub const fn is_for_each_packet(name: &str) -> bool {
    contains(name, "hsa_queue_add_write_index") || contains(name, "hsa_signal_store")
}

pub const fn contains(text: &str, part: &str) -> bool {
    let (text, part) = (text.as_bytes(), part.as_bytes());
    let (mut start, mut matched) = (0, 0);
    while matched < part.len() && start + part.len() <= text.len() {
        if text[start + matched] == part[matched] {
            matched += 1;
        } else {
            (start, matched) = (start + 1, 0);
        }
    }
    matched == part.len()
}
