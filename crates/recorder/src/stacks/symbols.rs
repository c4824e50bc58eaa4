//! The functions and source lines of one file of machine code.
//!
//! The file is read and never mapped, since its owner could cut it short under us.

use std::cell::{Cell, OnceCell};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use addr2line::Context;
use addr2line::gimli::{Dwarf, EndianSlice, LittleEndian, SectionId};
use object::elf::{self, FileHeader64, SectionHeader64, Sym64};
use object::read::elf::{FileHeader, SectionHeader, Sym};
use object::{LittleEndian as Little, pod};
use wavetap_wire::stack::{FINGERPRINT_BYTES, fingerprint};

/// The most debugging information that one recording holds in memory.
const DEBUG_BYTES_LIMIT: u64 = 256 << 20;
const SYMBOLS_LIMIT: u64 = 4 << 20;
const NAME_LIMIT: usize = 64 << 10;
const INLINED_LIMIT: usize = 64;
/// These say where variables are.
const UNNEEDED: [SectionId; 2] = [SectionId::DebugLoc, SectionId::DebugLocLists];

type Section = SectionHeader64<Little>;

/// Holds debugging sections for as long as any file's tables are in use.
pub struct Arena {
    sections: Vec<OnceCell<Vec<u8>>>,
    used: Cell<usize>,
    bytes: Cell<u64>,
}

pub struct Symbols<'a> {
    file: File,
    /// By address. A name stays in the file, since most are never asked for.
    functions: Vec<Function>,
    names: u64,
    lines: Option<Context<EndianSlice<'a, LittleEndian>>>,
    /// Why there are no lines, though the file has debugging information.
    pub no_lines: Option<&'static str>,
}

struct Function {
    address: u64,
    size: u32,
    name: u32,
}

/// A function that an instruction is in, perhaps by inlining.
#[derive(Default)]
pub struct Source {
    pub symbol: String,
    pub file: String,
    pub line: u32,
}

impl Arena {
    pub fn new() -> Self {
        Self {
            sections: vec![OnceCell::new(); 4096],
            used: Cell::new(0),
            bytes: Cell::new(0),
        }
    }

    fn keep(&self, bytes: Vec<u8>) -> Option<&[u8]> {
        let place = self.sections.get(self.used.replace(self.used.get() + 1))?;
        self.bytes.set(self.bytes.get() + bytes.len() as u64);
        Some(place.get_or_init(|| bytes))
    }
}

/// Fails unless the file is the one that the process has loaded.
pub fn check(file: &File, expected: u64) -> io::Result<()> {
    let mut start = Vec::new();
    file.take(FINGERPRINT_BYTES as u64)
        .read_to_end(&mut start)?;
    start.resize(FINGERPRINT_BYTES, 0);
    match start.first_chunk().map(fingerprint) {
        Some(found) if found == expected => Ok(()),
        _ => Err(io::Error::other("it has changed since it was loaded")),
    }
}

impl<'a> Symbols<'a> {
    /// With no arena, it reads no lines.
    pub fn read(file: File, arena: Option<&'a Arena>) -> io::Result<Self> {
        let malformed = || io::Error::other("its sections are malformed");
        let header = read(&file, 0..size_of::<FileHeader64<Little>>() as u64)?;
        let header = FileHeader64::<Little>::parse(&*header).map_err(|_| malformed())?;
        let start = header.e_shoff(Little);
        let size = u64::from(header.e_shnum(Little)) * size_of::<Section>() as u64;
        let table = read(&file, start..start.saturating_add(size))?;
        let sections: &[Section] = pod::slice_from_all_bytes(&table).map_err(|()| malformed())?;

        let of_type = |wanted| (sections.iter()).find(|each| each.sh_type(Little) == wanted);
        let table = of_type(elf::SHT_SYMTAB).or_else(|| of_type(elf::SHT_DYNSYM));
        let names = table.and_then(|table| sections.get(table.sh_link(Little) as usize));
        let mut symbols = Self {
            functions: table.map_or(Ok(Vec::new()), |table| functions(&file, table))?,
            names: names.map_or(0, |names| names.sh_offset(Little)),
            file,
            lines: None,
            no_lines: None,
        };
        let titles = header.shstrndx(Little, &[][..]).ok();
        if let Some((arena, titles)) = arena.zip(titles.and_then(|at| sections.get(at as usize))) {
            symbols.no_lines =
                (symbols.read_lines(arena, sections, titles.sh_offset(Little))).err();
        }
        Ok(symbols)
    }

    fn read_lines(
        &mut self,
        arena: &'a Arena,
        sections: &[Section],
        titles: u64,
    ) -> Result<(), &'static str> {
        let titled = sections.iter().map(|section| {
            let title = self.text(titles.saturating_add(section.sh_name(Little).into()), 32);
            (title, section)
        });
        let is_needed = |title: &str| {
            title.starts_with(".debug_") && !UNNEEDED.iter().any(|id| id.name() == title)
        };
        let debug = Vec::from_iter(titled.filter(|(title, _)| is_needed(title)));
        if debug.is_empty() {
            return Ok(());
        }
        let sizes = debug.iter().map(|(_, section)| section.sh_size(Little));
        if sizes.fold(arena.bytes.get(), u64::saturating_add) > DEBUG_BYTES_LIMIT {
            return Err("its debugging information would take wavetap past its limit of 256 MiB");
        }
        let is_compressed =
            |section: &Section| !matches!(section.compression(Little, &[][..]), Ok(None));
        if debug.iter().any(|(_, section)| is_compressed(section)) {
            return Err("its debugging information is compressed");
        }
        const UNREADABLE: &str = "its debugging information cannot be read";
        let dwarf = Dwarf::load(|id| {
            let bytes = match debug.iter().find(|(title, _)| title == id.name()) {
                Some((_, section)) => (read(&self.file, range(section)).ok())
                    .and_then(|bytes| arena.keep(bytes))
                    .ok_or(UNREADABLE)?,
                None => &[],
            };
            Ok::<_, &str>(EndianSlice::new(bytes, LittleEndian))
        });
        self.lines = Some(Context::from_dwarf(dwarf?).map_err(|_| UNREADABLE)?);
        Ok(())
    }

    /// From the innermost. There is always one, whose symbol may be empty.
    pub fn at(&self, address: u64) -> Vec<Source> {
        let mut sources = self.sources(address).unwrap_or_default();
        if sources.is_empty() {
            sources.push(Source::default());
        }
        let after = (self.functions).partition_point(|function| function.address <= address);
        let function = (self.functions[..after].last())
            .filter(|function| address - function.address < function.size.into());
        if let Some((function, outermost)) = function.zip(sources.last_mut()) {
            let name = self.text(self.names.saturating_add(function.name.into()), NAME_LIMIT);
            // A compiler marks the parts and copies of a function, as in `f.cold` and `f.isra.0`.
            let plain = name.split('.').next().filter(|_| name.starts_with("_Z"));
            outermost.symbol = plain.or(name.strip_suffix(".cold")).unwrap_or(&name).into();
        }
        sources
    }

    fn sources(&self, address: u64) -> Option<Vec<Source>> {
        let cut = |text: &str| text[..text.floor_char_boundary(NAME_LIMIT)].to_owned();
        let frames = self.lines.as_ref()?.find_frames(address);
        let (mut frames, mut sources) = (frames.skip_all_loads().ok()?, Vec::new());
        while let Some(frame) = (frames.next().ok()?).filter(|_| sources.len() < INLINED_LIMIT) {
            let name = (frame.function.as_ref()).and_then(|function| function.raw_name().ok());
            let location = frame.location.as_ref();
            sources.push(Source {
                symbol: cut(&name.unwrap_or_default()),
                file: cut(location.and_then(|at| at.file).unwrap_or_default()),
                line: location.and_then(|at| at.line).unwrap_or(0),
            });
        }
        Some(sources)
    }

    /// The C string at an offset in the file, cut to about `limit` bytes.
    fn text(&self, offset: u64, limit: usize) -> String {
        let (mut text, mut block) = (Vec::new(), [0; 256]);
        while text.len() < limit {
            let at = offset.saturating_add(text.len() as u64);
            let count = self.file.read_at(&mut block, at).unwrap_or(0);
            let length = block[..count].iter().take_while(|&&byte| byte != 0).count();
            text.extend(&block[..length]);
            if length < block.len() {
                break;
            }
        }
        String::from_utf8_lossy(&text).into_owned()
    }
}

fn functions(file: &File, table: &Section) -> io::Result<Vec<Function>> {
    const SYMBOL: u64 = size_of::<Sym64<Little>>() as u64;
    const BLOCK: u64 = 4096 * SYMBOL;
    let Range { start, end } = range(table);
    if end - start > SYMBOLS_LIMIT * SYMBOL {
        return Err(io::Error::other("it has over four million symbols"));
    }
    let mut functions = Vec::new();
    for at in (start..end).step_by(BLOCK as usize) {
        let block = read(file, at..end.min(at.saturating_add(BLOCK)))?;
        let symbols: &[Sym64<Little>] = pod::slice_from_all_bytes(&block).unwrap_or_default();
        let defined = symbols
            .iter()
            .filter(|symbol| symbol.st_type() == elf::STT_FUNC && symbol.st_size(Little) > 0);
        functions.extend(defined.map(|symbol| Function {
            address: symbol.st_value(Little),
            size: symbol.st_size(Little) as u32,
            name: symbol.st_name(Little),
        }));
    }
    functions.sort_by_key(|function| function.address);
    Ok(functions)
}

fn range(section: &Section) -> Range<u64> {
    let start = section.sh_offset(Little);
    start..start.saturating_add(section.sh_size(Little))
}

/// It takes no more memory than the file has bytes.
fn read(mut file: &File, range: Range<u64>) -> io::Result<Vec<u8>> {
    if range.end > file.metadata()?.len() {
        return Err(io::Error::other("it is cut short"));
    }
    let mut bytes = vec![0; (range.end - range.start) as usize];
    file.seek(SeekFrom::Start(range.start))?;
    file.read_exact(&mut bytes)?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use wavetap_wire::stack::mix;

    use super::*;

    #[test]
    fn a_damaged_file_gives_an_error_or_other_names() {
        let program = "crates/cli/tests/programs/stacks_plugin.c";
        let whole = std::fs::read(wavetap_devkit::c_library(program, &["-DNAME=wanted"])).unwrap();
        let found = |bytes: &[u8]| {
            let (mut file, arena) = (tempfile::tempfile().unwrap(), Arena::new());
            file.write_all(bytes).unwrap();
            let symbols = Symbols::read(file, Some(&arena)).ok()?;
            let starts = symbols.functions.iter().map(|function| function.address);
            let sources = starts.flat_map(|address| symbols.at(address));
            let found = sources.filter(|at| at.symbol == "wanted" && at.file.ends_with(program));
            Some(found.count())
        };
        assert_eq!(found(&whole), Some(1));
        assert_eq!(found(&whole[..whole.len() - 1]), None);
        let mut seed = 1;
        for _ in 0..300 {
            let mut bytes = whole.clone();
            for _ in 0..8 {
                seed = mix(seed, 0);
                // The tables are at the end.
                bytes[whole.len() - 1 - seed as usize % 6000] = (seed >> 32) as u8;
            }
            found(&bytes);
        }
    }
}
