//! Small numbers for a trace's GPUs and threads.

use foldhash::HashMap;
use wavetap_trace::{Agent, AgentId, AgentKind, Definitions, Direction, MemoryCopy, ProcessKey};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Thread {
    pub process: ProcessKey,
    pub tid: u32,
}

/// One device, however many processes use it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Gpu {
    /// The driver's number.
    pub node: u32,
    pub architecture: String,
    pub product: String,
    pub compute_units: Option<u64>,
}

#[derive(Default)]
pub(crate) struct Threads {
    pub all: Vec<Thread>,
    indexes: HashMap<Thread, usize>,
    last: usize,
}

/// The GPUs in the driver's order. Those that the trace uses and does not define come last.
#[derive(Default)]
pub(crate) struct Gpus {
    pub all: Vec<Gpu>,
    by_node: HashMap<u32, usize>,
    indexes: HashMap<(ProcessKey, AgentId), Option<usize>>,
    last: Option<((ProcessKey, AgentId), Option<usize>)>,
}

impl Threads {
    #[inline]
    pub fn index(&mut self, process: ProcessKey, tid: u32) -> usize {
        let thread = Thread { process, tid };
        if self.all.get(self.last) != Some(&thread) {
            self.last = *self.indexes.entry(thread).or_insert_with(|| {
                self.all.push(thread);
                self.all.len() - 1
            });
        }
        self.last
    }

    /// For each thread, the one that it [works for](Definitions::deputies).
    pub fn principals(&self, definitions: &Definitions) -> Vec<Option<usize>> {
        let mut principals = vec![None; self.all.len()];
        for (process, deputy, principal) in definitions.deputies() {
            let index = |tid| self.indexes.get(&Thread { process, tid }).copied();
            if let Some(deputy) = index(deputy) {
                principals[deputy] = index(principal);
            }
        }
        principals
    }
}

impl Gpus {
    pub fn of(definitions: &Definitions) -> Self {
        let mut agents = Vec::from_iter(definitions.agents());
        agents.retain(|agent| agent.kind == AgentKind::Gpu);
        agents.sort_by_key(|agent| agent.node);
        let mut gpus = Self::default();
        for agent in agents {
            gpus.define(agent.node, Some(agent));
        }
        gpus
    }

    /// Gives `None` for a CPU.
    #[inline]
    pub fn index(
        &mut self,
        definitions: &Definitions,
        process: ProcessKey,
        id: AgentId,
    ) -> Option<usize> {
        match self.last {
            Some((last, index)) if last == (process, id) => index,
            _ => {
                let index = self.look_up(definitions, process, id);
                self.last = Some(((process, id), index));
                index
            }
        }
    }

    #[inline(never)]
    fn look_up(
        &mut self,
        definitions: &Definitions,
        process: ProcessKey,
        id: AgentId,
    ) -> Option<usize> {
        if let Some(&index) = self.indexes.get(&(process, id)) {
            return index;
        }
        let index = match definitions.agent(process, id) {
            Some(agent) if agent.kind == AgentKind::Cpu => None,
            agent => Some(self.define(agent.map_or(id.0, |agent| agent.node), agent)),
        };
        self.indexes.insert((process, id), index);
        index
    }

    /// The GPUs that a copy keeps busy.
    pub fn of_copy(&mut self, definitions: &Definitions, copy: &MemoryCopy) -> [Option<usize>; 2] {
        let mut index = |id| self.index(definitions, copy.origin.process, id);
        match copy.direction {
            Direction::HostToHost => [None, None],
            Direction::HostToDevice | Direction::Fill => [index(copy.destination), None],
            Direction::DeviceToHost => [index(copy.source), None],
            Direction::DeviceToDevice | Direction::Unknown => {
                let (from, to) = (index(copy.source), index(copy.destination));
                [from, to.filter(|_| to != from)]
            }
        }
    }

    fn define(&mut self, node: u32, agent: Option<&Agent>) -> usize {
        *self.by_node.entry(node).or_insert_with(|| {
            let described = agent.map(|agent| Gpu {
                node,
                architecture: agent.name.clone(),
                product: agent.product.clone(),
                compute_units: agent.properties.get("cu_count").copied(),
            });
            self.all.push(Gpu {
                node,
                ..described.unwrap_or_default()
            });
            self.all.len() - 1
        })
    }
}
