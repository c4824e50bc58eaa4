//! A report as text for a terminal.

mod subject;
mod tables;

use wavetap_analysis::Profile;

use crate::summary::text::{percent_of_one, printable, wrapped};
use crate::{Document, advice, summary};

const SCREEN_LINES: usize = 50;
/// The rows of the main table, when there is room and when there is not.
const MOST_ROWS: usize = 10;
const FEWEST_ROWS: usize = 4;

/// In order, with a blank line between them. Each ends with a newline, or is empty.
const SECTIONS: &[fn(&View) -> String] = &[
    subject::render,
    |view| summary::headline(&view.profile.summary, !view.filter.is_empty()),
    crate::ranks::render,
    tables::gpus,
    findings,
    tables::kernels,
    crate::probes::text::section,
    tables::functions,
    tables::collectives,
    tables::ranges,
    tables::constructs,
    crate::stacks::gpu_table,
    crate::stacks::wait_table,
    tables::copies,
    |view| summary::memory_table(&view.profile.summary.allocations()),
    tables::gaps,
    |view| summary::running::render(&view.profile.summary, view.rows),
    closing,
];

#[derive(Clone, Copy)]
pub struct Layout {
    pub columns: usize,
    /// The rows of every table. With none, there are as many as fit one screen.
    pub rows: Option<usize>,
}

/// What a section is drawn from.
pub(crate) struct View<'a> {
    pub profile: &'a Profile,
    pub document: &'a Document,
    /// The filter, in the words that gave it.
    pub filter: &'a str,
    pub columns: usize,
    /// The rows of the kernels' table, and of the others.
    pub rows: usize,
    pub minor_rows: usize,
}

pub fn render(profile: &Profile, document: &Document, filter: &str, layout: Layout) -> String {
    let draw = |rows, minor_rows| {
        let view = View {
            profile,
            document,
            filter,
            columns: layout.columns.max(80),
            rows,
            minor_rows,
        };
        let sections = SECTIONS.iter().map(|section| section(&view));
        Vec::from_iter(sections.filter(|text| !text.is_empty())).join("\n")
    };
    if let Some(rows) = layout.rows {
        return draw(rows, rows);
    }
    let mut tries = (FEWEST_ROWS..=MOST_ROWS)
        .rev()
        .map(|rows| draw(rows, rows / 2));
    let fitting = tries.find(|text| text.lines().count() <= SCREEN_LINES);
    fitting.unwrap_or_else(|| draw(FEWEST_ROWS, FEWEST_ROWS / 2))
}

fn findings(view: &View) -> String {
    let paragraphs = view.document.findings.iter().map(|finding| {
        let (title, share) = (finding.title, percent_of_one(finding.share));
        let message = printable(&finding.message);
        let text = format!(
            "* {title} ({share} of the working time). {message} {}",
            finding.remedy
        );
        wrapped(&text, view.columns)
    });
    let text = String::from_iter(paragraphs);
    let heading = match text.is_empty() {
        _ if view.document.gpus.is_empty() => "",
        true if view.profile.summary.all_dispatches().probed > 0 => "",
        true => "Findings: none\n",
        false => "Findings:\n",
    };
    let remarks = advice::remarks(view.profile).into_iter();
    let remarks = String::from_iter(remarks.map(|remark| wrapped(&remark, view.columns)));
    format!("{heading}{text}{remarks}")
}

fn closing(view: &View) -> String {
    let summary = &view.profile.summary;
    let mut text = summary::caveats(summary) + &summary::notes(summary, usize::MAX);
    if let Some(note) = advice::unattributed(view.profile) {
        text += &format!("Note: {}\n", note.replace('\n', "\n  "));
    }
    // A saved report must not pass for that of a whole trace, so these do not go to stderr.
    for warning in &view.document.warnings {
        text += &format!("Warning: {warning}\n");
    }
    text
}
