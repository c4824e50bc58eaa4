//! The ring against a plain queue, and between two real threads.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use wavetap_wire::{Consumer, Corrupt, Producer, Push, Ring};

struct Memory(AtomicU64, AtomicU64, Vec<AtomicU64>);

impl Memory {
    fn new(words: usize) -> Self {
        Self(0.into(), 0.into(), (0..words).map(|_| 0.into()).collect())
    }

    fn ring(&self) -> Ring<'_> {
        Ring::new(&self.0, &self.1, &self.2)
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    /// A step of 0 drains, 1 hands the ring to a new producer, and any other pushes that many words.
    #[test]
    fn behaves_like_a_bounded_queue(steps in prop::collection::vec(0..12_u64, 0..200)) {
        let memory = Memory::new(32);
        let ring = memory.ring();
        let (mut producer, mut consumer) = (Producer::resume(ring), Consumer::default());
        let (mut model, mut out) = (VecDeque::new(), Vec::new());
        for (number, step) in (0_u64..).zip(steps) {
            match step {
                0 => {
                    consumer.take(ring, ring.head(), &mut out).unwrap();
                    prop_assert_eq!(&out, &model.drain(..).collect::<Vec<_>>());
                }
                1 => producer = Producer::resume(ring),
                _ => {
                    let message: Vec<u64> = (0..step).map(|i| number * 100 + i).collect();
                    let fits = model.len() + message.len() <= 32;
                    let pushed = producer.push_within_limit(ring, &message) || producer.push(ring, &message) != Push::Full;
                    prop_assert_eq!(pushed, fits);
                    if fits {
                        model.extend(message);
                    }
                }
            }
        }
    }
}

#[test]
fn asks_for_the_consumer_before_it_is_full() {
    let memory = Memory::new(64);
    let mut producer = Producer::resume(memory.ring());
    let outcomes: Vec<_> = (0..17)
        .map(|_| producer.push(memory.ring(), &[0; 4]))
        .collect();
    let at = |wanted| {
        (0..17)
            .filter(|&i| outcomes[i] == wanted)
            .collect::<Vec<_>>()
    };
    assert_eq!(at(Push::Filling), [5, 10, 15]);
    assert_eq!(at(Push::Full), [16]);
}

#[test]
fn an_impossible_head_is_refused() {
    let memory = Memory::new(8);
    for head in [9, u64::MAX] {
        assert_eq!(
            Consumer::default().take(memory.ring(), head, &mut vec![]),
            Err(Corrupt)
        );
    }
}

#[test]
fn two_threads_lose_and_tear_nothing() {
    const MESSAGES: u64 = 200_000;
    let memory = Memory::new(4096);
    let ring = memory.ring();
    let deadline = Instant::now() + Duration::from_secs(60);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut producer = Producer::resume(ring);
            for n in 0..MESSAGES {
                while producer.push(ring, &[n, !n, n * 3]) == Push::Full {
                    assert!(Instant::now() < deadline);
                    std::thread::yield_now();
                }
            }
        });
        let (mut consumer, mut out, mut n) = (Consumer::default(), Vec::new(), 0);
        while n < MESSAGES {
            assert!(Instant::now() < deadline);
            consumer.take(ring, ring.head(), &mut out).unwrap();
            for message in out.chunks(3) {
                assert_eq!(message, [n, !n, n * 3]);
                n += 1;
            }
            std::thread::yield_now();
        }
    });
}
