//! The time that tracing adds to a call, to a launch, and to a node of a replayed graph.
//!
//! A machine's speed drifts within seconds. So in each round, every case gets a fresh process and a
//! fresh untraced one, and the two take turns on one core.

use anyhow::{Context, Result};
use wavetap_devkit::say;

use super::traced::{Tracer, Tracers, files};
use super::{Bench, Spread};

/// A case's name, its tracer, and what the program is told at each turn.
type Case = (&'static str, Tracer, &'static str);

const CALLS: &str = "calls 3";
const TWO_THREADS: &str = "two 3";
const LAUNCHES: &str = "launches 11";
const GRAPH: &str = "graph 3";
const TURNS: usize = 9;

#[rustfmt::skip]
const CALL_CASES: &[Case] = &[
    ("untraced too",            Tracer::None, CALLS),
    ("floor hook",              Tracer::Floor, CALLS),
    ("record",                  Tracer::Record("--hip-runtime-trace"), CALLS),
    ("attach",                  Tracer::Attach("--hip-runtime-trace"), CALLS),
    ("record, two threads",     Tracer::Record("--hip-runtime-trace"), TWO_THREADS),
    ("record, with arguments",  Tracer::Record("--hip-runtime-trace --call-arguments"), CALLS),
    ("attach, with arguments",  Tracer::Attach("--hip-runtime-trace --call-arguments"), CALLS),
    ("record, only kernels",    Tracer::Record("--kernel-trace"), CALLS),
    ("record, paused",          Tracer::Record("--runtime-trace --selected-regions"), CALLS),
    ("after a detach",          Tracer::Detached("--runtime-trace"), CALLS),
    ("uftrace",                 Tracer::Uftrace, CALLS),
    ("LTTng-UST",               Tracer::Lttng, CALLS),
    ("roctracer",               Tracer::Roctracer, CALLS),
    ("rocprofv3",               Tracer::Rocprofv3, CALLS),
];

#[rustfmt::skip]
const LAUNCH_CASES: &[Case] = &[
    ("untraced too",            Tracer::None, LAUNCHES),
    ("record",                  Tracer::Record("--kernel-trace"), LAUNCHES),
    ("attach",                  Tracer::Attach("--kernel-trace"), LAUNCHES),
    ("record, graph",           Tracer::Record("--kernel-trace"), GRAPH),
    ("attach, graph",           Tracer::Attach("--kernel-trace"), GRAPH),
    ("record, with stacks",     Tracer::Record("--kernel-trace --stacks"), LAUNCHES),
    ("attach, with stacks",     Tracer::Attach("--kernel-trace --stacks"), LAUNCHES),
    ("record, paused",          Tracer::Record("--kernel-trace --selected-regions"), LAUNCHES),
    ("after a detach",          Tracer::Detached("--kernel-trace"), LAUNCHES),
    ("uftrace, no GPU times",   Tracer::Uftrace, LAUNCHES),
    ("LTTng-UST, no GPU times", Tracer::Lttng, LAUNCHES),
    ("roctracer",               Tracer::Roctracer, LAUNCHES),
    ("rocprofv3",               Tracer::Rocprofv3, LAUNCHES),
];

/// One case in one round.
#[derive(Clone, Copy)]
struct Sample {
    nanoseconds: f64,
    untraced: f64,
    /// In the trace, for each call or launch.
    bytes: f64,
}

impl Sample {
    fn added(self) -> f64 {
        self.nanoseconds - self.untraced
    }
}

pub fn calls(bench: &Bench) -> Result<()> {
    let (cases, rounds) = measure(bench, CALL_CASES)?;
    println!(
        "\nhipGetDevice, in thread CPU time: median (least to most) of {} rounds",
        rounds.len()
    );
    println!(
        "{:24}{:>8}{:>26}{:>24}{:>14}{:>7}",
        "", "untraced", "ns added", "of what uftrace adds", "of the floor", "bytes"
    );
    let place = |wanted| cases.iter().position(|&(_, tracer, _)| tracer == wanted);
    let peers = [Tracer::Uftrace, Tracer::Floor].map(place);
    for (index, &(name, ..)) in cases.iter().enumerate() {
        let spread =
            |of: &dyn Fn(&[Sample]) -> f64| Spread::of(rounds.iter().map(|round| of(round)));
        print!(
            "{name:24}{:8.1}",
            spread(&|round| round[index].untraced).median
        );
        print!("{:26}", spread(&|round| round[index].added()));
        if let [Some(uftrace), Some(floor)] = peers {
            print!(
                "{:24.2}",
                spread(&|round| round[index].added() / round[uftrace].added())
            );
            // The floor is within one round's noise of nothing, so this is a ratio of medians.
            let added = |case: usize| spread(&|round| round[case].added()).median;
            print!("{:14.1}", added(index) / added(floor));
        }
        print!("{:7.1}", spread(&|round| round[index].bytes).median);
        println!();
    }
    Ok(())
}

pub fn launches(bench: &Bench) -> Result<()> {
    let (cases, rounds) = measure(bench, LAUNCH_CASES)?;
    println!(
        "\nA launch or a node, in thread CPU time: median (least to most) of {} rounds",
        rounds.len()
    );
    println!(
        "{:24}{:>8}{:>26}{:>24}{:>7}",
        "", "untraced", "ns added", "times untraced", "bytes"
    );
    for (index, &(name, ..)) in cases.iter().enumerate() {
        let spread =
            |of: fn(Sample) -> f64| Spread::of(rounds.iter().map(|round| of(round[index])));
        print!("{name:24}{:8.0}", spread(|sample| sample.untraced).median);
        print!("{:26.0}", spread(Sample::added));
        print!(
            "{:24.2}",
            spread(|sample| sample.nanoseconds / sample.untraced)
        );
        print!("{:7.1}", spread(|sample| sample.bytes).median);
        println!();
    }
    Ok(())
}

/// Gives the cases whose tracers the machine has, and each round's samples of them.
fn measure(bench: &Bench, cases: &[Case]) -> Result<(Vec<Case>, Vec<Vec<Sample>>)> {
    let tracers = Tracers::new(bench);
    let (cases, absent): (Vec<Case>, Vec<Case>) =
        cases.iter().partition(|case| tracers.has(case.1));
    for (name, ..) in absent {
        say(format_args!("left out, since it is not installed: {name}"));
    }
    let mut rounds = Vec::new();
    for round in 1..=bench.rounds {
        say(format_args!("round {round} of {}", bench.rounds));
        let sample =
            |&(name, tracer, command): &Case| take_turns(&tracers, tracer, command).context(name);
        rounds.push(cases.iter().map(sample).collect::<Result<_>>()?);
    }
    say("in every run, each tracer recorded exactly what it was asked to");
    Ok((cases, rounds))
}

/// Gives the turn with the median difference.
fn take_turns(tracers: &Tracers, tracer: Tracer, command: &str) -> Result<Sample> {
    let pinned = command != TWO_THREADS;
    let mut plain = tracers.start(Tracer::None, pinned)?;
    let mut run = tracers.start(tracer, pinned)?;
    let turns = (0..TURNS).map(|_| Ok((plain.ask(command)?, run.ask(command)?)));
    let mut turns = turns.collect::<Result<Vec<_>>>()?;
    turns.sort_by(|a, b| (a.1 - a.0).total_cmp(&(b.1 - b.0)));
    let (untraced, nanoseconds) = turns[TURNS / 2];
    let events = run.calls.max(run.launches);
    plain.end();
    let folder = run.finish()?;
    let sizes = (files(folder.path())?.into_iter()).map(|file| Ok(file.metadata()?.len()));
    Ok(Sample {
        nanoseconds,
        untraced,
        bytes: sizes.sum::<Result<u64>>()? as f64 / events as f64,
    })
}
