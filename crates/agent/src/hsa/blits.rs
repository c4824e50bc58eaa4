//! The kernels with which HIP copies and fills memory, and what their arguments say.
//!
//! Their parameters differ between releases and nothing names the layout. So a layout counts only
//! if the arguments agree with one another and with the grid, as HIP would have computed them.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use crate::sys;

/// The arguments that any layout needs, in words.
pub const WORDS: usize = 16;
const FILTER_WORDS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Copy,
    CopyRectangle,
    Fill,
    FillRectangle,
    /// It moves data in a way that we cannot read, such as between images.
    Other,
}

#[derive(Clone, Copy)]
pub struct Blit {
    kind: Kind,
    /// How many words of arguments may be read.
    pub words: usize,
}

/// Each address lies in the buffer that it stands for.
#[derive(Debug, PartialEq, Eq)]
pub struct Moved {
    /// `None` for a fill.
    pub source: Option<u64>,
    pub destination: u64,
    pub bytes: u64,
}

/// The loaded ones, by kernel object.
pub struct Blits {
    /// A bit for each, by hash, so that nearly every other kernel is told apart with no lock.
    filter: [AtomicU64; FILTER_WORDS],
    known: Mutex<HashMap<u64, Blit>>,
}

impl Default for Blits {
    fn default() -> Self {
        Self {
            filter: [const { AtomicU64::new(0) }; FILTER_WORDS],
            known: Mutex::default(),
        }
    }
}

impl Blits {
    /// Call for every kernel, since it may have the address of one that was unloaded.
    pub fn loaded(&self, kernel_object: u64, symbol: &[u8], argument_bytes: u32) {
        let name = symbol.split(|&byte| byte == b'.' || byte == 0).next();
        let kind = match name.and_then(|name| name.strip_prefix(b"__amd_rocclr_")) {
            Some(b"copyBuffer") => Kind::Copy,
            Some(b"copyBufferRect" | b"copyBufferRectAligned") => Kind::CopyRectangle,
            Some(b"fillBufferAligned") => Kind::Fill,
            Some(b"fillBufferAligned2D") => Kind::FillRectangle,
            Some(name) if name.starts_with(b"copy") || name.starts_with(b"fill") => Kind::Other,
            _ => {
                sys::lock(&self.known).remove(&kernel_object);
                return;
            }
        };
        let words = WORDS.min((argument_bytes as usize).div_ceil(8));
        sys::lock(&self.known).insert(kernel_object, Blit { kind, words });
        let (word, bit) = self.place(kernel_object);
        word.fetch_or(bit, Release);
    }

    #[inline]
    pub fn may_have(&self, kernel_object: u64) -> bool {
        let (word, bit) = self.place(kernel_object);
        word.load(Acquire) & bit != 0
    }

    #[inline]
    pub fn find(&self, kernel_object: u64) -> Option<Blit> {
        self.may_have(kernel_object)
            .then(|| sys::lock(&self.known).get(&kernel_object).copied())?
    }

    #[inline]
    fn place(&self, kernel_object: u64) -> (&AtomicU64, u64) {
        let hash = kernel_object.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 52;
        (&self.filter[hash as usize / 64], 1 << (hash % 64))
    }
}

impl Blit {
    pub fn read(self, arguments: &[u64; WORDS], grid: [u32; 3]) -> Option<Moved> {
        let grid = grid.map(u64::from);
        match self.kind {
            Kind::Copy => copy_to_an_end(arguments).or_else(|| copy_of_words(arguments, grid[0])),
            Kind::CopyRectangle => copy_of_a_rectangle(arguments, grid),
            Kind::Fill => {
                fill_to_an_end(arguments, grid[0]).or_else(|| fill_of_patterns(arguments, grid[0]))
            }
            Kind::FillRectangle => fill_of_a_rectangle(arguments, grid),
            Kind::Other => None,
        }
    }
}

/// Two 32-bit arguments that share a word.
fn halves(word: u64) -> (u64, u64) {
    (word & 0xffff_ffff, word >> 32)
}

/// Whether `grid` is `count` rounded up to whole workgroups of at most `workgroup`.
fn covers(grid: u64, count: u64, workgroup: u64) -> bool {
    count > 0
        && grid
            .checked_sub(count)
            .is_some_and(|spare| spare < workgroup)
}

/// ROCm 6 and 7.
fn copy_to_an_end(&[source, destination, bytes, split, end, ..]: &[u64; WORDS]) -> Option<Moved> {
    let (remainder, unit) = halves(split);
    let agrees = matches!(unit, 4 | 16)
        && bytes % unit == remainder
        && destination.checked_add(bytes - remainder) == Some(end);
    agrees.then_some(Moved {
        source: Some(source),
        destination,
        bytes,
    })
}

/// ROCm 5. Each work-item copies four bytes, and the last copies what is left.
fn copy_of_words(
    &[source, destination, _, _, items, left, ..]: &[u64; WORDS],
    grid: u64,
) -> Option<Moved> {
    let left = halves(left).0;
    (left < 4 && covers(grid, items, 256)).then(|| Moved {
        source: Some(source),
        destination,
        bytes: (items - 1) * 4 + left,
    })
}

fn copy_of_a_rectangle(
    &[source, destination, .., x, y, z, unit]: &[u64; WORDS],
    grid: [u64; 3],
) -> Option<Moved> {
    let agrees = matches!(unit, 1 | 4 | 16)
        && grid
            .into_iter()
            .zip([x, y, z])
            .all(|(grid, count)| covers(grid, count, 256));
    let bytes = [x, y, z].into_iter().try_fold(unit, u64::checked_mul)?;
    agrees.then_some(Moved {
        source: Some(source),
        destination,
        bytes,
    })
}

/// ROCm 6 and 7.
fn fill_to_an_end(
    &[destination, pattern, shape, end, stride, ..]: &[u64; WORDS],
    grid: u64,
) -> Option<Moved> {
    let (units, unit) = halves(shape);
    let bytes = end
        .checked_sub(destination)
        .filter(|_| destination != 0 && pattern != 0)?;
    let agrees = matches!(unit, 1 | 2 | 4 | 8 | 16)
        && halves(stride).0 == grid * units
        && bytes.is_multiple_of(units * unit);
    agrees.then_some(Moved {
        source: None,
        destination,
        bytes,
    })
}

/// ROCm 5. There is a pointer for each size of unit, and all but one are null.
fn fill_of_patterns(arguments: &[u64; WORDS], grid: u64) -> Option<Moved> {
    let &[_, _, _, _, _, units, _, patterns, ..] = arguments;
    let mut pointers = [1, 2, 4, 8]
        .into_iter()
        .zip(arguments)
        .filter(|&(_, &pointer)| pointer != 0);
    let (unit, &destination) = pointers.next()?;
    let bytes = patterns.checked_mul(halves(units).0 * unit)?;
    (pointers.next().is_none() && covers(grid, patterns, 256)).then_some(Moved {
        source: None,
        destination,
        bytes,
    })
}

/// Only with a pattern of one byte, where the width means the same in any unit.
fn fill_of_a_rectangle(arguments: &[u64; WORDS], grid: [u64; 3]) -> Option<Moved> {
    let &[destination, 0, 0, 0, _, units, _, width, height, ..] = arguments else {
        return None;
    };
    let agrees = halves(units).0 == 1 && covers(grid[0], width, 16) && covers(grid[1], height, 16);
    agrees.then(|| Moved {
        source: None,
        destination,
        bytes: width * height,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bytes(symbol: &str, known: &[u64], grid: u32) -> Option<u64> {
        let (blits, mut arguments) = (Blits::default(), [0; WORDS]);
        arguments[..known.len()].copy_from_slice(known);
        blits.loaded(64, symbol.as_bytes(), 128);
        Some(blits.find(64)?.read(&arguments, [grid, 1, 1])?.bytes)
    }

    #[test]
    fn arguments_that_do_not_agree_give_no_size() {
        let copy = |arguments: &[u64], grid| bytes("__amd_rocclr_copyBuffer.kd", arguments, grid);
        assert_eq!(
            copy(&[0x1000, 0x9000, 35, 16 << 32 | 3, 0x9020], 512),
            Some(35)
        );
        assert_eq!(copy(&[0x1000, 0x9000, 35, 16 << 32 | 3, 0x9030], 512), None);
        assert_eq!(copy(&[0x1000, 0x9000, 0, 0, 9, 3], 256), Some(35));
        assert_eq!(copy(&[0x1000, 0x9000, 0, 0, 9, 3], 512), None);
        let fill =
            |arguments: &[u64], grid| bytes("__amd_rocclr_fillBufferAligned.kd", arguments, grid);
        assert_eq!(
            fill(&[0x9000, 0x100, 16 << 32 | 1, 0x9020, 256], 256),
            Some(32)
        );
        assert_eq!(fill(&[0x9000, 0x100, 16 << 32 | 1, 0x9020, 512], 256), None);
        assert_eq!(fill(&[0, 0, 0, 0x9000, 0x100, 1, 0, 4], 256), Some(32));
    }

    #[test]
    fn another_kernel_takes_over_the_address() {
        let blits = Blits::default();
        blits.loaded(64, b"__amd_rocclr_copyImage.kd", 128);
        assert!(blits.find(64).is_some());
        blits.loaded(64, b"copyBuffer.kd", 128);
        assert!(blits.find(64).is_none());
    }
}
