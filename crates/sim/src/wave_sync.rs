//! Global wave sync (GWS): the barriers on which the workgroups of a cooperative launch meet.

use std::sync::Mutex;

use wavetap_isa::{Field, Instruction, Operand, register};

use crate::code::lock;
use crate::device::Device;
use crate::fault::FaultKind;
use crate::wave::{Allocation, Wave};

const BARRIERS: usize = 64;

/// The barriers of one queue. They outlive a dispatch: one kernel sets them up for the next.
pub struct WaveSync(Mutex<[Barrier; BARRIERS]>);

#[derive(Clone, Copy, Default)]
struct Barrier {
    /// How many more waves will wait before one opens it.
    to_wait: u32,
    openings: u64,
}

impl Default for WaveSync {
    fn default() -> WaveSync {
        WaveSync(Mutex::new([Barrier::default(); BARRIERS]))
    }
}

/// `ds_gws_init` or `ds_gws_barrier`.
pub struct WaveSyncOp {
    arrives: bool,
    /// The vector register that holds the number of waves, less one.
    count: usize,
    offset: u32,
}

impl WaveSyncOp {
    /// `None` if the instruction is not one of these.
    pub fn lower(
        instruction: &Instruction,
        allocation: Allocation,
    ) -> Result<Option<WaveSyncOp>, FaultKind> {
        let arrives = match instruction.name() {
            "ds_gws_init" => false,
            "ds_gws_barrier" => true,
            _ => return Ok(None),
        };
        let count = instruction.operand(Field::Address).unwrap_or(Operand::Off);
        Ok(Some(WaveSyncOp {
            arrives,
            count: allocation.vector(count)?,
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
        let count = wave.vectors[self.count][wave.exec().trailing_zeros() as usize % 64];
        match wave.awaited_opening {
            Some(opening) if opening > barrier.openings => {}
            Some(_) => wave.awaited_opening = None,
            None if self.arrives && barrier.to_wait > 0 => {
                barrier.to_wait -= 1;
                wave.awaited_opening = Some(barrier.openings + 1);
            }
            None => {
                barrier.to_wait = count;
                barrier.openings += u64::from(self.arrives);
            }
        }
        Ok(wave.awaited_opening.is_some())
    }
}
