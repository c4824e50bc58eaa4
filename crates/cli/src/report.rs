//! `wavetap report`: where the time went, on one screen.

mod html;
mod source;
pub mod view;

use std::path::PathBuf;
use std::process::ExitCode;

use wavetap_analysis::Options;
use wavetap_report::stacks::{self, Weight};
use wavetap_report::{Document, probes, screen};

use self::view::{View, json, print, profile};

const GAPS: usize = 10;
const MAX_GAPS: usize = 100;

#[derive(clap::Args)]
pub struct Args {
    /// Traces of wavetap, rocprofv3 or rocprof, or folders of ranks; each gets a report of its own
    #[arg(value_name = "TRACE", required = true)]
    traces: Vec<PathBuf>,
    /// Write one page that needs no network: utilization, a timeline, tables and histograms
    #[arg(long, value_name = "FILE", conflicts_with_all = ["json", "top"])]
    html: Option<PathBuf>,
    /// Print folded stacks for a flame graph, weighted by GPU time or by time spent waiting
    #[arg(long, value_enum, value_name = "TIME", ignore_case = true, num_args = 0..=1, require_equals = true, default_missing_value = "gpu", conflicts_with_all = ["json", "top", "html"])]
    folded: Option<Folded>,
    /// Print the whole source and disassembly of probed kernels, with their counts
    #[arg(long, conflicts_with_all = ["json", "top", "html", "folded"])]
    annotate: bool,
    #[command(flatten)]
    view: View,
}

#[derive(clap::ValueEnum, Clone, Copy)]
enum Folded {
    Gpu,
    Wait,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let options = Options {
        filter: args.view.filter(),
        gaps: args.view.layout().rows.unwrap_or(0).clamp(GAPS, MAX_GAPS),
        ..Options::default()
    };
    if let Some(page) = &args.html {
        html::write(&args.traces, page, options, &args.view)?;
        return Ok(ExitCode::SUCCESS);
    }
    let (mut code, mut separator) = (ExitCode::SUCCESS, "");
    for trace in &args.traces {
        let profile = match profile(trace, &options) {
            Ok(profile) => profile,
            Err(error) => {
                crate::complain(&error);
                code = ExitCode::FAILURE;
                continue;
            }
        };
        let document = source::document(trace, &profile);
        let text = if let Some(weight) = args.folded {
            folded(&document, weight)?
        } else if args.annotate {
            anyhow::ensure!(
                !document.probes.is_empty(),
                "no dispatch in {trace:?} ran with a probe\nhelp: record with --probe blocks, or widen any filter"
            );
            separator.to_owned()
                + &probes::text::annotated(&document, args.view.layout().columns.max(80))
        } else if args.view.json {
            json(&document, args.traces.len() == 1)?
        } else {
            let (filter, layout) = (args.view.filter_words(), args.view.layout());
            separator.to_owned() + &screen::render(&profile, &document, &filter, layout)
        };
        separator = "\n";
        if !print(&text)? {
            break;
        }
    }
    Ok(code)
}

fn folded(document: &Document, weight: Folded) -> anyhow::Result<String> {
    let (weight, what, sources) = match weight {
        Folded::Gpu => (Weight::Gpu, "GPU work", "--kernel-trace"),
        Folded::Wait => (Weight::Wait, "wait", "--hip-runtime-trace"),
    };
    // The lines have no room for these.
    let lost = (document.lost.iter()).map(|lost| format!("{} {} were lost", lost.count, lost.what));
    for caveat in lost.chain(document.warnings.iter().cloned()) {
        crate::say(&format!("wavetap: {}\n", wavetap_trace::printable(&caveat)));
    }
    let lines = stacks::folded(document, weight);
    anyhow::ensure!(
        !lines.is_empty(),
        "no {what} in {:?} has a call stack\nhelp: record with --stacks and {sources}, or widen any filter",
        document.trace
    );
    Ok(lines)
}
