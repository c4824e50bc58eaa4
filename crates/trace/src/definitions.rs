//! What events refer to, gathered as a trace streams by.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::OnceLock;

use crate::model::*;
use crate::{Frame, ProbedKernel};

/// The processes, threads, functions, agents and kernels of a trace.
///
/// Any look-up can fail, since a damaged trace may have lost the definition and kept the event.
#[derive(Clone, Debug, Default)]
pub struct Definitions {
    recording: Option<Recording>,
    processes: BTreeMap<ProcessKey, Process>,
    threads: BTreeMap<(ProcessKey, u32), String>,
    functions: BTreeMap<FunctionId, Function>,
    agents: BTreeMap<(ProcessKey, AgentId), Agent>,
    /// A name is demangled on first use: programs load many more kernels than they run.
    kernels: BTreeMap<(ProcessKey, KernelId), (Kernel, OnceLock<String>)>,
    code_objects: BTreeMap<(ProcessKey, u32), CodeObject>,
    /// By process, stream and agent, each with all that was said of its subject.
    labels: BTreeMap<(ProcessKey, Option<u32>, Option<AgentId>), Label>,
    frames: BTreeMap<u32, Frame>,
    probed_kernels: BTreeMap<(ProcessKey, u32), ProbedKernel>,
    stacks: BTreeMap<(ProcessKey, u32), Vec<u32>>,
}

impl Definitions {
    /// Keeps the record if it defines something. A later definition replaces an earlier one.
    pub fn add(&mut self, record: &Record) {
        match record {
            Record::Recording(recording) => self.recording = Some(recording.clone()),
            Record::Process(process) => {
                self.processes.insert(process.key, process.clone());
            }
            Record::Thread(thread) => {
                self.threads
                    .insert((thread.process, thread.tid), thread.name.clone());
            }
            Record::Function(function) => {
                self.functions.insert(function.id, function.clone());
            }
            Record::Agent(agent) => {
                self.agents.insert((agent.process, agent.id), agent.clone());
            }
            Record::Kernel(kernel) => {
                let entry = (kernel.clone(), OnceLock::new());
                self.kernels.insert((kernel.process, kernel.id), entry);
            }
            Record::CodeObject(object) => {
                self.code_objects
                    .insert((object.process, object.id), object.clone());
            }
            Record::Label(label) => {
                let subject = (label.process, label.stream, label.agent);
                let known = self.labels.entry(subject).or_insert_with(|| label.clone());
                known.name = label.name.clone().or(known.name.take());
                known.device = label.device.or(known.device);
            }
            Record::ProbedKernel(part) => {
                let entry = self.probed_kernels.entry((part.process, part.id));
                entry
                    .and_modify(|whole| whole.append(part))
                    .or_insert_with(|| (**part).clone());
            }
            Record::Frame(frame) => {
                self.frames.insert(frame.id, frame.clone());
            }
            Record::Stack(stack) => {
                self.stacks
                    .insert((stack.process, stack.id), stack.frames.clone());
            }
            _ => {}
        }
    }

    pub fn recording(&self) -> Option<&Recording> {
        self.recording.as_ref()
    }

    pub fn process(&self, key: ProcessKey) -> Option<&Process> {
        self.processes.get(&key)
    }

    pub fn processes(&self) -> impl Iterator<Item = &Process> {
        self.processes.values()
    }

    pub fn thread_name(&self, process: ProcessKey, tid: u32) -> Option<&str> {
        self.threads.get(&(process, tid)).map(String::as_str)
    }

    /// Each thread that works for another which waits meanwhile, with that other: PyTorch's autograd
    /// threads, and their process's main thread. In a container, that has the lowest id.
    pub fn deputies(&self) -> impl Iterator<Item = (ProcessKey, u32, u32)> {
        let named = self.threads.iter();
        let deputies = named.filter(|(_, name)| name.starts_with("pt_autograd"));
        deputies.filter_map(|(&(process, tid), _)| {
            let main = (process, self.process(process)?.pid);
            let lowest = self.threads.range((process, 0)..).next();
            let (&(_, main), _) = self.threads.get_key_value(&main).or(lowest)?;
            (main != tid).then_some((process, tid, main))
        })
    }

    pub fn function(&self, id: FunctionId) -> Option<&Function> {
        self.functions.get(&id)
    }

    /// The function's name, or a stand-in that gives its id.
    pub fn function_name(&self, id: FunctionId) -> Cow<'_, str> {
        match self.function(id) {
            Some(function) => function.name.as_str().into(),
            None => format!("<unknown function {}>", id.0).into(),
        }
    }

    /// What a span is shown as: a marker's text, or a construct and its place. With no text it is the
    /// function's name.
    pub fn span_name<'a>(&'a self, id: FunctionId, text: &'a str) -> Cow<'a, str> {
        if text.is_empty() {
            return self.function_name(id);
        }
        match self.function(id) {
            Some(function) if function.domain != domain::MARKER => {
                format!("{} {text}", function.name).into()
            }
            _ => text.into(),
        }
    }

    pub fn agent(&self, process: ProcessKey, id: AgentId) -> Option<&Agent> {
        self.agents.get(&(process, id))
    }

    /// Every agent, by process and then by id. Each process has its own view of the devices.
    pub fn agents(&self) -> impl Iterator<Item = &Agent> {
        self.agents.values()
    }

    pub fn kernel(&self, process: ProcessKey, id: KernelId) -> Option<&Kernel> {
        self.kernels.get(&(process, id)).map(|(kernel, _)| kernel)
    }

    /// The kernel's [own name](Kernel::name) even if it was given another, or nothing if it is unknown.
    pub fn demangled_name(&self, process: ProcessKey, id: KernelId) -> &str {
        self.kernels
            .get(&(process, id))
            .map_or("", |(kernel, name)| name.get_or_init(|| kernel.name()))
    }

    pub fn kernels(&self) -> impl Iterator<Item = &Kernel> {
        self.kernels.values().map(|(kernel, _)| kernel)
    }

    pub fn functions(&self) -> impl Iterator<Item = &Function> {
        self.functions.values()
    }

    pub fn code_objects(&self) -> impl Iterator<Item = &CodeObject> {
        self.code_objects.values()
    }

    pub fn probed_kernel(&self, process: ProcessKey, id: u32) -> Option<&ProbedKernel> {
        self.probed_kernels.get(&(process, id))
    }

    pub fn probed_kernels(&self) -> impl Iterator<Item = &ProbedKernel> {
        self.probed_kernels.values()
    }

    pub fn frame(&self, id: u32) -> Option<&Frame> {
        self.frames.get(&id)
    }

    /// The ids of a stack's frames, from the outermost.
    pub fn stack(&self, process: ProcessKey, id: u32) -> Option<&[u32]> {
        self.stacks.get(&(process, id)).map(Vec::as_slice)
    }

    /// The name that the program gave a stream.
    pub fn stream_name(&self, process: ProcessKey, stream: u32) -> Option<&str> {
        self.labels
            .get(&(process, Some(stream), None))?
            .name
            .as_deref()
    }

    /// The program's own name and number for an agent.
    pub fn agent_label(&self, process: ProcessKey, id: AgentId) -> Option<&Label> {
        self.labels.get(&(process, None, Some(id)))
    }

    /// The name that the kernel was given, or its [own](Kernel::name), or a stand-in that gives its id.
    pub fn kernel_name(&self, process: ProcessKey, id: KernelId) -> Cow<'_, str> {
        match self.kernels.get(&(process, id)) {
            Some((
                Kernel {
                    rename: Some(name), ..
                },
                _,
            )) => name.into(),
            Some(_) => self.demangled_name(process, id).into(),
            None => format!("<unknown kernel {}>", id.0).into(),
        }
    }
}
