//! Where records go, and the numbering that all of a trace's processes share.

use std::collections::HashMap;
use std::io;
use std::process::ExitStatus;

use wavetap_trace::{Call, Function, FunctionId, Note, ProcessKey, Record, domain};

use crate::sizes::Size;
use crate::stacks::Naming;
use crate::translate::parameters;

/// Receives a trace's records, each definition before its first use.
pub trait Sink {
    fn write(&mut self, record: &Record) -> io::Result<()>;

    /// Takes a run of [`Record::Call`].
    fn write_calls(&mut self, calls: &[Call]) -> io::Result<()> {
        (calls.iter()).try_for_each(|&call| self.write(&Record::Call(call)))
    }

    /// Called about once a second. What was written should now survive the recorder's death.
    fn flush(&mut self) -> io::Result<()>;

    /// Nothing more will come from this process. If it has exited, the kernel may have said how.
    fn process_ended(&mut self, _process: ProcessKey, _status: Option<ExitStatus>) {}
}

/// A function as an agent has described it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Description {
    pub domain: &'static str,
    pub name: String,
    pub signature: String,
}

pub(crate) struct Output<S> {
    pub sink: S,
    /// The sink's first error. Nothing is written after it.
    pub failure: Option<io::Error>,
    /// While there is one, events go here and not to the sink.
    pub aside: Option<Vec<Record>>,
    functions: HashMap<Description, FunctionId>,
    pub sizes: HashMap<FunctionId, Size>,
    pub naming: Naming,
    pub probing: Option<std::sync::Arc<crate::Probing>>,
    /// Whether any kernel has passed the probes' filters, and any dispatch has had a probe.
    pub any_kernel_chosen: bool,
    pub any_probed: bool,
    /// How many of the probes have had a turn.
    pub probes_used: usize,
    processes: u32,
}

impl<S: Sink> Output<S> {
    pub fn new(sink: S) -> Self {
        Self {
            sink,
            failure: None,
            aside: None,
            functions: HashMap::new(),
            sizes: HashMap::new(),
            naming: Naming::default(),
            probing: None,
            any_kernel_chosen: false,
            any_probed: false,
            probes_used: 0,
            processes: 0,
        }
    }

    #[inline]
    pub fn write(&mut self, record: &Record) {
        if let Some(aside) = &mut self.aside
            && record.event().is_some()
        {
            aside.push(record.clone());
        } else if self.failure.is_none()
            && let Err(error) = self.sink.write(record)
        {
            self.failure = Some(error);
        }
    }

    /// Writes the calls, and empties the list.
    #[inline]
    pub fn write_calls(&mut self, calls: &mut Vec<Call>) {
        if let Some(aside) = &mut self.aside {
            aside.extend(calls.iter().copied().map(Record::Call));
        } else if self.failure.is_none() && !calls.is_empty() {
            self.failure = self.sink.write_calls(calls).err();
        }
        calls.clear();
    }

    pub fn flush(&mut self) {
        if self.failure.is_none() {
            self.failure = self.sink.flush().err();
        }
    }

    pub fn note(&mut self, process: Option<ProcessKey>, text: impl Into<String>) {
        self.write(&Record::Note(Note {
            process,
            text: text.into(),
        }));
    }

    pub fn new_process_key(&mut self) -> ProcessKey {
        self.processes += 1;
        ProcessKey(self.processes - 1)
    }

    /// Whether any call or span of this domain has been written.
    pub fn has_domain(&self, domain: &str) -> bool {
        self.functions
            .keys()
            .any(|function| function.domain == domain)
    }

    pub fn has_processes(&self) -> bool {
        self.processes > 0
    }

    /// Whether any function that has been used passes `wanted`.
    pub fn has_function(&self, wanted: impl FnMut(&Description) -> bool) -> bool {
        self.functions.keys().any(wanted)
    }

    /// Defines the function, unless another process already has.
    pub fn function(&mut self, description: &Description) -> FunctionId {
        let new = FunctionId(self.functions.len() as u32);
        let id = *self.functions.entry(description.clone()).or_insert(new);
        if id == new {
            let Description {
                domain,
                name,
                signature,
            } = description.clone();
            let mut parameters = parameters(&signature);
            if domain == domain::RCCL {
                self.sizes
                    .extend(Size::add_parameter(&mut parameters).map(|size| (id, size)));
            }
            self.write(&Record::Function(Function {
                id,
                domain: domain.into(),
                name,
                parameters,
            }));
        }
        id
    }
}

#[cfg(test)]
impl Sink for Vec<Record> {
    fn write(&mut self, record: &Record) -> io::Result<()> {
        self.push(record.clone());
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
