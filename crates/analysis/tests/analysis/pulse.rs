//! The live figures.

use wavetap_analysis::Pulse;

use crate::built::{Built, ORIGIN};

#[test]
fn busy_time_counts_once_and_where_it_was_spent() {
    let (mut built, mut pulse) = (Built::new(), Pulse::new(ORIGIN));
    let mut interval = |built: &mut Built, end| {
        let records = built.definitions.drain(..).chain(built.events.drain(..));
        records.for_each(|record| pulse.add(&record));
        pulse.end_interval(ORIGIN + end);
    };
    built.gpu = 1;
    built.kernel("short", [0, 30, 50]);
    built.kernel("short", [0, 20, 40]);
    built.download(64, [0, 45, 60]);
    interval(&mut built, 100);
    interval(&mut built, 200);
    built.kernel("long", [0, 90, 250]);
    built.gpu = 0;
    built.kernel("short", [0, 300, 320]);
    interval(&mut built, 400);

    let gpus = pulse
        .gpus()
        .into_iter()
        .map(|(number, _, shares)| (number, shares));
    assert_eq!(
        Vec::from_iter(gpus),
        [(0, vec![0.0, 0.0, 0.1]), (1, vec![0.5, 1.0, 0.25])]
    );
    let (short, copies) = (
        pulse.kernels["short"],
        pulse.copies.values().next().unwrap(),
    );
    assert_eq!(
        (short.recent.total, short.all.total, pulse.interval()),
        (20, 60, 200)
    );
    assert_eq!((copies.recent.bytes, copies.all.bytes), (0, 64));
}
