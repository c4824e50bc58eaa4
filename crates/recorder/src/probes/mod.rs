//! Rewrites one process's kernels as it asks for them, and turns their logs into records.

mod code;
mod counters;
mod listing;
mod results;
mod sections;

use std::collections::{BTreeMap, HashMap};

use regex_lite::Regex;
use wavetap_instrument::{Data, Probe, Results, Twin};
use wavetap_trace::{
    Dispatch, Kernel, Loss, ProbeResult, ProbedKernel, ProcessKey, Record, Timing, probes,
};
use wavetap_wire::Corrupt;
use wavetap_wire::message::{self, Part, ProbeQuestion};
use wavetap_wire::probe::{Answer, CODE_LIMIT, LOG_LIMIT, Plan};

use self::code::{Library, Parsed};
pub use self::counters::Counter;
use crate::output::{Output, Sink};

const TWINS_LIMIT: usize = 1 << 16;
const WAITING_LIMIT: usize = 1 << 20;
const REFUSAL_NOTES: usize = 50;
/// The start of the names of HIP's own kernels, for copies and fills.
const RUNTIME_KERNELS: &str = "__amd_rocclr_";

/// Which probes go into which dispatches.
#[derive(Clone, Debug)]
pub struct Probing {
    /// They take turns over each kernel's chosen launches.
    pub probes: Vec<Probe>,
    /// They need the probe `blocks`.
    pub counters: Vec<Counter>,
    pub include: Option<Regex>,
    pub exclude: Option<Regex>,
    /// The name that those two are matched against, from the symbol and the demangled name.
    pub spelling: for<'a> fn(&'a str, &'a str) -> &'a str,
    /// Which launches of each kernel. Each range counts from 1, and holds its end.
    pub launches: Vec<[u64; 2]>,
}

impl Probing {
    fn wants(&self, guest: &Guest<'_>) -> bool {
        let demangled = guest.name();
        let name = (self.spelling)(guest.symbol, &demangled);
        let by_default = !self.counters.is_empty() || !guest.symbol.starts_with(RUNTIME_KERNELS);
        self.include
            .as_ref()
            .map_or(by_default, |include| include.is_match(name))
            && !self
                .exclude
                .as_ref()
                .is_some_and(|exclude| exclude.is_match(name))
    }
}

/// A loaded kernel that the process has asked about.
#[derive(Clone, Copy, Default)]
pub(crate) struct Guest<'a> {
    pub symbol: &'a str,
    /// The trace's id for its code object, and where that is loaded.
    pub code_object: u32,
    pub load_base: u64,
}

impl Guest<'_> {
    fn name(&self) -> String {
        Kernel {
            symbol: self.symbol.into(),
            ..Kernel::default()
        }
        .name()
    }
}

#[derive(Default)]
pub(crate) struct Prober {
    /// What to put in the mailbox, and for which question.
    pub answer: Option<(u64, Answer)>,
    library: Library,
    /// By id, less one.
    twins: Vec<Rewritten>,
    /// The code object and the log that are arriving.
    arriving: [Vec<u8>; 2],
    /// By id. A dispatch is written after its result, and either may arrive first.
    waiting: HashMap<u64, Waiting>,
    waiting_bytes: u64,
    refusals: usize,
}

struct Rewritten {
    twin: Twin,
    /// By address: what a wave's run of the instruction adds to each counter.
    weights: BTreeMap<u64, Vec<u32>>,
}

struct Waiting {
    probing: message::Probing,
    log: Option<Vec<u8>>,
    dispatch: Option<Dispatch>,
}

impl Prober {
    pub fn ask<S: Sink>(
        &mut self,
        process: ProcessKey,
        question: ProbeQuestion,
        guest: Guest<'_>,
        out: &mut Output<S>,
    ) -> Result<(), Corrupt> {
        let probing = out.probing.clone().ok_or(Corrupt)?;
        let answer = if question.probe == ProbeQuestion::LAUNCHES {
            let wanted = probing.wants(&guest);
            out.any_kernel_chosen |= wanted;
            Answer::Launches {
                probes: probing.probes.len() as u64 * u64::from(wanted),
                ranges: probing.launches.clone(),
            }
        } else if let Some(code) = self.library.get(guest.code_object) {
            let probe = probing.probes.get(question.probe as usize).ok_or(Corrupt)?;
            out.probes_used = out.probes_used.max(question.probe as usize + 1);
            let head = ProbedKernel {
                process,
                id: self.twins.len() as u32 + 1,
                ..ProbedKernel::default()
            };
            match code
                .with_dependent(|_, code| rewrite(code, guest, probe, &probing.counters, head))
            {
                Ok((answer, rewritten, parts)) => {
                    self.twins.push(rewritten);
                    parts
                        .into_iter()
                        .for_each(|part| out.write(&Record::ProbedKernel(part.into())));
                    answer
                }
                Err(why) => {
                    self.refusals += 1;
                    if self.refusals <= REFUSAL_NOTES {
                        out.note(
                            Some(process),
                            format!("the kernel {} runs without its probe: {why}", guest.name()),
                        );
                    }
                    Answer::Refused
                }
            }
        } else {
            Answer::NeedsCode
        };
        self.answer = Some((question.serial, answer));
        Ok(())
    }

    /// `code_object` gives the id of the one that holds an address.
    pub fn receive<S: Sink>(
        &mut self,
        part: Part,
        bytes: &[u8],
        code_object: impl FnOnce(u64) -> u32,
        out: &mut Output<S>,
    ) -> Result<(), Corrupt> {
        let is_code = part.what == Part::CODE;
        let arriving = &mut self.arriving[usize::from(is_code)];
        // A log whose copy failed half way is never finished.
        if part.offset == 0 {
            arriving.clear();
        }
        let limit = if is_code { CODE_LIMIT } else { LOG_LIMIT };
        let left = part.total.checked_sub(part.offset).ok_or(Corrupt)?;
        if out.probing.is_none() || part.total > limit || part.offset != arriving.len() as u64 {
            return Err(Corrupt);
        }
        arriving.extend_from_slice(&bytes[..bytes.len().min(left as usize)]);
        if arriving.len() as u64 == part.total {
            let whole = std::mem::take(arriving);
            if is_code {
                self.library.add(code_object(part.subject), whole);
            } else if let Some(waiting) = self
                .waiting
                .get_mut(&part.subject)
                .filter(|_| self.waiting_bytes < 2 * LOG_LIMIT)
            {
                self.waiting_bytes += part.total;
                waiting.log = Some(whole);
                self.conclude(part.subject, out);
            }
        }
        Ok(())
    }

    pub fn launched(&mut self, probing: message::Probing) -> Result<(), Corrupt> {
        if !(1..=self.twins.len() as u64).contains(&probing.twin)
            || self.waiting.len() >= WAITING_LIMIT
        {
            return Err(Corrupt);
        }
        self.waiting.insert(
            probing.id,
            Waiting {
                probing,
                log: None,
                dispatch: None,
            },
        );
        Ok(())
    }

    /// Writes any dispatch, now or when its log has come.
    #[inline]
    pub fn write<S: Sink>(&mut self, dispatch: Dispatch, out: &mut Output<S>) {
        let waiting = (!self.waiting.is_empty())
            .then(|| self.waiting.get_mut(&dispatch.id))
            .flatten();
        match waiting {
            Some(waiting) if dispatch.timing != Timing::Unfinished => {
                waiting.dispatch = Some(Dispatch {
                    probed: true,
                    ..dispatch
                });
                self.conclude(dispatch.id, out);
            }
            waiting => out.write(&Record::Dispatch(Dispatch {
                probed: waiting.is_some(),
                ..dispatch
            })),
        }
    }

    pub fn finish<S: Sink>(&mut self, process: ProcessKey, out: &mut Output<S>) {
        let waiting = BTreeMap::from_iter(self.waiting.drain());
        for dispatch in waiting.values().filter_map(|waiting| waiting.dispatch) {
            out.write(&Record::Dispatch(dispatch));
        }
        lose(
            process,
            waiting.len() as u64,
            "their logs had not been read when the recording ended",
            out,
        );
        if let Some(more @ 1..) = self.refusals.checked_sub(REFUSAL_NOTES) {
            out.note(Some(process), format!("{more} more kernels were refused a probe\nhelp: `wavetap instrument --dry-run` gives the reason for each"));
        }
    }

    fn conclude<S: Sink>(&mut self, id: u64, out: &mut Output<S>) {
        if !self
            .waiting
            .get(&id)
            .is_some_and(|waiting| waiting.log.is_some() && waiting.dispatch.is_some())
        {
            return;
        }
        let Some(Waiting {
            probing,
            log: Some(log),
            dispatch: Some(mut dispatch),
        }) = self.waiting.remove(&id)
        else {
            return;
        };
        self.waiting_bytes -= log.len() as u64;
        let (rewritten, process) = (
            &self.twins[probing.twin as usize - 1],
            dispatch.origin.process,
        );
        match rewritten.twin.decode(&log) {
            Ok(results) if results.waves_in == 0 && !dispatch.grid.contains(&0) => {
                dispatch.probed = false;
                lose(
                    process,
                    1,
                    "the GPU had copied their packets before wavetap could edit them; `wavetap record` holds packets in another way",
                    out,
                );
            }
            Ok(results) => {
                let head = ProbeResult {
                    process,
                    kernel: probing.twin as u32,
                    dispatch: id,
                    time: match dispatch.timing {
                        Timing::Timed { end, .. } => end,
                        _ => dispatch.origin.submitted,
                    },
                    counters: rewritten.count(
                        out.probing
                            .as_ref()
                            .map_or(&[], |probing| &probing.counters),
                        &results,
                    ),
                    ..ProbeResult::default()
                };
                for part in results::parts(head, &results, probing.ticks_per_second) {
                    out.write(&Record::ProbeResult(part.into()));
                }
            }
            Err(error) => lose(process, 1, &error.to_string(), out),
        }
        out.any_probed |= dispatch.probed;
        out.write(&Record::Dispatch(dispatch));
    }
}

impl Rewritten {
    fn count(&self, counters: &[Counter], results: &Results) -> Vec<u64> {
        let Data::Blocks(counts) = &results.data else {
            return Vec::new();
        };
        let mut sums = vec![0_u64; counters.len()];
        for count in counts {
            for (sum, &weight) in sums
                .iter_mut()
                .zip(self.weights.get(&count.address).into_iter().flatten())
            {
                *sum = sum.saturating_add(count.waves.saturating_mul(weight.into()));
            }
        }
        counters
            .iter()
            .zip(sums)
            .map(|(counter, sum)| counter.value(sum, results.waves_in))
            .collect()
    }
}

fn rewrite(
    code: &Parsed<'_>,
    guest: Guest<'_>,
    probe: &Probe,
    counters: &[Counter],
    head: ProbedKernel,
) -> Result<(Answer, Rewritten, Vec<ProbedKernel>), String> {
    let rewriter = code.rewriter.as_ref().map_err(ToString::to_string)?;
    let symbol = guest.symbol.strip_suffix(".kd").unwrap_or(guest.symbol);
    let separate = rewriter
        .separate(symbol, probe, guest.load_base)
        .map_err(|refusal| refusal.to_string())?;
    if separate.bytes.len() > Answer::MAX_CODE_BYTES || head.id as usize > TWINS_LIMIT {
        return Err(format!(
            "a rewritten kernel may have 16 MiB, and a process {TWINS_LIMIT} of them"
        ));
    }
    let (twin, id) = (separate.twin, head.id);
    let instructions = listing::instructions(rewriter.code_object(), &twin);
    let describe = |counter: &Counter| probes::Counter {
        name: counter.name.clone(),
        description: counter.description.clone(),
    };
    let head = ProbedKernel {
        name: guest.name(),
        probe: probe.to_string(),
        waves_per_simd: [twin.before.waves_per_simd, twin.after.waves_per_simd],
        counters: counters.iter().map(describe).collect(),
        ..head
    };
    let sites = twin
        .sites
        .iter()
        .filter(|_| matches!(probe, Probe::Custom(_)));
    let parts = listing::parts(
        head,
        &instructions,
        code.lines.as_ref(),
        sites
            .map(|site| (site.address, site.what.clone()))
            .collect(),
    );
    let weigh = |(&address, instruction)| {
        (
            address,
            counters
                .iter()
                .map(|counter| counter.weight(instruction))
                .collect(),
        )
    };
    let weights = instructions
        .iter()
        .filter(|_| !counters.is_empty())
        .map(weigh)
        .collect();
    let launch = twin.launch;
    let plan = Plan {
        twin: id.into(),
        variant: launch.variant,
        kernarg_bytes: launch.kernarg_bytes,
        tail_offset: launch.tail_offset,
        private_segment_size: launch.private_segment_size,
        max_workgroup_size: launch.max_workgroup_size,
        lowers_occupancy: launch.lowers_occupancy.into(),
        log_fixed_bytes: launch.log.fixed_bytes,
        log_bytes_per_wave: launch.log.bytes_per_wave,
        log_max_waves: launch.log.max_waves,
    };
    Ok((
        Answer::Twin {
            plan,
            code: separate.bytes,
        },
        Rewritten { twin, weights },
        parts,
    ))
}

fn lose<S: Sink>(process: ProcessKey, count: u64, why: &str, out: &mut Output<S>) {
    if count > 0 {
        out.write(&Record::Loss(Loss {
            process,
            what: "probe results".into(),
            why: why.into(),
            count,
        }));
    }
}

/// Says why a recording with probes has no result, unless a count of losses does.
pub(crate) fn explain_emptiness<S: Sink>(out: &mut Output<S>) {
    let unused = out
        .probing
        .as_ref()
        .and_then(|probing| probing.probes.get(out.probes_used));
    if let Some(probe) = unused.filter(|_| out.any_probed) {
        out.note(None, format!("the probe {probe} and any after it never ran: probes take turns, and no kernel was launched so often\nhelp: record more launches, or give one --probe"));
    }
    match (out.probing.is_some() && !out.any_probed, out.any_kernel_chosen) {
        (false, _) => {}
        (true, true) => out.note(None, "no dispatch ran to its end with a probe\nhelp: unless a note gives another reason, check --kernel-iteration-range, which counts each kernel's launches from 1"),
        (true, false) => out.note(None, "no dispatch ran with a probe: no kernel for an AMD GPU was launched whose name passes the filters\nhelp: --kernel-include-regex is searched for in each kernel's whole name, which the summary shortens"),
    }
}

#[test]
fn the_agent_looks_for_the_symbol_that_the_rewriter_exports() {
    assert_eq!(
        Answer::SYMBOL.to_str(),
        Ok(wavetap_instrument::Separate::SYMBOL)
    );
}
