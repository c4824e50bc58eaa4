//! The guest's state between its instructions: what is live, and what is still being loaded.

use std::collections::BTreeSet;

use wavetap_isa::{Field, File, RegisterSet, Unit};

use super::{Op, Program};
use crate::refusal::{Reason, Refusal};

const SCALARS: RegisterSet = RegisterSet::file(File::Scalar);

#[derive(Clone, Copy, Default)]
pub struct Point {
    /// A write kills no vector register, since EXEC may be partial. So a dead one is never read again.
    pub live: RegisterSet,
    /// The registers that a load in flight may still write.
    pub pending: RegisterSet,
    /// Whether GPR indexing may be on, which would displace the tool's operands too.
    pub is_indexing: bool,
}

/// What flows forward.
#[derive(Clone, Copy, Default, PartialEq)]
struct Open {
    vector_memory: RegisterSet,
    /// Of LDS and scalar memory, which share a counter.
    other: RegisterSet,
    is_indexing: bool,
}

pub fn points(program: &Program) -> Result<Vec<Point>, Refusal> {
    let mut points = vec![Point::default(); program.ops.len()];
    find_live(program, &mut points);
    find_open(program, &mut points);
    let mut pairs = program.ops.iter().zip(&points);
    match pairs.find(|(op, point)| point.is_indexing && (op.is_call() || op.has_unknown_target())) {
        Some((op, _)) => Err(Reason::IndirectRegisters.because(format!(
            "GPR indexing may be on at the jump at {:#x}",
            op.address
        ))),
        None => Ok(points),
    }
}

fn find_live(program: &Program, points: &mut [Point]) {
    // M0 can make any register of these files an operand.
    let mut always = RegisterSet::EMPTY;
    if program.indexes_scalars {
        always.insert(File::Scalar.run(0, wavetap_isa::register::FLAT_SCRATCH));
    }
    if program.indexes_vectors {
        always |= RegisterSet::file(File::Vector);
    }
    let mut predecessors = vec![Vec::new(); program.blocks.len()];
    for (index, block) in program.blocks.iter().enumerate() {
        block
            .successors()
            .for_each(|to| predecessors[to].push(index));
    }
    let mut waiting = BTreeSet::from_iter(0..program.blocks.len());
    while let Some(index) = waiting.pop_last() {
        let (block, last) = (&program.blocks[index], program.last(index));
        let at_start =
            |points: &[Point], block: usize| points[program.blocks[block].ops.start].live;
        let mut live = match last.is_call() || last.has_unknown_target() {
            true => RegisterSet::ALL,
            false => (block.successors())
                .fold(RegisterSet::EMPTY, |live, to| live | at_start(points, to)),
        };
        let before = at_start(points, index);
        for place in block.ops.clone().rev() {
            let op = &program.ops[place];
            live = (live - (op.writes & SCALARS)) | op.reads | always;
            points[place].live = live;
        }
        if live != before {
            waiting.extend(&predecessors[index]);
        }
    }
}

fn find_open(program: &Program, points: &mut [Point]) {
    let unknown = Open {
        vector_memory: RegisterSet::ALL,
        other: RegisterSet::ALL,
        is_indexing: false,
    };
    let starts = (program.blocks.iter()).map(|block| {
        if block.is_landing {
            unknown
        } else {
            Open::default()
        }
    });
    let mut starts: Vec<Open> = starts.collect();
    let mut waiting = BTreeSet::from_iter(0..program.blocks.len());
    while let Some(index) = waiting.pop_first() {
        let (block, mut open) = (&program.blocks[index], starts[index]);
        for place in block.ops.clone() {
            let op = &program.ops[place];
            open.arrive(op);
            points[place].pending = open.vector_memory | open.other;
            points[place].is_indexing = open.is_indexing;
            open.run(op);
        }
        for to in block.successors() {
            let merged = Open {
                vector_memory: starts[to].vector_memory | open.vector_memory,
                other: starts[to].other | open.other,
                is_indexing: starts[to].is_indexing | open.is_indexing,
            };
            if std::mem::replace(&mut starts[to], merged) != merged {
                waiting.insert(to);
            }
        }
    }
}

impl Open {
    /// The guest has waited for what it reads. That spares counting its partial waits.
    fn arrive(&mut self, op: &Op) {
        if !self.is_indexing {
            self.vector_memory = self.vector_memory - op.reads;
            self.other = self.other - op.reads;
        }
    }

    fn run(&mut self, op: &Op) {
        if matches!(op.unit, Unit::VectorMemory | Unit::Flat) {
            self.vector_memory |= op.writes;
        }
        if matches!(op.unit, Unit::ScalarMemory | Unit::Lds | Unit::Flat) {
            self.other |= op.writes;
        }
        match op.name() {
            "s_waitcnt" => {
                let counts = op.instruction.field(Field::Imm);
                if counts & 0xc00f == 0 {
                    self.vector_memory = RegisterSet::EMPTY;
                }
                if counts & 0x0f00 == 0 {
                    self.other = RegisterSet::EMPTY;
                }
            }
            "s_set_gpr_idx_on" => self.is_indexing = true,
            "s_set_gpr_idx_off" => self.is_indexing = false,
            _ => {}
        }
    }
}
