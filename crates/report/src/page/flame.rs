//! Call stacks as the boxes of a flame graph.

use serde::Serialize;
use wavetap_analysis::cut_middle;

use crate::Document;
use crate::stacks::{Weight, paths};

/// A box narrower than this part of the whole is left out, and shows as its caller's own time.
const NARROWEST: u64 = 5000;
const MAX_BOXES: usize = 20_000;
const MAX_LABEL: usize = 160;

#[derive(Serialize)]
pub(super) struct Flame {
    title: &'static str,
    total_ns: u64,
    boxes: Vec<Frame>,
}

/// Its depth, its left edge and its width in nanoseconds, and its label.
#[derive(Serialize)]
struct Frame(usize, u64, u64, String);

pub(super) fn all(document: &Document) -> Vec<Flame> {
    let kinds = [("GPU time", Weight::Gpu), ("Waiting", Weight::Wait)];
    let flames = kinds.map(|(title, weight)| flame(title, &paths(document, weight)));
    Vec::from_iter(flames.into_iter().filter(|flame| flame.total_ns > 0))
}

/// The paths must be sorted, so that those through one frame are neighbours.
fn flame(title: &'static str, paths: &[(Vec<String>, u64)]) -> Flame {
    let (mut open, mut closed, mut edge) = (Vec::<(&str, u64)>::new(), Vec::new(), 0_u64);
    for (path, time) in paths
        .iter()
        .map(|(path, time)| (&path[..], *time))
        .chain([(&[][..], 0)])
    {
        let shared = open
            .iter()
            .zip(path)
            .take_while(|((a, _), b)| a == b)
            .count();
        let ended = (shared..).zip(open.drain(shared..));
        closed.extend(ended.map(|(depth, (label, left))| (depth, left, edge - left, label)));
        open.extend(path[shared..].iter().map(|label| (&**label, edge)));
        edge = edge.saturating_add(time);
    }
    // A caller is at least as wide as what it calls, so it stays whenever that does.
    closed.retain(|&(_, _, width, _)| width >= edge / NARROWEST);
    closed.sort_by_key(|&(depth, _, width, _)| (std::cmp::Reverse(width), depth));
    closed.truncate(MAX_BOXES);
    closed.sort_unstable();
    let frame =
        |(depth, left, width, label)| Frame(depth, left, width, cut_middle(label, MAX_LABEL));
    Flame {
        title,
        total_ns: edge,
        boxes: closed.into_iter().map(frame).collect(),
    }
}
