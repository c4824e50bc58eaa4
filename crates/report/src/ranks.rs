//! What a report says of a job's ranks.

use serde::Serialize;
use wavetap_analysis::job::{self, Basis, Evidence};

use crate::screen::View;
use crate::summary::table::Table;
use crate::summary::text::{count, counted, duration, percent_of_one, shortened, wrapped};

const HOST_WIDTH: usize = 32;
const NAMED_STRAGGLERS: usize = 3;

#[derive(Serialize)]
pub struct Job {
    pub size: Option<u32>,
    pub hosts: usize,
    pub time_error_ns: Option<u64>,
    pub imbalance: Option<f64>,
    pub evidence: &'static str,
    pub stragglers: Vec<u32>,
    /// The furthest behind first.
    pub ranks: Vec<Rank>,
}

#[derive(Serialize)]
pub struct Rank {
    pub rank: u32,
    pub host: String,
    pub pid: u32,
    pub trace: String,
    pub kernels: u64,
    pub kernel_ns: u64,
    pub wait_ns: u64,
    pub lag_ns: u64,
    pub lost: u64,
    pub clock: &'static str,
    pub shift_ns: i64,
    pub correction_ns: i64,
    pub time_error_ns: Option<u64>,
}

impl Job {
    pub fn of(job: &job::Job) -> Self {
        let ranks = job.lags().into_iter().map(|(row, lag_ns)| {
            let file = &job.files[row.file];
            Rank {
                rank: row.rank,
                host: file.host.clone(),
                pid: row.pid,
                trace: file.path.to_string_lossy().into_owned(),
                kernels: row.kernels,
                kernel_ns: row.kernel_time,
                wait_ns: row.wait,
                lag_ns,
                lost: row.lost,
                clock: match file.alignment.basis {
                    Basis::Reference => "reference",
                    Basis::WallClock => "wall",
                    Basis::Mpi => "mpi",
                    Basis::Rccl => "rccl",
                    Basis::Drifting => "drifting",
                },
                shift_ns: file.alignment.shift,
                correction_ns: file.alignment.correction,
                time_error_ns: file.alignment.error,
            }
        });
        Self {
            size: job.size,
            hosts: job.hosts().len(),
            time_error_ns: job.error(),
            imbalance: job.imbalance(),
            evidence: match job.evidence() {
                Evidence::Waiting => "waiting",
                Evidence::KernelTime => "kernel_time",
            },
            stragglers: job.stragglers().iter().map(|(row, _)| row.rank).collect(),
            ranks: ranks.collect(),
        }
    }

    /// The imbalance and the stragglers, in sentences.
    pub fn verdict(&self) -> String {
        let ranks = counted(self.ranks.len() as u64, ["rank", "ranks"]);
        let mut text = format!(
            "{ranks} on {}.",
            counted(self.hosts as u64, ["host", "hosts"])
        );
        text.extend(self.imbalance.map(|imbalance| {
            format!(
                " Imbalance: the busiest has {} more kernel time than the mean.",
                percent_of_one(imbalance)
            )
        }));
        for rank in self
            .ranks
            .iter()
            .take(self.stragglers.len().min(NAMED_STRAGGLERS))
        {
            let (host, lag) = (shortened(&rank.host, HOST_WIDTH), duration(rank.lag_ns));
            let how = match self.evidence {
                "waiting" => format!("The median rank waits {lag} longer in collectives"),
                _ => format!("Its kernels take {lag} longer than the median rank's"),
            };
            text += &format!(
                " Straggler: rank {} (pid {} on {host}). {how}.",
                rank.rank, rank.pid
            );
        }
        match self.stragglers.len() {
            0 => text + " No rank straggles.",
            1..=NAMED_STRAGGLERS => text,
            all => format!(
                "{text} So do {} more.",
                count((all - NAMED_STRAGGLERS) as u64)
            ),
        }
    }
}

pub(crate) fn render(view: &View) -> String {
    let Some(job) = &view.document.job else {
        return match view.profile.job.is_some() {
            true => "Ranks are compared only in a report with no filter.\n".into(),
            false => String::new(),
        };
    };
    let mut table = Table::new([
        "Rank",
        "Host",
        "Kernels",
        "Kernel time",
        "In collectives",
        "Behind",
    ]);
    let time = |time| {
        Some(duration(time))
            .filter(|_| time > 0)
            .unwrap_or_default()
    };
    for rank in job.ranks.iter().take(view.rows) {
        table.add([
            rank.rank.to_string(),
            shortened(&rank.host, HOST_WIDTH),
            count(rank.kernels),
            duration(rank.kernel_ns),
            time(rank.wait_ns),
            time(rank.lag_ns),
        ]);
    }
    if let others @ 1.. = job.ranks.len().saturating_sub(view.rows) {
        table.add_start([format!("{} more", count(others as u64))]);
    }
    wrapped(&job.verdict(), view.columns) + &table.render()
}
