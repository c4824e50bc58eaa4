//! The matrix cores: `v_mfma` and `v_smfmac`, which compute D = A × B + C across a whole wave.
//!
//! Both factors are first unpacked to single precision, with a row of lanes for each element that a
//! lane holds. A column of A, or a row of B, is then a run of neighbouring lanes, and 16 lanes of D
//! take one multiply-add for each step of k. These instructions ignore EXEC.

mod lower;

use std::array::from_fn;

use crate::lanes::{LANES, Lanes, join, split};
use crate::number::Format;
use crate::simd::Simd;
use crate::wave::{Source, Wave, mode};

/// The most elements of a factor that one lane holds.
const MAX_ELEMENTS: usize = 32;
/// The lanes of D that are computed together. They lie in one row of the matrix.
const CHUNK: usize = 16;
/// An exponent of a scale that stands for 1.
const SCALE_BIAS: i32 = 127;

pub struct MatrixOp {
    /// D is `blocks` square matrices of this many rows.
    size: usize,
    blocks: usize,
    factors: [Factor; 2],
    addend: Source,
    dst: usize,
    /// How many registers D fills.
    registers: usize,
    sum: Sum,
    /// For a sparse A, the register that tells where its elements belong, and their first bit in it.
    indices: Option<(usize, u32)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Sum {
    Single,
    /// gfx90a knows no denormals in products of 16-bit numbers.
    Flushed,
    /// No sum of products of bytes is too large to be exact in single precision.
    Integer,
    Double {
        negate_product: bool,
        negate_addend: bool,
    },
}

struct Factor {
    register: usize,
    element: Element,
    /// How many elements a lane holds.
    count: usize,
    /// For each k, the place of its first lane in the unpacked rows.
    starts: Vec<usize>,
    /// For each lane, the lane that it reads, if that is not itself.
    broadcast: Option<[u8; LANES]>,
    /// A power of two for each run of 32 k: the operand and its byte.
    scale: Option<(Source, u32)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Element {
    Float(Format),
    /// `xf32`: single precision, of whose mantissa only 10 bits count.
    Truncated,
    Byte,
}

type Rows = [[f32; LANES]; MAX_ELEMENTS];

/// Room for both factors.
#[repr(align(64))]
pub struct Unpacked([Rows; 2]);

impl Unpacked {
    pub const EMPTY: Unpacked = Unpacked([[[0.0; LANES]; MAX_ELEMENTS]; 2]);
}

impl MatrixOp {
    #[inline(never)]
    pub fn run(&self, wave: &mut Wave, unpacked: &mut Unpacked, simd: Simd) {
        if let Sum::Double {
            negate_product,
            negate_addend,
        } = self.sum
        {
            return self.run_double(wave, negate_product, negate_addend);
        }
        simd.run(
            &(self, &*wave),
            unpacked,
            #[inline(always)]
            |(op, wave), unpacked| {
                for (factor, rows) in op.factors.iter().zip(&mut unpacked.0) {
                    factor.unpack(wave, op.sum == Sum::Flushed, rows);
                }
            },
        );
        let scales = self.factors[0].scale.map(|_| self.scales(wave));
        // Within this range, scaling an element by itself neither overflows nor rounds.
        let moderate = |scale: &f64| (1e-30..1e30).contains(scale);
        let late_scales = scales.filter(|scales| !scales.as_flattened().iter().all(moderate));
        if let (Some(scales), None) = (&scales, &late_scales) {
            self.scale(scales, unpacked);
        }
        let indices = self
            .indices
            .map(|(register, shift)| wave.vectors[register].map(|bits| bits >> shift));

        self.copy_addend(wave);
        let d = &mut wave.vectors[self.dst..][..self.registers];
        if self.size < CHUNK || indices.is_some() || late_scales.is_some() {
            self.accumulate_each(unpacked, indices, late_scales, d);
        } else {
            simd.run(
                &(self, &*unpacked),
                &mut &mut *d,
                #[inline(always)]
                |(op, unpacked), d| op.accumulate(unpacked, d),
            );
        }
        if self.sum == Sum::Flushed {
            d.iter_mut().for_each(crate::vector::flush_denormals);
        }
    }

    /// Makes D a copy of C, so that the products can be added in place.
    fn copy_addend(&self, wave: &mut Wave) {
        match self.addend {
            Source::Vector(first) if first == self.dst => {}
            Source::Vector(first) => wave
                .vectors
                .copy_within(first..first + self.registers, self.dst),
            uniform => {
                let dwords = split(wave.uniform(uniform));
                let wide = usize::from(matches!(self.sum, Sum::Double { .. }));
                for index in 0..self.registers {
                    wave.vectors[self.dst + index].fill(dwords[index & wide]);
                }
            }
        }
    }

    /// Where the row of A and the column of B that meet in a lane of D lie among a step's lanes.
    ///
    /// Four registers hold four consecutive rows. The next four rows follow in the next lanes, or
    /// when these run out, in the next four registers.
    #[inline(always)]
    fn meeting(&self, register: usize, lane: usize) -> (usize, usize) {
        let place = register / 4 * LANES + lane;
        let row = 4 * (place >> self.size.trailing_zeros()) + register % 4;
        let within = self.size - 1;
        (row, row & !within | lane & within)
    }

    #[inline(always)]
    fn accumulate(&self, unpacked: &Unpacked, d: &mut [Lanes]) {
        let [a, b] = unpacked.0.each_ref().map(|rows| rows.as_flattened());
        let [a_starts, b_starts] = self.factors.each_ref().map(|factor| &factor.starts);
        let integer = self.sum == Sum::Integer;
        for (quad, registers) in d.as_chunks_mut::<4>().0.iter_mut().enumerate() {
            for first in (0..LANES).step_by(CHUNK) {
                let (row, column) = self.meeting(4 * quad, first);
                let mut sums = [[0.0; CHUNK]; 4];
                if !integer {
                    for index in 0..4 {
                        for lane in 0..CHUNK {
                            sums[index][lane] = f32::from_bits(registers[index][first + lane]);
                        }
                    }
                }
                for (a_start, b_start) in a_starts.iter().zip(b_starts) {
                    let (a, b) = (&a[a_start + row..][..4], &b[b_start + column..][..CHUNK]);
                    for index in 0..4 {
                        for lane in 0..CHUNK {
                            sums[index][lane] = a[index].mul_add(b[lane], sums[index][lane]);
                        }
                    }
                }
                for (register, sums) in registers.iter_mut().zip(sums) {
                    let lanes = &mut register[first..first + CHUNK];
                    for (slot, sum) in lanes.iter_mut().zip(sums) {
                        *slot = finish(integer, *slot, sum);
                    }
                }
            }
        }
    }

    /// One element at a time, for the forms that [`MatrixOp::accumulate`] leaves out.
    #[inline(never)]
    fn accumulate_each(
        &self,
        unpacked: &Unpacked,
        indices: Option<[u32; LANES]>,
        scales: Option<[[f64; LANES]; 2]>,
        d: &mut [Lanes],
    ) {
        let [a, b] = unpacked.0.each_ref().map(|rows| rows.as_flattened());
        let [a_starts, b_starts] = self.factors.each_ref().map(|factor| &factor.starts);
        let integer = self.sum == Sum::Integer;
        for (register, lanes) in d.iter_mut().enumerate() {
            for (lane, slot) in lanes.iter_mut().enumerate() {
                let (row, column) = self.meeting(register, lane);
                let mut sum = if integer { 0.0 } else { f32::from_bits(*slot) };
                for (step, start) in a_starts.iter().enumerate() {
                    let place = start + row;
                    // Two of every four elements are stored, each with two bits that say which.
                    let k = indices.as_ref().map_or(step, |indices| {
                        let index = indices[place % LANES] >> (2 * (place / LANES)) & 3;
                        step / 2 * 4 + index as usize
                    });
                    let (a, b) = (a[place], b[b_starts[k] + column]);
                    sum = match &scales {
                        None => a.mul_add(b, sum),
                        Some([a_scales, b_scales]) => {
                            let run = k / 32 * self.size;
                            let scale = a_scales[run + row] * b_scales[run + column];
                            (f64::from(a * b) * scale + f64::from(sum)) as f32
                        }
                    };
                }
                *slot = finish(integer, *slot, sum);
            }
        }
    }

    fn scales(&self, wave: &Wave) -> [[f64; LANES]; 2] {
        let power = |bits: u32| match bits as u8 {
            0xff => f64::NAN,
            exponent => f64::from_bits(((i32::from(exponent) - SCALE_BIAS + 1023) as u64) << 52),
        };
        self.factors.each_ref().map(|factor| match factor.scale {
            Some((Source::Vector(register), byte)) => {
                wave.vectors[register].map(|bits| power(bits >> (8 * byte)))
            }
            Some((uniform, byte)) => [power(wave.uniform(uniform) as u32 >> (8 * byte)); LANES],
            None => [1.0; LANES],
        })
    }

    fn scale(&self, scales: &[[f64; LANES]; 2], unpacked: &mut Unpacked) {
        for ((factor, scales), rows) in self.factors.iter().zip(scales).zip(&mut unpacked.0) {
            let scales = scales.map(|scale| scale as f32);
            for (k, start) in factor.starts.iter().enumerate() {
                let elements = &mut rows.as_flattened_mut()[*start..][..self.size];
                for (element, scale) in elements.iter_mut().zip(&scales[k / 32 * self.size..]) {
                    *element *= scale;
                }
            }
        }
    }

    /// Here a pair of registers holds four rows, one in each group of 16 lanes.
    #[inline(never)]
    fn run_double(&self, wave: &mut Wave, negate_product: bool, negate_addend: bool) {
        let read = |wave: &Wave, first: usize, negate: bool| -> [f64; LANES] {
            let (low, high) = (&wave.vectors[first], &wave.vectors[first + 1]);
            from_fn(|lane| f64::from_bits(join(low[lane], high[lane]) ^ u64::from(negate) << 63))
        };
        let a = read(wave, self.factors[0].register, negate_product);
        let b = read(wave, self.factors[1].register, false);
        let width = self.size * self.blocks;
        self.copy_addend(wave);
        for pair in 0..self.registers / 2 {
            let first = self.dst + 2 * pair;
            for (lane, mut sum) in read(wave, first, negate_addend).into_iter().enumerate() {
                let column = lane % width;
                let row = column - column % self.size + 4 * pair + lane / width;
                for start in (0..LANES).step_by(width) {
                    sum = a[start + row].mul_add(b[start + column], sum);
                }
                [wave.vectors[first][lane], wave.vectors[first + 1][lane]] = split(sum.to_bits());
            }
        }
    }
}

#[inline(always)]
fn finish(integer: bool, addend: u32, sum: f32) -> u32 {
    // Adding 1.5 × 2^23 leaves a small integer in the low bits, with no conversion that saturates.
    const SHIFTER: f32 = 12_582_912.0;
    match integer {
        true => addend.wrapping_add((sum + SHIFTER).to_bits().wrapping_sub(SHIFTER.to_bits())),
        false => sum.to_bits(),
    }
}

impl Element {
    #[inline(always)]
    fn bits(self) -> usize {
        match self {
            Element::Float(format) => format.bits() as usize,
            Element::Truncated => 32,
            Element::Byte => 8,
        }
    }
}

impl Factor {
    #[inline(always)]
    fn unpack(&self, wave: &Wave, flushes: bool, rows: &mut Rows) {
        let bits = self.element.bits();
        let least = match self.element {
            Element::Float(Format::HALF) if flushes => half::f16::MIN_POSITIVE.to_f32_const(),
            Element::Float(Format::SINGLE) if wave.mode & mode::KEEP_SINGLE_INPUTS == 0 => {
                f32::MIN_POSITIVE
            }
            _ if flushes => f32::MIN_POSITIVE,
            _ => 0.0,
        };
        for (index, row) in rows[..self.count].iter_mut().enumerate() {
            let (first, last) = (index * bits, (index + 1) * bits - 1);
            let [low, high] = [first, last].map(|bit| &wave.vectors[self.register + bit / 32]);
            let shift = first % 32;
            // Only an element of six bits can reach into a second register.
            let raw = |lane: usize| low[lane] >> shift | high[lane] << 1 << (31 - shift);
            match self.element {
                Element::Float(Format::HALF) => fill(row, |lane| Format::HALF.decode(raw(lane))),
                Element::Float(format) => fill(row, |lane| format.decode(raw(lane))),
                Element::Truncated => fill(row, |lane| f32::from_bits(low[lane] & !0x1fff)),
                Element::Byte => fill(row, |lane| f32::from(raw(lane) as i8)),
            }
            if least != 0.0 {
                for value in row.iter_mut() {
                    *value *= if value.abs() < least { 0.0 } else { 1.0 };
                }
            }
            if let Some(broadcast) = &self.broadcast {
                permute(row, broadcast);
            }
        }
    }
}

#[inline(always)]
fn fill(row: &mut [f32; LANES], value: impl Fn(usize) -> f32) {
    for (lane, slot) in row.iter_mut().enumerate() {
        *slot = value(lane);
    }
}

#[inline(never)]
fn permute(row: &mut [f32; LANES], sources: &[u8; LANES]) {
    *row = sources.map(|lane| row[usize::from(lane) % LANES]);
}
