//! The routine that turns one execution's addresses into its figures, and adds them to the log.

use wavetap_isa::{Operand, State};

use super::SUMS;
use crate::emit::Names;
use crate::emit::code::{Code, EXEC, Label, k, s, s2, v, v2};
use crate::probes::Space;
use crate::probes::access::Access;
use crate::safeguard::Safeguard;

// Its scalars. The first two pairs are masks of the lanes that are still to be looked at.
const MASK: u8 = 0;
const SECOND_MASK: u8 = 2;
const SPARE: u8 = 4;
pub const LINK: u8 = 6;
const LANE: u8 = 8;
const KEY: u8 = 9;
const LANES: u8 = 10;
const LINES: u8 = 11;
const IDEAL: u8 = 12;
const CONFLICTS: u8 = 13;
pub const IS_PRIVATE: u8 = 14;
pub const SLOT: u8 = 15;
pub const SCALARS: u8 = 16;
/// The first two hold the addresses.
pub const VECTORS: u8 = 6;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Shape {
    Plain(Space),
    Buffer,
    TwoInLds,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Job {
    pub names: Names,
    pub shape: Shape,
    /// For each lane, at each address.
    pub bytes: u32,
}

impl Shape {
    pub fn of(access: &Access) -> Shape {
        match () {
            _ if access.is_buffer => Shape::Buffer,
            _ if access.has_two_addresses => Shape::TwoInLds,
            _ => Shape::Plain(access.space),
        }
    }
}

impl Job {
    fn s(&self, which: u8) -> Operand {
        s(self.names.s + which)
    }

    fn pair(&self, which: u8) -> Operand {
        s2(self.names.s + which)
    }

    fn v(&self, which: u8) -> Operand {
        v(self.names.v + which)
    }

    pub fn write(&self, code: &mut Code, callers: &[Label]) {
        let (mask, guest_exec) = (self.pair(MASK), s2(self.names.exec));
        code.op("s_bcnt1_i32_b64", &[self.s(LANES), mask]);
        for sum in [LINES, IDEAL, CONFLICTS] {
            code.op("s_mov_b32", &[self.s(sum), k(0)]);
        }
        match self.shape {
            Shape::Plain(Space::Global) => self.lines(code, self.bytes, 1),
            Shape::Plain(Space::Private) => self.private_lines(code, 0),
            Shape::Plain(Space::Lds) => self.conflicts(code, 0),
            Shape::TwoInLds => {
                self.conflicts(code, 0);
                code.op("s_mov_b64", &[mask, guest_exec]);
                self.conflicts(code, 1);
            }
            Shape::Buffer => {
                let [private, done] = [code.label(), code.label()];
                code.op("s_cmp_lg_u32", &[self.s(IS_PRIVATE), k(0)]);
                code.branch("s_cbranch_scc1", private);
                self.lines(code, self.bytes, 1);
                code.branch("s_branch", done);
                code.bind(private);
                self.private_lines(code, 2);
                code.bind(done);
            }
            Shape::Plain(Space::Flat) => {
                self.in_aperture(code, State::SharedBase, MASK);
                self.conflicts(code, 0);
                self.in_aperture(code, State::SharedBase, MASK);
                self.in_aperture(code, State::PrivateBase, SECOND_MASK);
                code.op("s_or_b64", &[mask, mask, self.pair(SECOND_MASK)]);
                code.op("s_andn2_b64", &[mask, guest_exec, mask]);
                self.lines(code, self.bytes, 1);
                self.in_aperture(code, State::PrivateBase, MASK);
                self.private_lines(code, 0);
            }
        }
        let is_private = if self.shape == Shape::Buffer {
            self.s(IS_PRIVATE)
        } else {
            k(0)
        };
        code.op("s_min_u32", &[self.s(IDEAL), self.s(IDEAL), self.s(LINES)]);
        code.spread(SUMS as u32, self.names.v + 2, 8);
        code.op("v_add_u32", &[self.v(2), self.s(SLOT), self.v(2)]);
        code.op("v_mov_b32", &[self.v(1), k(0)]);
        code.fill_lanes(
            self.names.v,
            &[
                k(1),
                self.s(LANES),
                self.s(LINES),
                self.s(IDEAL),
                self.s(CONFLICTS),
                is_private,
            ],
        );
        code.atomic(
            "global_atomic_add_x2",
            &[self.v(2), v2(self.names.v), s2(self.names.log)],
            0,
        );
        code.ret(self.names.s + LINK, callers);
    }

    fn in_aperture(&self, code: &mut Code, base: State, mask: u8) {
        code.op("s_mov_b64", &[EXEC, s2(self.names.exec)]);
        code.op("s_mov_b64", &[self.pair(SPARE), Operand::State(base)]);
        code.op(
            "v_cmp_eq_u32",
            &[self.pair(mask), self.s(SPARE + 1), self.v(1)],
        );
    }

    /// Scratch memory keeps the same dword of all 64 lanes together.
    fn private_lines(&self, code: &mut Code, offset: u8) {
        code.op("s_mov_b64", &[EXEC, self.pair(MASK)]);
        code.op("v_lshrrev_b32", &[self.v(0), k(2), self.v(offset)]);
        code.lane_number(self.names.v + 1);
        code.op("v_lshl_add_u32", &[self.v(0), self.v(0), k(6), self.v(1)]);
        code.op("v_lshlrev_b32", &[self.v(0), k(2), self.v(0)]);
        code.op("v_mov_b32", &[self.v(1), k(0)]);
        self.lines(code, 4, self.bytes.div_ceil(4));
    }

    /// Counts the distinct lines among those of each lane's first and last byte, `times` over. Each
    /// turn takes one lane's line, and strikes every lane that shares it.
    fn lines(&self, code: &mut Code, bytes: u32, times: u32) {
        let line = code.target.cache_line_bytes();
        let (shift, spare, key) = (k(line.ilog2()), self.pair(SPARE), self.s(KEY));
        let ends = [
            (self.pair(MASK), self.v(2)),
            (self.pair(SECOND_MASK), self.v(3)),
        ];
        code.op("s_mov_b64", &[EXEC, ends[0].0]);
        code.op("s_bcnt1_i32_b64", &[key, EXEC]);
        code.op("s_mul_i32", &[key, key, k(bytes * times)]);
        code.op("s_add_u32", &[key, key, k(line - 1)]);
        code.op("s_lshr_b32", &[key, key, shift]);
        code.op("s_add_u32", &[self.s(IDEAL), self.s(IDEAL), key]);

        code.op("v_alignbit_b32", &[self.v(2), self.v(1), self.v(0), shift]);
        code.op("v_and_b32", &[self.v(3), k(line - 1), self.v(0)]);
        code.op("v_add_u32", &[self.v(3), k(bytes - 1), self.v(3)]);
        code.op("v_lshrrev_b32", &[self.v(3), shift, self.v(3)]);
        code.op("v_cmp_ne_u32", &[ends[1].0, k(0), self.v(3)]);
        code.op("v_add_u32", &[self.v(3), self.v(3), self.v(2)]);
        for (mask, lines) in ends {
            let done = code.label();
            code.op("s_cmp_eq_u64", &[mask, k(0)]);
            code.branch("s_cbranch_scc1", done);
            let again = code.here();
            code.op("s_ff1_i32_b64", &[self.s(LANE), mask]);
            code.op("v_readlane_b32", &[key, lines, self.s(LANE)]);
            code.op("s_add_u32", &[self.s(LINES), self.s(LINES), k(times)]);
            // Its own mask comes last, and leaves in SCC whether any lane is left.
            for (mask, lines) in ends
                .into_iter()
                .rev()
                .take(1 + usize::from(mask == ends[0].0))
            {
                code.op("v_cmp_eq_u32", &[spare, key, lines]);
                code.op("s_andn2_b64", &[mask, mask, spare]);
            }
            code.branch("s_cbranch_scc1", again);
            code.bind(done);
        }
    }

    /// Plays the passes of LDS, and counts those after each group's first.
    ///
    /// A *group* is as many adjacent lanes as the banks serve at once. The 64 lanes of a permutation
    /// stand for the banks of all groups: each lane sends its address to its bank, and is served if
    /// that is the one which arrives. The permutations use no LDS memory.
    fn conflicts(&self, code: &mut Code, address: u8) {
        let width = self.bytes.next_power_of_two().max(4);
        let group = code.target.lds_banks() * 4 / width;
        let (mask, fold, spare) = (self.pair(MASK), self.pair(SECOND_MASK), self.pair(SPARE));
        let (word, bank, winner, arrived) = (self.v(2), self.v(3), self.v(4), self.v(5));
        let done = code.label();
        code.op("s_cmp_eq_u64", &[mask, k(0)]);
        code.branch("s_cbranch_scc1", done);
        code.op("s_mov_b64", &[EXEC, k(-1)]);
        code.op("v_lshrrev_b32", &[word, k(width.ilog2()), self.v(address)]);
        code.lane_number(self.names.v + 3);
        code.op("v_bfi_b32", &[bank, k(group - 1), word, bank]);
        code.op("v_lshlrev_b32", &[bank, k(2), bank]);

        let again = code.here();
        // Every lane must be on to stand for a bank, so the idle ones copy one that is waiting.
        code.op("s_ff1_i32_b64", &[self.s(LANE), mask]);
        code.op("v_readlane_b32", &[self.s(KEY), word, self.s(LANE)]);
        code.op("v_readlane_b32", &[self.s(SPARE), bank, self.s(LANE)]);
        for (copy, value, own) in [(winner, self.s(KEY), word), (arrived, self.s(SPARE), bank)] {
            code.op("v_mov_b32", &[copy, value]);
            code.op("v_cndmask_b32", &[own, copy, own, mask]);
        }
        code.op("ds_permute_b32", &[arrived, bank, word]);
        code.wait(Safeguard::WaitForPermute);
        code.op("ds_bpermute_b32", &[winner, bank, arrived]);
        code.wait(Safeguard::WaitForBackwardPermute);
        code.op("v_cmp_eq_u32", &[spare, winner, word]);
        code.op("s_andn2_b64", &[mask, mask, spare]);
        code.branch("s_cbranch_scc0", done);

        // Each group with a lane still waiting takes one more pass.
        code.op("s_mov_b64", &[fold, mask]);
        for step in 0..group.ilog2() {
            code.op("s_lshr_b64", &[spare, fold, k(1 << step)]);
            code.op("s_or_b64", &[fold, fold, spare]);
        }
        let firsts = (0..64)
            .step_by(group as usize)
            .fold(0u64, |bits, lane| bits | 1 << lane);
        for (half, bits) in [
            (SECOND_MASK, firsts as u32),
            (SECOND_MASK + 1, (firsts >> 32) as u32),
        ] {
            code.op("s_and_b32", &[self.s(half), self.s(half), k(bits)]);
        }
        code.op("s_bcnt1_i32_b64", &[self.s(KEY), fold]);
        code.op(
            "s_add_u32",
            &[self.s(CONFLICTS), self.s(CONFLICTS), self.s(KEY)],
        );
        code.branch("s_branch", again);
        code.bind(done);
    }
}
