//! `--probe` and `--pmc`, and the filters that narrow them.

use std::fs::File;
use std::io::Read;

use regex_lite::Regex;
use wavetap_formats::truncated;
use wavetap_recorder::{Counter, Probe, ProbeError, Probing};

use super::{Values, invalid, unsupported};
use crate::live::Error;

pub const FILTERS: [&str; 3] = [
    "kernel-include-regex",
    "kernel-exclude-regex",
    "kernel-iteration-range",
];
pub const NEEDS_KERNELS: &str = "a probe needs kernels to be recorded, and an option turns them off\nhelp: leave that option out";
const MAX_PROBES: usize = 8;
const MAX_RANGES: usize = 1024;

impl Values {
    pub fn asks_for_probes(&self) -> bool {
        self.is_on("probe") || self.is_on("pmc")
    }

    /// Reads the files of users' own probes.
    pub fn probing(&self) -> Result<Option<Probing>, Error> {
        if !self.asks_for_probes() {
            return Ok(None);
        }
        let counters = self.counters()?;
        let probes = self
            .words("probe")
            .iter()
            .map(|text| read_probe(text).map_err(invalid));
        let mut probes = probes.collect::<Result<Vec<_>, _>>()?;
        if probes.len() > MAX_PROBES {
            return Err(invalid(format!(
                "there are more than {MAX_PROBES} probes\nhelp: record once for each few"
            )));
        }
        if !counters.is_empty() {
            if let Some(other) = probes.iter().find(|probe| !matches!(probe, Probe::Blocks)) {
                return Err(invalid(format!(
                    "--pmc needs the probe blocks in every dispatch, and cannot go with --probe {other}\nhelp: record once for each"
                )));
            }
            probes = vec![Probe::Blocks];
        }
        let regex = |long| {
            let compile = |text| {
                Regex::new(text).map_err(|error| invalid(format!("--{long} {text:?} is no regular expression: {error}\nhelp: put a backslash before each of ( ) [ ] * + . that stands for itself")))
            };
            self.text(long).map(compile).transpose()
        };
        Ok(Some(Probing {
            probes,
            counters,
            include: regex(FILTERS[0])?,
            exclude: regex(FILTERS[1])?,
            spelling: match (
                self.is_on("truncate-kernels"),
                self.is_on("mangled-kernels"),
            ) {
                (true, _) => |_, demangled| truncated(demangled),
                (false, true) => |symbol, _| symbol,
                (false, false) => |_, demangled| demangled,
            },
            launches: ranges(&self.words(FILTERS[2]).join(" "))?,
        }))
    }

    /// Spaces or commas may lie between them. A variable has `pmc:` in front.
    pub(super) fn counters(&self) -> Result<Vec<Counter>, Error> {
        let (all, mut chosen) = (Counter::all(), Vec::<Counter>::new());
        let words = self.words("pmc").join(" ");
        let names = words
            .strip_prefix("pmc:")
            .unwrap_or(&words)
            .split([' ', '\t', ',']);
        for name in names.filter(|name| !name.is_empty()) {
            let counter = all.iter().find(|counter| counter.name.eq_ignore_ascii_case(name)).ok_or_else(|| {
                unsupported(format!("cannot honour --pmc: {name:?} does not follow from the counts of instructions, and wavetap does not drive the GPU's counter hardware\nhelp: -L lists the counters that it has; in a run of its own, `--probe memory` counts cache lines and bank conflicts"))
            })?;
            if chosen.iter().all(|known| known.name != counter.name) {
                chosen.push(counter.clone());
            }
        }
        if chosen.is_empty() && self.is_on("pmc") {
            return Err(invalid("--pmc names no counter\nhelp: -L lists them"));
        }
        Ok(chosen)
    }
}

/// What `-L` prints.
pub fn counter_list() -> String {
    let entry = |counter: &Counter| {
        format!(
            "Counter_Name        :\t{}\nDescription         :\t{}\nBlock               :\tSQ\n\n",
            counter.name, counter.description
        )
    };
    Counter::all().iter().map(entry).collect()
}

/// The value of `--probe`, which may name a file.
pub fn read_probe(text: &str) -> Result<Probe, ProbeError> {
    Probe::parse(text, |path| {
        let mut bytes = Vec::new();
        File::open(path)?
            .take(Probe::MAX_FILE_BYTES + 1)
            .read_to_end(&mut bytes)?;
        Ok(bytes)
    })
}

/// Reads `1 3-5` and `[1, [5-8]]`. With no text, every launch is in range.
fn ranges(text: &str) -> Result<Vec<[u64; 2]>, Error> {
    if text.is_empty() {
        return Ok(vec![[1, u64::MAX]]);
    }
    let range = |word: &str| {
        let (first, last) = word.split_once('-').unwrap_or((word, word));
        let (first, last) = (first.parse().ok()?, last.parse().ok()?);
        (1 <= first && first <= last).then_some([first, last])
    };
    let joined = Vec::from_iter(text.split('-').map(str::trim)).join("-");
    let words = joined
        .split([' ', ',', '[', ']'])
        .filter(|word| !word.is_empty());
    let ranges: Option<Vec<_>> = words.map(range).collect();
    ranges.filter(|ranges| (1..=MAX_RANGES).contains(&ranges.len())).ok_or_else(|| {
        invalid(format!("--kernel-iteration-range {text:?} is not a list of launches\nhelp: give up to {MAX_RANGES} numbers and ranges that count from 1, as in 1,3-5"))
    })
}

#[test]
fn launches_are_read_in_each_spelling() {
    for text in ["1 5-8", "[1, [5-8]]", "1,5 - 8"] {
        assert_eq!(ranges(text).unwrap(), [[1, 1], [5, 8]]);
    }
    for bad in ["0", "8-5", "1-", "[]", "x", "1-2-3"] {
        assert!(ranges(bad).is_err(), "{bad}");
    }
}
