//! What a GPU remembers about the kernels that it has run: their decoded code and their names.

use std::collections::HashMap;

use object::elf::{self, FileHeader64, ProgramHeader64};
use object::read::elf::{FileHeader, ProgramHeader, Sym};
use object::read::{ReadRef, StringTable};
use object::{LittleEndian as Le, U32};
use wavetap_sim::CodeCache;

use crate::config::Config;
use crate::memory::View;

/// Stands for the name of a kernel without a symbol, such as ROCr's own copy kernel.
const UNNAMED: &str = "(unnamed)";

/// The alignment that the loader gives a code object.
const IMAGE_ALIGNMENT: u64 = 256;

pub struct Kernels {
    code: CodeCache,
    /// By the address of the kernel's descriptor.
    symbols: HashMap<u64, String>,
    generation: u64,
}

impl Kernels {
    pub fn new(config: &Config) -> Kernels {
        let code = CodeCache::new(config.model.target).strict(config.strictness);
        Kernels {
            code: if config.counts { code.counting() } else { code },
            symbols: HashMap::new(),
            generation: 0,
        }
    }

    pub fn invalidate(&mut self) {
        self.code.invalidate();
        self.symbols.clear();
    }

    /// The cache to start a dispatch with. It is emptied if code may have been freed.
    pub fn code(&mut self, memory: &View<'_>, descriptor: u64) -> &CodeCache {
        memory.note_code(descriptor);
        if self.generation != memory.generation() {
            self.generation = memory.generation();
            self.invalidate();
        }
        &self.code
    }

    /// The kernel's mangled name, as one word of printable ASCII.
    pub fn symbol(&mut self, memory: &View<'_>, descriptor: u64) -> &str {
        self.symbols
            .entry(descriptor)
            .or_insert_with(|| find_symbol(memory, descriptor).unwrap_or_else(|| UNNAMED.into()))
    }
}

/// The loader copies a code object's segments whole. The first starts with the ELF header and holds
/// the dynamic symbols and the descriptors, so we walk back from a descriptor to the header.
fn find_symbol(memory: &View<'_>, descriptor: u64) -> Option<String> {
    let bounds = memory.bounds(descriptor)?;
    (bounds.start / IMAGE_ALIGNMENT..=descriptor / IMAGE_ALIGNMENT)
        .rev()
        .map(|index| index * IMAGE_ALIGNMENT)
        .filter(|&base| memory.read(base) == Ok(elf::ELFMAG))
        .find_map(|base| symbol_in_image(memory, base, descriptor - base))
}

fn symbol_in_image(memory: &View<'_>, base: u64, descriptor: u64) -> Option<String> {
    // The tables lie before the descriptors, except for the dynamic section.
    let mut front = vec![0; descriptor as usize];
    memory.read_bytes(base, &mut front).ok()?;
    let front = front.as_slice();
    let segments: &[ProgramHeader64<Le>] = FileHeader64::<Le>::parse(front)
        .ok()?
        .program_headers(Le, front)
        .ok()?;
    let dynamic = segments
        .iter()
        .find(|segment| segment.p_type(Le) == elf::PT_DYNAMIC)?;
    let table = |wanted: elf::DynamicTag| {
        (0..dynamic.p_memsz(Le) / 16)
            .map_while(|index| {
                memory
                    .read(
                        base.wrapping_add(dynamic.p_vaddr(Le))
                            .wrapping_add(16 * index),
                    )
                    .ok()
            })
            .find_map(|[tag, value]: [u64; 2]| (tag == wanted.0 as u64).then_some(value))
    };
    // The hash table's second word is the number of symbols.
    let count = front.read_at::<[U32<Le>; 2]>(table(elf::DT_HASH)?).ok()?[1].get(Le);
    let symbols: &[elf::Sym64<Le>] = front
        .read_slice_at(table(elf::DT_SYMTAB)?, count as usize)
        .ok()?;
    let names = StringTable::new(front, table(elf::DT_STRTAB)?, descriptor);
    let name = (symbols.iter())
        .filter(|symbol| symbol.st_value(Le) == descriptor)
        .find_map(|symbol| symbol.name(Le, names).ok()?.strip_suffix(b".kd"))?;
    Some(name.escape_ascii().to_string().replace(' ', "\\x20"))
}
