//! What was still running when the recording ended: after a hang or a fault, the first thing to know.

use wavetap_analysis::{Activity, Summary};

use super::text::{bytes, duration, shortened};
use super::{NAME_WIDTH, direction_name};

/// Names up to `each` kernels, copies, calls and spans, the earliest first.
pub fn render(summary: &Summary, each: usize) -> String {
    let (definitions, mut lines) = (summary.definitions(), String::new());
    for running in summary.running(each) {
        let short = |name: &str| shortened(name, NAME_WIDTH);
        let (what, verb) = match &running.activity {
            Activity::Kernel { name, stream } => {
                let label = definitions.stream_name(running.process, *stream);
                let label = label
                    .map(|label| format!(" ({})", short(label)))
                    .unwrap_or_default();
                (
                    format!("kernel {} on stream {stream}{label}", short(name)),
                    "submitted",
                )
            }
            Activity::Copy {
                direction,
                bytes: size,
            } => (
                format!("copy of {}, {}", bytes(*size), direction_name(*direction)),
                "submitted",
            ),
            Activity::Call { name } => (format!("call {}", short(name)), "entered"),
            Activity::Span { name } => (format!("range {}", short(name)), "entered"),
        };
        let pid = definitions
            .process(running.process)
            .map_or(0, |process| process.pid);
        let age = summary.end().and_then(|end| end.checked_sub(running.since));
        let age = age
            .map(|age| format!(" {} before the end", duration(age)))
            .unwrap_or_default();
        lines += &format!(
            "  {what}, {verb}{age} by thread {} of pid {pid}\n",
            running.tid
        );
    }
    if lines.is_empty() {
        lines
    } else {
        format!("Still running when the recording ended:\n{lines}")
    }
}
