//! Strided accesses, bank conflicts and divergent branches, each with its place and its figure.

use std::collections::BTreeMap;

use serde::Serialize;
use wavetap_analysis::ProbeRow;

/// A branch diverges if its body has less than this share of the lanes that reached it.
const DIVERGENT_SHARE: f64 = 0.9;
const STRIDED_RATIO: f64 = 1.5;

#[derive(Serialize)]
pub struct Problem {
    /// `strided`, `bank-conflict` or `divergent`.
    pub kind: &'static str,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// The first of the line's instructions that have this problem.
    pub address: u64,
    pub executions: u64,
    /// For each execution: cache lines, added cycles, or active lanes.
    pub measured: f64,
    pub ideal: f64,
    pub message: String,
    pub remedy: &'static str,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Strided,
    BankConflict,
    Divergent,
}

/// The copies of a line that unrolling has made add up.
#[derive(Default)]
struct Sum {
    address: u64,
    executions: f64,
    measured: f64,
    ideal: f64,
}

/// The most waste first.
pub fn find(row: &ProbeRow) -> Vec<Problem> {
    let (kernel, mut sums, mut source) = (&row.kernel, BTreeMap::<_, Sum>::new(), None);
    for (index, instruction) in kernel.instructions.iter().enumerate() {
        // What the compiler made up belongs to the line before it.
        source = kernel.source_of(instruction).or(source);
        let address = instruction.address;
        let mut add = |kind, executions: u64, measured: u64, ideal: f64| {
            let place = (kind, source, source.map_or(address, |_| 0));
            let sum = sums.entry(place).or_insert(Sum {
                address,
                ..Sum::default()
            });
            sum.executions += executions as f64;
            sum.measured += measured as f64;
            sum.ideal += ideal;
        };
        if let Some(access) = row.accesses.get(&address) {
            // One more line each time is only a matter of alignment.
            let is_scattered = access.lines > access.ideal_lines.saturating_add(access.executions);
            if is_scattered && access.lines as f64 >= STRIDED_RATIO * access.ideal_lines as f64 {
                add(
                    Kind::Strided,
                    access.executions,
                    access.lines,
                    access.ideal_lines as f64,
                );
            }
            if access.conflict_cycles > 0 {
                add(
                    Kind::BankConflict,
                    access.executions,
                    access.conflict_cycles,
                    0.0,
                );
            }
        }
        let body = instruction
            .guards
            .and_then(|body| row.counts.get(kernel.index_of(body)));
        if let (Some(&[waves, lanes]), Some(&[entered, kept])) = (row.counts.get(index), body)
            && waves > 0
        {
            let arrived = entered as f64 * lanes as f64 / waves as f64;
            if (kept as f64) < DIVERGENT_SHARE * arrived {
                add(Kind::Divergent, entered, kept, arrived);
            }
        }
    }
    let mut sums = Vec::from_iter(sums);
    let waste = |sum: &Sum| (sum.measured - sum.ideal).abs();
    sums.sort_by(|(_, a), (_, b)| waste(b).total_cmp(&waste(a)));
    sums.into_iter()
        .map(|((kind, source, _), sum)| describe(kind, source, &sum))
        .collect()
}

fn describe(kind: Kind, source: Option<(&str, u32)>, sum: &Sum) -> Problem {
    let [measured, ideal] = [sum.measured, sum.ideal].map(|total| total / sum.executions.max(1.0));
    let [shown, best] = [measured, ideal].map(|figure| (figure * 10.0).round() / 10.0);
    let (kind, message, remedy) = match kind {
        Kind::Strided => (
            "strided",
            format!(
                "a wave's access touches {shown} cache lines, where {best} would hold its bytes"
            ),
            "Have adjacent lanes use adjacent addresses.",
        ),
        Kind::BankConflict => (
            "bank-conflict",
            format!("bank conflicts add {shown} cycles to a wave's LDS access"),
            "Pad the rows, or swizzle the index.",
        ),
        Kind::Divergent => (
            "divergent",
            format!("the branch keeps {shown} of a wave's {best} active lanes"),
            "Group the work so that a wave's lanes agree.",
        ),
    };
    let (file, line) = source.unzip();
    Problem {
        kind,
        file: file.map(String::from),
        line,
        address: sum.address,
        executions: sum.executions as u64,
        measured,
        ideal,
        message,
        remedy,
    }
}
