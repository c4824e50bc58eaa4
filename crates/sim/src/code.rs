//! Decodes kernels by following their control flow, and keeps the result.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use wavetap_isa::{DecodeError, Instruction, KernelDescriptor, Target};

use crate::fault::{Access, FaultKind};
use crate::group::Group;
use crate::memory::AddressSpace;
use crate::op::{Condition, Op};
use crate::simd::Simd;
use crate::wave::{Allocation, Source, pseudo};

/// Zeros are valid instructions, so a stray jump could otherwise decode a whole buffer.
const MAX_OPS_PER_UNIT: usize = 1 << 15;

/// What the dispatches of one GPU share: decoded kernels, and the storage of finished waves.
pub struct CodeCache {
    target: Target,
    pub(crate) simd: Simd,
    /// By the address of the descriptor.
    kernels: Mutex<HashMap<u64, Arc<Kernel>>>,
    pub(crate) spare_groups: Arc<Mutex<Vec<Group>>>,
}

impl CodeCache {
    pub fn new(target: Target) -> CodeCache {
        CodeCache::with_simd(target, Simd::best())
    }

    pub fn with_simd(target: Target, simd: Simd) -> CodeCache {
        CodeCache {
            target,
            simd,
            kernels: Mutex::default(),
            spare_groups: Arc::default(),
        }
    }

    /// Forgets all decoded code. Dispatches in flight keep what they have.
    pub fn invalidate(&self) {
        lock(&self.kernels).clear();
    }

    pub(crate) fn code(&self, address: u64, descriptor: KernelDescriptor) -> Code {
        let mut kernels = lock(&self.kernels);
        let known = kernels
            .get(&address)
            .filter(|kernel| kernel.descriptor == descriptor)
            .cloned();
        let kernel = known.unwrap_or_else(|| {
            let kernel = Arc::new(Kernel {
                target: self.target,
                descriptor,
                entries: Mutex::default(),
            });
            kernels.insert(address, kernel.clone());
            kernel
        });
        Code {
            kernel,
            units: Vec::new(),
            visited: BTreeMap::new(),
        }
    }
}

/// Nothing here is left half changed by a panic, so a poisoned lock is as good as any.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A function that two kernels call is decoded for each, since their registers differ.
struct Kernel {
    target: Target,
    descriptor: KernelDescriptor,
    /// The addresses that a jump may reach, with the unit and the index of the op there.
    entries: Mutex<HashMap<u64, (Arc<Unit>, usize)>>,
}

/// The code that direct branches reach from one address: in effect, one function.
#[derive(Default)]
pub struct Unit {
    pub ops: Vec<Op>,
    /// For each op, its address and the instruction, if one could be decoded.
    pub origins: Vec<(u64, Option<Instruction>)>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Position {
    pub unit: usize,
    pub index: usize,
}

/// One dispatch's view of its kernel. Once it has been somewhere, it gets there without a lock.
pub struct Code {
    kernel: Arc<Kernel>,
    pub units: Vec<Arc<Unit>>,
    visited: BTreeMap<u64, Position>,
}

impl Code {
    pub fn locate(&mut self, address: u64, memory: &mut AddressSpace) -> Position {
        *self.visited.entry(address).or_insert_with(|| {
            let (unit, index) = self.kernel.entry(address, memory);
            let known = self
                .units
                .iter()
                .position(|known| Arc::ptr_eq(known, &unit));
            let unit = known.unwrap_or_else(|| {
                self.units.push(unit);
                self.units.len() - 1
            });
            Position { unit, index }
        })
    }
}

impl Kernel {
    fn entry(&self, address: u64, memory: &mut AddressSpace) -> (Arc<Unit>, usize) {
        let mut entries = lock(&self.entries);
        if let Some(entry) = entries.get(&address) {
            return entry.clone();
        }
        let unit = Arc::new(self.decode(address, memory));
        for (index, op) in unit.ops.iter().enumerate() {
            if let (Op::Jump { next, .. }, true) = (op, op.continues()) {
                entries.insert(*next, (unit.clone(), index + 1));
            }
        }
        entries.insert(address, (unit.clone(), 0));
        (unit, 0)
    }

    /// Lays out straight runs of code one after another, so that falling through is the next op.
    fn decode(&self, start: u64, memory: &mut AddressSpace) -> Unit {
        let mut unit = Unit::default();
        let mut indices = HashMap::new();
        let mut pending = vec![start];
        while let Some(mut address) = pending.pop() {
            if indices.contains_key(&address) {
                continue;
            }
            loop {
                let (op, instruction) = if indices.contains_key(&address) {
                    (
                        Op::Branch {
                            condition: Condition::Always,
                            target: address,
                        },
                        None,
                    )
                } else if unit.ops.len() >= MAX_OPS_PER_UNIT {
                    (
                        Op::Jump {
                            target: Source::Constant(address),
                            link: pseudo::DISCARD,
                            next: 0,
                        },
                        None,
                    )
                } else {
                    self.decode_one(address, memory)
                };
                if let Op::Branch { target, .. } = op {
                    pending.push(target);
                }
                let continues = op.continues();
                indices.entry(address).or_insert(unit.ops.len());
                unit.ops.push(op);
                unit.origins.push((address, instruction));
                match instruction {
                    Some(instruction) if continues => {
                        address = address.wrapping_add(instruction.size() as u64)
                    }
                    _ => break,
                }
            }
        }
        for op in &mut unit.ops {
            if let Op::Branch { target, .. } = op {
                *target = indices[target] as u64;
            }
        }
        unit
    }

    fn decode_one(&self, address: u64, memory: &mut AddressSpace) -> (Op, Option<Instruction>) {
        match self.fetch(address, memory) {
            Ok(instruction) => {
                let op = Op::lower(&instruction, address, Allocation::of(&self.descriptor));
                (op.unwrap_or_else(Op::Fault), Some(instruction))
            }
            Err(fault) => (Op::Fault(fault), None),
        }
    }

    fn fetch(&self, address: u64, memory: &mut AddressSpace) -> Result<Instruction, FaultKind> {
        let mut bytes = Vec::with_capacity(Instruction::MAX_SIZE);
        loop {
            match Instruction::decode(&bytes, self.target) {
                Ok(instruction) => return Ok(instruction),
                Err(DecodeError::Invalid { .. }) => return Err(FaultKind::IllegalInstruction),
                Err(DecodeError::Truncated) => {
                    let mut word = [0];
                    memory.read(
                        address.wrapping_add(bytes.len() as u64),
                        &mut word,
                        Access::Execute,
                    )?;
                    bytes.extend(word[0].to_le_bytes());
                }
            }
        }
    }
}
