//! Made-up jobs, whose true times are known.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::Path;

use wavetap_analysis::job::{Basis, Evidence};
use wavetap_formats::{Source, Trace};
use wavetap_trace::*;

const MS: u64 = 1_000_000;
const STAMP_ERROR: u64 = 10_000;
const STEPS: u64 = 10;
const STEP: u64 = 100 * MS;
const SLOW: u32 = 2;
/// In seconds: each host's time since boot as the job begins, and the error of its wall clock.
const UPTIMES: [u64; 4] = [1, 86_400, 7, 300];
const WRONG: [i64; 4] = [0, 5, -2, 0];
const EPOCH: u64 = 1_800_000_000_000 * MS;

/// Each step is a kernel of 20 ms, or 70 on the slow rank, and a collective that ends at 71 ms.
#[derive(Clone, Copy)]
struct Made {
    collective: Option<&'static str>,
    /// The size of the communicator.
    members: u64,
    attached: bool,
    /// The calls that came before the first in the trace, as in the window of a flight recorder.
    unseen: u64,
    /// What rank 1's clock gains in a step.
    drift: u64,
}

const MPI: Made = Made {
    collective: Some("MPI_Barrier"),
    members: 4,
    attached: false,
    unseen: 0,
    drift: 0,
};

impl Made {
    fn folder(self) -> tempfile::TempDir {
        let folder = tempfile::tempdir().unwrap();
        // The names are in another order than the ranks.
        (0..4).for_each(|rank| {
            self.write(rank, &folder.path().join(format!("{}.wavetap", 9 - rank)))
        });
        folder
    }

    fn write(self, rank: u32, path: &Path) {
        let step_length = STEP + if rank == 1 { self.drift } else { 0 };
        let boot = UPTIMES[rank as usize] * 1000 * MS;
        let (process, mut records) = (ProcessKey(0), Vec::new());
        let function = |id, domain: &str, name: &str, parameter: &str| {
            Record::Function(Function {
                // Each recorder numbers functions in its own order.
                id: FunctionId(id + rank),
                domain: domain.into(),
                name: name.into(),
                parameters: Vec::from([parameter, "sequence"].map(|name| Parameter {
                    name: name.into(),
                    c_type: String::new(),
                    format: ValueFormat::Signed,
                    count: 1,
                })),
            })
        };
        let kernel = |id, symbol: &str| {
            let (id, symbol) = (KernelId(id), symbol.into());
            Record::Kernel(Kernel {
                id,
                symbol,
                ..Kernel::default()
            })
        };
        let call = |function, start, end| {
            let function = FunctionId(function + rank);
            let call = Call {
                tid: 1,
                function,
                correlation: start,
                start,
                end,
                ..Call::default()
            };
            Record::CallWithValues(
                call,
                vec![self.members, self.unseen + (start - boot) / step_length],
            )
        };
        let dispatch = |kernel, start, end| {
            let function = Some(FunctionId(1 + rank));
            Record::Dispatch(Dispatch {
                origin: Origin {
                    tid: 1,
                    function,
                    submitted: start,
                    ..Origin::default()
                },
                timing: Timing::Timed { start, end },
                id: start,
                kernel: KernelId(kernel),
                ..Dispatch::default()
            })
        };
        let variables = [("SLURM_PROCID", rank), ("SLURM_NTASKS", 4)];
        records.extend([
            Record::Recording(Recording {
                producer: "test".into(),
                host: format!("host{rank}"),
                attached: self.attached,
                sources: Vec::new(),
                start: boot,
                start_unix: EPOCH.strict_add_signed(WRONG[rank as usize] * 1000 * MS as i64),
            }),
            Record::Process(Process {
                key: process,
                pid: 1,
                parent_pid: 0,
                command: vec!["app".into()],
                environment: variables
                    .map(|(name, value)| (name.into(), value.to_string()))
                    .into(),
                start: boot,
            }),
            function(0, domain::MPI, "MPI_Barrier", "ranks"),
            function(1, domain::RCCL, "ncclAllReduce", "count"),
            function(2, domain::RCCL, "ncclCommInitRank", "nranks"),
            kernel(1, "work"),
            kernel(2, "_Z21ncclDevKernel_Genericv.kd"),
            kernel(3, "never_run"),
            call(2, boot, boot + 1),
        ]);
        for step in 0..STEPS {
            let start = boot + step * step_length;
            // In the first step all are slow, and enter together.
            let done = start + if rank == SLOW || step == 0 { 70 } else { 20 } * MS;
            let end = start + 71 * MS + u64::from(rank) * 1000;
            records.push(dispatch(1, start, done));
            records.extend(self.collective.map(|name| match name {
                "MPI_Barrier" => call(0, done, end),
                _ => dispatch(2, done, end),
            }));
        }
        records.push(Record::End(End {
            time: boot + STEPS * STEP,
        }));
        let mut writer = Writer::new(File::create(path).unwrap());
        records
            .iter()
            .for_each(|record| writer.write(record).unwrap());
        writer.finish().unwrap();
    }
}

fn records(trace: &Trace) -> Vec<Record> {
    trace.records().unwrap().map(Result::unwrap).collect()
}

/// When each rank's first kernel began in the merged trace. In truth they began together.
fn first_starts(trace: &Trace) -> Vec<i64> {
    let (mut seen, mut starts) = (BTreeSet::new(), Vec::new());
    for record in records(trace) {
        if let Record::Dispatch(Dispatch {
            origin,
            timing: Timing::Timed { start, .. },
            ..
        }) = record
            && seen.insert(origin.process)
        {
            starts.push(start as i64);
        }
    }
    starts.iter().map(|start| start - starts[0]).collect()
}

fn bases(trace: &Trace) -> Vec<Basis> {
    let files = trace.job().unwrap().files.iter().skip(1);
    files.map(|file| file.alignment.basis).collect()
}

#[test]
fn collectives_correct_wall_clocks_that_are_seconds_apart() {
    let rccl = Made {
        collective: Some("rccl"),
        ..MPI
    };
    for (made, basis) in [(MPI, Basis::Mpi), (rccl, Basis::Rccl)] {
        let trace = Trace::open(made.folder().path()).unwrap();
        let job = trace.job().unwrap();
        assert_eq!(bases(&trace), [basis; 3]);
        // Each leaves a microsecond after the one before, which is taken for its clock's error.
        assert_eq!(first_starts(&trace), [0, -1000, -2000, -3000]);
        assert_eq!(job.error(), Some(MS + 3000 + STAMP_ERROR));
        let corrections = job
            .files
            .iter()
            .map(|file| file.alignment.correction / MS as i64);
        assert_eq!(Vec::from_iter(corrections), [0, -5000, 1999, 0]);

        let stragglers = job.stragglers();
        assert_eq!((job.evidence(), stragglers.len()), (Evidence::Waiting, 1));
        let (row, lag) = stragglers[0];
        assert_eq!(
            (row.rank, row.kernels, row.kernel_time),
            (SLOW, 10, 700 * MS)
        );
        assert_eq!(lag, 9 * 50 * MS - 10 * 1000);
        assert_eq!(job.imbalance(), Some(700.0 * 4.0 / 1450.0 - 1.0));
    }
}

#[test]
fn wall_clocks_stand_where_collectives_cannot_be_matched() {
    let rccl = Made {
        collective: Some("rccl"),
        members: 2,
        ..MPI
    };
    let none = Made {
        collective: None,
        ..MPI
    };
    for made in [
        Made {
            attached: true,
            ..MPI
        },
        Made { members: 2, ..MPI },
        Made { unseen: 1, ..MPI },
        rccl,
        none,
    ] {
        let trace = Trace::open(made.folder().path()).unwrap();
        assert_eq!(bases(&trace), [Basis::WallClock; 3]);
        assert_eq!(
            first_starts(&trace),
            WRONG.map(|wrong| wrong * 1000 * MS as i64)
        );
        let job = trace.job().unwrap();
        assert_eq!((job.error(), job.stragglers()[0].0.rank), (None, SLOW));
        let says = |record: &Record| matches!(record, Record::Note(note) if note.text.contains("is not known"));
        assert!(records(&trace).iter().any(says));
    }
}

#[test]
fn a_clock_that_drifts_has_the_drift_in_its_error() {
    let trace = Trace::open(
        Made {
            drift: 30 * MS,
            ..MPI
        }
        .folder()
        .path(),
    )
    .unwrap();
    assert_eq!(bases(&trace), [Basis::Drifting, Basis::Mpi, Basis::Mpi]);
    assert_eq!(
        trace.job().unwrap().error(),
        Some(5 * 30 * MS + STAMP_ERROR)
    );
}

#[test]
fn merged_ranks_keep_their_events_apart() {
    let source = Source::open(MPI.folder().path()).unwrap();
    let (summary, definitions) = (source.summary(), source.summary().definitions());
    let processes = definitions
        .processes()
        .map(|it| (it.rank().unwrap().rank, it.pid));
    let made_up = 1 << 22;
    assert_eq!(
        Vec::from_iter(processes),
        [(0, 1), (1, made_up), (2, made_up + 1), (3, made_up + 2)]
    );
    let calls = summary
        .calls()
        .into_iter()
        .map(|row| (row.key, row.totals.count()));
    assert_eq!(
        Vec::from_iter(calls),
        [("MPI_Barrier".into(), 40), ("ncclCommInitRank".into(), 4)]
    );
    assert_eq!(
        (
            definitions.functions().count(),
            definitions.kernels().count()
        ),
        (3, 4)
    );
    assert_eq!(
        (summary.all_dispatches().total, source.warnings().len()),
        (1450 * MS, 0)
    );
}

#[test]
fn a_file_with_no_record_yet_changes_no_time_and_adds_no_host() {
    let folder = MPI.folder();
    let facts = || {
        let source = Source::open(folder.path()).unwrap();
        (
            source.summary().definitions().recording().unwrap().start,
            source.job().unwrap().hosts().len(),
        )
    };
    let before = facts();
    let empty = File::create(folder.path().join("0.wavetap")).unwrap();
    Writer::new(empty).finish().unwrap();
    assert_eq!(facts(), before);
}

#[test]
fn a_missing_rank_is_named_and_a_second_run_refused() {
    let folder = MPI.folder();
    std::fs::remove_file(folder.path().join("8.wavetap")).unwrap();
    let source = Source::open(folder.path()).unwrap();
    let last = source.summary().notes().last().unwrap();
    assert_eq!(last.text, "nothing was recorded of 1 of the 4 ranks: 1");

    MPI.write(3, &folder.path().join("again.wavetap"));
    let refusal = Source::open(folder.path()).err().unwrap().to_string();
    assert!(
        refusal.contains("again.wavetap\" both have rank 3"),
        "{refusal}"
    );
}
