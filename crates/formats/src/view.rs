//! A trace as the options name it, with its events in the one shape that the formats share.

use std::borrow::Cow;
use std::collections::BTreeMap;

use wavetap_trace::*;

use crate::names::{self, Kind};
use crate::{AgentIndex, ExportError, ExportOptions, KernelNames, Source};

pub struct View<'a> {
    pub source: &'a Source,
    pub options: &'a ExportOptions,
    pub definitions: &'a Definitions,
    functions: foldhash::HashMap<FunctionId, (&'static Kind, &'a str)>,
    type_indexes: BTreeMap<(ProcessKey, AgentId), u32>,
}

pub struct Event<'a> {
    pub kind: &'static Kind,
    /// As the CSV files and statistics have it.
    pub name: Cow<'a, str>,
    pub process: ProcessKey,
    pub tid: u32,
    pub correlation: u64,
    /// GPU work without times begins and ends when it was submitted. It is then counted, and changes
    /// neither a sum of durations nor the span of the trace.
    pub start: u64,
    pub end: u64,
    /// `untimed` or `unfinished`, if the times are not those of a finished event.
    pub timing: Option<&'static str>,
    pub detail: Detail<'a>,
    /// What a dispatch's probe found. Only [`View::each_event`] fills it in.
    pub probe: Option<&'a ProbeResult>,
}

#[derive(Clone, Copy)]
pub enum Detail<'a> {
    /// A call or a span, with its values and the span's own text.
    Host(&'a Call, &'a [u64], Option<&'a Span>),
    Dispatch(&'a Dispatch),
    Copy(&'a MemoryCopy),
    Allocation(&'a Allocation),
}

impl Event<'_> {
    pub fn is_probed(&self) -> bool {
        matches!(self.detail, Detail::Dispatch(dispatch) if dispatch.probed)
    }
}

pub const UNFINISHED: &str = "unfinished";
pub const UNTIMED: &str = "untimed";

impl<'a> View<'a> {
    pub fn new(source: &'a Source, options: &'a ExportOptions) -> Self {
        let definitions = source.summary().definitions();
        let functions = definitions
            .functions()
            .map(|function| (function.id, (names::call_kind(function), &*function.name)));
        let mut counts = BTreeMap::new();
        let type_indexes = definitions.agents().map(|agent| {
            let count = counts
                .entry((agent.process, names::agent_type(agent.kind)))
                .or_insert(0);
            *count += 1;
            ((agent.process, agent.id), *count - 1)
        });
        Self {
            source,
            options,
            definitions,
            functions: functions.collect(),
            type_indexes: type_indexes.collect(),
        }
    }

    /// Reads the trace once.
    pub fn each_event(
        &self,
        mut visit: impl FnMut(&Event) -> Result<(), ExportError>,
    ) -> Result<(), ExportError> {
        let mut results = ProbeResults::default();
        for record in self.source.records()? {
            let record = record?;
            let result = results.add(&record);
            if let Some(mut event) = self.event(&record) {
                event.probe = result.as_ref();
                visit(&event)?;
            }
        }
        Ok(())
    }

    pub fn event<'e>(&'e self, record: &'e Record) -> Option<Event<'e>> {
        let host = |call: &'e Call, values, span: Option<&'e Span>| Event {
            kind: self.call_kind(call.function),
            name: match span {
                Some(span) => self.definitions.span_name(call.function, &span.name),
                None => self.function_name(call.function),
            },
            process: call.process,
            tid: call.tid,
            correlation: call.correlation,
            start: call.start,
            end: call.end.max(call.start),
            timing: call.unfinished.then_some(UNFINISHED),
            detail: Detail::Host(call, values, span),
            probe: None,
        };
        let work = |kind, name, origin: &Origin, timing, detail| {
            let (start, end, timing) = match timing {
                Timing::Timed { start, end } => (start, end.max(start), None),
                Timing::Untimed => (origin.submitted, origin.submitted, Some(UNTIMED)),
                Timing::Unfinished => (origin.submitted, origin.submitted, Some(UNFINISHED)),
            };
            let &Origin {
                process,
                tid,
                correlation,
                ..
            } = origin;
            Event {
                kind,
                name,
                process,
                tid,
                correlation,
                start,
                end,
                timing,
                detail,
                probe: None,
            }
        };
        Some(match record {
            Record::Call(call) => host(call, &[], None),
            Record::CallWithValues(call, values) => host(call, values, None),
            Record::Span(span) => host(&span.call, &span.values, Some(span)),
            Record::Dispatch(dispatch) => {
                let name = self.kernel_name(dispatch.origin.process, dispatch.kernel);
                work(
                    &names::KERNEL_DISPATCH,
                    name,
                    &dispatch.origin,
                    dispatch.timing,
                    Detail::Dispatch(dispatch),
                )
            }
            Record::Copy(copy) => {
                let name = names::COPY_OPERATIONS[names::copy_operation(copy.direction)];
                work(
                    &names::MEMORY_COPY,
                    name.into(),
                    &copy.origin,
                    copy.timing,
                    Detail::Copy(copy),
                )
            }
            Record::Allocation(allocation) => {
                let (kind, _, name) = names::memory_operation(allocation.operation);
                let timing = Timing::Timed {
                    start: allocation.origin.submitted,
                    end: allocation.end,
                };
                work(
                    kind,
                    name.into(),
                    &allocation.origin,
                    timing,
                    Detail::Allocation(allocation),
                )
            }
            _ => return None,
        })
    }

    /// There is a kind too for a function whose definition a damaged trace has lost.
    #[inline]
    pub fn call_kind(&self, id: FunctionId) -> &'static Kind {
        self.functions
            .get(&id)
            .map_or(&names::OTHER_API, |&(kind, _)| kind)
    }

    #[inline]
    pub fn function_name(&self, id: FunctionId) -> Cow<'a, str> {
        match self.functions.get(&id) {
            Some(&(_, name)) => name.into(),
            None => self.definitions.function_name(id),
        }
    }

    pub fn arguments<'v>(
        &'v self,
        id: FunctionId,
        values: &'v [u64],
    ) -> impl Iterator<Item = Argument<'v>> {
        let function = (!values.is_empty())
            .then(|| self.definitions.function(id))
            .flatten();
        function
            .into_iter()
            .flat_map(|function| function.arguments(values))
    }

    /// Each GPU of the process with each counter that its probes have, and that counter's place from 1.
    pub fn counters(
        &self,
        process: ProcessKey,
    ) -> impl Iterator<Item = (&'a Agent, u64, &'a probes::Counter)> + use<'a> {
        let kernel = self
            .definitions
            .probed_kernels()
            .find(|kernel| kernel.process == process);
        let counters = kernel.map_or(&[][..], |kernel| &kernel.counters);
        let gpus = self
            .definitions
            .agents()
            .filter(move |agent| agent.process == process && agent.kind == AgentKind::Gpu);
        gpus.flat_map(move |agent| {
            (1..)
                .zip(counters)
                .map(move |(id, counter)| (agent, id, counter))
        })
    }

    pub fn pid(&self, key: ProcessKey) -> u32 {
        self.definitions
            .process(key)
            .map_or(0, |process| process.pid)
    }

    pub fn host(&self) -> &'a str {
        self.definitions
            .recording()
            .map_or("", |recording| &recording.host)
    }

    /// When a process's recording began, and when the whole recording ended.
    pub fn lifetime(&self, key: ProcessKey) -> (u64, u64) {
        let start = self
            .definitions
            .process(key)
            .map_or(0, |process| process.start);
        (start, self.source.summary().end().unwrap_or(start))
    }

    pub fn kernel_name(&self, process: ProcessKey, id: KernelId) -> Cow<'a, str> {
        let mode = self.options.kernel_names;
        let kernel = self.definitions.kernel(process, id);
        let Some(kernel) = kernel.filter(|_| mode != KernelNames::Demangled) else {
            return self.definitions.kernel_name(process, id);
        };
        let demangled = self.definitions.demangled_name(process, id);
        // An import keeps the file's spelling of a name as a rename, which it is not.
        let is_spelling = |name: &str| {
            let is_whole = name.ends_with(')') && kernel.symbol.contains(names::truncated(name));
            self.source.is_imported() && (is_whole || name == names::truncated(demangled))
        };
        let whole = match kernel.rename.as_deref() {
            Some(name) if name == kernel.symbol => demangled,
            Some(name) if is_spelling(name) => name,
            Some(name) => return name.into(),
            None => demangled,
        };
        match mode {
            KernelNames::Mangled => kernel.symbol.as_str().into(),
            _ => names::truncated(whole).into(),
        }
    }

    /// `CPU`, `GPU` or `UNK`.
    pub fn agent_type(&self, process: ProcessKey, id: AgentId) -> &'static str {
        let agent = self.definitions.agent(process, id);
        names::agent_type(agent.map_or(AgentKind::Other, |agent| agent.kind))
    }

    pub fn type_index(&self, process: ProcessKey, id: AgentId) -> u32 {
        self.type_indexes
            .get(&(process, id))
            .copied()
            .unwrap_or(id.0)
    }

    pub fn node(&self, process: ProcessKey, id: AgentId) -> u32 {
        self.definitions
            .agent(process, id)
            .map_or(id.0, |agent| agent.node)
    }

    /// The two halves of a name such as `Agent 2` or `GPU 0`.
    pub fn agent_index(&self, process: ProcessKey, id: AgentId) -> (&'static str, u32) {
        match self.options.agent_index {
            AgentIndex::Absolute => ("Agent", self.node(process, id)),
            AgentIndex::Relative => ("Agent", id.0),
            AgentIndex::TypeRelative => {
                (self.agent_type(process, id), self.type_index(process, id))
            }
        }
    }
}
