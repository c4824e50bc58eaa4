//! Vector memory: LDS, global, flat, scratch and buffer instructions.
//!
//! All of them stage their data in rows, work out each lane's address, and hand the lanes to one
//! of three memories: the device's, the workgroup's LDS, or the wave's private memory.

mod atomic;
mod buffer;
pub mod direct;
mod fence;
pub mod lds;
mod lower;
mod private;
pub mod scalar;
pub mod typed;
mod window;

pub use buffer::SCRATCH_DESCRIPTOR;
use buffer::{Buffer, Places};
pub use fence::Fence;
pub use lower::lower;
pub use private::Private;
pub use window::AddressSpace;
use window::Window;

use crate::fault::{Access, FaultKind};
use crate::lanes::{self, LANES, Lanes, join, split};
use crate::vector::Part;
use crate::wave::{Source, Wave, pseudo};

pub struct MemoryOp {
    address: Address,
    offset: i32,
    /// `ds_read2` and `ds_write2` make a second access.
    second_offset: Option<i32>,
    request: Request,
    /// The first registers of up to two operands.
    data: [Option<usize>; 2],
    dst: Option<usize>,
    /// How a loaded byte or half is extended.
    element: Part,
    /// The half of a register that a `d16` instruction involves.
    half: Option<Part>,
    /// Whether it reads past the caches, as a wave does that waits for someone else.
    pub polls: bool,
}

/// The numbers are vector registers.
#[derive(Clone, Copy)]
enum Address {
    Lds(usize),
    Global(usize),
    /// Global memory, LDS or private memory, as each lane's address says.
    Flat(usize),
    Based {
        base: Source,
        vector: usize,
    },
    Scratch {
        base: Source,
        vector: Option<usize>,
    },
    Buffer {
        resource: u8,
        base: Source,
        index: Option<usize>,
        vector: Option<usize>,
    },
}

/// What each lane asks of memory.
#[derive(Clone, Copy)]
pub struct Request {
    action: Action,
    bytes: u32,
}

#[derive(Clone, Copy)]
enum Action {
    Load,
    Store,
    Atomic(atomic::Combine),
}

/// Room for data and addresses on their way to memory.
pub struct Staging {
    data: [Lanes; 4],
    /// The low and high dwords of each lane's address.
    address: [Lanes; 2],
}

impl Staging {
    pub const EMPTY: Staging = Staging {
        data: [Lanes::ZERO; 4],
        address: [Lanes::ZERO; 2],
    };
}

/// The memories that a wave shares with others.
pub struct Shared<'a, 'device> {
    pub global: &'a mut AddressSpace<'device>,
    pub lds: &'a mut [Lanes],
    /// Set whenever global memory may have changed.
    pub wrote: bool,
}

impl MemoryOp {
    #[inline(always)]
    pub fn run(
        &self,
        wave: &mut Wave,
        shared: &mut Shared,
        staging: &mut Staging,
    ) -> Result<(), FaultKind> {
        let exec = wave.exec();
        if exec == 0 {
            return Ok(());
        }
        let dwords = self.request.bytes.div_ceil(4) as usize;
        for (first, start) in self.data.into_iter().zip([0, 2]) {
            let Some(first) = first else { break };
            for index in 0..dwords {
                staging.data[start + index] = wave.vectors[first + index];
            }
            if let Some(half) = self.half {
                half.extract(&mut staging.data[0]);
            }
        }

        let accesses = [Some(self.offset), self.second_offset];
        for (offset, start) in accesses.into_iter().zip([0, 2]) {
            let Some(offset) = offset else { break };
            self.access(
                offset,
                wave,
                shared,
                &mut staging.address,
                &mut staging.data[start..],
            )?;
        }

        let Some(dst) = self.dst else { return Ok(()) };
        if self.element != Part::WHOLE {
            self.element.extract(&mut staging.data[0]);
        }
        if let Some(half) = self.half {
            // With ECC on its registers a GPU writes them whole, and rocBLAS counts on the zeros.
            half.insert(&mut staging.data[0], None);
        }
        for access in 0..1 + usize::from(self.second_offset.is_some()) {
            for index in 0..dwords {
                wave.vectors[dst + access * dwords + index]
                    .merge(&staging.data[2 * access + index], exec);
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn access(
        &self,
        offset: i32,
        wave: &mut Wave,
        shared: &mut Shared,
        address: &mut [Lanes; 2],
        rows: &mut [Lanes],
    ) -> Result<(), FaultKind> {
        let (request, exec) = (self.request, wave.exec());
        let optional =
            |vector: Option<usize>| vector.map_or(&Lanes::ZERO, |register| &wave.vectors[register]);
        let displace = |to: &mut Lanes, from: &Lanes, by: u32| {
            to.set_each(|lane| from[lane].wrapping_add(by.wrapping_add_signed(offset)))
        };
        // The lanes bound for each memory.
        let (mut global, mut lds, mut private) = (0, 0, 0);
        match self.address {
            Address::Lds(vector) => {
                displace(&mut address[0], &wave.vectors[vector], 0);
                lds = exec;
            }
            Address::Global(first) | Address::Flat(first) => {
                add(
                    address,
                    &wave.vectors[first],
                    &wave.vectors[first + 1],
                    offset as u64,
                );
                if let Address::Flat(_) = self.address {
                    let within =
                        |aperture| exec & address[1].mask(|high| high == wave.scalar(aperture + 1));
                    (lds, private) = (within(pseudo::SHARED_BASE), within(pseudo::PRIVATE_BASE));
                }
                global = exec & !lds & !private;
            }
            Address::Based { base, vector } => {
                add(
                    address,
                    &wave.vectors[vector],
                    &Lanes::ZERO,
                    wave.uniform(base).wrapping_add(offset as u64),
                );
                global = exec;
            }
            Address::Scratch { base, vector } => {
                displace(&mut address[0], optional(vector), wave.uniform(base) as u32);
                private = exec;
            }
            Address::Buffer {
                resource,
                base,
                index,
                vector,
            } => {
                let buffer = Buffer::read(wave, resource, wave.uniform(base) as u32).untyped();
                if buffer.is_private() && index.is_none() {
                    // The base counts the bytes of all lanes together.
                    displace(
                        &mut address[0],
                        optional(vector),
                        (buffer.base / LANES as u64) as u32,
                    );
                    private = exec;
                } else {
                    let mut offsets = Lanes::ZERO;
                    displace(&mut offsets, optional(vector), 0);
                    let places = Places {
                        index: index.map(|register| &wave.vectors[register]),
                        offsets: &offsets,
                        exec,
                    };
                    let Some(inside) = buffer.wholly_inside(places, request.bytes) else {
                        return buffer.access(request, places, shared, rows);
                    };
                    add(address, &offsets, &Lanes::ZERO, buffer.base);
                    global = inside;
                    if inside != exec {
                        for row in &mut rows[..request.bytes.div_ceil(4) as usize] {
                            row.merge(&Lanes::ZERO, !inside);
                        }
                    }
                }
            }
        }
        if private != 0 {
            wave.private.serve(request, &address[0], private, rows)?;
        }
        shared.serve(request, address, global, lds, rows)
    }
}

/// Sets `sum` to each lane's 64-bit number plus `addend`.
#[inline(always)]
fn add(sum: &mut [Lanes; 2], low: &Lanes, high: &Lanes, addend: u64) {
    let [addend_low, addend_high] = split(addend);
    for lane in 0..LANES {
        let new_low = low[lane].wrapping_add(addend_low);
        sum[0][lane] = new_low;
        sum[1][lane] = high[lane]
            .wrapping_add(addend_high)
            .wrapping_add((new_low < addend_low).into());
    }
}

impl Shared<'_, '_> {
    /// One copy of [`Shared::serve`] for all the rare instructions.
    #[inline(never)]
    fn serve_rare(
        &mut self,
        request: Request,
        address: &[Lanes; 2],
        global: u64,
        lds: u64,
        rows: &mut [Lanes],
    ) -> Result<(), FaultKind> {
        self.serve(request, address, global, lds, rows)
    }

    /// Serves the lanes of `lds` at once, then those of `global` one region at a time.
    #[inline(always)]
    fn serve(
        &mut self,
        request: Request,
        address: &[Lanes; 2],
        mut global: u64,
        mut lds: u64,
        rows: &mut [Lanes],
    ) -> Result<(), FaultKind> {
        let access = if matches!(request.action, Action::Load) {
            Access::Read
        } else {
            Access::Write
        };
        let address_of = |lane: usize| join(address[0][lane], address[1][lane]);
        let mut relative = [Lanes::ZERO; 2];
        while lds | global != 0 {
            let (window, offsets, mask) = if lds != 0 {
                (Window::over(self.lds), &address[0], lds)
            } else {
                let (window, start) =
                    self.global
                        .window(address_of(lanes::first(global)), request.bytes, access)?;
                add(
                    &mut relative,
                    &address[0],
                    &address[1],
                    start.wrapping_neg(),
                );
                let [low, high] = &mut relative;
                for lane in 0..LANES {
                    low[lane] = if high[lane] == 0 { low[lane] } else { u32::MAX };
                }
                (window, &relative[0], global)
            };
            let served = window.serve(request, offsets, mask, rows);
            let first_refused = lanes::first(served.refused);
            if lds == 0 {
                // The window was chosen to hold the first lane, so only its alignment can be wrong.
                if served.refused != 0 && first_refused == lanes::first(global) {
                    return Err(FaultKind::Misaligned {
                        address: address_of(first_refused),
                    });
                }
                self.wrote |= served.changed;
                global = served.refused;
            } else if served.refused != 0 {
                let (offset, size) = (offsets[first_refused], window.len());
                return Err(match offset.saturating_add(request.bytes) <= size {
                    true => FaultKind::Misaligned {
                        address: offset.into(),
                    },
                    false => FaultKind::Lds { offset, size },
                });
            }
            lds = 0;
        }
        Ok(())
    }
}
