//! Gives the code its addresses and its bytes.
//!
//! A branch reaches 128 KiB. One that must go further hops through islands of `s_branch`, which need
//! no register and keep SCC.

use std::collections::BTreeMap;

use wavetap_isa::{Draft, Instruction, Operand, ToolSpan};

use super::code::{Body, Code, Item, Owner, s};
use crate::analysis::Op;
use crate::manifest::Moved;
use crate::refusal::{Reason, Refusal};

pub const NOP: u32 = 0xbf80_0000;
const BRANCH: u32 = 0xbf82_0000;
const MAX_NOP_STATES: u8 = 16;

/// The items are cut into stretches of this many bytes, each followed by an island.
const STRETCH: u32 = 32 << 10;
/// A branch spans at most three stretches and three islands.
const MAX_HOPS: usize = 2500;
const DIRECT_STRETCHES: usize = 2;

/// Its offsets start at the first item.
pub struct Assembly {
    pub bytes: Vec<u8>,
    pub spans: Vec<ToolSpan>,
    pub pc_map: Vec<Moved>,
}

#[derive(Default)]
struct Island {
    /// The item that it comes before.
    before: usize,
    offset: u32,
    /// The place among its hops of each label's.
    hops: BTreeMap<usize, u32>,
}

struct Layout {
    islands: Vec<Island>,
    /// The stretch of each label, and its offset.
    labels: Vec<(usize, u32)>,
}

/// `address` is where the code will lie in the guest's code object, which only rebasing needs.
pub fn assemble(code: &Code, guest: &[Op], address: u64) -> Result<Assembly, Refusal> {
    let layout = Layout::new(code)?;
    let mut out = Output {
        code,
        assembly: Assembly {
            bytes: Vec::new(),
            spans: Vec::new(),
            pc_map: Vec::new(),
        },
        span: None,
    };
    let mut stretch = 0;
    for (index, item) in code.items.iter().enumerate() {
        if let Some(island) = layout
            .islands
            .get(stretch)
            .filter(|island| island.before == index)
        {
            let mut hops = Vec::from_iter(&island.hops);
            hops.sort_by_key(|(_, place)| **place);
            if !hops.is_empty() {
                out.tool(0, &(BRANCH | hops.len() as u32).to_le_bytes());
            }
            for (label, _) in hops {
                let to = layout.destination(stretch, *label, true);
                out.tool(0, &(BRANCH | out.distance(to)?).to_le_bytes());
            }
            stretch += 1;
        }
        let span = match item.owner {
            Owner::Tool(span) => span,
            Owner::Guest(_) => 0,
        };
        for states in nops(item.padding) {
            out.tool(span, &(NOP | u32::from(states - 1)).to_le_bytes());
        }
        let bytes = match &item.body {
            Body::Label(_) | Body::Landing => continue,
            Body::Plain(instruction) | Body::Return(instruction, _) => instruction.bytes(),
            Body::Branch(instruction, label) => {
                let (mut bytes, to) = (
                    instruction.bytes(),
                    layout.destination(stretch, label.0, false),
                );
                bytes[..2].copy_from_slice(&out.distance(to)?.to_le_bytes()[..2]);
                bytes
            }
            Body::Rebase {
                pair,
                anchor,
                address: wanted,
            } => {
                let delta = wanted.wrapping_sub(address + u64::from(layout.labels[anchor.0].1));
                let halves = [
                    ("s_add_u32", *pair, delta as u32),
                    ("s_addc_u32", pair + 1, (delta >> 32) as u32),
                ];
                let halves = halves.map(|(name, half, amount)| {
                    Draft::new(
                        code.target,
                        name,
                        &[s(half), s(half), Operand::Literal(amount)],
                    )
                    .encode()
                });
                let halves: Result<Vec<_>, _> = halves.into_iter().collect();
                let halves = halves.map_err(|error| Reason::Internal.because(error.to_string()))?;
                halves.iter().flat_map(Instruction::bytes).collect()
            }
            Body::Origin(_) => NOP
                .to_le_bytes()
                .repeat(size(item, out.offset()) as usize / 4),
        };
        match item.owner {
            Owner::Tool(span) => out.tool(span, &bytes),
            Owner::Guest(op) => out.guest(guest[op].address, &bytes),
        }
    }
    Ok(out.assembly)
}

fn nops(padding: u8) -> impl Iterator<Item = u8> {
    (0..padding)
        .step_by(MAX_NOP_STATES.into())
        .map(move |done| (padding - done).min(MAX_NOP_STATES))
}

fn size(item: &Item, offset: u32) -> u32 {
    4 * nops(item.padding).count() as u32
        + match &item.body {
            Body::Label(_) | Body::Landing => 0,
            Body::Plain(instruction)
            | Body::Branch(instruction, _)
            | Body::Return(instruction, _) => instruction.size() as u32,
            Body::Rebase { .. } => 16,
            Body::Origin(origin) => origin.saturating_sub(offset),
        }
}

impl Layout {
    fn new(code: &Code) -> Result<Layout, Refusal> {
        let mut layout = Layout {
            islands: Vec::new(),
            labels: vec![(0, 0); code.labels],
        };
        let (mut offset, mut start, mut branches) = (0, 0, Vec::new());
        for (index, item) in code.items.iter().enumerate() {
            // A label that marks the end of `s_getpc_b64` must stay there.
            if offset - start >= STRETCH && !matches!(item.body, Body::Label(_)) {
                layout.islands.push(Island {
                    before: index,
                    offset,
                    ..Island::default()
                });
                start = offset;
            }
            match item.body {
                Body::Label(label) => layout.labels[label.0] = (layout.islands.len(), offset),
                Body::Branch(_, label) => branches.push((layout.islands.len(), label.0)),
                _ => {}
            }
            offset += size(item, offset);
        }
        for (mut stretch, label) in branches {
            let mut from_island = false;
            while let Some(next) = layout.next_island(stretch, label, from_island) {
                let hops = &mut layout.islands[next].hops;
                if hops.contains_key(&label) {
                    break;
                }
                if hops.len() == MAX_HOPS {
                    return Err(
                        Reason::TooLarge.because("too many of its branches would be out of range")
                    );
                }
                hops.insert(label, hops.len() as u32);
                (stretch, from_island) = (next, true);
            }
        }
        let mut shifts = vec![0];
        for island in &mut layout.islands {
            let shift = shifts[shifts.len() - 1];
            island.offset += shift;
            let hops = island.hops.len() as u32;
            shifts.push(shift + 4 * (hops + hops.min(1)));
        }
        for (stretch, offset) in &mut layout.labels {
            *offset += shifts[*stretch];
        }
        Ok(layout)
    }

    /// The island that a branch in a stretch, or in the island after it, must hop through next.
    fn next_island(&self, stretch: usize, label: usize, from_island: bool) -> Option<usize> {
        let goal = self.labels[label].0;
        match goal.abs_diff(stretch) {
            ..=DIRECT_STRETCHES => None,
            _ if goal > stretch => Some(stretch + DIRECT_STRETCHES),
            _ => Some(stretch - DIRECT_STRETCHES - usize::from(!from_island)),
        }
    }

    fn destination(&self, stretch: usize, label: usize, from_island: bool) -> u32 {
        match self.next_island(stretch, label, from_island) {
            Some(island) => self.islands[island].offset + 4 + 4 * self.islands[island].hops[&label],
            None => self.labels[label].1,
        }
    }
}

struct Output<'a> {
    code: &'a Code,
    assembly: Assembly,
    /// The span of the last instruction, if that was the tool's.
    span: Option<usize>,
}

impl Output<'_> {
    fn offset(&self) -> u32 {
        self.assembly.bytes.len() as u32
    }

    /// The field of a branch that is about to be written.
    fn distance(&self, to: u32) -> Result<u32, Refusal> {
        let dwords = i16::try_from((i64::from(to) - i64::from(self.offset()) - 4) / 4);
        let dwords = dwords.map_err(|_| Reason::Internal.because("a branch is out of range"))?;
        Ok((dwords as u16).into())
    }

    fn tool(&mut self, span: usize, bytes: &[u8]) {
        let start = self.offset() as i32;
        let end = start + bytes.len() as i32;
        match self.assembly.spans.last_mut() {
            Some(last) if self.span == Some(span) => last.code.end = end,
            _ => self.assembly.spans.push(ToolSpan {
                code: start..end,
                ..self.code.spans[span].clone()
            }),
        }
        self.span = Some(span);
        self.assembly.bytes.extend(bytes);
    }

    fn guest(&mut self, address: u64, bytes: &[u8]) {
        let (offset, count) = (self.offset().into(), bytes.len() as u32);
        match self.assembly.pc_map.last_mut() {
            Some(last)
                if self.span.is_none() && last.address + u64::from(last.bytes) == address =>
            {
                last.bytes += count
            }
            _ => self.assembly.pc_map.push(Moved {
                offset,
                address,
                bytes: count,
            }),
        }
        self.span = None;
        self.assembly.bytes.extend(bytes);
    }
}
