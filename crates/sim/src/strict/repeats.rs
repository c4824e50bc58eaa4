//! Notices that a wave goes round in circles, by Brent's search for a cycle in its states.

use super::{Breach, Rule};
use crate::code::Position;
use crate::wave::Wave;

/// How long all waves must have been stuck, in ticks of 100 MHz. Another kernel may yet free them.
pub const DEADLOCK_TICKS: u64 = 10 * 100_000_000;

const FIRST_SNAPSHOT: u32 = 16;
/// Turns end at random places, so a state is seen again only now and then. After this many turns
/// without it, the wave has moved on.
const LONGEST_CIRCLE: u32 = 4096;

#[derive(Default)]
pub struct Repeats {
    snapshot: Option<Box<Snapshot>>,
    /// The turns since the snapshot was taken or last seen.
    turns: u32,
    /// After this many, another is taken.
    patience: u32,
    repeated: bool,
}

struct Snapshot {
    position: Position,
    scalars: [u32; 256],
    digest: u64,
}

impl Repeats {
    /// `in_touch` says that the turn changed memory, or may have heard from the host.
    pub fn end_turn(&mut self, position: Position, wave: &Wave, in_touch: bool) {
        if in_touch {
            *self = Repeats::default();
            return;
        }
        self.turns += 1;
        let is_same = |before: &Snapshot| {
            before.position == position
                && before.scalars == wave.scalars
                && before.digest == wave.digest()
        };
        if self.snapshot.as_deref().is_some_and(is_same) {
            (self.turns, self.repeated) = (0, true);
        } else if self.turns > self.patience.max(FIRST_SNAPSHOT) {
            (self.patience, self.turns, self.repeated) = (self.turns.saturating_mul(2), 0, false);
            self.snapshot = Some(Box::new(Snapshot {
                position,
                scalars: wave.scalars,
                digest: wave.digest(),
            }));
        }
    }

    pub fn is_stuck(&self) -> bool {
        self.repeated && self.turns < LONGEST_CIRCLE
    }
}

pub fn deadlock() -> Breach {
    let text = format_args!(
        "for {} s every wave has only repeated itself, and none looks at the host's memory or a clock",
        DEADLOCK_TICKS / 100_000_000
    );
    *Breach::new(Rule::Deadlock, text, None)
}
