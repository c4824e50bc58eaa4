//! Durations by process, domain and name, as rocprofv3's statistics have them.

use std::cmp::Reverse;

use wavetap_analysis::{Named, Totals};
use wavetap_trace::{ProcessKey, Timing};

use crate::ExportError;
use crate::names::Domain;
use crate::view::{Detail, View};

/// Room for the names of spans, of which a program may have as many as it has spans.
const SPAN_NAME_BYTES: usize = 32 << 20;

/// Only finished events with times count, so that a mean is the total over the count. A probe's times do not.
pub struct Stats {
    defined: Named<(ProcessKey, Domain)>,
    spans: Named<(ProcessKey, Domain)>,
}

#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub domain: Domain,
    pub name: &'a str,
    pub totals: Totals,
}

impl Stats {
    pub fn collect(view: &View) -> Result<Self, ExportError> {
        let mut stats = Self {
            defined: Named::with_room(usize::MAX),
            spans: Named::with_room(SPAN_NAME_BYTES),
        };
        view.each_event(|event| {
            let names = match event.detail {
                Detail::Host(.., Some(_)) => &mut stats.spans,
                _ => &mut stats.defined,
            };
            if event.timing.is_none() && !event.is_probed() {
                let (start, end) = (event.start, event.end);
                names.add(
                    (event.process, event.kind.domain),
                    &event.name,
                    Timing::Timed { start, end },
                );
            }
            Ok(())
        })?;
        Ok(stats)
    }

    /// The domains in which a process has events, in rocprofv3's order.
    pub fn domains(&self, process: ProcessKey) -> Vec<Domain> {
        let has = |domain: &Domain| {
            [&self.defined, &self.spans]
                .iter()
                .any(|names| names.groups().contains_key(&(process, *domain)))
        };
        Domain::ALL.into_iter().filter(has).collect()
    }

    /// The largest total first. The processes are added together.
    pub fn rows(&self, processes: &[ProcessKey], domains: &[Domain]) -> Vec<Row<'_>> {
        let mut rows = Vec::new();
        for &domain in domains {
            let groups = processes.iter().flat_map(|&process| {
                [&self.defined, &self.spans].map(|names| names.groups().get(&(process, domain)))
            });
            let mut parts: Vec<_> = groups.flatten().flatten().collect();
            parts.sort_by_key(|&(name, _)| name);
            rows.extend(parts.chunk_by(|a, b| a.0 == b.0).map(|same| Row {
                domain,
                name: same[0].0,
                totals: same.iter().map(|&(_, totals)| totals).sum(),
            }));
        }
        rows.sort_by_key(|row| Reverse(row.totals.total));
        rows
    }

    /// A row for each domain, the largest total first.
    pub fn by_domain(&self, process: ProcessKey) -> Vec<Row<'_>> {
        let row = |domain: Domain| Row {
            domain,
            name: domain.name(),
            totals: sum(&self.rows(&[process], &[domain])),
        };
        let mut rows: Vec<_> = self.domains(process).into_iter().map(row).collect();
        rows.sort_by_key(|row| Reverse(row.totals.total));
        rows
    }
}

pub fn sum(rows: &[Row]) -> Totals {
    rows.iter().map(|row| &row.totals).sum()
}

impl Row<'_> {
    pub fn average(&self) -> f64 {
        self.totals.total as f64 / self.totals.timed.max(1) as f64
    }

    pub fn deviation(&self) -> f64 {
        self.totals.variance().sqrt()
    }

    pub fn percent_of(&self, total: u64) -> f64 {
        self.totals.total as f64 * 100.0 / total.max(1) as f64
    }
}
