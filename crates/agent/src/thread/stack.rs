//! Ties a call stack to the call or the work that it led to.

use wavetap_wire::message::CallStack;
use wavetap_wire::{Lost, Sources};

use super::Thread;
use crate::api::Function;
use crate::process;

impl Thread {
    /// The id of the thread's call stack, or 0 if stacks are not wanted or this one was lost.
    /// Inside a hooked call it is taken only once.
    #[inline(always)]
    pub fn stack(&self) -> u32 {
        if !self.records(Sources::STACKS) {
            return 0;
        }
        if !self.outer.is_open() || self.outer.stack.get() == 0 {
            self.outer.stack.set(self.take_stack());
        }
        self.outer.stack.get()
    }

    /// Takes the stack at the start of an outermost call, where it is shortest. The message comes
    /// before the call's own, so a wait that never ends has its stack too.
    #[inline(never)]
    pub(super) fn note_stack(&self, function: &Function, correlation: u64, recorded: bool) {
        if !recorded && (function.waits || !self.records(Sources::GPU_WORK)) {
            return;
        }
        let stack = self.stack().into();
        if recorded && stack != 0 {
            let message = CallStack { correlation, stack };
            self.write(&self.encode::<_, 3>(&message), Some(Lost::Stacks));
        }
    }

    #[inline(never)]
    fn take_stack(&self) -> u32 {
        let take = || {
            self.with_link(Some(Lost::Stacks), |session, _| {
                let id = session.stacks.as_ref()?.capture(session);
                if id.is_none() {
                    session.lose(Lost::Stacks, 1);
                }
                id
            })
        };
        process::guarded(take).flatten().flatten().unwrap_or(0)
    }
}
