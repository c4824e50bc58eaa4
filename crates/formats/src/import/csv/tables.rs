//! Turns the rows of one run's files into records.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};

use wavetap_trace::*;

use super::header::Table;
use super::rows::Row;
use crate::import::arguments::Arguments;
use crate::import::error::{Problem, quoted};
use crate::import::kinds;
use crate::import::sink::{Common, Sink};

/// Without `agent_info`, `GPU 0` is agent 0 and `CPU 0` is this one.
const FIRST_UNLISTED_CPU: u32 = 1000;

/// The files that share a prefix. They are one process's, unless rows say otherwise.
#[derive(Default)]
pub struct Run {
    /// For files that do not give it.
    pid: u32,
    /// By the `Guid` that `rocpd convert` adds.
    first_processes: HashMap<String, ProcessKey>,
    /// The others, by the first and their pid.
    by_pid: HashMap<(ProcessKey, u32), ProcessKey>,
    /// Each process's agents, by every way to name them.
    agents: HashMap<(ProcessKey, Naming, u32), AgentId>,
    counts: HashMap<(ProcessKey, Naming), u32>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Naming {
    Logical,
    Node,
    Cpu,
    Gpu,
}

impl Run {
    pub fn new(pid: u32) -> Self {
        Self {
            pid,
            ..Self::default()
        }
    }

    /// Returns the row's times, if it has any.
    pub fn add(&mut self, row: &Row, sink: &mut Sink) -> Result<Option<[u64; 2]>, Problem> {
        let table = row.columns.header.table;
        let process = self.process(row, sink)?;
        if table == Table::Agents {
            return self.add_agent(row, process, sink).map(|()| None);
        }
        let subject = match table {
            // A marker's text may be empty.
            Table::Calls
                if row
                    .word("Domain")
                    .to_ascii_uppercase()
                    .starts_with("MARKER") =>
            {
                None
            }
            Table::Calls => Some("Function"),
            Table::Kernels | Table::LegacyKernels => Some("Kernel_Name"),
            Table::Copies => Some("Direction"),
            _ => Some("Operation"),
        };
        if let Some(column) = subject.filter(|column| row.word(column).is_empty()) {
            return Err(Problem::invalid(
                format!("{column} is empty, so the row is no event"),
                "restore it, or delete the row if it is one of totals or units",
            ));
        }
        let common = Common {
            process,
            tid: row.small("Thread_Id|tid")?,
            correlation: row.number("Correlation_Id")?,
            stream: row.number("Stream_Id")?,
            start: row.time("Start_Timestamp|BeginNs")?,
            end: row.time("End_Timestamp|EndNs")?,
            ..Common::default()
        };
        let kind = row.word("Domain|Kind");
        match table {
            Table::Calls => call(row, common, &kind.to_ascii_uppercase(), sink),
            Table::Kernels | Table::LegacyKernels => self.dispatch(row, common, sink),
            Table::Copies => {
                let copy = MemoryCopy {
                    direction: kinds::direction(row.word("Direction")),
                    source: self
                        .agent(row, process, "Source_Agent_Id")?
                        .unwrap_or_default(),
                    destination: self
                        .agent(row, process, "Destination_Agent_Id")?
                        .unwrap_or_default(),
                    bytes: row.number("Bytes|Size")?,
                    ..MemoryCopy::default()
                };
                sink.copy(common, copy)
            }
            _ => {
                let level = if table == Table::Scratch {
                    "scratch"
                } else {
                    kind
                };
                let allocation = Allocation {
                    operation: kinds::memory_operation(&[level, row.word("Operation")].concat()),
                    agent: self.agent(row, process, "Agent_Id")?,
                    bytes: row.number("Allocation_Size")?,
                    address: row.number("Address")?,
                    queue: sink.catalogue.handle(row.number("Queue_Id")?)?,
                    flags: row.small("Alloc_Flags")?,
                    ..Allocation::default()
                };
                sink.allocation(common, allocation)
            }
        }?;
        Ok(Some([common.start, common.end]))
    }

    /// A row without a pid belongs to the run's first process.
    fn process(&mut self, row: &Row, sink: &mut Sink) -> Result<ProcessKey, Problem> {
        let (guid, pid) = (row.word("Guid"), row.small("Process_Id|pid")?);
        let first = match self.first_processes.get(guid) {
            Some(&first) => first,
            None => {
                sink.catalogue.charge(&[guid])?;
                let first = sink
                    .catalogue
                    .process(if pid == 0 { self.pid } else { pid })?;
                *self.first_processes.entry(guid.into()).or_insert(first)
            }
        };
        if pid == 0 || pid == sink.catalogue.process_mut(first).pid {
            return Ok(first);
        }
        Ok(match self.by_pid.get(&(first, pid)) {
            Some(&process) => process,
            None => *self
                .by_pid
                .entry((first, pid))
                .or_insert(sink.catalogue.process(pid)?),
        })
    }

    fn add_agent(
        &mut self,
        row: &Row,
        process: ProcessKey,
        sink: &mut Sink,
    ) -> Result<(), Problem> {
        let node = row.small("Node_Id")?;
        let id = row.small("Logical_Node_Id|Node_Id")?;
        let kind = kinds::agent_kind(row.word("Agent_Type"));
        let mut properties = BTreeMap::new();
        for property in crate::names::AGENT_PROPERTIES.split(' ') {
            match row.number(property) {
                Ok(value) => drop(properties.insert(property.to_lowercase(), value)),
                // A spreadsheet rounds the long ones, which no event depends on.
                Err(_) => sink.leave_out("agents' properties that are not whole numbers", 1),
            }
        }
        let typed = if kind == AgentKind::Gpu {
            Naming::Gpu
        } else {
            Naming::Cpu
        };
        let count = self.counts.entry((process, typed)).or_default();
        for (naming, number) in [(Naming::Logical, id), (Naming::Node, node), (typed, *count)] {
            self.agents.insert((process, naming, number), AgentId(id));
        }
        *count += 1;
        let product = row.name("Product_Name")?.trim_end();
        let real = product.strip_suffix(crate::names::SIMULATED.trim_start());
        sink.catalogue.agent(Agent {
            process,
            id: AgentId(id),
            kind,
            node,
            name: row.name("Name")?.into(),
            vendor: row.name("Vendor_Name")?.into(),
            product: real.map_or(product, str::trim_end).into(),
            model: row.name("Model_Name")?.into(),
            simulated: real.is_some(),
            properties,
        })
    }

    /// From `Agent 2`, `GPU 0`, or an early version's bare node number.
    fn agent(
        &self,
        row: &Row,
        process: ProcessKey,
        column: &'static str,
    ) -> Result<Option<AgentId>, Problem> {
        let text = row.word(column);
        let digits = text.trim_start_matches(|c: char| !c.is_ascii_digit());
        let (namings, unlisted): (&[_], _) =
            match &*kinds::plain(&text[..text.len() - digits.len()]) {
                _ if text.is_empty() => return Ok(None),
                "gpu" => (&[Naming::Gpu], 0),
                "cpu" => (&[Naming::Cpu], FIRST_UNLISTED_CPU),
                "" => (&[Naming::Node], 0),
                _ => (&[Naming::Logical, Naming::Node], 0),
            };
        let number = row
            .parse(column, digits)
            .ok()
            .filter(|_| !digits.is_empty());
        let number = number.and_then(|number| u32::try_from(number).ok()).ok_or_else(|| {
            let cause = format!("{column} is {}, which names no agent", quoted(text));
            Problem::invalid(cause, "it should be like \"Agent 2\" or \"GPU 0\"; check that the columns are under the right headings")
        })?;
        let listed = namings
            .iter()
            .find_map(|&naming| self.agents.get(&(process, naming, number)));
        Ok(Some(
            listed
                .copied()
                .unwrap_or(AgentId(number.saturating_add(unlisted))),
        ))
    }

    fn dispatch(&self, row: &Row, common: Common, sink: &mut Sink) -> Result<(), Problem> {
        let legacy = row.columns.header.table == Table::LegacyKernels;
        let kernel = Kernel {
            process: common.process,
            symbol: tidy(row.name("Kernel_Name")?).into(),
            vector_registers: row.small("VGPR_Count|arch_vgpr|vgpr")?,
            accumulation_registers: row.small("Accum_VGPR_Count|accum_vgpr")?,
            scalar_registers: row.small("SGPR_Count|sgpr")?,
            static_lds: row.small("LDS_Block_Size|Group_Segment_Size|lds")?,
            address: row.number("obj")?,
            ..Kernel::default()
        };
        let sides = |[x, y, z]: [&'static str; 3]| {
            Ok::<_, Problem>([
                row.small(x)?,
                row.small(y)?.max(legacy.into()),
                row.small(z)?.max(legacy.into()),
            ])
        };
        // rocprof counts dispatches and queues from 0.
        let from_one = |number: u64| number.saturating_add(legacy.into());
        let dispatch = Dispatch {
            origin: Origin {
                submitted: row.number("DispatchNs")?,
                ..Origin::default()
            },
            id: from_one(row.number(if legacy { "Index" } else { "Dispatch_Id" })?),
            agent: self
                .agent(
                    row,
                    common.process,
                    if legacy { "gpu-id" } else { "Agent_Id" },
                )?
                .unwrap_or_default(),
            queue: sink
                .catalogue
                .handle(from_one(row.number("Queue_Id")?).max(1))?,
            grid: sides(["Grid_Size_X|grd", "Grid_Size_Y", "Grid_Size_Z"])?,
            workgroup: sides([
                "Workgroup_Size_X|wgr",
                "Workgroup_Size_Y",
                "Workgroup_Size_Z",
            ])?,
            lds: kernel.static_lds,
            scratch: row.small("Scratch_Size|Private_Segment_Size|scr")?,
            kernel: sink
                .catalogue
                .described_kernel(row.number("Kernel_Id")?, kernel)?,
            ..Dispatch::default()
        };
        sink.dispatch(common, dispatch)
    }
}

fn call(row: &Row, common: Common, kind: &str, sink: &mut Sink) -> Result<(), Problem> {
    let name = row.name("Function")?;
    match kinds::api(kind) {
        Some(_) if kinds::has_messages(kind) && name != "roctxGetThreadId" => {
            sink.marker(common, name)
        }
        Some(api) => sink.host(common, (api, &tidy(name)), "", &Arguments::default()),
        None => {
            sink.leave_out_kind(kind, 1);
            Ok(())
        }
    }
}

/// A name without the spaces that editing leaves around it, and with plain ones inside.
fn tidy(name: &str) -> Cow<'_, str> {
    const NO_BREAK: [char; 2] = ['\u{a0}', '\u{202f}'];
    let name = name.trim_matches(|c| c == ' ' || c == '\t' || NO_BREAK.contains(&c));
    match name.contains(NO_BREAK) {
        true => name.replace(NO_BREAK, " ").into(),
        false => name.into(),
    }
}
