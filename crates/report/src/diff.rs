//! What got slower or faster between two runs. Serialized, [`Diff`] is `diff --json`.

use std::collections::BTreeMap;

use serde::Serialize;
use wavetap_analysis::{Change, Measure, Profile, Sample, Verdict, short_name};

use crate::screen::Layout;
use crate::summary::table::Table;
use crate::summary::text::{count, duration, printable};

const ROWS: usize = 10;
/// A row fails the gate only if it adds this much to all the time of its kind.
const MIN_IMPACT: f64 = 0.01;

#[derive(Serialize)]
pub struct Diff {
    pub version: u32,
    pub before: String,
    pub after: String,
    pub measure: &'static str,
    pub fail_above: Option<f64>,
    pub failed: bool,
    /// The time of all kernels. Means have no such sum.
    pub total: Option<Row>,
    pub kernels: Vec<Row>,
    pub functions: Vec<Row>,
    pub copies: Vec<Row>,
    pub ranges: Vec<Row>,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
pub struct Row {
    pub name: String,
    pub clock: &'static str,
    pub before: Side,
    pub after: Side,
    pub verdict: &'static str,
    pub change: Option<f64>,
    pub noise: Option<f64>,
    pub fails: bool,
    #[serde(skip)]
    impact: f64,
}

#[derive(Serialize)]
pub struct Side {
    pub calls: u64,
    pub total_ns: u64,
    pub mean_ns: Option<u64>,
}

#[derive(Clone, Copy)]
pub struct Rules {
    pub measure: Measure,
    /// As a part of the earlier time.
    pub fail_above: Option<f64>,
}

/// Before and after, by name and clock.
type Pairs = BTreeMap<(String, &'static str), [Sample; 2]>;

impl Diff {
    pub fn of(names: [&str; 2], profiles: [&Profile; 2], rules: Rules) -> Self {
        let [mut kernels, mut functions, mut copies, mut ranges] = [const { Pairs::new() }; 4];
        let mut warnings = Vec::new();
        for (side, profile) in profiles.into_iter().enumerate() {
            let put = |pairs: &mut Pairs, name: &str, clock, sample| {
                pairs.entry((name.into(), clock)).or_default()[side] = sample;
            };
            for row in profile.kernels.ranked() {
                put(
                    &mut kernels,
                    &row.name,
                    "gpu",
                    Sample::of_gpu(&row.durations),
                );
            }
            for row in profile.calls.ranked() {
                put(
                    &mut functions,
                    &row.name,
                    "host",
                    Sample::of_host(&row.durations),
                );
            }
            for (&direction, durations) in &profile.copies {
                let name = crate::summary::direction_name(direction);
                put(&mut copies, name, "gpu", Sample::of_gpu(durations));
            }
            for row in &profile.ranges {
                put(&mut ranges, &row.name, "host", Sample::of_host(&row.host));
                put(&mut ranges, &row.name, "gpu", Sample::of_gpu(&row.gpu));
            }
            warnings.extend(doubts(profile).map(|doubt| format!("{}: {doubt}", names[side])));
        }
        // A kernel that only ran with a probe has no time to compare.
        for row in profiles
            .into_iter()
            .flat_map(|profile| profile.kernels.rows())
        {
            if row.durations.totals.timed == 0 && row.durations.totals.probed > 0 {
                kernels.remove(&(row.name.clone(), "gpu"));
            }
        }
        let [before, after] = profiles.map(|profile| profile.summary.gpus());
        let models = |gpus: &[&wavetap_trace::Agent]| gpus.first().map(|gpu| gpu.product.clone());
        if (models(&before).zip(models(&after))).is_some_and(|(before, after)| before != after) {
            warnings.push("the runs were on different models of GPU".into());
        }
        let sums = [0, 1].map(|side| Sample::sum(kernels.values().map(|pair| pair[side])));
        let total = (rules.measure == Measure::Total && !kernels.is_empty()).then(|| {
            let change =
                Change::between(sums[0], sums[1], rules.measure).narrowed_by(kernels.values());
            rules.row(("All kernels".into(), "gpu"), sums, change, 0)
        });
        let mut diff = Self {
            version: 1,
            before: names[0].into(),
            after: names[1].into(),
            measure: match rules.measure {
                Measure::Total => "total",
                Measure::Mean => "mean",
            },
            fail_above: rules.fail_above,
            failed: false,
            total,
            kernels: rules.rows(kernels, sums[0].total),
            functions: rules.rows(functions, sums[0].total),
            copies: rules.rows(copies, sums[0].total),
            ranges: rules.rows(ranges, sums[0].total),
            warnings,
        };
        diff.failed = diff.failures() > 0;
        diff
    }

    /// How many rows fail the gate.
    pub fn failures(&self) -> usize {
        self.all_rows().filter(|row| row.fails).count()
    }

    /// Whether both runs have a time for anything.
    pub fn has_common_ground(&self) -> bool {
        let named = self.tables().into_iter().flat_map(|(_, rows)| rows);
        named.into_iter().any(|row| row.change.is_some())
    }

    pub fn render(&self, layout: Layout) -> String {
        let (before, after) = (printable(&self.before), printable(&self.after));
        let mut blocks = vec![format!("Before   {before}\nAfter    {after}\n")];
        blocks.push(self.table("", self.total.iter().collect(), layout));
        for (heading, rows) in self.tables() {
            let changed = rows.iter().filter(|row| row.verdict != "same");
            blocks.push(self.table(heading, changed.collect(), layout));
        }
        let steady = self.tables().map(|(heading, rows)| {
            let same = rows.iter().filter(|row| row.verdict == "same").count();
            let noun = heading.to_lowercase();
            (!rows.is_empty()).then(|| format!("{same} of {} {noun} rows", rows.len()))
        });
        let steady = Vec::from_iter(steady.into_iter().flatten()).join(", ");
        let mut closing = match steady.is_empty() {
            true => "Neither trace has a kernel, call, copy or range with a time.\n".into(),
            false => format!("Within the noise: {steady}.\n"),
        };
        for warning in &self.warnings {
            closing += &format!("Warning: {}\n", printable(warning));
        }
        blocks.push(closing);
        blocks.retain(|block| !block.is_empty());
        blocks.join("\n")
    }

    fn tables(&self) -> [(&'static str, &[Row]); 4] {
        [
            ("Kernel", &self.kernels),
            ("Function", &self.functions),
            ("Copy", &self.copies),
            ("Range", &self.ranges),
        ]
    }

    fn all_rows(&self) -> impl Iterator<Item = &Row> {
        let named = self.tables().into_iter().flat_map(|(_, rows)| rows);
        self.total.iter().chain(named)
    }

    fn table(&self, heading: &str, rows: Vec<&Row>, layout: Layout) -> String {
        let mut table = Table::new([
            heading, "Time", "Calls", "Before", "After", "Change", "Noise", "",
        ]);
        let (limit, mut hidden) = (layout.rows.unwrap_or(ROWS), 0);
        for (index, row) in rows.into_iter().enumerate() {
            if index >= limit && !row.fails {
                hidden += 1;
                continue;
            }
            let time = |side: &Side| match self.measure {
                "mean" => side.mean_ns.map_or("-".into(), duration),
                _ => side.mean_ns.map_or("-".into(), |_| duration(side.total_ns)),
            };
            let calls = match (row.before.calls, row.after.calls) {
                (before, after) if before == after => count(after),
                (before, after) => format!("{} > {}", count(before), count(after)),
            };
            table.add([
                printable(&row.name),
                if heading == "Range" { row.clock } else { "" }.into(),
                calls,
                time(&row.before),
                time(&row.after),
                (row.change).map_or("-".into(), |change| format!("{:+.1}%", change * 100.0)),
                (row.noise).map_or("-".into(), |noise| format!("{:.1}%", noise * 100.0)),
                if row.fails { "FAILS" } else { row.verdict }.into(),
            ]);
        }
        if hidden > 0 {
            table.add_start([format!("({} smaller changes)", count(hidden))]);
        }
        table.render_within(layout.columns, short_name)
    }
}

impl Rules {
    /// The largest difference first.
    fn rows(self, pairs: Pairs, kernel_time: u64) -> Vec<Row> {
        let totals = pairs.values().map(|[before, _]| before.total);
        let whole = totals.fold(0, u64::saturating_add).max(kernel_time);
        let timed = pairs
            .into_iter()
            .filter(|(_, pair)| pair[0].total > 0 || pair[1].total > 0);
        let mut rows = Vec::from_iter(timed.map(|(key, pair)| {
            self.row(
                key,
                pair,
                Change::between(pair[0], pair[1], self.measure),
                whole,
            )
        }));
        rows.sort_by(|a, b| b.impact.abs().total_cmp(&a.impact.abs()));
        rows
    }

    fn row(
        self,
        (name, clock): (String, &'static str),
        pair: [Sample; 2],
        change: Change,
        whole: u64,
    ) -> Row {
        let [before, after] = pair.map(|sample| Side {
            calls: sample.count,
            total_ns: sample.total,
            mean_ns: sample.total.checked_div(sample.count),
        });
        let above = (change.relative.zip(self.fail_above)).is_some_and(|(by, limit)| by > limit);
        Row {
            name,
            clock,
            before,
            after,
            verdict: match change.verdict {
                Verdict::Slower => "slower",
                Verdict::Faster => "faster",
                Verdict::Same => "same",
                Verdict::Unsure => "unsure",
                Verdict::Added => "added",
                Verdict::Removed => "removed",
            },
            change: change.relative,
            noise: change.noise,
            fails: above
                && change.verdict == Verdict::Slower
                && change.impact >= whole as f64 * MIN_IMPACT,
            impact: change.impact,
        }
    }
}

/// Why a run's figures may not be whole, or not real.
fn doubts(profile: &Profile) -> impl Iterator<Item = String> {
    let summary = &profile.summary;
    let lost =
        (summary.losses()).map(|lost| format!("{} {} were lost", count(lost.count), lost.what));
    let dispatches = summary.all_dispatches();
    let untimed = Some(dispatches.untimed + dispatches.unfinished).filter(|&untimed| untimed > 0);
    let warnings = profile.warnings.iter().map(ToString::to_string);
    let probed = (dispatches.probed > 0).then(|| {
        format!("{} dispatches ran with a probe, which slows calls and ranges too; each counts as the mean of its kernel's others, and a kernel with no others is left out", count(dispatches.probed))
    });
    (warnings.chain(lost).chain(probed))
        .chain(untimed.map(|untimed| format!("kernels without a time: {}", count(untimed))))
        .chain(
            summary
                .simulated()
                .then(|| "GPU times are simulated".into()),
        )
}
