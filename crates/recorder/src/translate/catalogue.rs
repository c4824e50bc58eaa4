//! What a process has defined, and the small numbers that stand for its handles in the trace.
//!
//! Functions and kernels enter the trace at their first use: a library can load 100,000 kernels.

use std::collections::{BTreeMap, HashMap};

use wavetap_trace::{self as trace, AgentId, AgentKind, FunctionId, KernelId, ProcessKey, Record};
use wavetap_wire::message::{self, Body, Message, Work};
use wavetap_wire::{Corrupt, Sources};

use super::Clocks;
use super::code_objects::CodeObjects;
use crate::options::domain_of;
use crate::output::{Description, Output, Sink};
use crate::probes::Guest;

/// The memory that one process's kernels may take here. Those defined beyond it have no name.
const KERNEL_BYTES_LIMIT: usize = 512 << 20;
/// Beyond this many, further streams or queues share a number.
const HANDLES_LIMIT: usize = 1 << 20;
const AGENTS_LIMIT: usize = 1024;
const NAME_LIMIT: usize = 256;
const SIGNATURE_LIMIT: usize = 2048;
const PROPERTIES_LIMIT: usize = 256;

#[derive(Clone, Default)]
enum Function {
    #[default]
    Undefined,
    Unused(Box<Description>),
    Used(FunctionId),
}

struct Kernel {
    facts: message::Kernel,
    /// Empty once it is in the trace.
    symbol: String,
    id: Option<KernelId>,
    /// For an OpenMP kernel, the function and line of its construct.
    place: Option<String>,
    code_object: u32,
}

pub struct Catalogue {
    key: ProcessKey,
    functions: Vec<Function>,
    /// By id: the driver's node, and the kind.
    agents: Vec<(u32, AgentKind)>,
    agent_handles: HashMap<u64, AgentId>,
    /// By address, in order of loading.
    kernels: HashMap<u64, Vec<Kernel>>,
    kernel_bytes: usize,
    code_objects: CodeObjects,
    /// Each GPU's PCI domain and location.
    gpus: Vec<(AgentId, u64, u64)>,
    /// Device numbers whose GPUs are not defined yet.
    devices: Vec<message::Device>,
    numbered: HashMap<u8, AgentId>,
    kernels_used: u32,
    /// The records written so far, to copy when a kernel is renamed.
    written: HashMap<KernelId, trace::Kernel>,
    /// By handle: the stamps at which a stream or graph with that handle was destroyed.
    stream_ends: HashMap<u64, Vec<u64>>,
    streams_ended: usize,
    /// By handle, and which use of the handle (or for a per-thread stream, which thread).
    streams: Numbering<(u64, usize)>,
    graphs: Numbering<(u64, usize)>,
    queues: Numbering<u64>,
}

impl Catalogue {
    pub fn new(key: ProcessKey) -> Self {
        Self {
            key,
            functions: Vec::new(),
            agents: Vec::new(),
            agent_handles: HashMap::new(),
            kernels: HashMap::new(),
            kernel_bytes: 0,
            code_objects: CodeObjects::default(),
            gpus: Vec::new(),
            devices: Vec::new(),
            numbered: HashMap::new(),
            kernels_used: 0,
            written: HashMap::new(),
            stream_ends: HashMap::new(),
            streams_ended: 0,
            streams: Numbering(HashMap::new()),
            graphs: Numbering(HashMap::new()),
            queues: Numbering(HashMap::new()),
        }
    }

    pub fn define<S: Sink>(
        &mut self,
        message: Message<'_>,
        clocks: Clocks<'_>,
        out: &mut Output<S>,
    ) -> Result<(), Corrupt> {
        match message.header.kind() {
            message::Function::KIND => {
                let (function, text) = message.body_and_text::<message::Function>()?;
                let index = usize::from(u16::try_from(function.id).map_err(|_| Corrupt)?);
                self.functions
                    .resize(self.functions.len().max(index + 1), Function::Undefined);
                let (Some(domain), Function::Undefined) =
                    (domain_of(Sources(function.source)), &self.functions[index])
                else {
                    return Err(Corrupt);
                };
                let text = String::from_utf8_lossy(&text[..text.len().min(SIGNATURE_LIMIT)]);
                let (name, signature) = text.split_once('\n').unwrap_or((&text, ""));
                let (name, signature) = (short_text(name.as_bytes()), signature.to_owned());
                self.functions[index] = Function::Unused(Box::new(Description {
                    domain,
                    name,
                    signature,
                }));
            }
            message::Agent::KIND => {
                let (agent, text) = message.body_and_text()?;
                self.define_agent(agent, text, out)?;
                self.number_devices(out);
            }
            message::Device::KIND if self.devices.len() < AGENTS_LIMIT => {
                self.devices.push(message.body()?);
                self.number_devices(out);
            }
            message::CodeObject::KIND => {
                let (object, uri) = message.body_and_text::<message::CodeObject>()?;
                let agent = self.agent(object.agent, AgentKind::Cpu).0;
                self.code_objects.load(
                    self.key,
                    object,
                    uri,
                    agent,
                    clocks.time(object.stamp),
                    out,
                );
            }
            message::Unload::KIND => {
                let unload: message::Unload = message.body()?;
                self.code_objects.unload(
                    self.key,
                    unload.executable,
                    clocks.time(unload.stamp),
                    out,
                );
            }
            message::Kernel::KIND => {
                let (facts, symbol) = message.body_and_text::<message::Kernel>()?;
                self.kernel_bytes += size_of::<Kernel>() * 4 + symbol.len();
                if self.kernel_bytes <= KERNEL_BYTES_LIMIT {
                    let symbol = String::from_utf8_lossy(symbol).into_owned();
                    let place = crate::openmp::place_of_kernel(&symbol);
                    self.kernel_bytes += place.as_ref().map_or(0, String::len);
                    let kernel = Kernel {
                        facts,
                        symbol,
                        place,
                        id: None,
                        code_object: self.code_objects.at(facts.kernel_object),
                    };
                    self.kernels
                        .entry(facts.kernel_object)
                        .or_insert_with(|| Vec::with_capacity(1))
                        .push(kernel);
                }
            }
            message::StreamEnd::KIND => {
                let end: message::StreamEnd = message.body()?;
                self.streams_ended += 1;
                if self.streams_ended <= HANDLES_LIMIT {
                    self.stream_ends
                        .entry(end.stream)
                        .or_default()
                        .push(end.stamp);
                }
            }
            _ => return Err(Corrupt),
        }
        Ok(())
    }

    fn define_agent<S: Sink>(
        &mut self,
        agent: message::Agent,
        text: &[u8],
        out: &mut Output<S>,
    ) -> Result<(), Corrupt> {
        let kind = if agent.is_gpu != 0 {
            AgentKind::Gpu
        } else {
            AgentKind::Cpu
        };
        if self.agents.len() >= AGENTS_LIMIT {
            return Err(Corrupt);
        }
        if self.agent_handles.len() >= HANDLES_LIMIT {
            self.agent_handles.clear();
        }
        // A runtime that is shut down and started again has the same devices under new handles.
        let known = self
            .agents
            .iter()
            .position(|&known| known == (agent.node, kind));
        let id = AgentId(known.unwrap_or(self.agents.len()) as u32);
        self.agent_handles.insert(agent.handle, id);
        if known.is_none() {
            self.agents.push((agent.node, kind));
            let mut fields = text.split(|&byte| byte == 0);
            let [name, vendor, product, model] =
                [(); 4].map(|()| short_text(fields.next().unwrap_or_default()));
            let mut properties =
                properties(&String::from_utf8_lossy(fields.next().unwrap_or_default()));
            let simulated = properties
                .remove("simulated")
                .is_some_and(|value| value != 0);
            if let (AgentKind::Gpu, Some(&location)) = (kind, properties.get("location_id")) {
                self.gpus
                    .push((id, properties.get("domain").copied().unwrap_or(0), location));
            }
            let (process, node) = (self.key, agent.node);
            out.write(&Record::Agent(trace::Agent {
                process,
                id,
                kind,
                node,
                name,
                vendor,
                product,
                model,
                simulated,
                properties,
            }));
        }
        Ok(())
    }

    /// Labels the GPUs that the waiting device numbers name.
    fn number_devices<S: Sink>(&mut self, out: &mut Output<S>) {
        self.devices.retain(|device| {
            let place = (u64::from(device.domain), u64::from(device.location));
            let mut there = self
                .gpus
                .iter()
                .filter(|&&(_, domain, location)| (domain, location) == place);
            let (Some(&(agent, ..)), None) = (there.next(), there.next()) else {
                return true;
            };
            self.numbered
                .extend(u8::try_from(device.number).map(|number| (number, agent)));
            let (process, device) = (self.key, Some(device.number as u32));
            out.write(&Record::Label(trace::Label {
                process,
                agent: Some(agent),
                device,
                ..Default::default()
            }));
            false
        });
    }

    pub fn has_agents(&self) -> bool {
        !self.agents.is_empty()
    }

    /// A handle of 0 means the first agent of the kind `otherwise`.
    pub fn agent(&self, handle: u64, otherwise: AgentKind) -> (AgentId, AgentKind) {
        let first = self
            .agents
            .iter()
            .position(|&(_, kind)| kind == otherwise)
            .map(|index| AgentId(index as u32));
        match if handle == 0 {
            first
        } else {
            self.agent_handles.get(&handle).copied()
        } {
            Some(id) => (id, self.agents[id.0 as usize].1),
            None => (first.unwrap_or_default(), AgentKind::Other),
        }
    }

    #[inline(always)]
    pub fn function<S: Sink>(&mut self, index: u16, out: &mut Output<S>) -> Option<FunctionId> {
        let function = self.functions.get_mut(usize::from(index))?;
        match function {
            Function::Used(id) => Some(*id),
            Function::Unused(unused) => {
                let id = out.function(unused);
                *function = Function::Used(id);
                Some(id)
            }
            Function::Undefined => None,
        }
    }

    /// The kernel that was at `address` at `stamp`, and the handle of its agent.
    pub fn kernel<S: Sink>(
        &mut self,
        address: u64,
        stamp: u64,
        out: &mut Output<S>,
    ) -> (KernelId, Option<u64>) {
        let known = self.kernels.contains_key(&address) || self.kernels.len() < HANDLES_LIMIT;
        let address = if known { address } else { 0 };
        let loads = self.kernels.entry(address).or_insert_with(|| {
            // A program may hand the GPU code that no executable holds.
            vec![Kernel {
                facts: message::Kernel::default(),
                symbol: format!("<unnamed kernel at {address:#x}>"),
                id: None,
                place: None,
                code_object: 0,
            }]
        });
        let index = loads
            .partition_point(|load| load.facts.stamp <= stamp)
            .saturating_sub(1);
        let Kernel {
            facts,
            symbol,
            id,
            code_object,
            ..
        } = &mut loads[index];
        let id = *id.get_or_insert_with(|| {
            self.kernels_used += 1;
            let id = KernelId(self.kernels_used);
            let kernel = trace::Kernel {
                process: self.key,
                id,
                symbol: std::mem::take(symbol),
                vector_registers: facts.vector_registers,
                accumulation_registers: facts.accumulation_registers,
                scalar_registers: facts.scalar_registers,
                static_lds: facts.lds,
                static_scratch: facts.scratch,
                argument_bytes: facts.argument_bytes,
                argument_alignment: facts.argument_alignment as u32,
                code_object: *code_object,
                address: facts.kernel_object,
                entry_offset: facts.entry_offset,
                rename: None,
            };
            out.write(&Record::Kernel(kernel.clone()));
            self.written.insert(id, kernel);
            id
        });
        (id, (facts.agent != 0).then_some(facts.agent))
    }

    /// The kernel that was last loaded at `address`.
    pub fn guest(&self, address: u64) -> Guest<'_> {
        let Some(kernel) = self.kernels.get(&address).and_then(|loads| loads.last()) else {
            return Guest::default();
        };
        let written = kernel.id.and_then(|id| self.written.get(&id));
        Guest {
            symbol: written.map_or(&kernel.symbol, |written| &written.symbol),
            code_object: kernel.code_object,
            load_base: self.code_objects.delta_at(address) as u64,
        }
    }

    pub fn openmp_place(&self, address: u64, stamp: u64) -> Option<&str> {
        let loads = self.kernels.get(&address)?;
        let later = loads.partition_point(|load| load.facts.stamp <= stamp);
        loads.get(later.saturating_sub(1))?.place.as_deref()
    }

    /// Defines a kernel that is `original` under another name.
    pub fn rename<S: Sink>(
        &mut self,
        original: KernelId,
        name: &str,
        out: &mut Output<S>,
    ) -> KernelId {
        let Some(kernel) = self.written.get(&original) else {
            return original;
        };
        self.kernels_used += 1;
        let id = KernelId(self.kernels_used);
        out.write(&Record::Kernel(trace::Kernel {
            id,
            rename: Some(name.into()),
            ..kernel.clone()
        }));
        id
    }

    /// The agent that HIP calls device `number`. Until HIP has said, GPUs count in the runtime's order.
    pub fn device(&self, number: u64) -> Option<AgentId> {
        let mut gpus = (0..)
            .zip(&self.agents)
            .filter(|(_, (_, kind))| *kind == AgentKind::Gpu);
        let known = u8::try_from(number)
            .ok()
            .and_then(|number| self.numbered.get(&number));
        known
            .copied()
            .or_else(|| gpus.nth(number as usize).map(|(id, _)| AgentId(id)))
    }

    pub fn stream(&mut self, work: Work, tid: u32) -> u32 {
        match work.stream {
            0 => 0,
            Work::THREAD_STREAM => self.streams.number((work.stream, tid as usize)),
            handle => self.streams.number(self.use_of(handle, work.stamp)),
        }
    }

    pub fn graph(&mut self, work: Work) -> u32 {
        match work.graph {
            0 => 0,
            handle => self.graphs.number(self.use_of(handle, work.stamp)),
        }
    }

    /// The handle, and how many objects had had it before `stamp`.
    fn use_of(&self, handle: u64, stamp: u64) -> (u64, usize) {
        (
            handle,
            self.stream_ends
                .get(&handle)
                .map_or(0, |ends| ends.partition_point(|&end| end < stamp)),
        )
    }

    pub fn queue(&mut self, handle: u64) -> u32 {
        self.queues.number(handle)
    }
}

/// Numbers things from 1, in the order in which they are first seen.
struct Numbering<K>(HashMap<K, u32>);

impl<K: std::hash::Hash + Eq> Numbering<K> {
    fn number(&mut self, key: K) -> u32 {
        let next = self.0.len() as u32 + 1;
        if self.0.len() < HANDLES_LIMIT {
            *self.0.entry(key).or_insert(next)
        } else {
            self.0.get(&key).copied().unwrap_or(next)
        }
    }
}

fn short_text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(&bytes[..bytes.len().min(NAME_LIMIT)]).into_owned()
}

fn properties(lines: &str) -> BTreeMap<String, u64> {
    let pair = |line: &str| {
        let (key, value) = line.split_once(' ')?;
        Some((short_text(key.as_bytes()), value.trim().parse().ok()?))
    };
    let mut properties: BTreeMap<String, u64> = lines
        .lines()
        .filter_map(pair)
        .take(PROPERTIES_LIMIT)
        .collect();
    let per_engine = properties
        .get("cu_count")
        .zip(properties.get("num_shader_banks"));
    if let Some(per_engine) = per_engine.and_then(|(units, &engines)| units.checked_div(engines)) {
        properties.insert("cu_per_engine".into(), per_engine);
    }
    properties
}
