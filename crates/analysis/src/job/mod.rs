//! The ranks of a parallel job: one time axis for their traces, and who holds up whom.
//!
//! Traces are read one after another, and each leaves a few figures. So memory follows the number
//! of ranks, and not their events.

mod axis;
mod survey;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Path, PathBuf};

use wavetap_trace::{ProcessKey, ReadError, Reader, Warning};

pub use self::axis::{Alignment, Basis};
use self::survey::Survey;

/// A rank is a straggler if it is behind by this part of a typical rank's time.
const LAG_PART: u64 = 10;

#[derive(Clone, Debug)]
pub struct Job {
    /// In the order of their lowest ranks. The first one's clock is the job's.
    pub files: Vec<File>,
    /// In order.
    pub ranks: Vec<RankRow>,
    /// How many ranks the launcher started, or `None` if the traces were numbered by their names.
    pub size: Option<u32>,
}

#[derive(Clone, Debug)]
pub struct File {
    pub path: PathBuf,
    pub host: String,
    /// Its processes, each with its rank.
    pub processes: Vec<(ProcessKey, u32)>,
    /// When its recording began, on its own clock and on its host's wall clock.
    pub start: u64,
    pub start_unix: u64,
    pub alignment: Alignment,
    pub warnings: Vec<Warning>,
}

#[derive(Clone, Debug, Default)]
pub struct RankRow {
    pub rank: u32,
    /// Its index in [`Job::files`].
    pub file: usize,
    pub pid: u32,
    /// Kernels other than RCCL's, and the sum of their durations.
    pub kernels: u64,
    pub kernel_time: u64,
    /// The sum of the durations of MPI's collectives and of RCCL's kernels.
    pub wait: u64,
    pub lost: u64,
}

/// What shows that a rank is behind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Evidence {
    /// The others wait for it. This finds a slow host as well as a slow GPU.
    Waiting,
    /// Not every rank has collectives, so only kernels can be compared.
    KernelTime,
}

#[derive(Debug, thiserror::Error)]
pub enum JobError {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(
        "{first:?} and {second:?} both have rank {rank}, so they are not of one run\n\
         help: keep each run in a folder of its own, or name the traces one by one"
    )]
    SameRank {
        rank: u32,
        first: PathBuf,
        second: PathBuf,
    },
    #[error(
        "{ranked:?} is a rank of a parallel job, and {other:?} is not\n\
         help: keep each run in a folder of its own, or name the traces one by one"
    )]
    Mixed { ranked: PathBuf, other: PathBuf },
    #[error(
        "{first:?} and {second:?} are of one recording, as a flight recorder's snapshots are\n\
         help: name the traces one by one"
    )]
    SameRecording { first: PathBuf, second: PathBuf },
}

impl Job {
    /// `paths` must not be empty.
    pub fn of<R: Read>(
        paths: &[PathBuf],
        open: impl Fn(&Path) -> Result<Reader<R>, ReadError>,
    ) -> Result<Self, JobError> {
        let mut order = Vec::new();
        for path in paths {
            order.push((survey::first_rank(open(path)?)?, path));
        }
        // A trace with no process is that of a rank that never used the GPU.
        let with = |ranked| {
            order
                .iter()
                .find(|(first, _)| first.map(|it| it.is_some()) == Some(ranked))
        };
        if let Some((ranked, other)) = with(true).zip(with(false)) {
            let (ranked, other) = (ranked.1.clone(), other.1.clone());
            return Err(JobError::Mixed { ranked, other });
        }
        let size = order
            .iter()
            .filter_map(|(first, _)| Some((*first)??.size))
            .max();
        order.sort_by_key(|&(first, _)| (first.is_none(), first.flatten().map(|it| it.rank)));

        let (mut files, mut ranks, mut reference) = (Vec::new(), Vec::new(), None);
        let mut recordings = BTreeMap::new();
        for (index, (first, path)) in order.into_iter().enumerate() {
            let otherwise = first.flatten().map_or(index as u32, |first| first.rank);
            let mut survey = Survey::of(open(path)?, otherwise)?;
            // A file that ends before its first record has no clock, and must not move the job's start.
            if let (None, Some(first)) = (survey.identity, files.first())
                && survey.clock.start_unix == 0
            {
                let (first, clock): (&File, _) = (first, &mut survey.clock);
                (clock.host, clock.start, clock.start_unix) =
                    (first.host.clone(), first.start, first.start_unix);
            }
            if let Some(identity @ (_, 1..)) = survey.identity.filter(|_| size.is_none())
                && let Some(earlier) =
                    recordings.insert((survey.clock.host.clone(), identity), path)
            {
                let (first, second) = (earlier.clone(), path.clone());
                return Err(JobError::SameRecording { first, second });
            }
            let rows = survey.ranks.values().cloned();
            ranks.extend(rows.map(|row| RankRow { file: index, ..row }));
            files.push(File {
                path: path.clone(),
                host: survey.clock.host.clone(),
                processes: survey.processes.into_iter().collect(),
                start: survey.clock.start,
                start_unix: survey.clock.start_unix,
                alignment: survey.clock.align(reference.as_ref()),
                warnings: survey.warnings,
            });
            reference.get_or_insert(survey.clock);
        }
        ranks.sort_by_key(|row| row.rank);
        if let Some(two) = ranks.windows(2).find(|two| two[0].rank == two[1].rank) {
            let [first, second] = [0, 1].map(|which| files[two[which].file].path.clone());
            let rank = two[0].rank;
            return Err(JobError::SameRank {
                rank,
                first,
                second,
            });
        }
        Ok(Self { files, ranks, size })
    }

    pub fn hosts(&self) -> BTreeSet<&str> {
        self.files.iter().map(|file| &*file.host).collect()
    }

    /// How many of the launcher's ranks have no trace, and the first few.
    pub fn missing(&self) -> (usize, Vec<u32>) {
        let size = self.size.unwrap_or(0);
        let is_missing = |rank: &u32| {
            self.ranks
                .binary_search_by_key(rank, |row| row.rank)
                .is_err()
        };
        let count = (size as usize).saturating_sub(self.ranks.len());
        (count, (0..size).filter(is_missing).take(8).collect())
    }

    /// The most by which any trace's times can be off, or `None` if that is not known.
    pub fn error(&self) -> Option<u64> {
        let mut errors = self.files.iter().map(|file| file.alignment.error);
        errors.try_fold(0, |most, error| Some(error?.max(most)))
    }

    pub fn evidence(&self) -> Evidence {
        match self.ranks.iter().all(|row| row.wait > 0) {
            true => Evidence::Waiting,
            false => Evidence::KernelTime,
        }
    }

    /// The most kernel time of any rank over the mean, less 1.
    pub fn imbalance(&self) -> Option<f64> {
        let times = self.ranks.iter().map(|row| row.kernel_time as f64);
        let (most, sum) = (times.clone().fold(0.0, f64::max), times.sum::<f64>());
        (sum > 0.0).then(|| most * self.ranks.len() as f64 / sum - 1.0)
    }

    /// Every rank with how far it is behind the median one, the furthest first.
    pub fn lags(&self) -> Vec<(&RankRow, u64)> {
        let evidence = self.evidence();
        let load = |row: &RankRow| match evidence {
            Evidence::Waiting => -i128::from(row.wait),
            Evidence::KernelTime => row.kernel_time.into(),
        };
        let typical = median(self.ranks.iter().map(load));
        let mut rows = Vec::from_iter(&self.ranks);
        rows.sort_by_key(|&row| Reverse(load(row)));
        let lag = |row| (row, (load(row) - typical).max(0) as u64);
        rows.into_iter().map(lag).collect()
    }

    /// The first of [`Job::lags`], as far as they matter.
    pub fn stragglers(&self) -> Vec<(&RankRow, u64)> {
        let time = |row: &RankRow| row.kernel_time.saturating_add(row.wait);
        let least = median(self.ranks.iter().map(time)) / LAG_PART;
        let mut lags = self.lags();
        lags.retain(|&(_, lag)| lag > least);
        lags
    }
}

/// The lower one, if there are two.
fn median<T: Ord + Copy + Default>(values: impl Iterator<Item = T>) -> T {
    let mut values = Vec::from_iter(values);
    values.sort_unstable();
    let middle = values.len().saturating_sub(1) / 2;
    values.get(middle).copied().unwrap_or_default()
}
