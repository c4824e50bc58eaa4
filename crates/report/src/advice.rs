//! Findings and idle gaps in plain words.

use wavetap_analysis::{self as analysis, KernelRow, Problem, Profile, short_name};

use crate::document::{Finding, Gap};
use crate::summary::text::{bytes, count, counted, duration, percent};

const NAME_WIDTH: usize = 44;

/// Each problem's key in JSON, its title and its remedy.
fn words(problem: Problem) -> [&'static str; 3] {
    match problem {
        Problem::LaunchBound => [
            "launch_bound",
            "Bound by launches",
            "Capture the launches in a HIP graph, fuse the kernels, or give each one more work.",
        ],
        Problem::NeedlessSynchronization => [
            "needless_synchronization",
            "Needless synchronization",
            "Wait only before the host reads a result. A stream runs its work in order, and \
             hipStreamWaitEvent orders two streams.",
        ],
        Problem::SmallCopies => [
            "small_copies",
            "Small copies",
            "Pack the data into one buffer and copy it once, or keep it on the GPU.",
        ],
        Problem::PageableCopies => [
            "pageable_copies",
            "Pageable copies",
            "Pin the host buffers (hipHostMalloc, or pin_memory in PyTorch) and use \
             hipMemcpyAsync, so that copies can overlap kernels.",
        ],
        Problem::AllocationInLoop => [
            "allocation_in_loop",
            "Allocation in a loop",
            "Allocate once before the loop and reuse the buffers, or use hipMallocAsync's pool.",
        ],
        Problem::ScratchSpills => [
            "scratch_spills",
            "Scratch spills",
            "Allow more registers with __launch_bounds__, keep fewer values alive, and index \
             private arrays only by constants.",
        ],
        Problem::TooFewWorkgroups => [
            "too_few_workgroups",
            "Too few workgroups",
            "Split the work into at least one workgroup for each compute unit, or run such \
             kernels side by side on several streams.",
        ],
        Problem::GpuLagging => [
            "gpu_lagging",
            "One GPU lags",
            "Spread the work evenly. If it is even, check that GPU's clocks, temperature and \
             other users.",
        ],
    }
}

pub fn finding(profile: &Profile, found: &analysis::Finding) -> Finding {
    let [kind, title, remedy] = words(found.problem);
    let row = found.kernel.map(|(row, _)| &profile.kernels.rows()[row]);
    let name = row.map_or(String::new(), |row| short_name(&row.name, NAME_WIDTH));
    let (gpu, cost, times) = (found.gpu, duration(found.cost), count(found.count));
    let mean_size = bytes(found.bytes / found.count.max(1));
    let message = match found.problem {
        Problem::LaunchBound => {
            format!("GPU {gpu} waited {cost} for the host to launch {times} short kernels.")
        }
        Problem::NeedlessSynchronization => format!(
            "The host waited for a kernel only to launch the next, {times} times, which left \
             GPU {gpu} idle for {cost}."
        ),
        Problem::SmallCopies => {
            format!("{times} copies of {mean_size} on average held up GPU {gpu} for {cost}.")
        }
        Problem::PageableCopies => format!(
            "{times} copies of {mean_size} on average used host memory that is not pinned, and \
             held up GPU {gpu} for {cost}."
        ),
        Problem::AllocationInLoop => format!(
            "Memory was allocated and freed {times} times between pieces of work, while GPU {gpu} \
             stood idle for {cost}."
        ),
        Problem::ScratchSpills => {
            let launch = row.and_then(|row| row.main_launch());
            let size = launch.map_or(0, |(launch, _)| launch.scratch);
            format!(
                "Kernels that keep values in scratch memory took {cost} on GPU {gpu}, above all \
                 {name} with {} a work-item.",
                bytes(size.into())
            )
        }
        Problem::TooFewWorkgroups => {
            let groups = found.kernel.map_or(0, |(_, groups)| groups);
            format!(
                "Small grids wasted {cost} of GPU {gpu}, above all that of {name}, which has {} \
                 for {} compute units.",
                counted(groups, ["workgroup", "workgroups"]),
                profile.gpus[gpu].0.compute_units.unwrap_or(0),
            )
        }
        Problem::GpuLagging => {
            format!("GPU {gpu} ran kernels for {cost} longer than any other GPU.")
        }
    };
    let others = match found.also_on.len() {
        0 => String::new(),
        1 => format!(" GPU {} has it too.", found.also_on[0]),
        more => format!(" {more} more GPUs have it too."),
    };
    Finding {
        kind,
        gpu,
        also_on: found.also_on.clone(),
        cost_ns: found.cost,
        share: found.share,
        count: found.count,
        kernel: row.map(|row| row.name.clone()),
        title,
        message: message + &others,
        remedy: wavetap_trace::domain::reworded(remedy, &profile.gpus[gpu].0.architecture),
    }
}

/// What the host did in a gap, the largest part first.
pub fn host_in(gap: &Gap, has_calls: bool) -> String {
    let share = |time: u64| percent(time, gap.duration_ns);
    let mut parts = Vec::from_iter(gap.functions.iter().map(|function| {
        let times = (function.calls > 1).then(|| format!(" x{}", count(function.calls)));
        let (name, time) = (&function.name, function.total_ns);
        (
            time,
            format!("{name}{} {}", times.unwrap_or_default(), share(time)),
        )
    }));
    let outside = gap.outside_calls_ns;
    parts.push((outside, format!("own code {}", share(outside))));
    parts.sort_by_key(|&(time, _)| std::cmp::Reverse(time));
    parts.truncate(
        if parts
            .get(1)
            .is_some_and(|part| part.0 >= gap.duration_ns / 10)
        {
            2
        } else {
            1
        },
    );
    let mut text = match has_calls {
        true => Vec::from_iter(parts.into_iter().map(|(_, text)| text)).join(", "),
        false => "no calls traced".into(),
    };
    if gap.queued {
        text = format!("had queued the work; {text}");
    }
    match &gap.range {
        Some(range) => format!("{text}, in {}", short_name(range, NAME_WIDTH)),
        None => text,
    }
}

pub fn unattributed(profile: &Profile) -> Option<String> {
    (profile.unattributed > 0).then(|| {
        format!(
            "in no range, since the trace lacks the calls that submitted them: kernels and \
             copies ({})\nhelp: record HIP's calls too, with --runtime-trace",
            profile.unattributed
        )
    })
}

/// What is no finding, but tells where to look next.
pub fn remarks(profile: &Profile) -> Vec<String> {
    let mut remarks = Vec::from_iter(collectives(profile));
    if profile.summary.all_dispatches().probed > 0 {
        remarks.push(
            "Findings about time are not looked for, since probes have slowed this run.".into(),
        );
    } else if profile.findings.is_empty() {
        remarks.extend(pauses(profile).into_iter().chain(unchecked(profile)));
    }
    remarks
}

/// Compiling and loading at the start can make all later waste look too small for a finding.
fn pauses(profile: &Profile) -> Option<String> {
    const LONG: u64 = 100_000_000;
    let gpu = profile.gaps.first()?.gpu;
    let (usage, wall) = (
        profile.gpus[gpu].1.as_ref()?,
        profile.window.end - profile.window.start,
    );
    let working = wall - usage.idle_before - usage.idle_after;
    let is_long = |gap: &&analysis::Gap| gap.gpu == gpu && gap.length() >= LONG.max(working / 50);
    let long = profile.gaps.iter().filter(is_long);
    let idle: u64 = long.clone().map(analysis::Gap::length).sum();
    let after = long
        .clone()
        .map(|gap| gap.times.end)
        .max()?
        .saturating_sub(profile.origin);
    (idle >= working / 4).then(|| {
        format!(
            "GPU {gpu} was idle for {} of its working time in {}. If that is start-up, --from {}ms \
             judges what follows.",
            percent(idle, working),
            counted(long.count() as u64, ["long gap", "long gaps"]),
            after / 1_000_000,
        )
    })
}

fn unchecked(profile: &Profile) -> Option<String> {
    let has_work = profile.gpus.iter().any(|(_, usage)| usage.is_some());
    (has_work && profile.calls.rows().is_empty()).then(|| {
        "The trace has no calls, which some of the checks need: record with --runtime-trace.".into()
    })
}

/// Time in collectives is no fault of this program's that we can see, but it may be the answer.
fn collectives(profile: &Profile) -> Option<String> {
    let time = |row: &KernelRow| row.durations.totals.total;
    let rows = profile
        .kernels
        .rows()
        .iter()
        .filter(|row| row.is_collective());
    let part = rows.map(time).fold(0, u64::saturating_add);
    let whole = profile.summary.all_dispatches().total;
    (part > whole / 2).then(|| {
        format!(
            "RCCL's kernels took {} of the kernel time. That includes waiting for other ranks: \
             the rank with the least of it is the one that the others wait for.",
            percent(part, whole)
        )
    })
}
