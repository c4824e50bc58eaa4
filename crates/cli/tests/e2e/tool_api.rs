//! wavetap's own API, in C and Rust, and its examples.

#[allow(dead_code, reason = "its `main` only prints")]
#[path = "../../../../examples/tools/count_kernels.rs"]
mod count_kernels;

use std::time::Duration;

use wavetap_api::{ErrorKind, Kind, Options, Source};
use wavetap_devkit::{Child, run};

use crate::installed::{Installed, with_target};
use crate::job::{hip_program, program_source, sim};
use crate::markers::with_roctx;

const VECTOR_ADD: &str = "vector_add(float const*, float const*, float*, int)";

#[test]
fn the_c_api_delivers_events_while_attached_and_leaves_nothing_in_the_caller() {
    let Some((installed, mut target)) = with_target() else {
        return;
    };
    let mut caller =
        installed.command(installed.build(program_source("wavetap_caller.c"), "wavetap", &[]));
    let mut caller = Child::spawn(caller.arg(target.pid.to_string()));
    caller.wait_for_line("paused");
    target.run("launch 5");
    caller.send_line("");
    assert_eq!(caller.wait().assert_success().stderr, "");
    target.pass();
}

#[test]
fn the_c_example_prints_the_kernels_of_a_program_that_it_launches() {
    let installed = Installed::new();
    let program = sim(hip_program("examples/vector_add.hip"));
    let mut tool =
        installed.command(installed.build("examples/tools/print_kernels.c", "wavetap", &[]));
    let stdout = run(tool
        .arg(program.get_program())
        .args(program.get_args())
        .arg("6"))
    .assert_success()
    .stdout;
    assert!(stdout.contains("PASS: launched 6 kernels"));
    assert_eq!(
        stdout
            .matches(&format!("kernel {VECTOR_ADD}: grid 10240, "))
            .count(),
        6
    );
}

#[test]
fn the_rust_example_counts_the_kernels_of_a_program_that_it_launches() {
    let mut program = sim(hip_program("examples/vector_add.hip"));
    program.arg("4").stdout(std::process::Stdio::null());
    assert_eq!(
        count_kernels::count_kernels(program).unwrap()[VECTOR_ADD],
        4
    );
}

#[test]
fn a_rust_session_ends_with_its_target() {
    let Some((_, mut target)) = with_target() else {
        return;
    };
    let refused = wavetap_api::attach(target.pid, &Options::new().sources([]));
    assert_eq!(refused.err().unwrap().kind(), ErrorKind::InvalidArgument);

    let mut session =
        wavetap_api::attach(target.pid, &Options::new().sources([Source::Kernels])).unwrap();
    let span = target.run("launch 3");
    target.pass();
    let events: Vec<_> =
        std::iter::from_fn(|| session.next_within(Duration::from_secs(60))).collect();
    assert!(session.is_over());
    let dispatches = events.iter().filter(|event| event.kind == Kind::Dispatch);
    let is_in_span = dispatches.map(|event| span.contains(&event.time.as_ref().unwrap().start));
    assert_eq!(Vec::from_iter(is_in_span), [true; 3]);
    assert!(events.iter().all(|event| event.kind != Kind::Call));
}

#[test]
fn a_session_delivers_ranges_and_allocations() {
    let program = sim(with_roctx(&program_source("named_buffer.hip"), &[]));
    let options = Options::new().sources([Source::Markers, Source::Allocations]);
    let (mut session, mut child) = wavetap_api::launch(program, &options).unwrap();
    let events: Vec<_> =
        std::iter::from_fn(|| session.next_within(Duration::from_secs(60))).collect();
    assert!(child.wait().unwrap().success());

    let of = |kind| Vec::from_iter(events.iter().filter(|event| event.kind == kind));
    let ([range], mut memory) = (&*of(Kind::Marker), of(Kind::Allocation)) else {
        panic!("{events:?}");
    };
    let (address, time) = (
        range.name.parse::<u64>().unwrap(),
        range.time.as_ref().unwrap(),
    );
    memory.retain(|event| event.address == address);
    let memory = memory.iter().map(|event| {
        let is_in_range = time.contains(&event.time.as_ref().unwrap().start);
        (&*event.name, event.bytes, is_in_range)
    });
    assert_eq!(
        Vec::from_iter(memory),
        [("allocate", 6 << 20, false), ("free", 6 << 20, true)]
    );
}
