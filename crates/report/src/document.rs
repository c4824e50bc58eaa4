//! A report's figures. Serialized, this is `report --json`: add keys, and never change one.

use std::cmp::Reverse;

use serde::Serialize;
use wavetap_analysis::{self as analysis, Durations, KernelRow, Profile, short_name};
use wavetap_trace::{Definitions, ProcessKey};

use crate::summary::{direction_name, operation_name};
use crate::{advice, occupancy, stacks};

pub(crate) const SHORT_NAME_WIDTH: usize = 64;
const CALLS_IN_A_GAP: usize = 5;

#[derive(Serialize)]
pub struct Document {
    pub version: u32,
    pub trace: String,
    pub host: Option<String>,
    pub producer: Option<String>,
    pub sources: Vec<String>,
    pub simulated: bool,
    /// The stretch that the report covers. All such times count from the start of the recording.
    pub start_ns: u64,
    pub wall_ns: u64,
    pub processes: Vec<Process>,
    pub job: Option<crate::ranks::Job>,
    pub gpus: Vec<Gpu>,
    pub findings: Vec<Finding>,
    pub kernels: Vec<Kernel>,
    pub functions: Vec<Function>,
    pub copies: Vec<Copies>,
    pub memory: Vec<Memory>,
    pub ranges: Vec<Range>,
    pub gaps: Vec<Gap>,
    pub frames: Vec<stacks::Frame>,
    pub stacks: Vec<stacks::Stack>,
    pub probes: Vec<crate::probes::Probed>,
    pub lost: Vec<Lost>,
    pub notes: Vec<String>,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
pub struct Process {
    pub pid: Option<u32>,
    pub command: Vec<String>,
}

#[derive(Serialize)]
pub struct Gpu {
    pub gpu: usize,
    pub node: u32,
    pub architecture: String,
    pub product: String,
    pub kernel_ns: u64,
    pub copy_ns: u64,
    pub other_ns: u64,
    pub idle_ns: u64,
    pub idle_before_ns: u64,
    pub idle_between_ns: u64,
    pub idle_after_ns: u64,
}

#[derive(Serialize)]
pub struct Finding {
    pub kind: &'static str,
    pub gpu: usize,
    pub also_on: Vec<usize>,
    pub cost_ns: u64,
    pub share: f64,
    pub count: u64,
    pub kernel: Option<String>,
    pub title: &'static str,
    pub message: String,
    pub remedy: String,
}

/// The times are null if no event had any.
#[derive(Serialize)]
pub struct Times {
    pub calls: u64,
    pub untimed: u64,
    pub unfinished: u64,
    pub total_ns: u64,
    pub mean_ns: Option<u64>,
    pub min_ns: Option<u64>,
    pub p50_ns: Option<u64>,
    pub p99_ns: Option<u64>,
    pub max_ns: Option<u64>,
}

#[derive(Serialize)]
pub struct Kernel {
    pub name: String,
    pub short_name: String,
    #[serde(flatten)]
    pub times: Times,
    /// The dispatches that ran with a probe, whose times are left out.
    pub probed: u64,
    pub occupancy: Option<f64>,
    pub occupancy_limit: Option<String>,
    pub vector_registers: u32,
    pub accumulation_registers: u32,
    pub scalar_registers: u32,
    pub workgroup_size: u32,
    pub lds_bytes: u32,
    pub scratch_bytes: u32,
}

#[derive(Serialize)]
pub struct Function {
    pub name: String,
    pub domain: String,
    #[serde(flatten)]
    pub times: Times,
}

#[derive(Serialize)]
pub struct Copies {
    pub direction: &'static str,
    pub calls: u64,
    pub by_kernels: u64,
    pub total_ns: u64,
    pub bytes: Option<u64>,
    pub bytes_per_second: Option<f64>,
}

#[derive(Serialize)]
pub struct Memory {
    pub operation: &'static str,
    pub calls: u64,
    pub total_ns: u64,
    pub bytes: u64,
}

#[derive(Serialize)]
pub struct Range {
    pub name: String,
    pub kind: &'static str,
    #[serde(flatten)]
    pub times: Times,
    pub gpu_ns: u64,
    pub kernels: u64,
    pub kernel_ns: u64,
    pub copies: u64,
    pub copy_ns: u64,
}

#[derive(Serialize)]
pub struct Gap {
    pub gpu: usize,
    pub start_ns: u64,
    pub duration_ns: u64,
    pub pid: Option<u32>,
    pub tid: u32,
    pub next_kernel: Option<String>,
    pub queued: bool,
    pub range: Option<String>,
    pub functions: Vec<GapCalls>,
    pub outside_calls_ns: u64,
    pub host: String,
}

#[derive(Serialize)]
pub struct GapCalls {
    pub name: String,
    pub calls: u64,
    pub total_ns: u64,
}

#[derive(Serialize)]
pub struct Lost {
    pub what: String,
    pub why: String,
    pub count: u64,
}

impl Document {
    pub fn of(trace: &str, profile: &Profile) -> Self {
        let summary = &profile.summary;
        let (definitions, recording) = (summary.definitions(), summary.definitions().recording());
        let mut processes = Vec::from_iter(definitions.processes());
        processes.sort_by_key(|process| !summary.active_processes().contains(&process.key));
        let processes = processes.into_iter().map(|process| Process {
            pid: pid(definitions, process.key),
            command: process.command.clone(),
        });
        let kernels = profile.kernels.ranked().into_iter();
        let functions = profile.calls.ranked().into_iter().map(|row| Function {
            name: row.name.clone(),
            domain: row.domain.clone(),
            times: Times::of(&row.durations),
        });
        let memory = summary.allocations().into_iter().map(|row| Memory {
            operation: operation_name(row.key),
            calls: row.totals.count(),
            total_ns: row.totals.total,
            bytes: row.totals.bytes,
        });
        let lost = summary.losses().map(|lost| Lost {
            what: lost.what.into(),
            why: lost.why.into(),
            count: lost.count,
        });
        let findings = profile.findings.iter();
        let notes = summary.notes().iter().map(|note| note.text.clone());
        let (frames, stacks) = stacks::of(profile);
        Self {
            version: 1,
            trace: trace.into(),
            host: recording.map(|recording| recording.host.clone()),
            producer: recording.map(|recording| recording.producer.clone()),
            sources: recording.map_or(Vec::new(), |recording| recording.sources.clone()),
            simulated: summary.simulated(),
            start_ns: profile.window.start.saturating_sub(profile.origin),
            wall_ns: profile.window.end - profile.window.start,
            processes: processes.collect(),
            job: (profile.job.as_deref())
                .filter(|_| !profile.is_filtered)
                .map(crate::ranks::Job::of),
            gpus: gpus(profile),
            findings: Vec::from_iter(findings.map(|found| advice::finding(profile, found))),
            kernels: kernels.map(|row| kernel(definitions, row)).collect(),
            functions: functions.collect(),
            copies: copies(profile),
            memory: memory.collect(),
            ranges: ranked_ranges(profile).into_iter().map(range).collect(),
            gaps: profile.gaps.iter().map(|each| gap(profile, each)).collect(),
            frames,
            stacks,
            probes: crate::probes::of(profile),
            lost: lost.collect(),
            notes: (notes.chain(advice::unattributed(profile)))
                .chain(advice::remarks(profile))
                .collect(),
            warnings: profile.warnings.iter().map(ToString::to_string).collect(),
        }
    }
}

impl Times {
    pub(crate) fn of(durations: &Durations) -> Self {
        let (totals, percentiles) = (&durations.totals, durations.percentiles([50, 99]));
        Self {
            calls: totals.count(),
            untimed: totals.untimed,
            unfinished: totals.unfinished,
            total_ns: totals.total,
            mean_ns: totals.mean(),
            min_ns: (totals.timed > 0).then_some(totals.min),
            p50_ns: percentiles.map(|[p50, _]| p50),
            p99_ns: percentiles.map(|[_, p99]| p99),
            max_ns: (totals.timed > 0).then_some(totals.max),
        }
    }
}

/// The most GPU time first, and then the most time open.
pub(crate) fn ranked_ranges(profile: &Profile) -> Vec<&analysis::RangeRow> {
    let mut rows = Vec::from_iter(&profile.ranges);
    rows.sort_by_key(|&row| {
        (
            Reverse((row.gpu.totals.total, row.host.totals.total)),
            &row.name,
        )
    });
    rows
}

/// An import gives 0 for a pid that it does not know.
pub(crate) fn pid(definitions: &Definitions, key: ProcessKey) -> Option<u32> {
    Some(definitions.process(key)?.pid).filter(|&pid| pid != 0)
}

fn gpus(profile: &Profile) -> Vec<Gpu> {
    let used = (0..)
        .zip(&profile.gpus)
        .filter_map(|(index, (gpu, usage))| {
            let usage = usage.as_ref()?;
            Some(Gpu {
                gpu: index,
                node: gpu.node,
                architecture: gpu.architecture.clone(),
                product: gpu.product.clone(),
                kernel_ns: usage.kernels,
                copy_ns: usage.copies,
                other_ns: usage.other,
                idle_ns: usage.idle,
                idle_before_ns: usage.idle_before,
                idle_between_ns: usage.idle - usage.idle_before - usage.idle_after,
                idle_after_ns: usage.idle_after,
            })
        });
    used.collect()
}

fn kernel(definitions: &Definitions, row: &KernelRow) -> Kernel {
    let main = row.main_launch();
    let occupancy = main.and_then(|(launch, (process, agent))| {
        occupancy::of(definitions.agent(process, agent)?, launch)
    });
    let launch = main.map(|(launch, _)| launch).unwrap_or_default();
    Kernel {
        name: row.name.clone(),
        short_name: short_name(&row.name, SHORT_NAME_WIDTH),
        times: Times::of(&row.durations),
        probed: row.durations.totals.probed,
        occupancy: occupancy.as_ref().map(|(share, _)| *share),
        occupancy_limit: occupancy.and_then(|(_, limit)| limit),
        vector_registers: launch.vector_registers,
        accumulation_registers: launch.accumulation_registers,
        scalar_registers: launch.scalar_registers,
        workgroup_size: launch.workgroup_size,
        lds_bytes: launch.lds,
        scratch_bytes: launch.scratch,
    }
}

fn copies(profile: &Profile) -> Vec<Copies> {
    let rows = profile.summary.copies().into_iter().map(|row| {
        // Some imports have no sizes.
        let sized = row.totals.bytes > 0;
        Copies {
            direction: direction_name(row.key),
            calls: row.totals.count(),
            by_kernels: profile.summary.copies_by_kernels(row.key),
            total_ns: row.totals.total,
            bytes: sized.then_some(row.totals.bytes),
            bytes_per_second: row.totals.bandwidth().filter(|_| sized),
        }
    });
    rows.collect()
}

fn range(row: &analysis::RangeRow) -> Range {
    Range {
        name: row.name.clone(),
        kind: if row.is_openmp { "openmp" } else { "marker" },
        times: Times::of(&row.host),
        gpu_ns: row.gpu.totals.total,
        kernels: row.kernels,
        kernel_ns: row.kernel_time,
        copies: row.copies,
        copy_ns: row.copy_time,
    }
}

fn gap(profile: &Profile, gap: &analysis::Gap) -> Gap {
    let definitions = profile.summary.definitions();
    let functions = gap.calls.iter().map(|(&id, &(total_ns, calls))| GapCalls {
        name: definitions.function_name(id).into(),
        calls,
        total_ns,
    });
    let mut functions = Vec::from_iter(functions);
    functions.sort_by_key(|function| Reverse(function.total_ns));
    let times = functions.iter().map(|function| function.total_ns);
    let outside_calls_ns = times.fold(gap.length(), u64::saturating_sub);
    functions.truncate(CALLS_IN_A_GAP);
    let mut described = Gap {
        gpu: gap.gpu,
        start_ns: gap.times.start.saturating_sub(profile.origin),
        duration_ns: gap.length(),
        pid: pid(definitions, gap.thread.process),
        tid: gap.thread.tid,
        next_kernel: (gap.kernel).map(|row| profile.kernels.rows()[row].name.clone()),
        queued: gap.queued,
        range: gap.range.as_ref().map(|(_, name)| name.clone()),
        functions,
        outside_calls_ns,
        host: String::new(),
    };
    described.host = advice::host_in(&described, !profile.calls.rows().is_empty());
    described
}
