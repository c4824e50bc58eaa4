//! Moves a record from one trace into another, which has its own ids and its own clock.

use crate::model::*;

/// What each thing of the old trace is in the new one.
pub trait Rebase {
    fn process(&mut self, key: ProcessKey) -> ProcessKey;
    fn function(&mut self, id: FunctionId) -> FunctionId;
    fn frame(&mut self, id: u32) -> u32;
    /// A process or thread id.
    fn task(&mut self, id: u32) -> u32;
    fn time(&self, time: u64) -> u64;
}

impl Record {
    /// Ids that count within a process stay as they are.
    pub fn rebase(&mut self, to: &mut impl Rebase) {
        match self {
            Self::Recording(recording) => recording.start = to.time(recording.start),
            Self::End(end) => end.time = to.time(end.time),
            Self::Function(function) => function.id = to.function(function.id),
            Self::Frame(frame) => frame.id = to.frame(frame.id),
            Self::Stack(stack) => {
                stack.process = to.process(stack.process);
                stack.frames.iter_mut().for_each(|id| *id = to.frame(*id));
            }
            Self::Process(process) => {
                process.key = to.process(process.key);
                process.pid = to.task(process.pid);
                process.start = to.time(process.start);
            }
            Self::Thread(thread) => {
                thread.process = to.process(thread.process);
                thread.tid = to.task(thread.tid);
            }
            Self::Agent(Agent { process, .. })
            | Self::Kernel(Kernel { process, .. })
            | Self::Label(Label { process, .. })
            | Self::Loss(Loss { process, .. }) => *process = to.process(*process),
            Self::CodeObject(CodeObject { process, time, .. })
            | Self::Unload(Unload { process, time, .. }) => {
                (*process, *time) = (to.process(*process), to.time(*time));
            }
            Self::ProbedKernel(kernel) => kernel.process = to.process(kernel.process),
            Self::ProbeResult(result) => {
                (result.process, result.time) = (to.process(result.process), to.time(result.time))
            }
            Self::Note(note) => note.process = note.process.map(|key| to.process(key)),
            Self::Call(call) | Self::CallWithValues(call, _) | Self::Span(Span { call, .. }) => {
                call.process = to.process(call.process);
                call.tid = to.task(call.tid);
                call.function = to.function(call.function);
                (call.start, call.end) = (to.time(call.start), to.time(call.end));
            }
            Self::Allocation(allocation) => {
                allocation.origin.rebase(to);
                allocation.end = to.time(allocation.end);
            }
            Self::Dispatch(Dispatch { origin, timing, .. })
            | Self::Copy(MemoryCopy { origin, timing, .. }) => {
                origin.rebase(to);
                if let Timing::Timed { start, end } = timing {
                    (*start, *end) = (to.time(*start), to.time(*end));
                }
            }
        }
    }
}

impl Origin {
    fn rebase(&mut self, to: &mut impl Rebase) {
        self.process = to.process(self.process);
        self.tid = to.task(self.tid);
        self.function = self.function.map(|id| to.function(id));
        // An import has 0 where it does not know.
        if self.submitted != 0 {
            self.submitted = to.time(self.submitted);
        }
    }
}
