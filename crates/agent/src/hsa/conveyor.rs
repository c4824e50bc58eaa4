//! Brings spare signals to the threads that launch, and takes their flights back to the collector.
//!
//! It is a ring of cells. The collector stocks each with a signal. A thread claims the next, and
//! leaves its flight in the same cell. That is one atomic instruction and one place in memory, which
//! is known in time to fetch it. A queue for each direction would take two of each.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Mutex, MutexGuard};

use crate::sys;

/// How many cells ahead a thread fetches.
const AHEAD: usize = 3;

/// Carries `S` out, and `F` back. Positions never wrap, and `collected <= claimed <= stocked`.
pub struct Conveyor<S, F, const CELLS: usize> {
    cells: Box<[Cell<S, F>]>,
    stocked: AtomicUsize,
    claimed: AtomicUsize,
    collected: AtomicUsize,
    keeper: Mutex<()>,
}

struct Cell<S, F> {
    /// Its claimant is done with it.
    is_back: AtomicBool,
    load: UnsafeCell<Load<S, F>>,
}

#[derive(Clone, Copy)]
enum Load<S, F> {
    Nothing,
    Out(S),
    Back(F),
}

/// The right to stock and to collect.
pub struct Keeper<'a, S, F, const CELLS: usize> {
    conveyor: &'a Conveyor<S, F, CELLS>,
    _guard: MutexGuard<'a, ()>,
}

// SAFETY: a cell's load is its one claimant's from the claim until `is_back`, and otherwise the keeper's.
unsafe impl<S: Send, F: Send, const CELLS: usize> Sync for Conveyor<S, F, CELLS> {}

impl<S, F, const CELLS: usize> Default for Conveyor<S, F, CELLS> {
    fn default() -> Self {
        let cell = |_| Cell {
            is_back: false.into(),
            load: Load::Nothing.into(),
        };
        Self {
            cells: (0..CELLS).map(cell).collect(),
            stocked: 0.into(),
            claimed: 0.into(),
            collected: 0.into(),
            keeper: Mutex::default(),
        }
    }
}

impl<S: Copy, F: Copy, const CELLS: usize> Conveyor<S, F, CELLS> {
    /// Gives the next item to `exchange`, and sends back what that returns. Says whether there was one.
    #[inline(always)]
    pub fn exchange(&self, exchange: impl FnOnce(S) -> Option<F>) -> bool {
        let next = |at| (at < self.stocked.load(Acquire)).then_some(at + 1);
        let Ok(position) = self.claimed.fetch_update(AcqRel, Acquire, next) else {
            return false;
        };
        let ahead = std::ptr::from_ref(self.cell(position + AHEAD)) as usize;
        sys::prefetch_to_write(ahead);
        sys::prefetch_to_write(ahead + 64);
        let cell = self.cell(position);
        // SAFETY: the claim makes the load ours, and came after its stocking.
        let load = unsafe { &mut *cell.load.get() };
        if let Load::Out(item) = *load {
            *load = exchange(item).map_or(Load::Nothing, Load::Back);
        }
        cell.is_back.store(true, Release);
        true
    }

    /// Whether every claimed cell has been collected.
    pub fn is_idle(&self) -> bool {
        self.collected.load(SeqCst) == self.claimed.load(SeqCst)
    }

    /// How many items wait for a claim.
    pub fn stock(&self) -> usize {
        (self.stocked.load(Acquire)).saturating_sub(self.claimed.load(Acquire))
    }

    pub fn keeper(&self) -> Keeper<'_, S, F, CELLS> {
        Keeper {
            conveyor: self,
            _guard: sys::lock(&self.keeper),
        }
    }

    #[inline(always)]
    fn cell(&self, position: usize) -> &Cell<S, F> {
        &self.cells[position % CELLS]
    }
}

impl<S: Copy, F: Copy, const CELLS: usize> Keeper<'_, S, F, CELLS> {
    /// Gives the item back if there is no room.
    #[inline]
    pub fn offer(&mut self, item: S) -> Result<(), S> {
        let conveyor = self.conveyor;
        let position = conveyor.stocked.load(Relaxed);
        if position - conveyor.collected.load(Relaxed) == CELLS {
            return Err(item);
        }
        let cell = conveyor.cell(position);
        cell.is_back.store(false, Relaxed);
        // SAFETY: the cell has been collected, and cannot be claimed before the store below.
        unsafe { *cell.load.get() = Load::Out(item) };
        conveyor.stocked.store(position + 1, Release);
        Ok(())
    }

    /// Takes all that has come back, in order. A thread that is stopped in an exchange holds up no other's.
    pub fn collect(&mut self, mut take: impl FnMut(F)) {
        let conveyor = self.conveyor;
        let first = conveyor.collected.load(Relaxed);
        let mut collected = first;
        for position in first..conveyor.claimed.load(Acquire) {
            let cell = conveyor.cell(position);
            if !cell.is_back.load(Acquire) {
                continue;
            }
            // SAFETY: its claimant is done with it.
            let load = unsafe { &mut *cell.load.get() };
            if let Load::Back(item) = std::mem::replace(load, Load::Nothing) {
                take(item);
            }
            collected += usize::from(position == collected);
        }
        conveyor.collected.store(collected, Release);
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use super::*;

    #[test]
    fn an_unfinished_exchange_holds_up_only_its_own_cell() {
        let conveyor = Conveyor::<u32, u32, 4>::default();
        let collect = || {
            let mut back = Vec::new();
            conveyor.keeper().collect(|item| back.push(item));
            back
        };
        assert!(!conveyor.exchange(Some));
        let offers = [1, 2, 3, 4, 5].map(|item| conveyor.keeper().offer(item));
        assert_eq!(offers, [Ok(()), Ok(()), Ok(()), Ok(()), Err(5)]);
        assert!(conveyor.exchange(|first| {
            assert!(conveyor.exchange(|second| Some(10 * second)));
            assert!(conveyor.exchange(|_| None));
            assert_eq!(collect(), [20]);
            assert_eq!(conveyor.keeper().offer(5), Err(5));
            assert!(!conveyor.is_idle());
            Some(10 * first)
        }));
        assert_eq!(collect(), [10]);
        assert_eq!((conveyor.is_idle(), conveyor.stock()), (true, 1));
        assert_eq!(conveyor.keeper().offer(5), Ok(()));
    }

    #[test]
    fn each_item_goes_to_one_thread_and_comes_back_once() {
        const ITEMS: u32 = 20_000;
        let conveyor = Conveyor::<u32, [u32; 9], 256>::default();
        let deadline = Instant::now() + Duration::from_secs(60);
        let (is_over, mut back, mut next) = (AtomicBool::new(false), Vec::new(), 0);
        std::thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| {
                    while !is_over.load(Relaxed) {
                        if !conveyor.exchange(|item| Some([item; 9])) {
                            std::thread::yield_now();
                        }
                    }
                });
            }
            while back.len() < ITEMS as usize && Instant::now() < deadline {
                let mut keeper = conveyor.keeper();
                while next < ITEMS && keeper.offer(next).is_ok() {
                    next += 1;
                }
                keeper.collect(|items| back.push(items));
                std::thread::yield_now();
            }
            is_over.store(true, Relaxed);
        });
        back.sort_unstable();
        assert!(back.into_iter().eq((0..ITEMS).map(|item| [item; 9])));
    }
}
