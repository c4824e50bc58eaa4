//! `wavetap diff`: what got slower or faster between two runs.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{bail, ensure};
use wavetap_analysis::{Measure, Options};
use wavetap_report::diff::{Diff, Rules};

use crate::report::view::{View, json, print, profile};
use crate::summary::text::counted;

#[derive(clap::Args)]
pub struct Args {
    /// The trace to compare with
    before: PathBuf,
    /// The trace to judge
    after: PathBuf,
    /// Exit with status 1 if anything that matters got slower by more than this, and than its noise
    #[arg(long, value_name = "PERCENT", value_parser = percentage)]
    fail_above: Option<f64>,
    /// Compare mean times and not totals, for recordings of different lengths
    #[arg(long)]
    per_call: bool,
    #[command(flatten)]
    view: View,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let options = Options {
        filter: args.view.filter(),
        ..Options::default()
    };
    let (before, after) = (
        profile(&args.before, &options)?,
        profile(&args.after, &options)?,
    );
    ensure!(
        args.fail_above.is_none()
            || [&before, &after]
                .iter()
                .all(|run| run.summary.all_dispatches().probed == 0),
        "--fail-above cannot judge a run that probes have slowed\nhelp: record both without --probe and --pmc"
    );
    let rules = Rules {
        measure: if args.per_call {
            Measure::Mean
        } else {
            Measure::Total
        },
        fail_above: args.fail_above.map(|percent| percent / 100.0),
    };
    let names = [&args.before, &args.after].map(|path| path.to_string_lossy());
    let diff = Diff::of([&names[0], &names[1]], [&before, &after], rules);
    print(&match args.view.json {
        true => json(&diff, true)?,
        false => diff.render(args.view.layout()),
    })?;
    let Some(percent) = args.fail_above else {
        return Ok(ExitCode::SUCCESS);
    };
    if diff.failed {
        let rows = counted(diff.failures() as u64, ["row is", "rows are"]);
        bail!("{rows} slower by more than {percent}%");
    }
    // A run that crashed or recorded nothing must not pass for a fast one.
    let lost_kernels =
        before.summary.all_dispatches().timed > 0 && after.summary.all_dispatches().timed == 0;
    ensure!(
        diff.has_common_ground() && !lost_kernels,
        "cannot judge {:?}: it has no kernels, or nothing in common with {:?}\n\
         help: record the same program with the same options, and see that it runs to its end",
        args.after,
        args.before,
    );
    Ok(ExitCode::SUCCESS)
}

fn percentage(text: &str) -> Result<f64, String> {
    let number = text
        .trim()
        .strip_suffix('%')
        .and_then(|number| number.trim().parse().ok());
    (number.filter(|number: &f64| number.is_finite() && *number >= 0.0))
        .ok_or_else(|| "not a percentage\nhelp: give it with its sign, as in 5%".into())
}
