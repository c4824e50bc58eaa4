//! The options that choose when to record, and whether ranges rename kernels.

use std::collections::BTreeSet;

use wavetap_recorder::{Period, Selection, Source, When};

/// The sources that have records with a call stack.
const WITH_STACKS: [Source; 5] = [
    Source::Kernels,
    Source::Copies,
    Source::HipRuntime,
    Source::HsaCore,
    Source::HsaAmd,
];

/// What the user asked for, not yet checked.
#[derive(Clone, Debug, Default)]
pub struct Request {
    pub selected_regions: bool,
    pub count_regions: bool,
    pub range: Option<Vec<u8>>,
    /// Each is `DELAY:DURATION:REPEAT`.
    pub periods: Vec<String>,
    /// The nanoseconds in the periods' unit, if one was given. Otherwise it is the second.
    pub period_unit: Option<u64>,
    pub rename_kernels: Option<bool>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("{0} and {1} each choose when to record\nhelp: give only one of them")]
    Rivals(&'static str, &'static str),
    #[error("{0} has no effect without {1}\nhelp: add {1}, or leave {0} out")]
    Needs(&'static str, &'static str),
    #[error(
        "the name for --range must have 1 to {} bytes\nhelp: give the text that the program passes to roctxRangePush or roctxRangeStart",
        When::NAME_LIMIT
    )]
    RangeName,
    #[error(
        "{0:?} is not a collection period\nhelp: give DELAY:DURATION:REPEAT, such as 30:0.5:4, with a duration above 0; a REPEAT of 0 means for ever"
    )]
    Period(String),
    #[error("a collection period that repeats for ever is followed by another\nhelp: put it last")]
    Unreachable,
    #[error(
        "there are more than {} collection periods\nhelp: use REPEAT for those that are alike",
        When::PERIODS_LIMIT
    )]
    TooManyPeriods,
}

impl Request {
    pub fn check(&self, sources: &BTreeSet<Source>) -> Result<Selection, Refusal> {
        let (regions, periods) = ("--selected-regions", "--collection-period");
        let has_periods = !self.periods.is_empty();
        let choosers = [
            (self.selected_regions, regions),
            (self.range.is_some(), "--range"),
            (has_periods, periods),
        ];
        let mut chosen = choosers
            .into_iter()
            .filter_map(|(given, flag)| given.then_some(flag));
        if let (Some(first), Some(second)) = (chosen.next(), chosen.next()) {
            return Err(Refusal::Rivals(first, second));
        }
        let has_kernels = sources.contains(&Source::Kernels);
        for (given, flag, met, need) in [
            (
                self.count_regions,
                "--selected-regions-ref-count",
                self.selected_regions,
                regions,
            ),
            (
                self.period_unit.is_some(),
                "--collection-period-unit",
                has_periods,
                periods,
            ),
            (
                self.rename_kernels == Some(true),
                "--kernel-rename",
                has_kernels,
                "--kernel-trace",
            ),
            (
                sources.contains(&Source::Stacks),
                "--stacks",
                WITH_STACKS.iter().any(|source| sources.contains(source)),
                "--kernel-trace",
            ),
        ] {
            if given && !met {
                return Err(Refusal::Needs(flag, need));
            }
        }
        let when = match &self.range {
            Some(name) if (1..=When::NAME_LIMIT).contains(&name.len()) => {
                When::InRange(name.clone())
            }
            Some(_) => return Err(Refusal::RangeName),
            None if has_periods => When::Periods(self.parse_periods()?),
            None if self.selected_regions => When::Resumed {
                counted: self.count_regions,
            },
            None => When::Always,
        };
        let rename_kernels = has_kernels
            && self
                .rename_kernels
                .unwrap_or(sources.contains(&Source::Kokkos));
        Ok(Selection {
            when,
            rename_kernels,
        })
    }

    fn parse_periods(&self) -> Result<Vec<Period>, Refusal> {
        if self.periods.len() > When::PERIODS_LIMIT {
            return Err(Refusal::TooManyPeriods);
        }
        let unit = self.period_unit.unwrap_or(1_000_000_000) as f64;
        let time = |text: &str| {
            let time = text.parse::<f64>().ok()? * unit;
            (0.0..i64::MAX as f64)
                .contains(&time)
                .then(|| time.round() as u64)
        };
        let parse = |text: &str| {
            let [delay, duration, repeat] = text.split(':').collect::<Vec<_>>().try_into().ok()?;
            Some(Period {
                delay: time(delay)?,
                duration: time(duration).filter(|&time| time > 0)?,
                repeat: repeat.parse().ok()?,
            })
        };
        let periods = self
            .periods
            .iter()
            .map(|text| parse(text).ok_or_else(|| Refusal::Period(text.clone())));
        let periods = periods.collect::<Result<Vec<_>, _>>()?;
        if periods
            .iter()
            .rev()
            .skip(1)
            .any(|period| period.repeat == 0)
        {
            return Err(Refusal::Unreachable);
        }
        Ok(periods)
    }
}

#[test]
fn periods_are_read_in_their_unit_and_bad_ones_are_refused() {
    let check = |periods: &[&str]| {
        let periods = periods.iter().map(|&text| text.into()).collect();
        Request {
            periods,
            period_unit: Some(1000),
            ..Request::default()
        }
        .check(&BTreeSet::new())
    };
    let period = |delay, duration, repeat| Period {
        delay,
        duration,
        repeat,
    };
    assert_eq!(
        check(&["1.5:2:3", "0:0.001:0"]).unwrap().when,
        When::Periods(vec![period(1500, 2000, 3), period(0, 1, 0)])
    );
    for bad in [
        "", "1:2", "1:2:3:4", "-1:2:3", "1:0:3", "1:2:0.5", "nan:1:1", "1:inf:1", "1e30:1:1",
    ] {
        assert_eq!(check(&[bad]), Err(Refusal::Period(bad.into())));
    }
    assert_eq!(check(&["1:1:0", "1:1:1"]), Err(Refusal::Unreachable));
    assert_eq!(check(&["1:1:1"; 65]), Err(Refusal::TooManyPeriods));
}
