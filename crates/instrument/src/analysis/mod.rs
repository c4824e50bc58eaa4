//! What is known of a guest kernel: its instructions, its blocks, and the state between them.

mod addresses;
mod decode;
mod indexing;
mod loops;
mod state;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use wavetap_isa::{CodeObject, Function, Instruction, RegisterSet, Registers, Unit};

pub use self::state::Point;
use crate::refusal::Refusal;

/// A code object, with what every kernel's analysis looks up.
pub struct Image<'a> {
    pub object: CodeObject<'a>,
    functions: Vec<Function<'a>>,
    relocated: Vec<u64>,
    /// By their bytes. Working out an op's registers is most of the rewriter's time, and ops repeat.
    known: Mutex<HashMap<Vec<u8>, Op>>,
}

/// All code that a kernel is known to reach.
pub struct Program {
    /// In order of address, as are the blocks.
    pub ops: Vec<Op>,
    /// The state before each op.
    pub points: Vec<Point>,
    pub blocks: Vec<Block>,
    /// The blocks at which hardware may start a wave: the entry, then the one for preloaded arguments.
    pub roots: Vec<usize>,
    /// The blocks that an indirect jump or call is compared with.
    pub guesses: Vec<usize>,
    /// Every register that an op names.
    pub named: RegisterSet,
    /// Whether a wave may run code that is not here.
    pub may_leave: bool,
    pub indexes_scalars: bool,
    pub indexes_vectors: bool,
}

#[derive(Clone)]
pub struct Op {
    pub address: u64,
    pub instruction: Instruction,
    pub unit: Unit,
    pub flow: Flow,
    /// Whether the instruction after it can come next, if only after a call has returned.
    pub continues: bool,
    /// With the scalars that it only merges into.
    pub reads: RegisterSet,
    pub writes: RegisterSet,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Next,
    /// A direct one, or `s_setpc_b64` with a proved value. So for calls.
    Jump(u64),
    Branch(u64),
    Call(u64),
    IndirectJump,
    IndirectCall,
    Return,
    End,
}

#[derive(Clone, Default)]
pub struct Block {
    pub ops: Range<usize>,
    /// The block that follows it in the code, if it can come next.
    pub next: Option<usize>,
    /// Of its jump, branch or call.
    pub target: Option<usize>,
    /// Whether a call, a return or an indirect jump may lead here.
    pub is_landing: bool,
    /// Whether a wave may run it more than once.
    pub repeats: bool,
    /// A guess at how often a wave runs it.
    pub frequency: f32,
}

impl<'a> Image<'a> {
    pub fn new(object: CodeObject<'a>) -> Image<'a> {
        Image {
            functions: object.functions(),
            relocated: object.relocated_addresses(),
            known: Mutex::default(),
            object,
        }
    }

    pub fn op(&self, address: u64, instruction: Instruction) -> Op {
        const MAX_KNOWN: usize = 1 << 17;
        let mut known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        if known.len() == MAX_KNOWN {
            known.clear();
        }
        let mut op = (known.entry(instruction.bytes()))
            .or_insert_with(|| Op::new(0, instruction))
            .clone();
        op.address = address;
        if let Flow::Jump(target) | Flow::Branch(target) | Flow::Call(target) = &mut op.flow {
            *target = target.wrapping_add(address);
        }
        op
    }

    fn function_at(&self, address: u64) -> Option<&Range<u64>> {
        let after = (self.functions).partition_point(|function| function.code.start <= address);
        Some(&self.functions.get(after.checked_sub(1)?)?.code)
            .filter(|code| code.contains(&address))
    }
}

impl Program {
    pub fn new(image: &Image, entries: &[u64]) -> Result<Program, Refusal> {
        let found = decode::discover(image, entries)?;
        let ops = found.ops;
        let mut blocks: Vec<Block> = Vec::new();
        for (index, op) in ops.iter().enumerate() {
            match blocks.last_mut() {
                Some(block) if !found.leaders.contains(&op.address) => block.ops.end += 1,
                _ => blocks.push(Block {
                    ops: index..index + 1,
                    ..Block::default()
                }),
            }
        }
        let starts: Vec<u64> = blocks
            .iter()
            .map(|block| ops[block.ops.start].address)
            .collect();
        let block_at = |address: &u64| starts.partition_point(|start| start < address);
        let guesses: Vec<usize> = found.guesses.iter().map(block_at).collect();
        let mut landings = guesses.clone();
        for (index, block) in blocks.iter_mut().enumerate() {
            let last = &ops[block.ops.end - 1];
            block.next = last.continues.then_some(index + 1);
            if let Flow::Jump(target) | Flow::Branch(target) | Flow::Call(target) = last.flow {
                block.target = Some(block_at(&target));
            }
            if last.is_call() {
                landings.extend(block.successors());
            }
        }
        for landing in landings {
            blocks[landing].is_landing = true;
        }
        let mut program = Program {
            roots: entries.iter().map(block_at).collect(),
            named: (ops.iter()).fold(RegisterSet::EMPTY, |named, op| named | op.reads | op.writes),
            may_leave: ops.iter().any(Op::has_unknown_target),
            indexes_scalars: false,
            indexes_vectors: false,
            points: Vec::new(),
            guesses,
            blocks,
            ops,
        };
        indexing::check(&mut program)?;
        loops::mark(&mut program);
        program.points = state::points(&program)?;
        Ok(program)
    }

    pub fn first(&self, block: usize) -> &Op {
        &self.ops[self.blocks[block].ops.start]
    }

    pub fn last(&self, block: usize) -> &Op {
        &self.ops[self.blocks[block].ops.end - 1]
    }
}

impl Block {
    pub fn successors(&self) -> impl Iterator<Item = usize> + use<> {
        self.next.into_iter().chain(self.target)
    }
}

impl Op {
    pub fn name(&self) -> &'static str {
        self.instruction.name()
    }

    pub fn end(&self) -> u64 {
        self.address + self.instruction.size() as u64
    }

    pub fn is_call(&self) -> bool {
        matches!(self.flow, Flow::Call(_) | Flow::IndirectCall)
    }

    pub fn is_unresolved(&self) -> bool {
        matches!(self.flow, Flow::IndirectJump | Flow::IndirectCall)
    }

    pub fn has_unknown_target(&self) -> bool {
        self.is_unresolved() || self.flow == Flow::Return
    }

    pub fn writes_exec(&self) -> bool {
        self.writes.meets(Registers::EXEC)
    }
}
