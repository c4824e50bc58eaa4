//! Finds a kernel's instructions by following its control flow. Symbols need not have sizes.

use std::collections::{BTreeMap, BTreeSet};

use wavetap_isa::{Access, Field, File, Instruction, RegisterSet, Registers, Unit};

use super::addresses::Addresses;
use super::{Flow, Image, Op};
use crate::refusal::{Reason, Refusal};

const MAX_OPS: usize = 1 << 20;
/// Each indirect transfer is compared with each guess.
const MAX_GUESSES: usize = 64;

pub struct Found {
    pub ops: Vec<Op>,
    /// The addresses that start blocks.
    pub leaders: BTreeSet<u64>,
    pub guesses: Vec<u64>,
}

struct Search<'a> {
    image: &'a Image<'a>,
    ops: Vec<Op>,
    indices: BTreeMap<u64, usize>,
    leaders: BTreeSet<u64>,
    waiting: Vec<u64>,
    /// The addresses of code that the kernel computes, by where it starts computing them.
    computed: BTreeMap<u64, u64>,
    /// Each transfer through a register whose value seems known: its op, and the value's origin.
    proofs: Vec<(usize, u64)>,
    links: RegisterSet,
}

pub fn discover(image: &Image, entries: &[u64]) -> Result<Found, Refusal> {
    let mut search = Search {
        image,
        ops: Vec::new(),
        indices: BTreeMap::new(),
        leaders: BTreeSet::new(),
        waiting: entries.to_vec(),
        computed: BTreeMap::new(),
        proofs: Vec::new(),
        links: RegisterSet::EMPTY,
    };
    let mut guesses = Vec::new();
    while !search.waiting.is_empty() {
        while let Some(start) = search.waiting.pop() {
            search.follow(start)?;
        }
        search.settle();
        if search.ops.iter().any(Op::is_unresolved) {
            for guess in search.guesses() {
                if guesses.len() < MAX_GUESSES && !guesses.contains(&guess) {
                    guesses.push(guess);
                    search.waiting.push(guess);
                }
            }
        }
    }
    let mut ops = search.ops;
    ops.sort_by_cached_key(|op| op.address);
    if let Some(pair) = ops.windows(2).find(|pair| pair[0].end() > pair[1].address) {
        let text = format!(
            "a branch leads into the middle of the instruction at {:#x}",
            pair[0].address
        );
        return Err(Reason::Undecodable.because(text));
    }
    Ok(Found {
        ops,
        leaders: search.leaders,
        guesses,
    })
}

impl Search<'_> {
    fn follow(&mut self, start: u64) -> Result<(), Refusal> {
        self.leaders.insert(start);
        let (mut address, mut addresses) = (start, Addresses::default());
        let mut reloaded = RegisterSet::EMPTY;
        while !self.indices.contains_key(&address) {
            let mut op = self.decode(address)?;
            if op.is_unresolved() {
                let register = op.instruction.operand(Field::Src0);
                let is_jump = op.flow == Flow::IndirectJump;
                if let Some(known) = addresses
                    .of(register)
                    .filter(|known| self.is_code(known.value))
                {
                    op.flow = if is_jump {
                        Flow::Jump(known.value)
                    } else {
                        Flow::Call(known.value)
                    };
                    self.proofs.push((self.ops.len(), known.origin));
                } else if is_jump
                    && register
                        .and_then(Registers::of)
                        .is_some_and(|pair| reloaded.meets(pair))
                {
                    // Older compilers take a return address out of its lanes into any pair.
                    op.flow = Flow::Return;
                }
            }
            reloaded = match op.name() {
                "v_readlane_b32" if !self.links.is_empty() => reloaded | op.writes,
                _ => reloaded - op.writes,
            };
            if let Some(computed) = addresses.step(&op) {
                self.computed.insert(computed.origin, computed.value);
            }
            if op.is_call() {
                self.links |= op.writes;
            }
            if let Flow::Jump(target) | Flow::Branch(target) | Flow::Call(target) = op.flow {
                self.waiting.push(target);
            }
            let (continues, ends_block) = (op.continues, op.flow != Flow::Next);
            self.indices.insert(address, self.ops.len());
            address = op.end();
            self.ops.push(op);
            if !continues {
                break;
            }
            if ends_block {
                self.leaders.insert(address);
            }
        }
        Ok(())
    }

    /// Withdraws the proofs that a block's start interrupts, and tells returns from other jumps.
    fn settle(&mut self) {
        self.proofs.retain(|&(index, origin)| {
            let op = &mut self.ops[index];
            let holds = self.leaders.range(origin + 1..=op.address).next().is_none();
            if !holds {
                op.flow = if op.is_call() {
                    Flow::IndirectCall
                } else {
                    Flow::IndirectJump
                };
            }
            holds
        });
        for op in &mut self.ops {
            if op.flow == Flow::IndirectJump && !(op.reads & self.links).is_empty() {
                op.flow = Flow::Return;
            }
        }
    }

    /// The computed addresses that are likely to be code, less those that long branches use up.
    fn guesses(&self) -> Vec<u64> {
        let jumps = self
            .proofs
            .iter()
            .filter(|(index, _)| !self.ops[*index].is_call());
        let used: BTreeSet<u64> = jumps.map(|(_, origin)| *origin).collect();
        let is_likely = |origin: u64, value: u64| {
            let function = self.image.function_at(value);
            function.is_some_and(|code| code.start == value || code.contains(&origin))
        };
        let likely = self.computed.iter().filter(|&(origin, &value)| {
            !used.contains(origin)
                && value < u32::MAX.into()
                && self.is_code(value)
                && is_likely(*origin, value)
        });
        likely.map(|(_, value)| *value).collect()
    }

    fn is_code(&self, address: u64) -> bool {
        let mut segments = self.image.object.segments.iter();
        address.is_multiple_of(4)
            && segments.any(|segment| {
                segment.executable
                    && address.wrapping_sub(segment.address) < segment.bytes.len() as u64
            })
    }

    fn decode(&self, address: u64) -> Result<Op, Refusal> {
        let image = self.image;
        if self.ops.len() == MAX_OPS {
            return Err(
                Reason::TooLarge.because(format!("it has more than {MAX_OPS} instructions"))
            );
        }
        if !self.is_code(address) {
            return Err(Reason::Undecodable
                .because(format!("it reaches {address:#x}, where there is no code")));
        }
        let instruction = Instruction::decode(image.object.bytes_at(address), image.object.target);
        let instruction = instruction
            .map_err(|error| Reason::Undecodable.because(format!("at {address:#x}, {error}")))?;
        let end = address + instruction.size() as u64;
        let relocation = image
            .relocated
            .partition_point(|place| place.saturating_add(8) <= address);
        if image
            .relocated
            .get(relocation)
            .is_some_and(|place| *place < end)
        {
            return Err(Reason::RelocatedCode
                .because(format!("the loader edits its instruction at {address:#x}")));
        }
        let mut op = image.op(address, instruction);
        // Nothing follows a trap, or a call that never returns, at the end of a function.
        if op.is_call() || op.name() == "s_trap" {
            op.continues = image.function_at(address).is_none_or(|code| end < code.end);
        }
        Ok(op)
    }
}

impl Op {
    pub fn new(address: u64, instruction: Instruction) -> Op {
        let (mut reads, mut writes) = (RegisterSet::EMPTY, RegisterSet::EMPTY);
        for effect in instruction.effects() {
            let keeps_scalar =
                effect.access == Access::Merge && effect.registers.file == File::Scalar;
            if effect.access.reads() || keeps_scalar {
                reads.insert(effect.registers);
            }
            if effect.access.writes() {
                writes.insert(effect.registers);
            }
        }
        let (name, unit) = (instruction.name(), instruction.unit());
        if name == "s_trap" {
            // The handler of older runtimes finds the queue there.
            reads.insert(File::Scalar.run(0, 2));
        }
        let target = (unit == Unit::Control).then(|| instruction.branch_target(address));
        let flow = match (name, target.flatten()) {
            ("s_branch", Some(target)) => Flow::Jump(target),
            ("s_call_b64", Some(target)) => Flow::Call(target),
            (_, Some(target)) => Flow::Branch(target),
            ("s_setpc_b64", _) => Flow::IndirectJump,
            ("s_swappc_b64", _) => Flow::IndirectCall,
            _ if name.starts_with("s_endpgm") => Flow::End,
            _ => Flow::Next,
        };
        let continues = !matches!(flow, Flow::Jump(_) | Flow::IndirectJump | Flow::End);
        Op {
            address,
            instruction,
            unit,
            flow,
            continues,
            reads,
            writes,
        }
    }
}
