//! `wavetap attach`: traces a running process until Enter, a signal or a duration.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::builder::BoolishValueParser;
use wavetap_capture::naming::Subject;
use wavetap_capture::{Existing, TraceFile, program_of};
use wavetap_embed::Library;
use wavetap_recorder::{Recorder, Targets, Wake, WhenFull};

use crate::ending::{self, Input};
use crate::say;
use crate::summary::text::printable;
use crate::tracing::{self, flight};

#[derive(clap::Args)]
pub struct Args {
    /// The ids of the processes, separated by blanks or commas
    #[arg(value_name = "PID", required = true, value_delimiter = ',')]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i64::from(i32::MAX)))]
    pids: Vec<u32>,

    /// Also attach to their descendants that use ROCm, present and future
    #[arg(
        long,
        value_name = "BOOL",
        default_value = "true",
        default_missing_value = "true"
    )]
    #[arg(num_args = 0..=1, require_equals = true, action = clap::ArgAction::Set)]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    attach_children: bool,

    /// Attach even if the process has a seccomp filter that cannot be checked, and that might kill it
    #[arg(long)]
    allow_unchecked_seccomp: bool,

    /// Detach after this many milliseconds, and do not read the input
    #[arg(long, value_name = "MSEC")]
    attach_duration_msec: Option<u64>,

    #[command(flatten)]
    tracing: tracing::Args,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let targets = Targets::open(&args.pids, args.attach_children)?;
    let pid = args.pids[0];
    let mut plan = args.tracing.plan(WhenFull::Drop)?;
    let place = plan.place(&program_of(pid), &Subject::running(pid))?;
    let signals = ending::signals_and(plan.flight.as_ref().map(|_| flight::SIGNAL))?;
    let mut file = TraceFile::claim(&place.folder, &place.prefix, Existing::Keep)?;

    if let Some(settings) = &plan.flight {
        file.keep_last(settings)?;
    }
    plan.options.allow_unchecked_seccomp = args.allow_unchecked_seccomp;
    let mut recorder = Recorder::for_attach(&plan.options, file)?;
    for process in recorder.attach(targets, Library::Agent.bytes())? {
        let waiting = match process.has_started_gpu {
            true => "",
            false => " It has not started a GPU runtime; recording begins when it does.",
        };
        say(&format!("Attached to process {}.{waiting}\n", process.pid));
    }
    recorder.sink().begin();
    plan.flight.iter().for_each(flight::announce);
    tell_news(&mut recorder);
    let duration = args.attach_duration_msec.map(Duration::from_millis);
    let deadline = duration.and_then(|duration| Instant::now().checked_add(duration));

    let input = Input::open().filter(|_| duration.is_none());
    say(&match (duration, &input) {
        (Some(duration), _) => format!("Recording for {} msec...\n", duration.as_millis()),
        (None, Some(_)) => "Press Enter to detach...\n".into(),
        (None, None) => format!(
            "Send SIGINT or SIGTERM to process {} to detach...\n",
            std::process::id()
        ),
    });

    let fds: Vec<_> = [signals.fd()]
        .into_iter()
        .chain(input.as_ref().map(Input::fd))
        .collect();
    let mut snapshots = flight::Snapshots::default();
    let ending = loop {
        let next = snapshots
            .tend(&mut recorder)
            .into_iter()
            .chain(deadline)
            .min();
        match recorder.wait(&fds, next)? {
            Wake::Deadline if next != deadline => {}
            Wake::Ready(0)
                if (signals.next())
                    .is_some_and(|caught| flight::takes(caught.signal, &mut recorder)) => {}
            Wake::Ready(1) if input.as_ref().and_then(Input::read).is_none() => {}
            Wake::News => tell_news(&mut recorder),
            Wake::Ready(_) | Wake::Deadline => break "Detaching...\n",
            Wake::Over => {
                break "The recording has ended: no attached process is left.\n";
            }
        }
    };
    if !recorder.has_failed() {
        say(ending);
    }
    plan.conclude(recorder)?;
    Ok(ExitCode::SUCCESS)
}

fn tell_news(recorder: &mut Recorder<TraceFile>) {
    for news in recorder.news() {
        let lines: Vec<_> = news.lines().map(printable).collect();
        say(&format!("wavetap: {}\n", lines.join("\n")));
    }
}
