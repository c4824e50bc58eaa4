//! Shared virtual memory: the program's own pages, which GPUs reach at the same address.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::config::Gpus;

/// The location of pages that are nowhere in particular, or in several places.
const NOWHERE: u32 = u32::MAX;

/// Only `access` has an effect. The rest is advice, which the runtime reads back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attributes {
    pub access: Gpus,
    pub preferred_location: u32,
    pub prefetch_location: u32,
    pub flags: u32,
    pub granularity: u32,
}

impl Default for Attributes {
    fn default() -> Attributes {
        Attributes {
            access: Gpus::default(),
            preferred_location: NOWHERE,
            prefetch_location: NOWHERE,
            flags: 0b11, // coherent, and open to the host
            granularity: 9,
        }
    }
}

/// Runs of pages that do not overlap: the end and attributes of each, by its start.
#[derive(Default)]
pub struct SharedPages(BTreeMap<u64, (u64, Attributes)>);

impl SharedPages {
    /// The run that holds `address`.
    pub fn find(&self, address: u64) -> Option<(Range<u64>, Attributes)> {
        let (&start, &(end, attributes)) = self.0.range(..=address).next_back()?;
        (address < end).then_some((start..end, attributes))
    }

    pub fn overlaps(&self, pages: &Range<u64>) -> bool {
        self.0
            .range(..pages.end)
            .next_back()
            .is_some_and(|(_, &(end, _))| end > pages.start)
    }

    pub fn update(&mut self, pages: Range<u64>, change: impl Fn(&mut Attributes)) {
        let runs = self.runs(pages.clone());
        self.remove(pages);
        for (run, mut attributes) in runs {
            change(&mut attributes);
            self.0.insert(run.start, (run.end, attributes));
        }
    }

    pub fn remove(&mut self, pages: Range<u64>) {
        for edge in [pages.start, pages.end] {
            if let Some((run, attributes)) = self.find(edge) {
                self.0.insert(run.start, (edge, attributes));
                self.0.insert(edge, (run.end, attributes));
            }
        }
        self.0.extract_if(pages, |_, _| true).for_each(drop);
    }

    pub fn common(&self, pages: Range<u64>) -> Attributes {
        let same = |a, b| if a == b { a } else { NOWHERE };
        let all = self
            .runs(pages)
            .into_iter()
            .map(|(_, attributes)| attributes);
        all.reduce(|a, b| Attributes {
            access: a.access.intersection(b.access),
            preferred_location: same(a.preferred_location, b.preferred_location),
            prefetch_location: same(a.prefetch_location, b.prefetch_location),
            flags: a.flags & b.flags,
            granularity: a.granularity.min(b.granularity),
        })
        .unwrap_or_default()
    }

    /// Cuts `pages` into runs. Pages that are not shared have the default attributes.
    fn runs(&self, pages: Range<u64>) -> Vec<(Range<u64>, Attributes)> {
        let mut runs = Vec::new();
        let mut at = pages.start;
        while at < pages.end {
            let (end, attributes) = match self.find(at) {
                Some((run, attributes)) => (run.end, attributes),
                None => {
                    let next = self.0.range(at..).next();
                    (
                        next.map_or(u64::MAX, |(&start, _)| start),
                        Attributes::default(),
                    )
                }
            };
            runs.push((at..end.min(pages.end), attributes));
            at = end;
        }
        runs
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_sequence_of_three_changes_agrees_with_a_table_of_pages() {
        const PAGES: u64 = 5;
        let ranges = (0..PAGES).flat_map(|start| (start + 1..=PAGES).map(move |end| start..end));
        let changes: Vec<_> = ranges
            .flat_map(|range| [(range.clone(), true), (range, false)])
            .collect();
        for sequence in 0..changes.len().pow(3) {
            let mut shared = SharedPages::default();
            let mut table = [None; PAGES as usize];
            for step in 0..3 {
                let (range, share) =
                    changes[sequence / changes.len().pow(step) % changes.len()].clone();
                let flag = 4 << step;
                for page in &mut table[range.start as usize..range.end as usize] {
                    *page = share.then(|| page.unwrap_or(0b11) | flag);
                }
                if share {
                    shared.update(range, |attributes| attributes.flags |= flag);
                } else {
                    shared.remove(range);
                }
            }
            let found =
                std::array::from_fn(|page| shared.find(page as u64).map(|(_, found)| found.flags));
            assert_eq!(table, found, "sequence {sequence}");
            let common = table
                .iter()
                .fold(!0, |flags, page| flags & page.unwrap_or(0b11));
            assert_eq!(shared.common(0..PAGES).flags, common);
            assert_eq!(shared.overlaps(&(1..3)), table[1..3] != [None; 2]);
        }
    }
}
