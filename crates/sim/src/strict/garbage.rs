//! What a wave finds in registers and memory that nobody has written: never zero, and always different.

use std::sync::LazyLock;

use crate::lanes::Lanes;

/// A seeded source, so that a run on one thread repeats exactly.
#[derive(Clone, Copy, Default, Hash)]
pub struct Garbage(u32);

impl Garbage {
    pub fn word(&mut self) -> u32 {
        self.0 = self.0.wrapping_add(0x9e37_79b9);
        let mixed = (self.0 ^ self.0 >> 16).wrapping_mul(0x85eb_ca6b);
        let mixed = (mixed ^ mixed >> 13).wrapping_mul(0xc2b2_ae35);
        (mixed ^ mixed >> 16).max(1)
    }

    /// Copies from a table, which is several times quicker than making each word.
    pub fn fill(&mut self, rows: &mut [Lanes]) {
        static TABLE: LazyLock<[Lanes; 31]> = LazyLock::new(|| {
            let mut garbage = Garbage(1);
            std::array::from_fn(|_| Lanes(std::array::from_fn(|_| garbage.word())))
        });
        let start = self.word() as usize % TABLE.len();
        let (head, rest) = rows.split_at_mut(rows.len().min(TABLE.len() - start));
        head.copy_from_slice(&TABLE[start..][..head.len()]);
        for chunk in rest.chunks_mut(TABLE.len()) {
            chunk.copy_from_slice(&TABLE[..chunk.len()]);
        }
    }
}
