//! The ELF file that holds compiled kernels.

use object::elf;
use object::read::elf::{ElfFile64, FileHeader, ProgramHeader};
use object::{LittleEndian, Object, ObjectSymbol};

use crate::descriptor::KernelDescriptor;
use crate::target::Target;

/// A linked code object. Its addresses are relative to wherever it is loaded.
#[derive(Debug)]
pub struct CodeObject<'a> {
    pub target: Target,
    pub segments: Vec<Segment<'a>>,
    pub kernels: Vec<Kernel<'a>>,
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
    #[error("the descriptor of kernel {name:?} lies outside the code object's segments")]
    BadDescriptor { name: String },
}

impl<'a> CodeObject<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<CodeObject<'a>, CodeObjectError> {
        let file = ElfFile64::<LittleEndian>::parse(bytes)?;
        let machine = file.elf_header().e_machine(LittleEndian);
        if machine != elf::EM_AMDGPU {
            return Err(CodeObjectError::ForeignMachine { machine: machine.0 });
        }
        let processor = file.elf_header().e_flags(LittleEndian).0 as u8;
        let target = Target::ALL
            .into_iter()
            .find(|target| target.elf_machine() == processor);
        let target = target.ok_or(CodeObjectError::UnknownProcessor { processor })?;

        let headers = file.elf_program_headers().iter();
        let loaded = headers.filter(|header| header.p_type(LittleEndian) == elf::PT_LOAD);
        let segments = loaded
            .map(|header| Segment::parse(header, bytes))
            .collect::<Result<_, _>>()?;
        let mut code_object = CodeObject {
            target,
            segments,
            kernels: Vec::new(),
        };

        for symbol in file.dynamic_symbols() {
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
