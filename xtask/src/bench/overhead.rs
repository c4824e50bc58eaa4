//! The time that tracing adds to a call, to a launch, and to a node of a replayed graph.
//!
//! Each round runs every case once, in a fresh process, so drift touches all cases alike.

use anyhow::{Context, Result};
use wavetap_devkit::say;

use super::traced::{Tracer, Tracers, files};
use super::{Bench, Spread};

/// A case's name, its tracer, and what the program is told. Each table begins with untraced cases,
/// and any other is compared with the one that has its command.
type Case = (&'static str, Tracer, &'static str);

const CALLS: &str = "calls 9";
const TWO_THREADS: &str = "two 9";
const LAUNCHES: &str = "launches 101";
const GRAPH: &str = "graph 15";

#[rustfmt::skip]
const CALL_CASES: &[Case] = &[
    ("untraced",                Tracer::None, CALLS),
    ("untraced, two threads",   Tracer::None, TWO_THREADS),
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
    ("untraced",                Tracer::None, LAUNCHES),
    ("untraced, graph",         Tracer::None, GRAPH),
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
    let (cases, rounds) = measure(bench, CALL_CASES, false)?;
    println!(
        "\nhipGetDevice, in thread CPU time: median (least to most) of {} rounds",
        rounds.len()
    );
    println!(
        "{:24}{:>8}{:>26}{:>24}{:>14}{:>7}",
        "", "ns", "ns added", "of what uftrace adds", "of the floor", "bytes"
    );
    let place = |wanted| cases.iter().position(|&(_, tracer, _)| tracer == wanted);
    let peers = [Tracer::Uftrace, Tracer::Floor].map(place);
    for (index, &(name, tracer, _)) in cases.iter().enumerate() {
        let spread =
            |of: &dyn Fn(&[Sample]) -> f64| Spread::of(rounds.iter().map(|round| of(round)));
        print!(
            "{name:24}{:8.1}",
            spread(&|round| round[index].nanoseconds).median
        );
        if tracer != Tracer::None {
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
        }
        println!();
    }
    Ok(())
}

pub fn launches(bench: &Bench) -> Result<()> {
    let (cases, rounds) = measure(bench, LAUNCH_CASES, true)?;
    println!(
        "\nA launch or a node, in thread CPU time: median (least to most) of {} rounds",
        rounds.len()
    );
    println!(
        "{:24}{:>8}{:>26}{:>24}{:>7}",
        "", "ns", "ns added", "times untraced", "bytes"
    );
    for (index, &(name, tracer, _)) in cases.iter().enumerate() {
        let spread =
            |of: fn(Sample) -> f64| Spread::of(rounds.iter().map(|round| of(round[index])));
        print!(
            "{name:24}{:8.0}",
            spread(|sample| sample.nanoseconds).median
        );
        if tracer != Tracer::None {
            print!("{:26.0}", spread(Sample::added));
            print!(
                "{:24.2}",
                spread(|sample| sample.nanoseconds / sample.untraced)
            );
            print!("{:7.1}", spread(|sample| sample.bytes).median);
        }
        println!();
    }
    Ok(())
}

/// Gives the cases whose tracers the machine has, and each round's samples of them.
fn measure(bench: &Bench, cases: &[Case], pinned: bool) -> Result<(Vec<Case>, Vec<Vec<Sample>>)> {
    let tracers = Tracers::new(bench);
    let (cases, absent): (Vec<Case>, Vec<Case>) =
        cases.iter().partition(|case| tracers.has(case.1));
    for (name, ..) in absent {
        say(format_args!("left out, since it is not installed: {name}"));
    }
    let mut rounds = Vec::new();
    for round in 1..=bench.rounds {
        say(format_args!("round {round} of {}", bench.rounds));
        let mut samples = Vec::<Sample>::new();
        for &(name, tracer, command) in &cases {
            let mut run = tracers.start(tracer, pinned).context(name)?;
            let nanoseconds = run.ask(command).context(name)?;
            let events = if run.calls > 0 {
                run.calls
            } else {
                run.launches
            };
            let folder = run.finish().context(name)?;
            let sizes = files(folder.path())?
                .into_iter()
                .map(|file| Ok(file.metadata()?.len()));
            let untraced = cases
                .iter()
                .zip(&samples)
                .find(|(case, _)| case.2 == command);
            samples.push(Sample {
                nanoseconds,
                untraced: untraced.map_or(nanoseconds, |(_, sample)| sample.nanoseconds),
                bytes: sizes.sum::<Result<u64>>()? as f64 / events as f64,
            });
        }
        rounds.push(samples);
    }
    say("in every run, each tracer recorded exactly what it was asked to");
    Ok((cases, rounds))
}
