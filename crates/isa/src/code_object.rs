//! The ELF file that holds compiled kernels.

use std::ops::Range;

use object::elf;
use object::read::elf::{ElfFile64, FileHeader, ProgramHeader};
use object::{LittleEndian, Object, ObjectSymbol, SymbolKind};

use crate::descriptor::KernelDescriptor;
use crate::target::Target;

/// A linked code object. Its addresses are relative to wherever it is loaded.
#[derive(Debug)]
pub struct CodeObject<'a> {
    pub target: Target,
    /// Of the code object format: 4, 5 and 6 are current.
    pub version: u8,
    pub segments: Vec<Segment<'a>>,
    pub kernels: Vec<Kernel<'a>>,
    file: ElfFile64<'a, LittleEndian>,
}

/// The code of a kernel or of a function that kernels call.
#[derive(Clone, Debug)]
pub struct Function<'a> {
    pub name: &'a str,
    pub code: Range<u64>,
}

#[derive(Clone, Copy, Debug)]
pub struct Segment<'a> {
    pub address: u64,
    /// The size in memory. Zeros follow `bytes` up to it.
    pub size: u64,
    pub bytes: &'a [u8],
    pub writable: bool,
    pub executable: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Kernel<'a> {
    /// The mangled name, without `.kd`.
    pub name: &'a str,
    pub descriptor_address: u64,
    pub descriptor: KernelDescriptor,
}

#[derive(Debug, thiserror::Error)]
pub enum CodeObjectError {
    #[error("not a 64-bit ELF file: {0}")]
    Elf(#[from] object::Error),
    #[error("not an AMDGPU code object: its ELF machine is {machine}")]
    ForeignMachine { machine: u16 },
    #[error(
        "the code object is for an unknown GPU (number {processor:#x})\nhelp: compile for one of {}",
        Target::ALL.map(Target::name).join(", ")
    )]
    UnknownProcessor { processor: u8 },
    #[error("the code object's segment at {address:#x} lies outside the file")]
    BadSegment { address: u64 },
    #[error("the code object has more than {} segments", CodeObject::MAX_SEGMENTS)]
    TooManySegments,
    #[error("the descriptor of kernel {name:?} lies outside the code object's segments")]
    BadDescriptor { name: String },
}

impl<'a> CodeObject<'a> {
    const MAX_SEGMENTS: usize = 64;

    pub fn parse(bytes: &'a [u8]) -> Result<CodeObject<'a>, CodeObjectError> {
        let file = ElfFile64::<LittleEndian>::parse(bytes)?;
        let machine = file.elf_header().e_machine(LittleEndian);
        if machine != elf::EM_AMDGPU {
            return Err(CodeObjectError::ForeignMachine { machine: machine.0 });
        }
        let processor = file.elf_header().e_flags(LittleEndian).0 as u8;
        let target = Target::from_elf_machine(processor);
        let target = target.ok_or(CodeObjectError::UnknownProcessor { processor })?;

        let headers = file.elf_program_headers().iter();
        let loaded = headers.filter(|header| header.p_type(LittleEndian) == elf::PT_LOAD);
        let segments = loaded
            .map(|header| Segment::parse(header, bytes))
            .collect::<Result<Vec<_>, _>>()?;
        if segments.len() > Self::MAX_SEGMENTS {
            return Err(CodeObjectError::TooManySegments);
        }
        let mut code_object = CodeObject {
            target,
            version: file.elf_header().e_ident().abi_version.saturating_add(2),
            segments,
            kernels: Vec::new(),
            file,
        };

        for symbol in code_object.file.dynamic_symbols() {
            let Some(name) = symbol.name().ok().and_then(|name| name.strip_suffix(".kd")) else {
                continue;
            };
            let descriptor = code_object.bytes_at(symbol.address()).first_chunk();
            let descriptor =
                descriptor.ok_or_else(|| CodeObjectError::BadDescriptor { name: name.into() })?;
            code_object.kernels.push(Kernel {
                name,
                descriptor_address: symbol.address(),
                descriptor: KernelDescriptor::parse(descriptor),
            });
        }
        Ok(code_object)
    }

    pub fn kernel(&self, name: &str) -> Option<&Kernel<'a>> {
        self.kernels.iter().find(|kernel| kernel.name == name)
    }

    /// In order of address. One whose symbol has no size reaches to the next, or to its segment's end.
    pub fn functions(&self) -> Vec<Function<'a>> {
        let symbols = self.file.symbols().chain(self.file.dynamic_symbols());
        let symbols = symbols.filter(|symbol| symbol.kind() == SymbolKind::Text);
        let named = symbols
            .filter_map(|symbol| Some((symbol.address(), symbol.size(), symbol.name().ok()?)));
        let mut starts: Vec<_> = named.collect();
        starts.extend(
            self.kernels
                .iter()
                .map(|kernel| (kernel.entry(), 0, kernel.name)),
        );
        starts.sort_by_key(|&(address, ..)| address);
        starts.dedup_by_key(|&mut (address, ..)| address);
        let function = |(index, &(start, size, name)): (usize, &(u64, u64, &'a str))| {
            let next = starts
                .get(index + 1)
                .map_or(u64::MAX, |next| next.0 - start);
            let size = if size == 0 { next } else { size };
            Function {
                name,
                code: start..start + size.min(self.bytes_at(start).len() as u64),
            }
        };
        starts.iter().enumerate().map(function).collect()
    }

    /// The addresses that the loader writes to, in order.
    pub fn relocated_addresses(&self) -> Vec<u64> {
        let relocations = self.file.dynamic_relocations().into_iter().flatten();
        let mut addresses: Vec<_> = relocations.map(|(address, _)| address).collect();
        addresses.sort_unstable();
        addresses
    }

    /// The file's bytes from `address` to the end of its segment: none if no segment has it.
    pub fn bytes_at(&self, address: u64) -> &'a [u8] {
        let rest = |segment: &Segment<'a>| {
            let offset = usize::try_from(address.checked_sub(segment.address)?).ok()?;
            segment.bytes.get(offset..).filter(|rest| !rest.is_empty())
        };
        self.segments.iter().find_map(rest).unwrap_or_default()
    }
}

impl<'a> Segment<'a> {
    fn parse(
        header: &elf::ProgramHeader64<LittleEndian>,
        file: &'a [u8],
    ) -> Result<Self, CodeObjectError> {
        let (address, size) = (header.p_vaddr(LittleEndian), header.p_memsz(LittleEndian));
        let bytes = header.data(LittleEndian, file).ok();
        let bytes =
            bytes.filter(|bytes| bytes.len() as u64 <= size && address.checked_add(size).is_some());
        let flags = header.p_flags(LittleEndian);
        Ok(Segment {
            address,
            size,
            bytes: bytes.ok_or(CodeObjectError::BadSegment { address })?,
            writable: flags.contains(elf::PF_W),
            executable: flags.contains(elf::PF_X),
        })
    }
}

impl Kernel<'_> {
    /// The address of the first instruction.
    pub fn entry(&self) -> u64 {
        self.descriptor_address
            .wrapping_add_signed(self.descriptor.entry_offset)
    }
}
