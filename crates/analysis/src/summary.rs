//! The totals of a whole trace, kept up to date record by record.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use wavetap_trace::{
    Agent, AgentId, AgentKind, Call, Definitions, Direction, FunctionId, KernelId, MemoryOperation,
    Note, ProcessKey, Record, Timing,
};

use crate::running::Earliest;
use crate::{Named, Running, Totals};

/// Functions with ids below this are counted in an array, which keeps a call to a few nanoseconds.
pub(crate) const DENSE_FUNCTIONS: u32 = 1 << 14;
const MAX_NOTES: usize = 1000;

/// What a trace adds up to. Its size follows the number of definitions, not of events.
#[derive(Clone, Debug, Default)]
pub struct Summary {
    definitions: Definitions,
    end: Option<u64>,
    dense_calls: Vec<Totals>,
    sparse_calls: BTreeMap<FunctionId, Totals>,
    kernels: HashMap<(ProcessKey, KernelId), Totals>,
    copies: BTreeMap<Direction, Totals>,
    copies_by_kernels: BTreeMap<Direction, u64>,
    gpu_kernels: BTreeMap<(ProcessKey, AgentId), Totals>,
    graph_work: u64,
    spans: Named<FunctionId>,
    allocations: BTreeMap<MemoryOperation, Totals>,
    running: Earliest,
    /// By what was lost, and why.
    losses: BTreeMap<(String, String), u64>,
    notes: Vec<Note>,
    omitted_notes: u64,
    active: BTreeSet<ProcessKey>,
    /// The process of the last event, which is nearly always that of the next.
    last_active: Option<ProcessKey>,
}

/// The events that share a kernel name, a function name or a direction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row<K> {
    pub key: K,
    pub totals: Totals,
}

/// The records of one kind that were lost for one reason, in all processes together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lost<'a> {
    pub what: &'a str,
    pub why: &'a str,
    pub count: u64,
}

impl Summary {
    pub fn new() -> Self {
        Self::default()
    }

    #[inline(always)]
    pub fn add(&mut self, record: &Record) {
        match record.as_call() {
            Some((call, _)) => self.add_call(call),
            None => self.add_other(record),
        }
    }

    #[inline(always)]
    pub fn add_call(&mut self, call: &wavetap_trace::Call) {
        self.mark_active(call.process);
        if call.unfinished {
            self.running.add(&Record::Call(*call));
        }
        self.function_totals(call.function).add(timing_of(call), 0);
    }

    /// Adds a summary that has seen nothing but calls.
    pub(crate) fn absorb_calls(&mut self, other: Self) {
        for (id, totals) in other.called_functions() {
            self.function_totals(id).merge(totals);
        }
        self.active.extend(other.active);
        self.running.absorb(other.running);
    }

    /// Starts the totals afresh, and keeps the definitions, losses and notes.
    pub(crate) fn forget_events(&mut self) {
        let old = std::mem::take(self);
        (self.definitions, self.losses, self.notes) = (old.definitions, old.losses, old.notes);
    }

    pub fn definitions(&self) -> &Definitions {
        &self.definitions
    }

    /// When the recording ended, if it was finished.
    pub fn end(&self) -> Option<u64> {
        self.end
    }

    /// How long the recording ran, if it was finished.
    pub fn duration(&self) -> Option<u64> {
        self.end?.checked_sub(self.definitions.recording()?.start)
    }

    /// False for a trace that was cut, or is still being written.
    pub fn has_end(&self) -> bool {
        self.end.is_some()
    }

    /// The processes that have at least one event.
    pub fn active_processes(&self) -> &BTreeSet<ProcessKey> {
        &self.active
    }

    /// By name, over all processes and GPUs, the largest total first.
    pub fn kernels(&self) -> Vec<Row<String>> {
        ranked(self.kernels.iter().map(|(&(process, id), totals)| {
            (
                self.definitions.kernel_name(process, id).into_owned(),
                totals,
            )
        }))
    }

    /// By function name, the largest total first. A call's time includes the calls inside it.
    pub fn calls(&self) -> Vec<Row<String>> {
        self.calls_in(|_| true)
    }

    /// The same, for the functions of some [domains](wavetap_trace::domain).
    pub fn calls_in(&self, wanted: impl Fn(&str) -> bool) -> Vec<Row<String>> {
        let calls = self
            .called_functions()
            .filter(|&(id, _)| wanted(self.domain(id)));
        ranked(calls.map(|(id, totals)| (self.definitions.function_name(id).into_owned(), totals)))
    }

    /// By direction, the largest total first.
    pub fn copies(&self) -> Vec<Row<Direction>> {
        ranked(
            self.copies
                .iter()
                .map(|(&direction, totals)| (direction, totals)),
        )
    }

    /// The spans of some domains by [name](Definitions::span_name), the largest total first.
    pub fn spans_in(&self, wanted: impl Fn(&str) -> bool) -> Vec<Row<String>> {
        let groups = self
            .spans
            .groups()
            .iter()
            .filter(|&(&id, _)| wanted(self.domain(id)));
        ranked(groups.flat_map(|(&id, names)| {
            names.iter().map(move |(name, totals)| {
                (self.definitions.span_name(id, name).into_owned(), totals)
            })
        }))
    }

    /// By operation, the largest total first.
    pub fn allocations(&self) -> Vec<Row<MemoryOperation>> {
        ranked(self.allocations.iter().map(|(&key, totals)| (key, totals)))
    }

    /// How many of the copies were done by kernels. Their time is among the kernels' too.
    pub fn copies_by_kernels(&self, direction: Direction) -> u64 {
        self.copies_by_kernels.get(&direction).copied().unwrap_or(0)
    }

    /// The kernels that each process ran on each GPU.
    pub fn kernels_by_gpu(&self) -> &BTreeMap<(ProcessKey, AgentId), Totals> {
        &self.gpu_kernels
    }

    /// How many dispatches and copies were nodes of graphs. A copy by a kernel counts once.
    pub fn graph_nodes(&self) -> u64 {
        self.graph_work
    }

    /// The earliest kernels, copies, calls and spans that never finished: up to `each` of each, and
    /// at most 16.
    pub fn running(&self, each: usize) -> Vec<Running> {
        self.running.list(&self.definitions, each)
    }

    /// Whether the trace has a call or span of the function.
    pub fn was_called(&self, id: FunctionId) -> bool {
        let calls = self
            .dense_calls
            .get(id.0 as usize)
            .or(self.sparse_calls.get(&id));
        calls.is_some_and(|totals| totals.count() > 0) || self.spans.groups().contains_key(&id)
    }

    pub fn all_spans(&self) -> Totals {
        self.spans
            .groups()
            .values()
            .flat_map(BTreeMap::values)
            .sum()
    }

    pub fn all_allocations(&self) -> Totals {
        self.allocations.values().sum()
    }

    pub fn all_dispatches(&self) -> Totals {
        self.kernels.values().sum()
    }

    pub fn all_calls(&self) -> Totals {
        self.called_functions().map(|(_, totals)| totals).sum()
    }

    pub fn all_copies(&self) -> Totals {
        self.copies.values().sum()
    }

    pub fn losses(&self) -> impl Iterator<Item = Lost<'_>> {
        self.losses
            .iter()
            .map(|((what, why), &count)| Lost { what, why, count })
    }

    /// The first 1,000 distinct notes.
    pub fn notes(&self) -> &[Note] {
        &self.notes
    }

    /// How many notes came after those that were kept.
    pub fn omitted_notes(&self) -> u64 {
        self.omitted_notes
    }

    /// Each GPU once, however many processes saw it, in the driver's order.
    pub fn gpus(&self) -> Vec<&Agent> {
        let gpus = self
            .definitions
            .agents()
            .filter(|agent| agent.kind == AgentKind::Gpu);
        let distinct: BTreeMap<_, _> = gpus
            .map(|gpu| ((gpu.node, &gpu.name, gpu.simulated), gpu))
            .collect();
        distinct.into_values().collect()
    }

    /// Whether any GPU's times are not those of hardware.
    pub fn simulated(&self) -> bool {
        self.definitions.agents().any(|agent| agent.simulated)
    }

    fn add_other(&mut self, record: &Record) {
        match record {
            Record::Dispatch(dispatch) => {
                self.mark_active(dispatch.origin.process);
                let kernel = (dispatch.origin.process, dispatch.kernel);
                self.kernels
                    .entry(kernel)
                    .or_default()
                    .add_dispatch(dispatch);
                let gpu = (dispatch.origin.process, dispatch.agent);
                self.gpu_kernels
                    .entry(gpu)
                    .or_default()
                    .add(dispatch.timing, 0);
                self.graph_work += u64::from(dispatch.origin.graph != 0);
                if dispatch.timing == Timing::Unfinished {
                    self.running.add(record);
                }
            }
            Record::Copy(copy) => {
                self.mark_active(copy.origin.process);
                self.copies
                    .entry(copy.direction)
                    .or_default()
                    .add(copy.timing, copy.bytes);
                match copy.dispatch {
                    0 => self.graph_work += u64::from(copy.origin.graph != 0),
                    _ => *self.copies_by_kernels.entry(copy.direction).or_default() += 1,
                }
                if copy.timing == Timing::Unfinished {
                    self.running.add(record);
                }
            }
            Record::Span(span) => {
                self.mark_active(span.call.process);
                self.spans
                    .add(span.call.function, &span.name, timing_of(&span.call));
                if span.call.unfinished {
                    self.running.add(record);
                }
            }
            Record::Allocation(allocation) => {
                self.mark_active(allocation.origin.process);
                let (start, end) = (allocation.origin.submitted, allocation.end);
                self.allocations
                    .entry(allocation.operation)
                    .or_default()
                    .add(Timing::Timed { start, end }, allocation.bytes);
            }
            Record::Loss(loss) if loss.count > 0 => {
                let subject = (loss.what.clone(), loss.why.clone());
                let count = self.losses.entry(subject).or_default();
                *count = count.saturating_add(loss.count);
            }
            Record::Note(note) if self.notes.contains(note) => {}
            Record::Note(note) if self.notes.len() < MAX_NOTES => self.notes.push(note.clone()),
            Record::Note(_) => self.omitted_notes += 1,
            Record::End(end) => self.end = Some(end.time),
            _ => self.definitions.add(record),
        }
    }

    #[inline]
    fn mark_active(&mut self, process: ProcessKey) {
        if self.last_active != Some(process) {
            self.last_active = Some(process);
            self.active.insert(process);
        }
    }

    #[inline(always)]
    fn function_totals(&mut self, id: FunctionId) -> &mut Totals {
        if id.0 >= DENSE_FUNCTIONS {
            return self.sparse_calls.entry(id).or_default();
        }
        let index = id.0 as usize;
        if index >= self.dense_calls.len() {
            self.dense_calls.resize(index + 1, Totals::default());
        }
        &mut self.dense_calls[index]
    }

    fn domain(&self, id: FunctionId) -> &str {
        self.definitions
            .function(id)
            .map_or("", |function| &function.domain)
    }

    fn called_functions(&self) -> impl Iterator<Item = (FunctionId, &Totals)> {
        let dense = (0..).map(FunctionId).zip(&self.dense_calls);
        let sparse = self.sparse_calls.iter().map(|(&id, totals)| (id, totals));
        dense.chain(sparse).filter(|(_, totals)| totals.count() > 0)
    }
}

#[inline]
pub(crate) fn timing_of(call: &Call) -> Timing {
    match call.unfinished {
        true => Timing::Unfinished,
        false => Timing::Timed {
            start: call.start,
            end: call.end,
        },
    }
}

/// Merges equal keys and puts the largest total first. Ties are in the order of their keys.
fn ranked<'a, K: Ord>(parts: impl Iterator<Item = (K, &'a Totals)>) -> Vec<Row<K>> {
    let mut merged = BTreeMap::<K, Totals>::new();
    for (key, totals) in parts {
        merged.entry(key).or_default().merge(totals);
    }
    let mut rows: Vec<_> = merged
        .into_iter()
        .map(|(key, totals)| Row { key, totals })
        .collect();
    rows.sort_by_key(|row| Reverse(row.totals.total));
    rows
}
