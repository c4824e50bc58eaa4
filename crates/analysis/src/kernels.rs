//! Durations and resources by kernel name.

use std::cmp::Reverse;

use foldhash::HashMap;
use wavetap_trace::{AgentId, Definitions, Dispatch, KernelId, ProcessKey, Timing};

use crate::Durations;

/// How many ways of launching one kernel are told apart.
const MAX_LAUNCHES: usize = 16;

/// The kernels that ran. Those with one name add up, across processes and GPUs.
#[derive(Clone, Debug, Default)]
pub struct Kernels {
    rows: Vec<KernelRow>,
    by_name: HashMap<String, usize>,
    /// Each kernel's row, and its registers.
    by_id: HashMap<(ProcessKey, KernelId), (usize, [u32; 3])>,
}

#[derive(Clone, Debug)]
pub struct KernelRow {
    pub name: String,
    pub durations: Durations,
    pub(crate) role: Role,
    /// Each with its time, and a GPU that it ran on.
    launches: Vec<(Launch, u64, (ProcessKey, AgentId))>,
}

/// What a launch asks of a compute unit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Launch {
    pub vector_registers: u32,
    pub accumulation_registers: u32,
    pub scalar_registers: u32,
    pub workgroup_size: u32,
    pub lds: u32,
    pub scratch: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Compute,
    /// HIP's own, for a copy or a fill.
    Copy,
    /// RCCL's, which spends much of its time waiting for other GPUs.
    Collective,
}

impl Kernels {
    /// Counts the dispatch, and gives the index of its row in [`Kernels::rows`].
    #[inline]
    pub fn add(&mut self, definitions: &Definitions, dispatch: &Dispatch) -> usize {
        let (index, registers) = self.find(definitions, dispatch);
        self.count(index, registers, dispatch);
        index
    }

    /// In order of first sight. A row that a filter left out has no events.
    pub fn rows(&self) -> &[KernelRow] {
        &self.rows
    }

    /// The rows that have events, the largest total first.
    pub fn ranked(&self) -> Vec<&KernelRow> {
        let used = |row: &&KernelRow| row.durations.totals.count() > 0;
        let mut rows = Vec::from_iter(self.rows.iter().filter(used));
        rows.sort_by_key(|&row| (Reverse(row.durations.totals.total), &row.name));
        rows
    }

    /// The index of the dispatch's row, and its kernel's registers.
    #[inline]
    pub(crate) fn find(
        &mut self,
        definitions: &Definitions,
        dispatch: &Dispatch,
    ) -> (usize, [u32; 3]) {
        let id = (dispatch.origin.process, dispatch.kernel);
        match self.by_id.get(&id) {
            Some(&found) => found,
            None => self.define(definitions, id),
        }
    }

    #[inline]
    pub(crate) fn count(&mut self, index: usize, registers: [u32; 3], dispatch: &Dispatch) {
        let row = &mut self.rows[index];
        match dispatch.probed {
            true => row.durations.totals.add_dispatch(dispatch),
            false => row.durations.add(dispatch.timing),
        }
        let [x, y, z] = dispatch.workgroup;
        let launch = Launch {
            vector_registers: registers[0],
            accumulation_registers: registers[1],
            scalar_registers: registers[2],
            workgroup_size: x.saturating_mul(y).saturating_mul(z),
            lds: dispatch.lds,
            scratch: dispatch.scratch,
        };
        let time = match dispatch.timing {
            Timing::Timed { start, end } => end.saturating_sub(start),
            _ => 0,
        };
        if let Some((_, total, _)) = row.launches.iter_mut().find(|known| known.0 == launch) {
            *total = total.saturating_add(time);
        } else if row.launches.len() < MAX_LAUNCHES {
            let gpu = (dispatch.origin.process, dispatch.agent);
            row.launches.push((launch, time, gpu));
        }
    }

    #[cold]
    fn define(
        &mut self,
        definitions: &Definitions,
        (process, id): (ProcessKey, KernelId),
    ) -> (usize, [u32; 3]) {
        let name = definitions.kernel_name(process, id).into_owned();
        let index = *self.by_name.entry(name).or_insert_with_key(|name| {
            self.rows.push(KernelRow {
                name: name.clone(),
                durations: Durations::default(),
                role: role_of(name),
                launches: Vec::new(),
            });
            self.rows.len() - 1
        });
        let registers = definitions.kernel(process, id).map_or([0; 3], |kernel| {
            [
                kernel.vector_registers,
                kernel.accumulation_registers,
                kernel.scalar_registers,
            ]
        });
        self.by_id.insert((process, id), (index, registers));
        (index, registers)
    }
}

impl KernelRow {
    /// Whether it is one of RCCL's.
    pub fn is_collective(&self) -> bool {
        self.role == Role::Collective
    }

    /// The way of launching it that took the most time, and a GPU on which it ran so.
    pub fn main_launch(&self) -> Option<(Launch, (ProcessKey, AgentId))> {
        let main = self.launches.iter().max_by_key(|(_, time, _)| time);
        main.map(|&(launch, _, gpu)| (launch, gpu))
    }
}

/// Whether a kernel of this name is one of RCCL's.
pub fn is_collective(name: &str) -> bool {
    role_of(name) == Role::Collective
}

fn role_of(name: &str) -> Role {
    const PREFIXES: [(&str, Role); 5] = [
        ("__amd_rocclr_copy", Role::Copy),
        ("__amd_rocclr_fill", Role::Copy),
        ("nccl", Role::Collective),
        ("rccl", Role::Collective),
        ("msccl", Role::Collective),
    ];
    let name = name.strip_prefix("void ").unwrap_or(name);
    let known = PREFIXES.iter().find(|(prefix, _)| name.starts_with(prefix));
    known.map_or(Role::Compute, |&(_, role)| role)
}
