//! Memory as one GPU sees it.
#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr;
use std::sync::RwLockReadGuard;
use std::sync::atomic::{AtomicU32, AtomicU64};

use wavetap_sim::{Access, Region};
use zerocopy::{FromBytes, IntoBytes};

use super::{PAGE, Source, Space};
use crate::config::Gpu;
use crate::driver::lock;
use crate::os;

/// Nothing is freed or unmapped while a view is open, so one is kept for a time slice at most.
pub struct View<'a> {
    space: RwLockReadGuard<'a, Space>,
    gpu: Gpu,
}

/// An access that the GPU's page tables do not allow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{access} at {address:#x}, which is not mapped for it or not aligned")]
pub struct Stray {
    pub address: u64,
    pub access: Access,
}

/// GPU addresses with host memory in one piece behind them.
struct Extent {
    addresses: Range<u64>,
    host: u64,
    writable: bool,
}

impl<'a> View<'a> {
    pub(super) fn new(space: RwLockReadGuard<'a, Space>, gpu: Gpu) -> View<'a> {
        View { space, gpu }
    }

    pub fn gpu(&self) -> Gpu {
        self.gpu
    }

    /// Has the generation grow when the allocation that holds `address` is freed.
    pub fn note_code(&self, address: u64) {
        if let Some((&start, _)) = self.space.allocations.range(..=address).next_back() {
            lock(&self.space.with_code).insert(start);
        }
    }

    /// Grows whenever the address of some code may have come to mean other memory.
    pub fn generation(&self) -> u64 {
        self.space.frees
    }

    /// The mapped range that holds `address`.
    pub fn bounds(&self, address: u64) -> Option<Range<u64>> {
        Some(self.extent(address)?.addresses)
    }

    pub fn region(&self, address: u64) -> Option<Region> {
        let Extent {
            addresses,
            host,
            writable,
        } = self.extent(address)?;
        let len = addresses.end - addresses.start;
        // SAFETY: the memory stays while this view is open. The simulator asks through a borrow of
        // the view, and keeps a region no longer than that borrow.
        let mut region = unsafe { Region::new(addresses.start, len, host as *mut u8, writable) };
        let allocation = self.space.allocations.get(&addresses.start);
        if allocation.is_some_and(|allocation| matches!(allocation.source, Source::Vram(_))) {
            region = region.local();
        }
        let exact = self.space.exact_sizes.get(&addresses.start);
        Some(exact.map_or(region, |len| region.trimmed(*len)))
    }

    pub fn read<T: FromBytes + IntoBytes>(&self, address: u64) -> Result<T, Stray> {
        let mut value = T::new_zeroed();
        self.read_bytes(address, value.as_mut_bytes())?;
        Ok(value)
    }

    pub fn read_bytes(&self, address: u64, bytes: &mut [u8]) -> Result<(), Stray> {
        self.pieces(
            address,
            bytes.len() as u64,
            Access::Read,
            |done, host, len| {
                let piece = &mut bytes[done as usize..][..len];
                // SAFETY: `host` has `len` readable bytes, and no GPU can reach our buffer.
                unsafe { ptr::copy_nonoverlapping(host, piece.as_mut_ptr(), len) };
                Ok(())
            },
        )
    }

    pub fn copy(&self, to: u64, from: u64, len: u64) -> Result<(), Stray> {
        self.pieces(from, len, Access::Read, |start, source, len| {
            self.pieces(
                to + start,
                len as u64,
                Access::Write,
                |done, target, len| {
                    // SAFETY: both pieces are mapped for their access, and may overlap.
                    unsafe { ptr::copy(source.add(done as usize), target, len) };
                    Ok(())
                },
            )
        })
    }

    /// Repeats `pattern` over `len` bytes.
    pub fn fill(&self, to: u64, pattern: [u8; 4], len: u64) -> Result<(), Stray> {
        self.pieces(to, len, Access::Write, |done, host, len| {
            for at in 0..len {
                // SAFETY: `host` has `len` writable bytes.
                unsafe { host.add(at).write(pattern[(done as usize + at) % 4]) };
            }
            Ok(())
        })
    }

    /// A word that the host uses at the same time.
    pub fn word(&self, address: u64) -> Result<&AtomicU32, Stray> {
        // SAFETY: the word is aligned and writable, and stays while the view is open.
        Ok(unsafe { AtomicU32::from_ptr(self.aligned(address)?) })
    }

    /// As [`View::word`], of 64 bits.
    pub fn long(&self, address: u64) -> Result<&AtomicU64, Stray> {
        // SAFETY: the word is aligned and writable, and stays while the view is open.
        Ok(unsafe { AtomicU64::from_ptr(self.aligned(address)?) })
    }

    /// Extents are whole pages, so an aligned word never runs past the end of one.
    fn aligned<T>(&self, address: u64) -> Result<*mut T, Stray> {
        let (host, _) = self.piece(address, Access::Write)?;
        let word = host.cast::<T>();
        word.is_aligned().then_some(word).ok_or(Stray {
            address,
            access: Access::Write,
        })
    }

    /// Calls `each` with the offset, host address and length of every piece of a range.
    fn pieces(
        &self,
        address: u64,
        len: u64,
        access: Access,
        mut each: impl FnMut(u64, *mut u8, usize) -> Result<(), Stray>,
    ) -> Result<(), Stray> {
        let mut done = 0;
        while done < len {
            let (host, room) = self.piece(address + done, access)?;
            let piece = room.min(len - done);
            each(done, host, piece as usize)?;
            done += piece;
        }
        Ok(())
    }

    /// The host address for `address`, and how many bytes follow it there.
    fn piece(&self, address: u64, access: Access) -> Result<(*mut u8, u64), Stray> {
        let extent = self
            .extent(address)
            .filter(|extent| extent.writable || access != Access::Write);
        let Extent {
            addresses, host, ..
        } = extent.ok_or(Stray { address, access })?;
        Ok((
            (host + (address - addresses.start)) as *mut u8,
            addresses.end - address,
        ))
    }

    fn extent(&self, address: u64) -> Option<Extent> {
        let last = self.space.allocations.range(..=address).next_back();
        let Some((&start, allocation)) = last.filter(|(start, last)| address - **start < last.len)
        else {
            return self.shared_extent(address)?.still_there(address);
        };
        let extent = allocation.mapped.contains(self.gpu).then_some(Extent {
            addresses: start..start + allocation.len,
            host: allocation.host,
            writable: allocation.writable,
        })?;
        if self.space.aliases.contains_key(&start) {
            extent.still_there(address)
        } else {
            Some(extent)
        }
    }

    fn shared_extent(&self, address: u64) -> Option<Extent> {
        let open = |address| {
            let (run, attributes) = self.space.shared.find(address)?;
            attributes.access.contains(self.gpu).then_some(run)
        };
        // An access may straddle two runs, so take in the next one.
        let run = open(address)?;
        let addresses = run.start..open(run.end).map_or(run.end, |next| next.end);
        Some(Extent {
            host: addresses.start,
            addresses,
            writable: true,
        })
    }
}

impl Extent {
    /// The program may have unmapped pages of its own, or `free` may have. If any is gone, the
    /// extent shrinks to the page that holds `address`.
    fn still_there(self, address: u64) -> Option<Extent> {
        let start = address / PAGE * PAGE;
        let page = Extent {
            addresses: start..start + PAGE,
            host: self.host + (start - self.addresses.start),
            ..self
        };
        [self, page].into_iter().find(|extent| {
            os::is_mapped(extent.host, extent.addresses.end - extent.addresses.start)
        })
    }
}
