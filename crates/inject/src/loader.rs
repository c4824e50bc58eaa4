//! The dynamic loader's own list of objects.
//!
//! The maps file is no substitute: a program may map a library a second time, and a path there may
//! be deleted, replaced or in another mount namespace.

use zerocopy::{FromBytes, IntoBytes};

use crate::deadline::Deadline;
use crate::elf::{DT_DEBUG, Object, Segment};
use crate::error::{Failure, Hazard, Result};
use crate::procfs::{Memory, PAGE};

const MAX_OBJECTS: usize = 16_384;
const MAX_NAMESPACES: usize = 16;

/// `struct r_debug`. From version 2, the address of the next namespace's follows it.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Rendezvous {
    version: [u32; 2],
    first: u64,
    breakpoint: u64,
    state: [u32; 2],
    loader_bias: u64,
}

/// The public start of `struct link_map`.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Link {
    bias: u64,
    name: u64,
    dynamic: u64,
    next: u64,
    previous: u64,
}

pub struct Library<'m> {
    /// Empty for the program itself.
    pub name: Vec<u8>,
    pub object: Object<'m>,
    /// False in a namespace made by `dlmopen`.
    pub in_main_namespace: bool,
    pub is_loader: bool,
}

/// Reads the list, in load order. [`Failure::LoaderBusy`] means that a later try may succeed.
pub fn libraries<'m>(
    memory: &'m Memory,
    auxv: &[u8],
    deadline: &Deadline,
) -> Result<Vec<Library<'m>>> {
    let mut address = find_rendezvous(memory, auxv)?;
    let mut list = Vec::new();
    for namespace in 0..MAX_NAMESPACES {
        address = walk(memory, address, namespace == 0, deadline, &mut list)
            .ok_or(Failure::LoaderBusy)?;
        if address == 0 {
            break;
        }
    }
    Ok(list)
}

fn find_rendezvous(memory: &Memory, auxv: &[u8]) -> Result<u64> {
    let pairs = auxv.chunks(16);
    let pairs = pairs.filter_map(|pair| <[u64; 2]>::read_from_bytes(pair).ok());
    let pairs: Vec<_> = pairs.collect();
    // With 32-bit words, a value lands in the upper half of a key.
    if pairs.iter().any(|[key, _]| key >> 32 != 0) {
        return Err(Hazard::Not64Bit.into());
    }
    let value = |key| {
        let pair = pairs.iter().find(|pair| pair[0] == key);
        pair.map(|pair| pair[1]).ok_or(Failure::LoaderBusy)
    };
    let headers = value(libc::AT_PHDR)?;
    let segments =
        Segment::table(memory, headers, value(libc::AT_PHNUM)?).ok_or(Failure::LoaderBusy)?;
    let segment = |kind| segments.iter().find(|segment| segment.kind == kind);
    let dynamic = segment(libc::PT_DYNAMIC).ok_or(Hazard::Static)?;
    let bias = match (segment(libc::PT_PHDR), segment(libc::PT_LOAD)) {
        (Some(own), _) => headers.wrapping_sub(own.address),
        (None, Some(first)) => (headers & !(PAGE - 1)).wrapping_sub(first.address),
        (None, None) => return Err(Hazard::Static.into()),
    };
    let program =
        Object::read(memory, bias, dynamic.range(bias).start).ok_or(Failure::LoaderBusy)?;

    if segment(libc::PT_INTERP).is_none() {
        // Either the loader was run as a command, or the program is static.
        if is_musl(&program) {
            return Err(Hazard::Musl.into());
        }
        return Ok(program.symbol(b"_r_debug").ok_or(Hazard::Static)?);
    }
    let filled_in = program.value(DT_DEBUG).filter(|&address| address != 0);
    let exported = || loader_object(memory, value(libc::AT_BASE).ok()?)?.symbol(b"_r_debug");
    Ok(filled_in.or_else(exported).ok_or(Failure::LoaderBusy)?)
}

/// The loader, for a program that was linked without a writable `DT_DEBUG`.
fn loader_object(memory: &Memory, base: u64) -> Option<Object<'_>> {
    let segments = Segment::after_header(memory, base)?;
    let dynamic = segments.iter().find(|it| it.kind == libc::PT_DYNAMIC)?;
    Object::read(memory, base, dynamic.range(base).start)
}

pub fn is_musl(object: &Object) -> bool {
    object.symbol(b"_dl_debug_addr").is_some()
}

/// Appends one namespace's objects, and returns the address of the next namespace or zero.
fn walk<'m>(
    memory: &'m Memory,
    address: u64,
    in_main_namespace: bool,
    deadline: &Deadline,
    list: &mut Vec<Library<'m>>,
) -> Option<u64> {
    let settled = || {
        memory
            .read(address)
            .filter(|it: &Rendezvous| it.state[0] == 0)
    };
    let rendezvous = settled()?;
    let (mut previous, mut next) = (0, rendezvous.first);
    while next != 0 {
        let link: Link = memory.read(next)?;
        if link.previous != previous || list.len() == MAX_OBJECTS || deadline.expired() {
            return None;
        }
        // In other namespaces the loader's entry is a placeholder with no dynamic section. In the
        // main one, such an entry has just been freed.
        if link.dynamic == 0 && in_main_namespace {
            return None;
        }
        if link.dynamic != 0 {
            list.push(Library {
                name: memory.string(link.name)?,
                object: Object::read(memory, link.bias, link.dynamic)?,
                in_main_namespace,
                is_loader: link.bias == rendezvous.loader_bias,
            });
        }
        (previous, next) = (next, link.next);
    }
    settled()?;
    match rendezvous.version[0] {
        0 => None,
        1 => Some(0),
        _ => memory.read(address.checked_add(size_of::<Rendezvous>() as u64)?),
    }
}
