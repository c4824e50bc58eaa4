//! Says why a recording that depends on the program's markers holds none.

use wavetap_trace::domain;
use wavetap_wire::{Sources, When};

use crate::line::Lines;
use crate::output::{Output, Sink};

pub fn explain_emptiness<S: Sink>(lines: &Lines, attached: bool, out: &mut Output<S>) {
    if lines.settings.sources.has_any(Sources::KOKKOS)
        && !out.has_function(|function| {
            function.domain == domain::MARKER && function.name.starts_with("kokkos")
        })
    {
        out.note(None, "no Kokkos region or kernel was recorded\nhelp: for Kokkos before 3.7, set KOKKOS_PROFILE_LIBRARY, even to nothing; and do not pass --kokkos-tools-libs to the program");
    }
    if out.has_function(|_| true) {
        return;
    }
    let during = if attached {
        " while wavetap was attached"
    } else {
        ""
    };
    let reason = match &lines.selection.when {
        When::Always | When::Roctracer { started: true } => return,
        When::Roctracer { started: false } => {
            "--trace-start off records only after roctracer_start or roctxProfilerResume, and saw no call or marker after one".into()
        }
        When::Resumed { .. } => format!(
            "--selected-regions records only after roctxProfilerResume, and saw no call or marker after one{during}"
        ),
        When::InRange(name) => format!(
            "--range saw no call or marker in a range named {:?} that began{}",
            String::from_utf8_lossy(name),
            if attached { during } else { " in this run" }
        ),
        When::Periods(_) => "no call or marker fell in a collection period".into(),
    };
    out.note(None, reason);
}
