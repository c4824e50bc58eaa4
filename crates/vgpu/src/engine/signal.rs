//! HSA signals, as the packet processor uses them.

use std::sync::atomic::Ordering;

use wavetap_chaos::Behaviour;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::Context;
use super::fault::Fault;
use crate::memory::Stray;

// Offsets in an `amd_signal_t`.
const KIND: u64 = 0;
const VALUE: u64 = 8;
const MAILBOX: u64 = 16;
const EVENT_ID: u64 = 24;
const START_TICK: u64 = 32;
const END_TICK: u64 = 40;

/// The address of an `amd_signal_t`, or 0 for no signal.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct Signal(u64);

impl Signal {
    pub fn present(self) -> Option<Signal> {
        (self.0 != 0).then_some(self)
    }

    pub fn value(self, context: &Context<'_>) -> Result<i64, Stray> {
        Ok(context
            .memory
            .long(self.field(VALUE))?
            .load(Ordering::Acquire) as i64)
    }

    /// Ends a packet: writes its start and end ticks, if any, and at once subtracts 1.
    pub fn complete(self, context: &Context<'_>, ticks: Option<[u64; 2]>) -> Result<(), Fault> {
        if context.chaos().has(Behaviour::Strict) {
            let fault = |state| Fault::Signal {
                address: self.0,
                state,
            };
            // The runtime clears the kind of a signal as it destroys it.
            if context.memory.read::<u64>(self.field(KIND))? == 0 {
                return Err(fault("has been destroyed"));
            }
            if self.value(context)? <= 0 {
                return Err(fault("is already complete"));
            }
        }
        for (field, tick) in [START_TICK, END_TICK]
            .into_iter()
            .zip(ticks.into_iter().flatten())
        {
            let field = context.memory.long(self.field(field))?;
            field.store(tick, Ordering::Relaxed);
        }
        Ok(self.change(context, |value| value.wrapping_sub(1))?)
    }

    /// Changes the value, and interrupts the host if the signal has an event.
    pub fn change(self, context: &Context<'_>, change: impl Fn(u64) -> u64) -> Result<(), Stray> {
        let memory = &context.memory;
        // These are read first, since the owner may reuse the signal as soon as it changes.
        let mailbox: u64 = memory.read(self.field(MAILBOX))?;
        let event: u32 = memory.read(self.field(EVENT_ID))?;
        memory
            .long(self.field(VALUE))?
            .update(Ordering::AcqRel, Ordering::Acquire, change);
        if mailbox != 0 {
            memory.long(mailbox)?.store(event.into(), Ordering::Release);
            context.driver.events.interrupt(event);
        }
        Ok(())
    }

    fn field(self, offset: u64) -> u64 {
        self.0.wrapping_add(offset)
    }
}
