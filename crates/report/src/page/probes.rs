//! Probed kernels, cut down to fit a page.

use std::cmp::Reverse;

use crate::probes::Probed;
use crate::probes::text::{heat, overview};

const MAX_KERNELS: usize = 16;
/// Of source, and of instructions.
const MAX_LINES: usize = 2000;
const MAX_PROBLEMS: usize = 20;

/// Gives the overview of each kernel that stays, a paragraph a line.
pub(super) fn bound(probes: &mut Vec<Probed>) -> Vec<String> {
    let has_more = probes.len() > MAX_KERNELS;
    probes.truncate(MAX_KERNELS);
    let mut texts = Vec::from_iter(probes.iter_mut().map(|probed| {
        let mut text = overview(probed, usize::MAX, MAX_PROBLEMS);
        if probed.lines.len().max(probed.code.len()) > MAX_LINES {
            text +=
                "Only its hottest lines and instructions are here: report --annotate has all.\n";
        }
        keep_hottest(&mut probed.lines, |line| heat(&line.figures));
        keep_hottest(&mut probed.code, |code| heat(&code.figures));
        (probed.problems, probed.sites, probed.log) = Default::default();
        text
    }));
    if let Some(last) = texts.last_mut().filter(|_| has_more) {
        *last += "More kernels were probed: --kernel chooses among them.\n";
    }
    texts
}

/// They keep their order.
fn keep_hottest<T>(rows: &mut Vec<T>, heat: impl Fn(&T) -> u64) {
    let mut numbered = Vec::from_iter(rows.drain(..).enumerate());
    numbered.sort_by_key(|(_, row)| Reverse(heat(row)));
    numbered.truncate(MAX_LINES);
    numbered.sort_by_key(|&(index, _)| index);
    rows.extend(numbered.into_iter().map(|(_, row)| row));
}
