//! The ring under loom, which tries every interleaving and every weak ordering that its atomics allow.
//!
//! The ring's own source is compiled here a second time, over loom's atomics.

#[path = "../src/ring.rs"]
#[allow(dead_code, reason = "the model uses only a part")]
mod ring;

use loom::sync::Arc;
use loom::sync::atomic::AtomicU64;

use self::ring::{Consumer, Producer, Push, Ring};

struct Memory(AtomicU64, AtomicU64, [AtomicU64; 4]);

impl Memory {
    fn new() -> Arc<Self> {
        let zero = || AtomicU64::new(0);
        Arc::new(Self(zero(), zero(), [(); 4].map(|()| zero())))
    }

    fn ring(&self) -> Ring<'_> {
        Ring::new(&self.0, &self.1, &self.2)
    }
}

#[test]
fn what_is_pushed_arrives_whole_once_and_in_order_across_the_wrap() {
    loom::model(|| {
        let memory = Memory::new();
        let its_memory = memory.clone();
        // Made here: a load of `head` on the new thread would hide our loads from loom's search for races.
        let mut producer = Producer::resume(memory.ring());
        let producer = loom::thread::spawn(move || {
            let messages: [&[u64]; 3] = [&[1, 2, 3], &[4, 5], &[6, 7]];
            let fits = |message: &&[u64]| {
                let ring = its_memory.ring();
                producer.push_within_limit(ring, message)
                    || producer.push(ring, message) != Push::Full
            };
            messages
                .into_iter()
                .filter(fits)
                .flatten()
                .copied()
                .collect::<Vec<_>>()
        });

        let (mut consumer, mut received) = (Consumer::default(), Vec::new());
        let mut take = || {
            let (ring, mut words) = (memory.ring(), Vec::new());
            consumer.take(ring, ring.head(), &mut words).unwrap();
            assert!(
                words.last().is_none_or(|last| [3, 5, 7].contains(last)),
                "{words:?} is torn"
            );
            received.extend(words);
        };
        take();
        take();
        let sent = producer.join().unwrap();
        take();
        assert_eq!(received, sent);
    });
}
