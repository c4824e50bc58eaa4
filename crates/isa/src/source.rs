//! The source line of an instruction, from a code object's DWARF.

use std::fmt;

use addr2line::Context;
use addr2line::gimli::{self, Dwarf, EndianSlice};
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection};

/// The line tables of one code object. Each is read when an address in it is first asked for.
pub struct SourceLines<'a>(Context<EndianSlice<'a, gimli::LittleEndian>>);

/// Where an instruction came from. The three differ only in inlined code.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    /// The line that the instruction was compiled from, which is often in a header.
    pub innermost: Line,
    /// The innermost line in the file of `outermost`. This is the one to show.
    pub own: Line,
    /// The line of the kernel or function into which it was inlined.
    pub outermost: Line,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Line {
    pub file: String,
    /// From 1.
    pub number: u32,
}

impl<'a> SourceLines<'a> {
    /// `None` if the code object has no line tables that can be read.
    pub fn parse(code_object: &'a [u8]) -> Option<SourceLines<'a>> {
        let file = ElfFile64::<LittleEndian>::parse(code_object).ok()?;
        file.section_by_name(".debug_line")?;
        let dwarf = Dwarf::load(|id| {
            let section = file.section_by_name(id.name());
            let bytes = section.map_or(Ok(&[][..]), |section| section.data())?;
            object::Result::Ok(EndianSlice::new(bytes, gimli::LittleEndian))
        });
        Context::from_dwarf(dwarf.ok()?).ok().map(SourceLines)
    }

    /// `address` is the code object's own: a loaded address less the load address. Code that the
    /// compiler made up has no line.
    pub fn at(&self, address: u64) -> Option<Source> {
        address.checked_add(1)?;
        let mut frames = self.0.find_frames(address).skip_all_loads().ok()?;
        let mut lines = Vec::new();
        while let Some(frame) = frames.next().ok()? {
            lines.extend(frame.location.and_then(|location| {
                let (file, number) = (location.file?.to_owned(), location.line?);
                (number != 0).then_some(Line { file, number })
            }));
        }
        let outermost = lines.last()?;
        Some(Source {
            innermost: lines[0].clone(),
            own: lines
                .iter()
                .find(|line| line.file == outermost.file)?
                .clone(),
            outermost: outermost.clone(),
        })
    }
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.number)
    }
}
