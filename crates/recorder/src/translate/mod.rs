//! Turns one process's messages into a trace's records. It does no I/O, and trusts no message.

mod catalogue;
mod code_objects;
mod memory;
mod names;
mod signature;
mod spans;
#[cfg(test)]
mod tests;

use foldhash::HashMap;
use wavetap_trace::{self as trace, AgentKind, Origin, ProcessKey, Record, Shape, Timing};
use wavetap_wire::Corrupt;
use wavetap_wire::message::{self, Body, Completion, Header, InnerCall, Message, Transfer, Work};

use self::catalogue::Catalogue;
use self::names::Names;
pub use self::signature::parameters;
use self::spans::Spans;
use crate::output::{Output, Sink};
use crate::probes::Prober;
use crate::stacks::Stacks;
use crate::timeline::Timeline;

/// The most dispatches and copies that can await their end. Beyond it they are reported as untimed.
const IN_FLIGHT_LIMIT: usize = 1 << 20;
/// A GPU time this long before its submission is left over from an earlier use of the signal.
const CLOCK_ERROR: u64 = 1_000_000;
const NOTES_LIMIT: usize = 100;
/// No function has more values than this.
const VALUES_LIMIT: usize = 256;
/// Calls go to the sink in runs of at most this many, which stay in the processor's first cache.
const RUN_CALLS: usize = 128;

/// How to bring a process's times onto the trace's clock.
#[derive(Clone, Copy)]
pub struct Clocks<'a> {
    /// `None` if stamps are nanoseconds already.
    pub timeline: Option<&'a Timeline>,
    /// What to add to such stamps, and to the GPU driver's times, for time namespaces.
    pub stamp_offset: i64,
    pub driver_offset: i64,
    /// Nothing that has been reported can have happened later than this.
    pub latest: u64,
}

impl Clocks<'_> {
    #[inline]
    fn time(&self, stamp: u64) -> u64 {
        self.timeline
            .map_or(stamp.saturating_add_signed(self.stamp_offset), |timeline| {
                timeline.time(stamp)
            })
    }
}

#[derive(Clone, Copy)]
enum Submission {
    Dispatch(message::Dispatch),
    Copy(message::EngineCopy),
    KernelCopy(message::KernelCopy),
}

#[derive(Clone, Copy)]
enum Outcome {
    Finished(Completion),
    Refused,
    Unfinished,
}

pub struct Translator {
    key: ProcessKey,
    catalogue: Catalogue,
    /// A submission and its outcome come through different rings, so either can be seen first.
    submitted: HashMap<u64, (Header, Submission)>,
    ended: HashMap<u64, Outcome>,
    spans: Spans,
    names: Names,
    pub prober: Prober,
    stacks: Stacks,
    notes: usize,
}

impl Translator {
    pub fn new(key: ProcessKey) -> Self {
        Self {
            key,
            catalogue: Catalogue::new(key),
            submitted: HashMap::default(),
            ended: HashMap::default(),
            spans: Spans::default(),
            names: Names::default(),
            prober: Prober::default(),
            stacks: Stacks::default(),
            notes: 0,
        }
    }

    /// Whether the process has started a GPU runtime.
    pub fn has_agents(&self) -> bool {
        self.catalogue.has_agents()
    }

    /// Gives the id of the last call among the messages.
    pub fn translate<S: Sink>(
        &mut self,
        words: &[u64],
        clocks: Clocks<'_>,
        out: &mut Output<S>,
    ) -> Result<Option<u64>, Corrupt> {
        let mut run = Vec::new();
        let outcome = self.translate_in_runs(words, &mut run, clocks, out);
        out.write_calls(&mut run);
        outcome
    }

    /// Leaves the last calls in `run`.
    fn translate_in_runs<S: Sink>(
        &mut self,
        mut words: &[u64],
        run: &mut Vec<trace::Call>,
        clocks: Clocks<'_>,
        out: &mut Output<S>,
    ) -> Result<Option<u64>, Corrupt> {
        let mut last_call = None;
        while let Some(message) = Message::next(&mut words)? {
            let inner = match message.header.kind() {
                message::Call::KIND => InnerCall {
                    call: message.body()?,
                    ancestor: 0,
                },
                InnerCall::KIND => message.body()?,
                kind => {
                    out.write_calls(run);
                    if kind == message::CallWithValues::KIND {
                        last_call = Some(self.call_with_values(message, clocks, out)?);
                    } else {
                        self.rarer(message, clocks, out)?;
                    }
                    continue;
                }
            };
            if run.len() == RUN_CALLS {
                out.write_calls(run);
            }
            // Moving a finished call into the list would stall on its narrow fields.
            let place = run.push_mut(trace::Call::default());
            let Some(call) = self.call(message.header, inner, clocks, out) else {
                run.pop();
                return Err(Corrupt);
            };
            *place = call;
            last_call = Some(inner.call.correlation);
        }
        Ok(last_call)
    }

    /// Gives the call's id.
    #[inline(never)]
    fn call_with_values<S: Sink>(
        &mut self,
        message: Message<'_>,
        clocks: Clocks<'_>,
        out: &mut Output<S>,
    ) -> Result<u64, Corrupt> {
        let (message::CallWithValues { inner }, values) = message.body_and_values()?;
        let mut values = checked(values)?;
        let call = self
            .call(message.header, inner, clocks, out)
            .ok_or(Corrupt)?;
        if let Some(size) = out.sizes.get(&call.function) {
            size.add_value(&mut values);
        }
        out.write(&Record::CallWithValues(call, values));
        Ok(call.correlation)
    }

    /// Reports a call that had not returned at `end`.
    pub fn unfinished_call<S: Sink>(
        &mut self,
        header: Header,
        inner: InnerCall,
        end: u64,
        clocks: Clocks<'_>,
        out: &mut Output<S>,
    ) {
        if let Some(call) = self.call(header, inner, clocks, out) {
            out.write(&Record::Call(trace::Call {
                end: end.max(call.start),
                unfinished: true,
                ..call
            }));
        }
    }

    /// Reports the work and the spans that had not ended at `end`. It forgets none of them, since a
    /// recording goes on after a snapshot.
    pub fn report_unfinished<S: Sink>(
        &mut self,
        end: u64,
        clocks: Clocks<'_>,
        out: &mut Output<S>,
    ) {
        let mut left = Vec::from_iter(self.submitted.iter().map(|(&id, &work)| (id, work)));
        left.sort_unstable_by_key(|&(id, _)| id);
        for (_, (header, submission)) in left {
            self.report(header, submission, Outcome::Unfinished, clocks, out);
        }
        self.spans.report_unfinished(end, out);
    }

    pub fn finish<S: Sink>(&mut self, out: &mut Output<S>) {
        self.prober.finish(self.key, out);
        self.names.finish(self.key, &self.catalogue, out);
    }

    /// `None` if the function is not defined.
    #[inline(always)]
    fn call<S: Sink>(
        &mut self,
        header: Header,
        InnerCall { call, ancestor }: InnerCall,
        clocks: Clocks<'_>,
        out: &mut Output<S>,
    ) -> Option<trace::Call> {
        let start = clocks.time(call.start);
        Some(trace::Call {
            process: self.key,
            tid: header.tid(),
            function: self.catalogue.function(header.function(), out)?,
            correlation: call.correlation,
            ancestor,
            start,
            end: clocks.time(call.end).max(start),
            unfinished: false,
            stack: if ancestor == 0 {
                self.stacks.of(header.tid(), call.correlation)
            } else {
                0
            },
        })
    }

    fn start_span<S: Sink>(
        &mut self,
        message: Message<'_>,
        clocks: Clocks<'_>,
        out: &mut Output<S>,
    ) -> Result<(), Corrupt> {
        let (start, rest) = message.body_and_values::<message::SpanStart>()?;
        let (values, name) = rest
            .split_at_checked(start.values as usize)
            .ok_or(Corrupt)?;
        let call = message::Call {
            correlation: start.correlation,
            start: start.stamp,
            end: start.stamp,
        };
        let span = trace::Span {
            call: self
                .call(
                    message.header,
                    InnerCall {
                        call,
                        ancestor: start.ancestor,
                    },
                    clocks,
                    out,
                )
                .ok_or(Corrupt)?,
            name: String::from_utf8_lossy(message::text(name)).into_owned(),
            shape: match start.shape {
                shape if shape == message::Shape::Nested as u32 => Shape::Nested,
                shape if shape == message::Shape::Instant as u32 => Shape::Instant,
                _ => Shape::Free,
            },
            values: checked(values)?,
        };
        match span.shape {
            Shape::Instant => out.write(&Record::Span(span)),
            Shape::Nested | Shape::Free => self.spans.start(span, out),
        }
        Ok(())
    }

    fn rarer<S: Sink>(
        &mut self,
        message: Message<'_>,
        clocks: Clocks<'_>,
        out: &mut Output<S>,
    ) -> Result<(), Corrupt> {
        let lossy = |text| String::from_utf8_lossy(text).into_owned();
        match message.header.kind() {
            message::Dispatch::KIND => self.submit(
                message.header,
                Submission::Dispatch(message.body()?),
                clocks,
                out,
            ),
            message::MemoryCopy::KIND => {
                let message::MemoryCopy {
                    work,
                    source,
                    destination,
                    bytes,
                } = message.body()?;
                let transfer = Transfer {
                    source,
                    destination,
                    bytes,
                    is_fill: 0,
                };
                let copy = Submission::Copy(message::EngineCopy { work, transfer });
                self.submit(message.header, copy, clocks, out);
            }
            message::EngineCopy::KIND => self.submit(
                message.header,
                Submission::Copy(message.body()?),
                clocks,
                out,
            ),
            message::KernelCopy::KIND => self.submit(
                message.header,
                Submission::KernelCopy(message.body()?),
                clocks,
                out,
            ),
            message::HostCopy::KIND => {
                let copy: message::HostCopy = message.body()?;
                let origin = self.origin(message.header, copy.work, clocks, out);
                let timing = Timing::Timed {
                    start: origin.submitted,
                    end: clocks.time(copy.end).max(origin.submitted),
                };
                out.write(&memory::copy(
                    &self.catalogue,
                    origin,
                    timing,
                    copy.transfer,
                    0,
                ));
            }
            message::Allocation::KIND => {
                let allocation: message::Allocation = message.body()?;
                let origin = self.origin(message.header, allocation.work, clocks, out);
                out.write(&memory::allocation(
                    &mut self.catalogue,
                    origin,
                    clocks.time(allocation.end),
                    allocation,
                ));
            }
            Completion::KIND => {
                let completion: Completion = message.body()?;
                self.end(completion.id, Outcome::Finished(completion), clocks, out);
            }
            message::Refusal::KIND => self.end(
                message.body::<message::Refusal>()?.id,
                Outcome::Refused,
                clocks,
                out,
            ),
            message::SpanStart::KIND => self.start_span(message, clocks, out)?,
            message::SpanEnd::KIND => {
                let end: message::SpanEnd = message.body()?;
                self.spans.end(end.correlation, clocks.time(end.stamp), out);
            }
            message::ProbeQuestion::KIND => {
                let question: message::ProbeQuestion = message.body()?;
                let guest = self.catalogue.guest(question.kernel_object);
                self.prober.ask(self.key, question, guest, out)?;
            }
            message::Part::KIND => {
                let (part, bytes) = message.body_and_bytes()?;
                let code_object = |address| self.catalogue.guest(address).code_object;
                self.prober.receive(part, bytes, code_object, out)?;
            }
            message::Probing::KIND => self.prober.launched(message.body()?)?,
            message::RangeName::KIND => self.names.range(message)?,
            message::Name::KIND => self
                .names
                .name(message, self.key, &mut self.catalogue, out)?,
            message::Thread::KIND => {
                let (thread, name) = message.body_and_text::<message::Thread>()?;
                let name = lossy(&name[..name.len().min(16)]);
                out.write(&Record::Thread(trace::Thread {
                    process: self.key,
                    tid: thread.tid as u32,
                    name,
                }));
            }
            message::Note::KIND if self.notes < NOTES_LIMIT => {
                self.notes += 1;
                out.note(
                    Some(self.key),
                    lossy(message.body_and_text::<message::Note>()?.1),
                );
            }
            message::Note::KIND => {}
            kind if Stacks::KINDS.contains(&kind) => {
                self.stacks.add(self.key, message, &out.naming)?
            }
            _ => self.catalogue.define(message, clocks, out)?,
        }
        Ok(())
    }

    fn submit<S: Sink>(
        &mut self,
        header: Header,
        submission: Submission,
        clocks: Clocks<'_>,
        out: &mut Output<S>,
    ) {
        let id = submission.work().id;
        if let Submission::Dispatch(message::Dispatch {
            work,
            kernel_object,
            ..
        }) = submission
            && let Some(place) = self.catalogue.openmp_place(kernel_object, work.stamp)
        {
            // The id is that of the target construct, which learns only now where it is.
            self.spans.rename(work.correlation, place);
        }
        self.names.submitted(header.tid(), id);
        let no_room = (self.submitted.len() >= IN_FLIGHT_LIMIT)
            .then(|| Outcome::Finished(Completion::default()));
        match self.ended.remove(&id).or(no_room) {
            Some(outcome) => self.report(header, submission, outcome, clocks, out),
            None => _ = self.submitted.insert(id, (header, submission)),
        }
    }

    fn end<S: Sink>(&mut self, id: u64, outcome: Outcome, clocks: Clocks<'_>, out: &mut Output<S>) {
        match self.submitted.remove(&id) {
            Some((header, submission)) => self.report(header, submission, outcome, clocks, out),
            None if self.ended.len() < IN_FLIGHT_LIMIT => _ = self.ended.insert(id, outcome),
            None => {}
        }
    }

    fn origin<S: Sink>(
        &mut self,
        header: Header,
        work: Work,
        clocks: Clocks<'_>,
        out: &mut Output<S>,
    ) -> Origin {
        let graph = self.catalogue.graph(work);
        Origin {
            process: self.key,
            tid: header.tid(),
            correlation: work.correlation,
            function: self.catalogue.function(header.function(), out),
            stream: self.catalogue.stream(work, header.tid()),
            submitted: clocks.time(work.stamp),
            span: work.span,
            graph,
            node: if graph == 0 { 0 } else { work.ordinal as u32 },
            stack: work.stack as u32,
        }
    }

    fn report<S: Sink>(
        &mut self,
        header: Header,
        submission: Submission,
        outcome: Outcome,
        clocks: Clocks<'_>,
        out: &mut Output<S>,
    ) {
        let work = submission.work();
        let range = match outcome {
            Outcome::Unfinished => self.names.peek(work.id),
            _ => self.names.take(work.id),
        };
        let submitted = clocks.time(work.stamp);
        let (timing, agent) = match outcome {
            Outcome::Refused => return,
            Outcome::Unfinished => (Timing::Unfinished, 0),
            Outcome::Finished(done) => {
                let [start, end] = [done.start, done.end]
                    .map(|time| time.saturating_add_signed(clocks.driver_offset));
                let usable = done.start != 0
                    && start <= end
                    && end <= clocks.latest
                    && start.saturating_add(CLOCK_ERROR) >= submitted;
                (
                    if usable {
                        Timing::Timed { start, end }
                    } else {
                        Timing::Untimed
                    },
                    done.agent,
                )
            }
        };
        let origin = self.origin(header, work, clocks, out);
        if let Submission::KernelCopy(copy) = submission {
            out.write(&memory::copy(
                &self.catalogue,
                origin,
                timing,
                copy.transfer,
                work.id,
            ));
        }
        let record = match submission {
            Submission::KernelCopy(message::KernelCopy { as_kernel: 0, .. }) => return,
            Submission::Dispatch(dispatch)
            | Submission::KernelCopy(message::KernelCopy { dispatch, .. }) => {
                let (kernel, owner) =
                    self.catalogue
                        .kernel(dispatch.kernel_object, work.stamp, out);
                let kernel = range.map_or(kernel, |name| {
                    self.names.kernel(kernel, name, &mut self.catalogue, out)
                });
                let dispatch = trace::Dispatch {
                    origin,
                    timing,
                    id: work.id,
                    kernel,
                    agent: self
                        .catalogue
                        .agent(owner.unwrap_or(agent), AgentKind::Gpu)
                        .0,
                    queue: self.catalogue.queue(dispatch.queue),
                    grid: dispatch.grid,
                    workgroup: dispatch.workgroup,
                    lds: dispatch.lds,
                    scratch: dispatch.scratch,
                    probed: false,
                };
                return self.prober.write(dispatch, out);
            }
            Submission::Copy(copy) => {
                memory::copy(&self.catalogue, origin, timing, copy.transfer, 0)
            }
        };
        out.write(&record);
    }
}

fn checked(values: &[u64]) -> Result<Vec<u64>, Corrupt> {
    (values.len() <= VALUES_LIMIT)
        .then(|| values.to_vec())
        .ok_or(Corrupt)
}

impl Submission {
    fn work(&self) -> Work {
        match self {
            Self::Dispatch(dispatch) => dispatch.work,
            Self::Copy(copy) => copy.work,
            Self::KernelCopy(copy) => copy.dispatch.work,
        }
    }
}
