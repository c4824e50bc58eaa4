//! Proves where EXEC is given back a value that it had before.
//!
//! The lanes that pass the end of an `if` are then those that reached its start, and need no counter.

use std::collections::HashMap;

use wavetap_isa::{Field, Operand, Registers};

use crate::analysis::{Flow, Op, Program};

/// An `if` that has begun, in a scan by address.
struct Open {
    start: usize,
    saved: Operand,
    /// The highest address that a branch inside it leads to, and that one into it comes from.
    furthest_target: u64,
    furthest_source: u64,
}

/// For each op that restores EXEC, the op that saved it.
///
/// A wave that runs the first runs the second next, and once: no branch enters or leaves the code
/// between them. That code only narrows EXEC, and leaves the saved pair alone.
pub fn restores(program: &Program) -> HashMap<usize, usize> {
    // The lowest and the highest address of the branches to each op.
    let mut sources = HashMap::<usize, (u64, u64)>::new();
    for (number, block) in program.blocks.iter().enumerate() {
        let from = program.last(number).address;
        if let Some(target) = block.target {
            let range = sources
                .entry(program.blocks[target].ops.start)
                .or_insert((from, from));
            range.1 = from;
        }
    }
    let entered = (0..program.blocks.len()).filter(|block| program.blocks[*block].is_landing);
    for block in entered.chain(program.roots.iter().copied()) {
        sources.insert(program.blocks[block].ops.start, (0, u64::MAX));
    }

    let (mut restores, mut open) = (HashMap::new(), Vec::<Open>::new());
    for (index, op) in program.ops.iter().enumerate() {
        let begins = |one: &Open| program.ops[one.start].address;
        if let Some(&(lowest, highest)) = sources.get(&index) {
            open.retain(|one| begins(one) < lowest);
            open.iter_mut()
                .for_each(|one| one.furthest_source = one.furthest_source.max(highest));
        }
        match op.flow {
            Flow::Next if op.continues => {}
            Flow::Jump(target) | Flow::Branch(target) => {
                open.retain(|one| begins(one) < target);
                open.iter_mut()
                    .for_each(|one| one.furthest_target = one.furthest_target.max(target));
            }
            _ => open.clear(),
        }
        if op.writes_exec() {
            let other = other_source(op);
            let closed = open
                .iter()
                .rposition(|one| Some(one.saved) == other && op.name() == "s_or_b64");
            match closed.filter(|place| {
                open[*place].furthest_target <= op.address
                    && open[*place].furthest_source < op.address
            }) {
                Some(place) => {
                    restores.insert(index, open[place].start);
                    open.truncate(place);
                }
                None if narrows(op) => {}
                None => open.clear(),
            }
        }
        open.retain(|one| Registers::of(one.saved).is_some_and(|saved| !op.writes.meets(saved)));
        if let (true, Some(saved)) = (
            op.name() == "s_and_saveexec_b64",
            op.instruction.operand(Field::Dst),
        ) {
            open.push(Open {
                start: index,
                saved,
                furthest_target: 0,
                furthest_source: 0,
            });
        }
    }
    if program.indexes_scalars {
        restores.clear();
    }
    restores
}

/// What an instruction of the form `exec = exec OP x` combines EXEC with.
fn other_source(op: &Op) -> Option<Operand> {
    match [Field::Dst, Field::Src0, Field::Src1].map(|field| op.instruction.operand(field)) {
        [Some(Operand::EXEC), Some(Operand::EXEC), other] => other,
        _ => None,
    }
}

fn narrows(op: &Op) -> bool {
    match op.name() {
        "s_and_b64" | "s_andn2_b64" => other_source(op).is_some(),
        name => name == "s_and_saveexec_b64" || name.starts_with("v_cmpx"),
    }
}
