//! The calls into the HSA runtime that only probes need: memory, and loading code.
#![allow(unsafe_code)]

use std::mem::ManuallyDrop;
use std::ptr::{null, null_mut};

use wavetap_wire::probe::Answer;

use super::super::calls::{Attribute, Calls, SUCCESS};
use crate::api::hsa::*;
use crate::api::{Function, Ptr};

static NEEDED: &[&Function] = &[
    &hsa_amd_memory_pool_get_info::FUNCTION,
    &hsa_amd_memory_pool_allocate::FUNCTION,
    &hsa_amd_memory_pool_free::FUNCTION,
    &hsa_amd_agents_allow_access::FUNCTION,
    &hsa_amd_memory_fill::FUNCTION,
    &hsa_memory_copy::FUNCTION,
    &hsa_code_object_reader_create_from_memory::FUNCTION,
    &hsa_code_object_reader_destroy::FUNCTION,
    &hsa_executable_create_alt::FUNCTION,
    &hsa_executable_load_agent_code_object::FUNCTION,
    &hsa_executable_freeze::FUNCTION,
    &hsa_executable_get_symbol_by_name::FUNCTION,
    &hsa_executable_destroy::FUNCTION,
];

/// One GPU, with proof that the functions above were found.
#[derive(Clone, Copy)]
pub struct Device {
    calls: Calls,
    agent: u64,
    own_pool: u64,
    argument_pool: u64,
}

/// Memory that only [`Buffer::free`] gives back, since the GPU may outlast whoever drops it.
pub struct Buffer {
    address: u64,
    bytes: u64,
    on_host: bool,
}

/// A loaded code object, which likewise only [`Executable::destroy`] unloads.
pub struct Executable {
    handle: u64,
    reader: u64,
    /// Debuggers read it for as long as it is loaded.
    code: ManuallyDrop<Vec<u8>>,
    pub descriptor: u64,
}

impl Device {
    pub fn new(calls: Calls, agent: u64) -> Option<Self> {
        const SEGMENT: u32 = 0;
        const FLAGS: u32 = 1;
        const MAY_ALLOCATE: u32 = 5;
        const ARGUMENTS: u32 = 1;
        const COARSE_GRAINED: u32 = 4;
        if NEEDED.iter().any(|function| function.real() == 0) {
            return None;
        }
        let pool_of = |agent, flag: u32| {
            calls.pools(agent).into_iter().find(|&pool| {
                let info = |attribute| {
                    // SAFETY: the buffer is larger than each attribute that is asked for.
                    Attribute::read(|value| unsafe {
                        hsa_amd_memory_pool_get_info::real(pool, attribute, value)
                    })
                    .u32()
                };
                info(SEGMENT) == 0 && info(MAY_ALLOCATE) != 0 && info(FLAGS) & flag != 0
            })
        };
        Some(Self {
            calls,
            agent,
            own_pool: pool_of(agent, COARSE_GRAINED)?,
            argument_pool: calls
                .agents()
                .into_iter()
                .find_map(|host| pool_of(host, ARGUMENTS))?,
        })
    }

    /// Of the clock that waves read, or 0 if the runtime is too old to say.
    pub fn ticks_per_second(self) -> u64 {
        const TIMESTAMP_FREQUENCY: u32 = 0xa016;
        self.calls.agent_info(self.agent, TIMESTAMP_FREQUENCY).u64()
    }

    /// Host memory that the GPU can read arguments from, and copy to.
    pub fn host_buffer(self, bytes: u64) -> Option<Buffer> {
        let buffer = allocate(self.argument_pool, bytes, true)?;
        // SAFETY: the list holds one agent, and the address is that of an allocation.
        let status = unsafe {
            hsa_amd_agents_allow_access::real(
                1,
                (&raw const self.agent) as Ptr,
                null_mut(),
                buffer.address as Ptr,
            )
        };
        buffer.keep_if(status == SUCCESS)
    }

    /// The GPU's own memory, as zeros.
    pub fn zeroed_buffer(self, bytes: u64) -> Option<Buffer> {
        let buffer = allocate(self.own_pool, bytes, false)?;
        let zeroed = buffer.zero();
        buffer.keep_if(zeroed)
    }

    pub fn load(self, code: Vec<u8>) -> Option<Executable> {
        const PROFILE: u32 = 4;
        const VARIABLE_ADDRESS: u32 = 21;
        let profile = self.calls.agent_info(self.agent, PROFILE).u32();
        // SAFETY: the code outlives the reader, and each buffer is larger than a handle.
        let (reader, handle) = unsafe {
            (
                Attribute::read(|reader| {
                    hsa_code_object_reader_create_from_memory::real(
                        code.as_ptr() as Ptr,
                        code.len() as u64,
                        reader,
                    )
                })
                .u64(),
                Attribute::read(|handle| {
                    hsa_executable_create_alt::real(profile, 0, null::<u8>() as Ptr, handle)
                })
                .u64(),
            )
        };
        let mut executable = Executable {
            handle,
            reader,
            code: ManuallyDrop::new(code),
            descriptor: 0,
        };
        // SAFETY: both handles were just made, and the other pointers may be null.
        let loaded = reader != 0
            && handle != 0
            && unsafe {
                hsa_executable_load_agent_code_object::real(
                    handle,
                    self.agent,
                    reader,
                    null_mut(),
                    null_mut(),
                ) == SUCCESS
                    && hsa_executable_freeze::real(handle, null_mut()) == SUCCESS
            };
        if loaded {
            let (name, agent) = (
                Answer::SYMBOL.as_ptr() as Ptr,
                (&raw const self.agent) as Ptr,
            );
            // SAFETY: the name is NUL-terminated, and the buffer is larger than a handle.
            let symbol = Attribute::read(|symbol| unsafe {
                hsa_executable_get_symbol_by_name::real(handle, name, agent, symbol)
            })
            .u64();
            // SAFETY: a handle of 0 is refused, and the buffer is larger than an address.
            executable.descriptor = Attribute::read(|address| unsafe {
                hsa_executable_symbol_get_info::real(symbol, VARIABLE_ADDRESS, address)
            })
            .u64();
        }
        if executable.descriptor == 0 {
            executable.destroy();
            return None;
        }
        Some(executable)
    }
}

fn allocate(pool: u64, bytes: u64, on_host: bool) -> Option<Buffer> {
    // SAFETY: the buffer is larger than an address.
    let address = Attribute::read(|address| unsafe {
        hsa_amd_memory_pool_allocate::real(pool, bytes, 0, address)
    })
    .u64();
    (address != 0).then_some(Buffer {
        address,
        bytes,
        on_host,
    })
}

impl Buffer {
    pub fn address(&self) -> u64 {
        self.address
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The GPU must not be using it.
    pub fn zero(&self) -> bool {
        // SAFETY: it is our own allocation, and the count is of its dwords.
        unsafe { hsa_amd_memory_fill::real(self.address as Ptr, 0, self.bytes / 4) == SUCCESS }
    }

    /// Fills a part of host memory that nobody else is using.
    pub fn write(&self, offset: u64, bytes: &[u8]) {
        assert!(self.on_host && offset + bytes.len() as u64 <= self.bytes);
        // SAFETY: the range is inside our own allocation, of which we hand out no reference.
        unsafe { ((self.address + offset) as *mut u8).copy_from(bytes.as_ptr(), bytes.len()) };
    }

    /// Has the GPU copy a part of `from` into this host memory, and waits for it.
    pub fn fetch(&mut self, from: &Buffer, offset: u64, bytes: u64) -> Option<&[u8]> {
        assert!(self.on_host && bytes <= self.bytes && offset + bytes <= from.bytes);
        // SAFETY: both ranges are inside our own allocations.
        let status = unsafe {
            hsa_memory_copy::real(self.address as Ptr, (from.address + offset) as Ptr, bytes)
        };
        // SAFETY: the copy has ended, and the borrow keeps the next one away.
        (status == SUCCESS).then(|| unsafe {
            std::slice::from_raw_parts(self.address as *const u8, bytes as usize)
        })
    }

    /// The GPU must have finished with it.
    pub fn free(self) {
        // SAFETY: it is our own allocation, and is not used again.
        unsafe { hsa_amd_memory_pool_free::real(self.address as Ptr) };
    }

    fn keep_if(self, wanted: bool) -> Option<Self> {
        if !wanted {
            self.free();
            return None;
        }
        Some(self)
    }
}

impl Executable {
    /// The GPU must have finished with it.
    pub fn destroy(self) {
        // SAFETY: the handles are our own, or 0, which the runtime refuses.
        unsafe {
            hsa_executable_destroy::real(self.handle);
            hsa_code_object_reader_destroy::real(self.reader);
        }
        drop(ManuallyDrop::into_inner(self.code));
    }
}
