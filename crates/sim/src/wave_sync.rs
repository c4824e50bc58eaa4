//! Global wave sync (GWS): the barriers on which the workgroups of a cooperative launch meet.
//!
//! Each can serve as a semaphore instead.

use std::sync::Mutex;

use wavetap_isa::{Field, Instruction, register};

use crate::code::lock;
use crate::device::Device;
use crate::fault::FaultKind;
use crate::wave::{Allocation, Wave};

const BARRIERS: usize = 64;

/// The barriers of one queue. They outlive a dispatch: one kernel sets them up for the next.
pub struct WaveSync(Mutex<[Barrier; BARRIERS]>);

#[derive(Clone, Copy, Default)]
struct Barrier {
    /// How many more waves will wait before one opens it. As a semaphore, how many may pass.
    to_wait: u32,
    openings: u64,
}

impl Default for WaveSync {
    fn default() -> WaveSync {
        WaveSync(Mutex::new([Barrier::default(); BARRIERS]))
    }
}

pub struct WaveSyncOp {
    action: Action,
    /// The vector register that holds a count: for a barrier, the number of waves less one.
    count: Option<usize>,
    offset: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Action {
    Set,
    Arrive,
    Acquire,
    /// Lets as many pass as the count says, or else one.
    Release,
    ReleaseWaiting,
}

impl WaveSyncOp {
    /// `None` if the instruction is not one of these.
    pub fn lower(
        instruction: &Instruction,
        allocation: Allocation,
    ) -> Result<Option<WaveSyncOp>, FaultKind> {
        let action = match instruction.name() {
            "ds_gws_init" => Action::Set,
            "ds_gws_barrier" => Action::Arrive,
            "ds_gws_sema_p" => Action::Acquire,
            "ds_gws_sema_v" | "ds_gws_sema_br" => Action::Release,
            "ds_gws_sema_release_all" => Action::ReleaseWaiting,
            _ => return Ok(None),
        };
        let count = instruction.operand(Field::Address);
        Ok(Some(WaveSyncOp {
            action,
            count: count.map(|count| allocation.vector(count)).transpose()?,
            offset: instruction.offset() as u32,
        }))
    }

    /// Returns whether the wave has to wait, and run this instruction again.
    #[inline(never)]
    pub fn run(&self, wave: &mut Wave, device: &dyn Device) -> Result<bool, FaultKind> {
        let number = ((wave.scalar(register::M0) >> 16) + self.offset) as usize % BARRIERS;
        let mut barriers = lock(&device.wave_sync().ok_or(FaultKind::NoWaveSync)?.0);
        let barrier = &mut barriers[number];
        // The hardware ignores EXEC, except to pick the lane that it reads.
        let lane = wave.exec().trailing_zeros() as usize % 64;
        let count = self.count.map_or(1, |count| wave.vectors[count][lane]);
        match (self.action, wave.awaited_opening) {
            (_, Some(opening)) if opening <= barrier.openings => wave.awaited_opening = None,
            (Action::Acquire, _) if barrier.to_wait > 0 => {
                barrier.to_wait -= 1;
                wave.awaited_opening = None;
            }
            (_, Some(_)) => {}
            (Action::Acquire, None) => wave.awaited_opening = Some(barrier.openings + 1),
            (Action::Arrive, None) if barrier.to_wait > 0 => {
                barrier.to_wait -= 1;
                wave.awaited_opening = Some(barrier.openings + 1);
            }
            (Action::Arrive, None) => {
                barrier.to_wait = count;
                barrier.openings += 1;
            }
            (Action::Set, None) => barrier.to_wait = count,
            (Action::Release, None) => barrier.to_wait = barrier.to_wait.saturating_add(count),
            (Action::ReleaseWaiting, None) => barrier.openings += 1,
        }
        Ok(wave.awaited_opening.is_some())
    }
}
