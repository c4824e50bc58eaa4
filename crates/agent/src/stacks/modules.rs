//! The files of machine code that stacks pass through, found in the kernel's list of mappings.
//!
//! A module is read only for an address that this thread will return to, so it cannot be unloaded
//! meanwhile. It can have been replaced since it was found, which its fingerprint shows.
#![allow(unsafe_code)]

use std::ops::Range;
use std::{fs, ptr, slice};

use libc::{Elf64_Ehdr, Elf64_Phdr, PF_X, PT_GNU_EH_FRAME, PT_LOAD};
use wavetap_wire::message::{self, Body};
use wavetap_wire::stack::{FINGERPRINT_BYTES, Place, Role, fingerprint};

use super::python::Python;
use super::rule::{Kind, Rule};
use super::walk::{PAGE, is_readable};
use crate::link;
use crate::session::Session;

#[derive(Default)]
pub struct Modules {
    loaded: Vec<Module>,
    /// How many the recorder has been told of.
    count: u16,
    /// All the executable memory, at the last look.
    code: Vec<Range<u64>>,
}

struct Module {
    id: u16,
    mark: Mark,
    /// What to add to an address in its headers.
    bias: u64,
    headers: Vec<Elf64_Phdr>,
    /// Its segments that were found to be mapped and readable.
    readable: Vec<Range<u64>>,
}

/// Where a module begins, and what was there.
#[derive(Clone, Copy)]
pub struct Mark {
    base: u64,
    fingerprint: u64,
}

/// A line of `/proc/self/maps`.
struct Mapping<'a> {
    range: Range<u64>,
    access: &'a [u8],
    offset: u64,
    path: &'a [u8],
}

impl Modules {
    /// `None` if the address is a guess, and no code is known to be there.
    pub fn rule(&mut self, session: &Session, address: u64, is_guess: bool) -> Option<Rule> {
        let is_code = |code: &[Range<u64>]| code.iter().any(|range| range.contains(&address));
        if self.at(address).is_none() {
            if is_guess && !is_code(&self.code) {
                return None;
            }
            self.look(session, address);
        }
        Some(match self.at(address) {
            Some(module) => module.rule(address).unwrap_or(Rule::of(Kind::Guess)),
            None if is_code(&self.code) => Rule::of(Kind::Guess),
            None => Rule::of(Kind::Unknown),
        })
    }

    pub fn place(&self, address: u64) -> Place {
        let (module, bias) = (self.at(address)).map_or((0, 0), |module| (module.id, module.bias));
        Place {
            module,
            address: address.wrapping_sub(bias),
        }
    }

    /// Whether the module that was found at `address` is there no longer.
    pub fn was_replaced(&self, address: u64) -> bool {
        self.at(address).is_some_and(|module| !module.mark.holds())
    }

    pub fn loaded(&self) -> Vec<Mark> {
        self.loaded.iter().map(|module| module.mark).collect()
    }

    pub fn forget(&mut self) {
        self.loaded.clear();
    }

    fn at(&self, address: u64) -> Option<&Module> {
        (self.loaded.iter()).find(|module| module.code_segment(address).is_some())
    }

    fn look(&mut self, session: &Session, address: u64) {
        // The list of the first thread is empty once that thread has ended.
        let list = fs::read("/proc/thread-self/maps").unwrap_or_else(|error| {
            session.note(&format!(
                "call stacks lack native frames: the process cannot read its own mappings in /proc ({error})"
            ));
            Vec::new()
        });
        let mappings = Vec::from_iter(list.split(|&byte| byte == b'\n').filter_map(Mapping::parse));
        let code = mappings.iter().filter(|each| each.access.contains(&b'x'));
        self.code = code.map(|each| each.range.clone()).collect();
        let Some((id, (module, path))) =
            (self.count.checked_add(1)).zip(Module::find(&mappings, address))
        else {
            return;
        };
        let holds = |address: usize| module.code_segment(address as u64).is_some();
        let role = match Python::found() {
            _ if holds(is_readable as *const () as usize) => Role::Agent,
            Some(python) if holds(python.address()) => Role::Python,
            _ => Role::Other,
        };
        let body = message::Module {
            id: id.into(),
            role: role as u32,
            fingerprint: module.mark.fingerprint,
        };
        session.send(&body.encode_with(path));
        self.count = id;
        self.loaded.push(Module { id, ..module });
    }
}

impl Module {
    fn find<'a>(mappings: &[Mapping<'a>], address: u64) -> Option<(Self, &'a [u8])> {
        let index = (mappings.iter()).position(|each| each.range.contains(&address))?;
        let code = Some(&mappings[index]).filter(|code| code.access.contains(&b'x'))?;
        let in_file = address - code.range.start + code.offset;
        // Several segments of a small library may each begin at the file's start.
        let starts = (mappings[..=index].iter().rev())
            .filter(|each| !each.path.is_empty() && each.path == code.path && each.offset == 0);
        let mut module = starts
            .filter_map(|start| Self::parse(start.range.start))
            .find(|module| {
                module.code_segment(address).is_some_and(|segment| {
                    (address - module.range(segment).start).wrapping_add(segment.p_offset)
                        == in_file
                })
            })?;
        let is_mapped = |range: &Range<u64>| {
            let readable = mappings.iter().filter(|each| each.access.contains(&b'r'));
            let reached = readable.fold(range.start, |reached, each| {
                match each.range.contains(&reached) {
                    true => each.range.end,
                    false => reached,
                }
            });
            reached >= range.end
        };
        let segments = module.headers.iter().filter(|each| each.p_type == PT_LOAD);
        module.readable = Vec::from_iter(segments.map(|each| module.range(each)).filter(is_mapped));
        Some((module, code.path))
    }

    fn parse(base: u64) -> Option<Self> {
        let page = first_page(base).filter(|page| page.starts_with(b"\x7fELF\x02"))?;
        // SAFETY: the page is larger than the header, which is made of integers.
        let header: Elf64_Ehdr = unsafe { ptr::read_unaligned(page.as_ptr().cast()) };
        let table = page.get(header.e_phoff as usize..)?;
        let headers = table.chunks_exact(size_of::<Elf64_Phdr>());
        let headers = headers.take(header.e_phnum.into()).map(|bytes| {
            // SAFETY: the bytes are as many as a header has, and it is made of integers.
            unsafe { ptr::read_unaligned(bytes.as_ptr().cast::<Elf64_Phdr>()) }
        });
        let headers = Vec::from_iter(headers);
        let first = headers.iter().find(|each| each.p_type == PT_LOAD)?;
        Some(Self {
            id: 0,
            mark: Mark {
                base,
                fingerprint: fingerprint(page),
            },
            bias: base.wrapping_sub(first.p_vaddr & !(PAGE - 1)),
            headers,
            readable: Vec::new(),
        })
    }

    fn range(&self, header: &Elf64_Phdr) -> Range<u64> {
        let start = self.bias.wrapping_add(header.p_vaddr);
        start..start.saturating_add(header.p_filesz)
    }

    fn code_segment(&self, address: u64) -> Option<&Elf64_Phdr> {
        self.headers.iter().find(|each| {
            each.p_type == PT_LOAD
                && each.p_flags & PF_X != 0
                && self.range(each).contains(&address)
        })
    }

    fn rule(&self, address: u64) -> Option<Rule> {
        let memory_from = |start: u64| {
            let segment = self.readable.iter().find(|range| range.contains(&start))?;
            // SAFETY: the segment was found to be mapped, and the module is still there.
            Some(unsafe {
                slice::from_raw_parts(start as *const u8, (segment.end - start) as usize)
            })
        };
        let index = (self.headers.iter()).find(|each| each.p_type == PT_GNU_EH_FRAME)?;
        Rule::read(memory_from(self.range(index).start)?, memory_from, address)
    }
}

impl Mark {
    fn holds(&self) -> bool {
        first_page(self.base).is_some_and(|page| fingerprint(page) == self.fingerprint)
    }

    /// It reads the module under the loader's lock, so any thread may ask.
    pub fn is_gone(&self) -> bool {
        !link::any_loaded(|_, holds| holds(self.base as usize) && self.holds())
    }
}

/// For use at once: nothing keeps the page mapped.
fn first_page(base: u64) -> Option<&'static [u8; FINGERPRINT_BYTES]> {
    // SAFETY: `base` is the start of a page, which the kernel says can be read.
    is_readable(base).then(|| unsafe { &*(base as *const [u8; FINGERPRINT_BYTES]) })
}

impl<'a> Mapping<'a> {
    fn parse(line: &'a [u8]) -> Option<Self> {
        let number = |digits| u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut ends = fields.next()?.split(|&byte| byte == b'-');
        Some(Self {
            range: number(ends.next()?)?..number(ends.next()?)?,
            access: fields.next()?,
            offset: number(fields.next()?)?,
            path: fields.nth(2).unwrap_or_default().trim_ascii_start(),
        })
    }
}
