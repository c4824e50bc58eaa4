//! Instructions that move data between vector memory and LDS, past the registers.

use wavetap_isa::{Instruction, register};

use super::{Action, MemoryOp, Request, Shared};
use crate::fault::FaultKind;
use crate::lanes::Lanes;
use crate::op::{Next, Rare};
use crate::wave::{Allocation, Wave};

/// The place in LDS: M0, plus the instruction's offset, plus a slot for each lane.
#[derive(Clone, Copy)]
pub struct Target {
    offset: i32,
    /// All the LDS that a compute unit has.
    capacity: u32,
}

struct Direct {
    memory: MemoryOp,
    target: Target,
}

pub fn lower(
    instruction: &Instruction,
    allocation: Allocation,
) -> Result<Box<dyn Rare>, FaultKind> {
    Ok(Box::new(Direct {
        memory: super::lower(instruction, allocation)?,
        target: Target::of(instruction),
    }))
}

impl Target {
    pub fn of(instruction: &Instruction) -> Target {
        Target {
            offset: instruction.offset(),
            capacity: instruction.target().lds_bytes(),
        }
    }

    /// A byte or a half takes a dword's slot, and three dwords take the slot of four.
    pub(super) fn serve(
        self,
        action: Action,
        bytes: u32,
        wave: &Wave,
        shared: &mut Shared,
        rows: &mut [Lanes],
    ) -> Result<(), FaultKind> {
        let start = wave.scalar(register::M0) & 0x3ffff;
        // Hardware drops what lies outside LDS, and compilers use that to switch a load off.
        if start >= self.capacity {
            return Ok(());
        }
        let (start, bytes) = (start.wrapping_add_signed(self.offset), bytes.max(4));
        let mut address = [Lanes::ZERO; 2];
        address[0].set_each(|lane| start.wrapping_add(lane as u32 * bytes.next_power_of_two()));
        shared.serve_rare(Request { action, bytes }, &address, 0, wave.exec(), rows)
    }
}

impl Rare for Direct {
    fn run(&self, wave: &mut Wave, shared: &mut Shared) -> Result<Next, FaultKind> {
        let Direct { memory, target } = self;
        let (Request { action, bytes }, mut rows) = (memory.request, [Lanes::ZERO; 4]);
        if matches!(action, Action::Store) {
            target.serve(Action::Load, bytes, wave, shared, &mut rows)?;
        }
        memory.access(
            memory.offset,
            wave,
            shared,
            &mut [Lanes::ZERO; 2],
            &mut rows,
        )?;
        if matches!(action, Action::Load) {
            memory.element.extract(&mut rows[0]);
            target.serve(Action::Store, bytes, wave, shared, &mut rows)?;
        }
        Ok(Next::Following)
    }
}
