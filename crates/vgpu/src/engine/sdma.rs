//! Copy queues: the system DMA engine's packets.

use std::sync::atomic::Ordering;

use zerocopy::IntoBytes;

use super::fault::Fault;
use super::kernels::Kernels;
use super::{Context, Processor, Ring, Turn};
use crate::memory::{Stray, View};

/// The bytes that a queue moves in a turn.
const TIME_SLICE: u64 = 1 << 20;

/// The words of the longest packet.
const LONGEST: usize = 13;

pub struct SdmaQueue {
    ring: Ring,
    /// The bytes consumed so far. Like the write index, it never wraps.
    position: u64,
    /// How many of the current packet's bytes have been moved.
    moved: u64,
}

#[derive(Debug, PartialEq, Eq)]
enum Packet {
    Nothing,
    Copy {
        to: Rows,
        from: Rows,
        extent: [u64; 3],
    },
    Fill {
        to: u64,
        pattern: [u8; 4],
        len: u64,
    },
    Store {
        to: u64,
        value: u32,
    },
    Interrupt {
        event: u32,
    },
    WaitUntilEqual {
        address: u64,
        value: u32,
        mask: u32,
    },
    Add {
        to: u64,
        value: u64,
    },
    StoreTick {
        to: u64,
    },
}

/// One side of a copy: its first byte, and the distances between rows and between slices.
#[derive(Debug, PartialEq, Eq)]
struct Rows {
    start: u64,
    pitch: [u64; 2],
}

impl SdmaQueue {
    pub fn new(ring: Ring) -> SdmaQueue {
        SdmaQueue {
            ring,
            position: 0,
            moved: 0,
        }
    }

    /// Moves the next part of `len` bytes. `part` is given the offset to go on from and the most to
    /// move, and returns how much it moved. Returns whether all is moved.
    fn transfer(
        &mut self,
        len: u64,
        part: impl Fn(u64, u64) -> Result<u64, Stray>,
    ) -> Result<bool, Stray> {
        let end = len.min(self.moved + TIME_SLICE);
        while self.moved < end {
            self.moved += part(self.moved, end - self.moved)?;
        }
        Ok(self.moved == len)
    }

    /// The runtime pads the ring's end, so no packet wraps around it.
    fn fetch(&self, memory: &View<'_>, available: u64) -> Result<(Packet, u64), Fault> {
        let offset = self.position % self.ring.bytes;
        let mut words = [0; LONGEST];
        let len = available
            .min(self.ring.bytes - offset)
            .min(4 * LONGEST as u64);
        memory.read_bytes(
            self.ring.base + offset,
            &mut words.as_mut_bytes()[..len as usize],
        )?;
        let whole = parse(&words).filter(|(_, words)| 4 * words <= available);
        whole.ok_or(Fault::Packet {
            family: "SDMA",
            header: words[0],
        })
    }
}

impl Processor for SdmaQueue {
    fn turn(&mut self, context: &Context<'_>, _: &mut Kernels) -> Result<Turn, Fault> {
        let memory = &context.memory;
        let write_index = memory.long(self.ring.write_index)?.load(Ordering::Acquire);
        if write_index <= self.position {
            return Ok(Turn::Idle);
        }
        let (packet, words) = self.fetch(memory, write_index - self.position)?;
        let mut finished = true;
        match packet {
            Packet::Nothing => {}
            Packet::Copy {
                to,
                from,
                extent: [width, height, depth],
            } => {
                finished = self.transfer(width * height * depth, |done, most| {
                    let (x, row) = (done % width, done / width);
                    let place = [x, row % height, row / height];
                    let len = most.min(width - x);
                    memory.copy(to.at(place), from.at(place), len).map(|()| len)
                })?;
            }
            Packet::Fill { to, pattern, len } => {
                finished = self.transfer(len, |done, most| {
                    memory.fill(to + done, pattern, most).map(|()| most)
                })?;
            }
            Packet::Store { to, value } => memory.word(to)?.store(value, Ordering::Release),
            Packet::Interrupt { event } => context.driver.events.interrupt(event),
            Packet::WaitUntilEqual {
                address,
                value,
                mask,
            } => {
                if memory.word(address)?.load(Ordering::Acquire) & mask != value {
                    return Ok(Turn::Idle);
                }
            }
            Packet::Add { to, value } => _ = memory.long(to)?.fetch_add(value, Ordering::AcqRel),
            Packet::StoreTick { to } => memory
                .long(to)?
                .store(context.clock.ticks(), Ordering::Release),
        }
        if finished {
            self.moved = 0;
            self.position += 4 * words;
            memory
                .long(self.ring.read_index)?
                .store(self.position, Ordering::Release);
        }
        Ok(Turn::Worked)
    }
}

impl Rows {
    fn at(&self, [x, y, z]: [u64; 3]) -> u64 {
        self.start
            .wrapping_add(x + y * self.pitch[0] + z * self.pitch[1])
    }
}

/// Returns the packet at the start of `words`, and its length in words.
fn parse(words: &[u32; LONGEST]) -> Option<(Packet, u64)> {
    let bits =
        |word: usize, low: u32, count: u32| u64::from(words[word]) >> low & ((1 << count) - 1);
    let long = |word: usize| bits(word, 0, 32) | bits(word + 1, 0, 32) << 32;
    // Sizes are stored less one.
    let size = |word, low, count| bits(word, low, count) + 1;
    let line = |word| Rows {
        start: long(word),
        pitch: [0; 2],
    };

    let [opcode, variant, ..] = words[0].to_le_bytes();
    let top = words[0] >> 24;
    Some(match (opcode, variant) {
        (0, _) => (Packet::Nothing, size(0, 16, 14)),
        (1, 0) => (
            Packet::Copy {
                to: line(5),
                from: line(3),
                extent: [size(1, 0, 30), 1, 1],
            },
            7,
        ),
        (1, 4) => {
            let element = 1 << (top >> 5);
            let side = |word| {
                let pitch =
                    [size(word + 3, 13, 19), size(word + 4, 0, 28)].map(|pitch| pitch * element);
                let corner = [
                    bits(word + 2, 0, 14) * element,
                    bits(word + 2, 16, 14),
                    bits(word + 3, 0, 11),
                ];
                Rows {
                    start: Rows {
                        start: long(word),
                        pitch,
                    }
                    .at(corner),
                    pitch,
                }
            };
            let extent = [size(11, 0, 14) * element, size(11, 16, 14), size(12, 0, 11)];
            (
                Packet::Copy {
                    to: side(6),
                    from: side(1),
                    extent,
                },
                13,
            )
        }
        (5, 0) => (
            Packet::Store {
                to: long(1),
                value: words[3],
            },
            4,
        ),
        (6, 0) => (
            Packet::Interrupt {
                event: bits(1, 0, 28) as u32,
            },
            2,
        ),
        // A poll of a register, which is how the runtime flushes a cache.
        (8, 0) if top >> 7 == 0 => (Packet::Nothing, 6),
        (8, 0) if top >> 4 == 0xb => (
            Packet::WaitUntilEqual {
                address: long(1),
                value: words[3],
                mask: words[4],
            },
            6,
        ),
        (10, 0) if top >> 1 == 0x2f => (
            Packet::Add {
                to: long(1),
                value: long(3),
            },
            8,
        ),
        // A fill with words.
        (11, 0) if top >> 6 == 2 => {
            let len = 4 * size(4, 2, 28);
            (
                Packet::Fill {
                    to: long(1),
                    pattern: words[3].to_le_bytes(),
                    len,
                },
                5,
            )
        }
        (13, 2) => (Packet::StoreTick { to: long(1) }, 3),
        _ => return None,
    })
}
