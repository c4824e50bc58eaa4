use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use wavetap_wire::Sources;

use super::*;

const CLOCKS: Clocks<'static> = Clocks {
    timeline: None,
    stamp_offset: 0,
    driver_offset: 0,
    latest: 100 * MS,
};
const MS: u64 = 1_000_000;

fn translate(messages: &[Vec<u64>]) -> Vec<Record> {
    let (mut translator, mut out) = (Translator::new(ProcessKey(0)), Output::new(Vec::new()));
    translator
        .translate(&messages.concat(), CLOCKS, &mut out)
        .unwrap();
    translator.report_unfinished(0, CLOCKS, &mut out);
    translator.finish(&mut out);
    out.sink
}

fn dispatches(records: &[Record]) -> Vec<trace::Dispatch> {
    let dispatch = |record: &Record| {
        if let Record::Dispatch(dispatch) = record {
            Some(*dispatch)
        } else {
            None
        }
    };
    records.iter().filter_map(dispatch).collect()
}

fn submit(id: u64, stamp: u64, stream: u64) -> Vec<u64> {
    let work = Work {
        id,
        stamp,
        stream,
        ..Work::default()
    };
    message::Dispatch {
        work,
        kernel_object: 0x1000,
        ..Default::default()
    }
    .encode_with(&[])
}

fn complete(id: u64, start: u64, end: u64) -> Vec<u64> {
    Completion {
        id,
        agent: 0,
        start,
        end,
    }
    .encode_with(&[])
}

#[test]
fn every_submission_ends_one_way_in_whichever_order_its_halves_come() {
    let records = translate(&[
        submit(1, 10 * MS, 0),
        complete(1, 11 * MS, 12 * MS),
        complete(2, 13 * MS, 14 * MS),
        submit(2, 10 * MS, 0),
        // Times from an earlier use of the signal, times yet to come, a refusal, and no end at all.
        submit(3, 10 * MS, 0),
        complete(3, 2 * MS, 3 * MS),
        submit(4, 10 * MS, 0),
        complete(4, 200 * MS, 201 * MS),
        submit(5, 10 * MS, 0),
        message::Refusal { id: 5 }.encode_with(&[]),
        submit(6, 10 * MS, 0),
    ]);
    let timed = |start, end| Timing::Timed {
        start: start * MS,
        end: end * MS,
    };
    assert_eq!(
        dispatches(&records)
            .iter()
            .map(|d| (d.id, d.timing))
            .collect::<Vec<_>>(),
        [
            (1, timed(11, 12)),
            (2, timed(13, 14)),
            (3, Timing::Untimed),
            (4, Timing::Untimed),
            (6, Timing::Unfinished)
        ]
    );
}

#[test]
fn a_reused_address_or_stream_handle_means_what_it_did_at_submission() {
    let load = |stamp, name: &[u8]| {
        message::Kernel {
            stamp,
            kernel_object: 0x1000,
            ..Default::default()
        }
        .encode_with(name)
    };
    let records = translate(&[
        load(1, b"first.kd"),
        load(20, b"second.kd"),
        load(40, b"never_run.kd"),
        message::StreamEnd {
            stamp: 20,
            stream: 0x50,
        }
        .encode_with(&[]),
        submit(1, 10, 0x50),
        submit(2, 30, 0x50),
        submit(3, 31, 0x50),
    ]);
    let symbol = |record: &Record| {
        if let Record::Kernel(kernel) = record {
            Some((kernel.id.0, kernel.symbol.clone()))
        } else {
            None
        }
    };
    assert_eq!(
        records.iter().filter_map(symbol).collect::<Vec<_>>(),
        [(1, "first.kd".into()), (2, "second.kd".into())]
    );
    assert_eq!(
        dispatches(&records)
            .iter()
            .map(|d| (d.kernel.0, d.origin.stream))
            .collect::<Vec<_>>(),
        [(1, 1), (2, 2), (2, 2)]
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Default::default() })]

    /// Well-framed messages with wild contents reach every branch; the trace must stay consistent.
    #[test]
    fn wild_messages_give_an_error_or_sound_records(
        messages in prop::collection::vec(
            (0..20_u8, 0..3_u16, prop::collection::vec(prop_oneof![0..4_u64, any::<u64>(), Just(u64::MAX)], 0..18)),
            0..40,
        ),
    ) {
        let (mut translator, mut out) = (Translator::new(ProcessKey(0)), Output::new(Vec::new()));
        let function = message::Function { id: 1, source: Sources::HIP_RUNTIME.0 }.encode_with(b"hipFree");
        translator.translate(&function, CLOCKS, &mut out).unwrap();
        for (kind, function, body) in messages {
            let words = [&[Header::new(kind, body.len() + 1, function, 1).0][..], &body].concat();
            let _ = translator.translate(&words, CLOCKS, &mut out);
        }
        translator.report_unfinished(0, CLOCKS, &mut out);
    translator.finish(&mut out);

        let mut definitions = trace::Definitions::default();
        for record in &out.sink {
            definitions.add(record);
            match record {
                Record::Call(call) => prop_assert!(call.start <= call.end && definitions.function(call.function).is_some()),
                Record::Dispatch(dispatch) => prop_assert!(definitions.kernel(ProcessKey(0), dispatch.kernel).is_some()),
                _ => {}
            }
        }
    }
}
