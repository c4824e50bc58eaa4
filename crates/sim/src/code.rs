//! Decodes kernels by following their control flow, and keeps the result.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use wavetap_isa::{DecodeError, Instruction, KernelDescriptor, Target, ToolSpan, TwinRecord};

use crate::fault::{Access, FaultKind};
use crate::group::Group;
use crate::memory::AddressSpace;
use crate::op::{Condition, Op};
use crate::simd::Simd;
use crate::strict::{Check, Place, Strictness};
use crate::wave::{Allocation, Source, pseudo};

/// Zeros are valid instructions, so a stray jump could otherwise decode a whole buffer.
const MAX_OPS_PER_UNIT: usize = 1 << 15;

/// What the dispatches of one GPU share: decoded kernels, and the storage of finished waves.
pub struct CodeCache {
    target: Target,
    pub(crate) settings: Settings,
    /// By the address of the descriptor.
    kernels: Mutex<HashMap<u64, Arc<Kernel>>>,
    pub(crate) spare_groups: Arc<Mutex<Vec<Group>>>,
}

/// How kernels are run.
#[derive(Clone, Copy)]
pub struct Settings {
    pub simd: Simd,
    pub strictness: Strictness,
    pub counts: bool,
}

impl CodeCache {
    pub fn new(target: Target) -> CodeCache {
        CodeCache::with_simd(target, Simd::best())
    }

    pub fn with_simd(target: Target, simd: Simd) -> CodeCache {
        CodeCache {
            target,
            settings: Settings {
                simd,
                strictness: Strictness::Off,
                counts: false,
            },
            kernels: Mutex::default(),
            spare_groups: Arc::default(),
        }
    }

    pub fn strict(mut self, strictness: Strictness) -> CodeCache {
        self.settings.strictness = strictness;
        self
    }

    /// Has strict mode count each instruction's runs, for [`Dispatch::counts`](crate::Dispatch::counts).
    pub fn counting(mut self) -> CodeCache {
        self.settings.counts = true;
        self
    }

    /// Forgets all decoded code. Dispatches in flight keep what they have.
    pub fn invalidate(&self) {
        lock(&self.kernels).clear();
    }

    /// The kernel whose descriptor is at `address`.
    pub(crate) fn kernel(
        &self,
        address: u64,
        memory: &mut AddressSpace,
    ) -> Result<Arc<Kernel>, FaultKind> {
        let descriptor = read_descriptor(address, memory)?;
        let mut kernels = lock(&self.kernels);
        if let Some(known) = kernels.get(&address)
            && known.descriptor == descriptor
        {
            return Ok(known.clone());
        }
        let kernel = Arc::new(Kernel {
            target: self.target,
            address,
            descriptor,
            twin: read_twin_record(address.wrapping_add(KernelDescriptor::SIZE as u64), memory),
            entries: Mutex::default(),
            ends: (self.settings.strictness != Strictness::Off).then(Mutex::default),
        });
        kernels.insert(address, kernel.clone());
        Ok(kernel)
    }
}

pub fn read_descriptor(
    address: u64,
    memory: &mut AddressSpace,
) -> Result<KernelDescriptor, FaultKind> {
    let mut dwords = [0; KernelDescriptor::SIZE / 4];
    memory.read(address, &mut dwords, Access::Read)?;
    let descriptor = KernelDescriptor::parse(&std::array::from_fn(|byte| {
        dwords[byte / 4].to_le_bytes()[byte % 4]
    }));
    if descriptor.entry_offset == 0 {
        let reason = format!("there is no kernel descriptor at {address:#x}");
        return Err(FaultKind::Launch { reason });
    }
    Ok(descriptor)
}

fn read_twin_record(address: u64, memory: &mut AddressSpace) -> Option<TwinRecord> {
    let mut header = [0; TwinRecord::HEADER_WORDS];
    memory.read(address, &mut header, Access::Read).ok()?;
    let mut words = vec![0; TwinRecord::words_after(header)?];
    let rest = address + size_of_val(&header) as u64;
    memory.read(rest, &mut words, Access::Read).ok()?;
    TwinRecord::from_words(&words)
}

/// Nothing here is left half changed by a panic, so a poisoned lock is as good as any.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A function that two kernels call is decoded for each, since their registers differ.
pub struct Kernel {
    pub target: Target,
    /// The address of the descriptor.
    address: u64,
    pub descriptor: KernelDescriptor,
    /// Present if this is a rewritten copy of another kernel.
    pub twin: Option<TwinRecord>,
    /// In strict mode, where each decoded instruction of several dwords starts and ends.
    ends: Option<Mutex<BTreeMap<u64, u64>>>,
    /// The addresses that a jump may reach, with the unit and the index of the op there.
    entries: Mutex<HashMap<u64, (Arc<Unit>, usize)>>,
}

/// The code that direct branches reach from one address: in effect, one function.
#[derive(Default)]
pub struct Unit {
    pub ops: Vec<Op>,
    /// For each op, its address and the instruction, if one could be decoded.
    pub origins: Vec<(u64, Option<Instruction>)>,
    /// In strict mode, for each op that has run.
    checks: Vec<OnceLock<Option<Box<Check>>>>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Position {
    pub unit: usize,
    pub index: usize,
}

/// One worker's view of its kernel. Once it has been somewhere, it gets there without a lock.
pub struct Code {
    kernel: Arc<Kernel>,
    pub units: Vec<Arc<Unit>>,
    visited: BTreeMap<u64, Position>,
}

impl Code {
    pub fn new(kernel: Arc<Kernel>) -> Code {
        Code {
            kernel,
            units: Vec::new(),
            visited: BTreeMap::new(),
        }
    }

    /// `None` for an op that stands for no instruction.
    #[inline(always)]
    pub fn check(&self, Position { unit, index }: Position) -> Option<&Check> {
        let unit = &*self.units[unit];
        let make = || {
            let (address, instruction) = unit.origins[index];
            Some(Box::new(Check::new(instruction?, address, &self.kernel)))
        };
        unit.checks.get(index)?.get_or_init(make).as_deref()
    }

    pub fn place(&self, Position { unit, index }: Position) -> Place {
        let (pc, instruction) = self.units[unit].origins[index];
        Place {
            pc,
            disassembly: instruction.map_or(String::new(), |instruction| instruction.to_string()),
            in_tool: self.kernel.span_at(pc).is_some(),
            source: None,
        }
    }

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
    /// The run of a tool's code that holds `address`.
    pub fn span_at(&self, address: u64) -> Option<&ToolSpan> {
        self.twin
            .as_ref()?
            .span_at(address.wrapping_sub(self.address) as i64)
    }

    /// The start of a decoded instruction that has `address` inside it.
    pub fn instruction_around(&self, address: u64) -> Option<u64> {
        let ends = lock(self.ends.as_ref()?);
        let (&start, &end) = ends.range(..address).next_back()?;
        (address < end).then_some(start)
    }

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
        if let Some(ends) = &self.ends {
            unit.checks.resize_with(unit.ops.len(), OnceLock::new);
            lock(ends).extend(unit.origins.iter().filter_map(|&(address, instruction)| {
                let size = instruction?.size() as u64;
                (size > 4).then_some((address, address.wrapping_add(size)))
            }));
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
