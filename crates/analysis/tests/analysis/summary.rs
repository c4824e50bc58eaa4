//! A summary's figures, against sums worked out in the test.

use wavetap_analysis::{Lost, Row, Summary, Totals};
use wavetap_trace::*;

fn summary_of(records: impl IntoIterator<Item = Record>) -> Summary {
    let mut summary = Summary::new();
    records.into_iter().for_each(|record| summary.add(&record));
    summary
}

fn lasting(duration: u64) -> Timing {
    Timing::Timed {
        start: 100,
        end: 100 + duration,
    }
}

fn timed(timed: u64, total: u64, min: u64, max: u64) -> Totals {
    // No test has more than two timed events.
    let square = |time: u64| u128::from(time).pow(2);
    Totals {
        squares: if timed == 1 {
            square(min)
        } else {
            square(min).saturating_add(square(max))
        },
        timed,
        total,
        min,
        max,
        ..Totals::default()
    }
}

fn row(key: &str, totals: Totals) -> Row<String> {
    Row {
        key: key.into(),
        totals,
    }
}

#[test]
fn kernels_add_up_by_name_across_processes() {
    let kernel = |process, id, symbol: &str| {
        Record::Kernel(Kernel {
            process: ProcessKey(process),
            id: KernelId(id),
            symbol: symbol.into(),
            vector_registers: 0,
            accumulation_registers: 0,
            scalar_registers: 0,
            static_lds: 0,
            static_scratch: 0,
            argument_bytes: 0,
            ..Default::default()
        })
    };
    let dispatch = |process, id, timing| {
        let origin = Origin {
            process: ProcessKey(process),
            ..Origin::default()
        };
        Record::Dispatch(Dispatch {
            origin,
            timing,
            kernel: KernelId(id),
            ..Dispatch::default()
        })
    };
    let summary = summary_of([
        kernel(1, 1, "_Z1av.kd"),
        kernel(2, 1, "b.kd"),
        kernel(2, 2, "_Z1av.kd"),
        kernel(3, 1, "never_run.kd"),
        dispatch(1, 1, Timing::Untimed),
        dispatch(1, 1, lasting(30)),
        dispatch(2, 2, lasting(10)),
        dispatch(2, 2, Timing::Unfinished),
        dispatch(2, 1, lasting(50)),
        dispatch(2, 9, lasting(0)),
    ]);
    let a = Totals {
        untimed: 1,
        unfinished: 1,
        ..timed(2, 40, 10, 30)
    };
    let unknown = row("<unknown kernel 9>", timed(1, 0, 0, 0));
    assert_eq!(
        summary.kernels(),
        [row("b", timed(1, 50, 50, 50)), row("a()", a), unknown]
    );
    assert_eq!((a.count(), a.mean()), (4, Some(20)));
    assert_eq!(summary.all_dispatches().count(), 6);
    assert_eq!(
        *summary.active_processes(),
        [ProcessKey(1), ProcessKey(2)].into()
    );
}

#[test]
fn calls_survive_any_id_and_any_times() {
    let call = |id, start, end| {
        Record::Call(Call {
            function: FunctionId(id),
            start,
            end,
            ..Call::default()
        })
    };
    let summary = summary_of([
        Record::Function(Function {
            id: FunctionId(5),
            domain: "d".into(),
            name: "f".into(),
            parameters: Vec::new(),
        }),
        call(5, 10, 17),
        call(5, 20, 19),
        call(u32::MAX, 0, u64::MAX),
        call(u32::MAX, 1, u64::MAX),
    ]);
    let huge = row(
        "<unknown function 4294967295>",
        timed(2, u64::MAX, u64::MAX - 1, u64::MAX),
    );
    assert_eq!(summary.calls(), [huge, row("f", timed(2, 7, 0, 7))]);
}

#[test]
fn bandwidth_counts_only_timed_copies() {
    let copy = |direction, timing, bytes| {
        Record::Copy(MemoryCopy {
            direction,
            timing,
            bytes,
            ..MemoryCopy::default()
        })
    };
    let summary = summary_of([
        copy(Direction::HostToDevice, lasting(100), 1000),
        copy(Direction::HostToDevice, lasting(400), 3000),
        copy(Direction::HostToDevice, Timing::Unfinished, 50_000),
        copy(Direction::DeviceToHost, Timing::Untimed, 7),
    ]);
    let rows = summary.copies().into_iter();
    let rows: Vec<_> = rows
        .map(|row| (row.key, row.totals.bytes, row.totals.bandwidth()))
        .collect();
    let expected = [
        (Direction::HostToDevice, 54_000, Some(8e9)),
        (Direction::DeviceToHost, 7, None),
    ];
    assert_eq!(rows, expected);
}

#[test]
fn losses_add_up_and_notes_are_bounded() {
    let loss = |process, what: &str, count| {
        let process = ProcessKey(process);
        Record::Loss(Loss {
            process,
            what: what.into(),
            why: "full".into(),
            count,
        })
    };
    let note = |number: u32| {
        Record::Note(Note {
            process: None,
            text: number.to_string(),
        })
    };
    let losses = [
        loss(1, "calls", 3),
        loss(2, "calls", 4),
        loss(1, "copies", 0),
    ];
    let summary = summary_of(losses.into_iter().chain((0..10).chain(0..1005).map(note)));
    let lost: Vec<_> = summary.losses().collect();
    assert_eq!(
        lost,
        [Lost {
            what: "calls",
            why: "full",
            count: 7
        }]
    );
    assert_eq!((summary.notes().len(), summary.omitted_notes()), (1000, 5));
}
