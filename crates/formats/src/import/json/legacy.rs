//! The Chrome trace that the first rocprof writes as `results.json`.

use std::collections::{BTreeMap, HashMap};
use std::io::BufRead;

use serde::Deserialize;
use wavetap_trace::*;

use super::scanner::Scanner;
use super::values::{Number, Text};
use crate::import::arguments::Arguments;
use crate::import::error::{Problem, WHAT_IS_READ};
use crate::import::kinds;
use crate::import::sink::{Common, Sink, State};
use crate::legacy::system::PROPERTIES;

/// An event's `pid` is its row in the viewer. GPUs have those from `FIRST_GPU` on.
mod row {
    pub const MARKERS: u32 = 0;
    pub const COPIES: u32 = 1;
    pub const HIP: u32 = 2;
    pub const HSA: u32 = 3;
    pub const FIRST_GPU: u32 = 6;
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Event {
    ph: Text,
    name: Text,
    pid: Text,
    args: Option<Details>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Details {
    begin_ns: Option<Number>,
    end_ns: Option<Number>,
    kernel_name: Text,
    data: Text,
    #[serde(rename = "pid")]
    pid: Text,
    #[serde(rename = "tid")]
    tid: Text,
    #[serde(rename = "args")]
    args: Text,
    #[serde(rename = "dev-id", alias = "gpu-id")]
    device: Text,
    #[serde(rename = "queue-id")]
    queue: Text,
    #[serde(rename = "stream-id")]
    stream: Text,
    #[serde(rename = "grd")]
    grid: Text,
    #[serde(rename = "wgr")]
    workgroup: Text,
}

#[derive(Default)]
pub struct Reader {
    found: bool,
    foreign: u64,
    processes: BTreeMap<u32, ProcessKey>,
    /// What `rocminfo` said, by its number for the agent.
    agents: BTreeMap<u32, HashMap<String, String>>,
    simulated: bool,
}

impl Reader {
    pub fn found(&self) -> bool {
        self.found
    }

    pub fn events(
        &mut self,
        scanner: &mut Scanner<impl BufRead>,
        sink: &mut Sink,
    ) -> Result<(), Problem> {
        self.found = true;
        sink.producer = "rocprof";
        scanner.each(|event: Event| {
            match (&*event.ph.0, &event.args) {
                ("" | "M" | "s", _) => {}
                ("t", _) => sink.leave_out("arrows from calls to GPU work", 1),
                (
                    "X",
                    Some(
                        details @ Details {
                            begin_ns: Some(start),
                            end_ns: Some(end),
                            ..
                        },
                    ),
                ) => {
                    self.event(&event, details, [start.0, end.0], sink)?;
                }
                _ => self.foreign += 1,
            }
            Ok(())
        })
    }

    /// Reads `otherData`, whose keys are such as `Agent3.Name`.
    pub fn system(
        &mut self,
        scanner: &mut Scanner<impl BufRead>,
        sink: &mut Sink,
    ) -> Result<(), Problem> {
        if scanner.peek()? != Some(b'{') {
            return scanner.skip();
        }
        scanner.members(|scanner, key| {
            let Text(value) = scanner.value()?;
            self.simulated |= key == "simulated" && value == "true";
            if let Some((number, fact)) = key
                .strip_prefix("Agent")
                .and_then(|rest| rest.split_once('.'))
                && let Ok(number) = number.parse()
            {
                sink.catalogue.charge(&[fact, &value])?;
                self.agents
                    .entry(number)
                    .or_default()
                    .insert(fact.into(), value);
            }
            Ok(())
        })
    }

    pub fn finish(self, sink: &mut Sink) -> Result<(), Problem> {
        if self.processes.is_empty() && self.foreign > 0 {
            let what = "it is a Chrome trace, but not one with rocprof's BeginNs and EndNs";
            return Err(Problem::not_a_trace(what, WHAT_IS_READ));
        }
        sink.leave_out("events without BeginNs and EndNs", self.foreign);
        if self.simulated && self.agents.is_empty() {
            sink.note(
                "the file says that its GPU was simulated, so its times are not those of hardware",
            );
        }
        for &process in self.processes.values() {
            for (&number, facts) in &self.agents {
                sink.catalogue.agent(agent(process, number, facts))?;
            }
        }
        Ok(())
    }

    fn event(
        &mut self,
        event: &Event,
        details: &Details,
        [start, end]: [u64; 2],
        sink: &mut Sink,
    ) -> Result<(), Problem> {
        let pid = number(&details.pid);
        let process = match self.processes.get(&pid) {
            Some(&process) => process,
            None => *self
                .processes
                .entry(pid)
                .or_insert(sink.catalogue.process(pid)?),
        };
        let common = Common {
            process,
            tid: number(&details.tid),
            stream: number(&details.stream).into(),
            start,
            end,
            state: State::named(&details.data.0),
            ..Common::default()
        };
        let name = [&details.kernel_name, &event.name]
            .into_iter()
            .find(|name| !name.0.is_empty());
        let name = name.map_or("", |name| &name.0);
        let device = AgentId(number(&details.device));
        match number(&event.pid) {
            row::MARKERS => sink.marker(common, name),
            row::COPIES => {
                sink.note("rocprof's JSON gives no sizes for copies, so they count as 0 bytes");
                sink.copy(common, copy(name, device))
            }
            row @ (row::HIP | row::HSA) => {
                let arguments = Arguments::from_legacy(&details.args.0);
                sink.host(common, (api(row, name), name), "", &arguments)
            }
            row::FIRST_GPU.. => {
                let symbol = name.into();
                let kernel = Kernel {
                    process,
                    symbol,
                    ..Kernel::default()
                };
                let line = |size| [number(size), 1, 1];
                let dispatch = Dispatch {
                    kernel: sink.catalogue.described_kernel(0, kernel)?,
                    agent: device,
                    queue: number(&details.queue).saturating_add(1),
                    grid: line(&details.grid),
                    workgroup: line(&details.workgroup),
                    ..Dispatch::default()
                };
                sink.dispatch(common, dispatch)
            }
            row => {
                sink.leave_out(&format!("events on row {row}"), 1);
                Ok(())
            }
        }
    }
}

/// From `64` or `64(0x40)`. Anything else is 0.
fn number(text: &Text) -> u32 {
    leading_number(&text.0).unwrap_or(0)
}

fn leading_number(text: &str) -> Option<u32> {
    text.split(['(', '.']).next()?.parse().ok()
}

fn api(row: u32, name: &str) -> &'static str {
    const PREFIXES: [(&str, &str); 5] = [
        ("__hip", domain::HIP_COMPILER),
        ("hsa_amd_", domain::HSA_AMD),
        ("hsa_ext_image_", domain::HSA_IMAGE),
        ("hsa_ext_sampler_", domain::HSA_IMAGE),
        ("hsa_ext_program_", domain::HSA_FINALIZER),
    ];
    let usual = if row == row::HIP {
        domain::HIP_RUNTIME
    } else {
        domain::HSA_CORE
    };
    let found = PREFIXES.iter().find(|(prefix, _)| name.starts_with(prefix));
    found.map_or(usual, |(_, api)| api)
}

/// The file names only the GPU. The host is taken to be the first agent.
fn copy(name: &str, device: AgentId) -> MemoryCopy {
    let (direction, host) = (kinds::direction(name), AgentId(0));
    let (source, destination) = match direction {
        Direction::HostToHost => (host, host),
        Direction::HostToDevice => (host, device),
        Direction::DeviceToHost => (device, host),
        _ => (device, device),
    };
    MemoryCopy {
        direction,
        source,
        destination,
        ..MemoryCopy::default()
    }
}

fn agent(process: ProcessKey, number: u32, facts: &HashMap<String, String>) -> Agent {
    let text = |label: &str| {
        facts
            .get(&label.replace(' ', ""))
            .cloned()
            .unwrap_or_default()
    };
    let node = leading_number(&text("Node")).unwrap_or(number.saturating_sub(1));
    let properties = PROPERTIES
        .iter()
        .filter_map(|&(fact, name)| Some((name.into(), leading_number(&text(fact))?.into())));
    Agent {
        process,
        id: AgentId(node),
        kind: kinds::agent_kind(&text("DeviceType")),
        node,
        name: text("Name"),
        vendor: text("VendorName"),
        product: text("MarketingName"),
        model: String::new(),
        simulated: text("Simulated") == "TRUE",
        properties: properties.collect(),
    }
}
