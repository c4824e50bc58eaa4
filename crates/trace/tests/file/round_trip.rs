//! What is written is read back, compactly and in a usable order.

use std::io::{ErrorKind, Write};

use proptest::prelude::*;
use proptest::test_runner::{RngAlgorithm, TestRng};
use wavetap_trace::*;

use crate::{read, seeded, version1, written};

fn event() -> impl Strategy<Value = Record> {
    let wide = prop_oneof![any::<u64>(), 0..300u64, Just(u64::MAX)];
    (0..6, 0..3, proptest::array::uniform20(wide)).prop_map(|(kind, timing, wide)| {
        let narrow = wide.map(|value| value as u32);
        let (process, tid, correlation) = (ProcessKey(narrow[0]), narrow[1], wide[2]);
        let (function, start, end) = (FunctionId(narrow[3]), wide[4], wide[5]);
        let origin = Origin {
            process,
            tid,
            correlation,
            function: (narrow[6] % 2 == 0).then_some(function),
            stream: narrow[7],
            submitted: wide[8],
            span: wide[17],
            graph: narrow[18],
            node: narrow[19],
            stack: narrow[16],
        };
        let timing = match timing {
            0 => Timing::Timed {
                start: start.min(end),
                end: start.max(end),
            },
            1 => Timing::Untimed,
            _ => Timing::Unfinished,
        };
        let call = Call {
            process,
            tid,
            function,
            correlation,
            ancestor: wide[6],
            start,
            end,
            unfinished: narrow[7] % 2 == 0,
            stack: if kind == 3 { 0 } else { narrow[16] },
        };
        let values = wide[..narrow[8] as usize % 20].to_vec();
        match kind {
            0 => Record::Call(call),
            2 => Record::CallWithValues(call, values),
            3 => Record::Span(Span {
                call,
                name: "é".repeat(narrow[9] as usize % 4),
                shape: [Shape::Free, Shape::Nested, Shape::Instant][narrow[10] as usize % 3],
                values,
            }),
            4 => Record::Allocation(Allocation {
                origin,
                end: end.max(origin.submitted),
                operation: MemoryOperation::VirtualFree,
                agent: (narrow[9] % 2 == 0).then_some(AgentId(narrow[10])),
                bytes: wide[11],
                address: wide[12],
                queue: narrow[13],
                flags: narrow[14],
            }),
            1 => Record::Dispatch(Dispatch {
                origin,
                timing,
                id: wide[9],
                kernel: KernelId(narrow[10]),
                agent: AgentId(narrow[11]),
                queue: narrow[12],
                grid: [narrow[13], narrow[14], narrow[15]],
                workgroup: [narrow[16], narrow[17], narrow[18]],
                lds: narrow[19],
                scratch: narrow[6],
                probed: narrow[9] % 3 == 0,
            }),
            _ => Record::Copy(MemoryCopy {
                origin,
                timing,
                direction: [
                    Direction::Unknown,
                    Direction::HostToHost,
                    Direction::HostToDevice,
                    Direction::DeviceToHost,
                    Direction::DeviceToDevice,
                    Direction::Fill,
                ][narrow[9] as usize % 6],
                source: AgentId(narrow[10]),
                destination: AgentId(narrow[11]),
                bytes: wide[12],
                dispatch: wide[13],
            }),
        }
    })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_events_survive_in_order_within_their_kind(
        mut events in proptest::collection::vec(event(), 0..40),
    ) {
        let bytes = written(&events);
        events.sort_by_key(|event| match event {
            Record::Call(_) | Record::CallWithValues(..) => 0,
            Record::Span(_) => 1,
            Record::Allocation(_) => 2,
            Record::Dispatch(_) => 3,
            _ => 4,
        });
        prop_assert_eq!(read(&bytes), (events, vec![Warning::NoEnd]));
    }
}

#[test]
fn every_kind_of_record_survives() {
    let records = version1::records();
    assert_eq!(read(&written(&records)), (records, vec![]));
}

#[test]
fn definitions_come_before_their_events_across_full_chunks() {
    let mut records = Vec::new();
    for id in (0..10).map(FunctionId) {
        records.push(Record::Function(Function {
            id,
            domain: "d".into(),
            name: "f".into(),
            parameters: Vec::new(),
        }));
        let call = Record::Call(Call {
            function: id,
            ..Call::default()
        });
        records.extend(std::iter::repeat_n(call, 10_000));
    }
    let (mut definitions, mut calls) = (Definitions::default(), 0);
    for record in read(&written(&records)).0 {
        definitions.add(&record);
        if let Record::Call(call) = record {
            assert_eq!(definitions.function_name(call.function), "f");
            calls += 1;
        }
    }
    assert_eq!(calls, 100_000);
}

#[test]
fn a_flush_makes_everything_readable_and_an_idle_one_adds_nothing() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut writer = Writer::new(file.as_file());
    let mut records = version1::records();
    records.pop();
    records
        .iter()
        .for_each(|record| writer.write(record).unwrap());
    writer.flush().unwrap();
    let flushed = std::fs::read(file.path()).unwrap();
    assert_eq!(read(&flushed), (records, vec![Warning::NoEnd]));
    writer.flush().unwrap();
    assert_eq!(std::fs::read(file.path()).unwrap(), flushed);
}

#[test]
fn an_oversized_record_is_refused_and_the_trace_goes_on() {
    let note = |bytes| {
        Record::Note(Note {
            process: None,
            text: "x".repeat(bytes),
        })
    };
    let mut writer = Writer::new(Vec::new());
    assert_eq!(
        writer.write(&note(8 << 20)).unwrap_err().kind(),
        ErrorKind::InvalidInput
    );
    let largest = note((8 << 20) - 100);
    writer.write(&largest).unwrap();
    assert!(read(&writer.finish().unwrap()).0 == [largest]);
}

#[test]
fn names_and_values_survive_up_to_their_limits_across_chunks() {
    let span = |index: usize, bytes, values| {
        Record::Span(Span {
            name: (index % 10).to_string().repeat(bytes),
            values: vec![u64::MAX; values],
            ..Span::default()
        })
    };
    let largest: Vec<_> = (0..80).map(|index| span(index, 256 << 10, 4096)).collect();
    let mut writer = Writer::new(Vec::new());
    for refused in [
        span(0, (256 << 10) + 1, 1),
        span(0, 1, 4097),
        Record::CallWithValues(Call::default(), vec![1; 4097]),
    ] {
        assert_eq!(
            writer.write(&refused).unwrap_err().kind(),
            ErrorKind::InvalidInput
        );
    }
    largest.iter().for_each(|span| writer.write(span).unwrap());
    assert!(read(&writer.finish().unwrap()).0 == largest);
}

#[test]
fn nothing_is_appended_after_a_failed_write() {
    /// A disk that is full once.
    struct Disk<'a>(&'a mut u32);
    impl Write for Disk<'_> {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            *self.0 += 1;
            if *self.0 == 1 {
                Err(ErrorKind::StorageFull.into())
            } else {
                Ok(bytes.len())
            }
        }
        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
    let mut writes = 0;
    let mut writer = Writer::new(Disk(&mut writes));
    for _ in 0..2 {
        writer.write(&Record::Call(Call::default())).unwrap();
        assert_eq!(writer.flush().unwrap_err().kind(), ErrorKind::StorageFull);
    }
    assert_eq!(writes, 1);
}

/// Every choice and time here is random, which is harder to compress than a real program.
#[test]
fn a_call_takes_at_most_8_bytes_and_a_dispatch_24() {
    const EVENTS: u64 = 50_000;
    let mut random = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    let mut below = |limit: u64| random.next_u64() % limit;
    let (mut calls, mut dispatches, mut time) = (Vec::new(), Vec::new(), 1 << 50);
    for id in 1..=EVENTS {
        let start = time + below(4000);
        time = start + below(4000);
        let function = FunctionId(below(16) as u32);
        calls.push(Record::Call(Call {
            function,
            correlation: id,
            start,
            end: time,
            ..Call::default()
        }));
        let (submitted, kernel) = (id * 50_000 + below(50_000), below(200) as u32);
        let start = submitted + below(100_000);
        dispatches.push(Record::Dispatch(Dispatch {
            origin: Origin {
                correlation: id * 9 + below(9),
                submitted,
                stream: below(4) as u32,
                ..Origin::default()
            },
            timing: Timing::Timed {
                start,
                end: start + below(1_000_000),
            },
            id,
            kernel: KernelId(kernel),
            grid: [256 * (1 + kernel), 1, 1],
            workgroup: [64 << (kernel % 4), 1, 1],
            ..Dispatch::default()
        }));
    }
    let [call, dispatch] =
        [calls, dispatches].map(|events| written(&events).len() as f64 / EVENTS as f64);
    println!("{call:.1} bytes a call, {dispatch:.1} a dispatch");
    assert!(call <= 8.0 && dispatch <= 24.0);
}
