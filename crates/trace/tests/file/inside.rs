//! The lines and columns of call stacks and probes, spelled as stored traces hold them. Never change these.

use wavetap_trace::probes::{Access, Counter, Instruction, Run, Step, Wave, Word};
use wavetap_trace::*;

use crate::{chunk, file, read, written};

const LINES: &str = r#"frame {"id":1,"language":"python","symbol":"step","file":"train.py","line":7,"module":"m","address":9}
stack {"process":1,"id":2,"frames":[1]}
probed_kernel {"process":1,"id":3,"name":"k()","probe":"blocks","waves_per_simd":[8,7],"counters":[{"name":"SQ_WAVES","description":"d"}],"files":["k.hip"]}
probed_kernel {"process":1,"id":3,"instructions":[{"address":256,"text":"t","class":"VALU","source":[0,5],"flops":[2,0],"bytes":[0,4],"guards":264}],"sites":[[256,"f"]]}
probe_result {"process":1,"kernel":3,"dispatch":4,"time":6,"wave_count":2,"gaps":["g"],"counters":[2],"runs":[[256,2,100]],"accesses":[[1,2,3,4,5,6,7]]}
probe_result {"process":1,"kernel":3,"dispatch":4,"time":6,"waves":[[1,2,3,4,5,6,7,8,9,10]],"steps":[[1,2,3,4,5]],"words":[[1,2,99]]}
"#;

#[test]
fn stacks_and_probes_read_as_they_were_first_stored() {
    // One dispatch: its process, id, stack and mark. Each is a tag, a length and a zigzag value.
    let columns = [1, 1, 2, 13, 1, 8, 25, 1, 4, 26, 1, 2];
    let (records, _) = read(&file(&[
        chunk(1, 1, 6, LINES.as_bytes()),
        chunk(3, 1, 1, &columns),
    ]));
    assert_eq!(read(&written(&records)).0, records);
    let (mut definitions, mut results, process) = (
        Definitions::default(),
        ProbeResults::default(),
        ProcessKey(1),
    );
    records.iter().for_each(|record| definitions.add(record));

    let frame = Frame {
        id: 1,
        language: Language::Python,
        symbol: "step".into(),
        file: "train.py".into(),
        line: 7,
        module: "m".into(),
        address: 9,
    };
    assert_eq!(
        (definitions.stack(process, 2), definitions.frame(1)),
        (Some(&[1][..]), Some(&frame))
    );
    assert!(matches!(records[6], Record::Dispatch(dispatch) if dispatch.origin.stack == 2));
    let kernel = ProbedKernel {
        process,
        id: 3,
        name: "k()".into(),
        probe: "blocks".into(),
        waves_per_simd: [8, 7],
        counters: vec![Counter {
            name: "SQ_WAVES".into(),
            description: "d".into(),
        }],
        files: vec!["k.hip".into()],
        instructions: vec![Instruction {
            address: 256,
            text: "t".into(),
            class: "VALU".into(),
            source: Some((0, 5)),
            flops: [2, 0],
            bytes: [0, 4],
            guards: Some(264),
        }],
        sites: vec![(256, "f".into())],
    };
    assert_eq!(definitions.probed_kernel(process, 3), Some(&kernel));
    let result = ProbeResult {
        process,
        kernel: 3,
        dispatch: 4,
        time: 6,
        wave_count: 2,
        gaps: vec!["g".into()],
        counters: vec![2],
        runs: vec![Run {
            address: 256,
            waves: 2,
            lanes: 100,
        }],
        accesses: vec![Access {
            address: 1,
            executions: 2,
            lanes: 3,
            bytes: 4,
            lines: 5,
            ideal_lines: 6,
            conflict_cycles: 7,
        }],
        waves: vec![Wave {
            start: 1,
            end: 2,
            die: 3,
            shader_engine: 4,
            compute_unit: 5,
            simd: 6,
            x: 7,
            y: 8,
            z: 9,
            lanes: 10,
        }],
        steps: vec![Step {
            wave: 1,
            time: 2,
            address: 3,
            end: 4,
            mask: 5,
        }],
        words: vec![Word { index: 1, value: 2 }],
    };
    assert_eq!(
        Vec::from_iter(records.iter().filter_map(|record| results.add(record))),
        [result]
    );
}
