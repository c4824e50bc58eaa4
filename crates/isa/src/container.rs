//! The files that carry code objects: programs and libraries, and offload bundles, plain or compressed.

use std::borrow::Cow;
use std::io::Read;

use object::read::elf::{ElfFile64, FileHeader};
use object::{LittleEndian, Object, ObjectSection, elf};

use crate::target::Target;

const ELF: &[u8] = b"\x7fELF";
const PLAIN: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";
const COMPRESSED: &[u8] = b"CCOB";

/// The bundles of a file. Each is unpacked only when its code objects are asked for.
#[derive(Debug)]
pub struct Container<'a> {
    parts: Vec<Part<'a>>,
}

/// A code object for any processor, one that this crate knows or not.
#[derive(Clone, Debug)]
pub struct Embedded<'a> {
    /// The processor and its features, such as `gfx90a:xnack-`.
    pub id: String,
    pub bytes: Cow<'a, [u8]>,
}

#[derive(Debug, thiserror::Error)]
pub enum ContainerError {
    #[error(
        "it is neither an ELF file nor an offload bundle\n\
         help: name a HIP program, a library or a code object"
    )]
    UnknownFormat,
    #[error("it is not a whole 64-bit ELF file: {0}")]
    Elf(#[from] object::Error),
    #[error(
        "it holds no GPU code: there is no .hip_fatbin section\n\
         help: the kernels may be in a library that it loads, or be compiled while it runs"
    )]
    NoGpuCode,
    #[error("an offload bundle in it is damaged: {0}")]
    Damaged(&'static str),
    #[error(
        "a compressed bundle in it has version {version} and method {method}, which is unknown"
    )]
    UnknownCompression { version: u64, method: u64 },
    #[error(
        "a compressed bundle in it unpacks to {bytes} bytes, and the limit is {}",
        Container::MAX_UNPACKED_BYTES
    )]
    TooLarge { bytes: u64 },
}

#[derive(Debug)]
enum Part<'a> {
    Ready(Vec<Embedded<'a>>),
    Compressed {
        zstd: bool,
        raw_bytes: u64,
        stream: &'a [u8],
    },
}

type Result<T> = std::result::Result<T, ContainerError>;

impl<'a> Container<'a> {
    /// Of one compressed bundle.
    pub const MAX_UNPACKED_BYTES: u64 = 2 << 30;
    /// Of one bundle.
    pub const MAX_ENTRIES: u64 = 256;
    const MAX_ID_BYTES: u64 = 256;

    /// Whether a file that starts with these bytes, at least 24 of them, can be a container.
    pub fn recognizes(start: &[u8]) -> bool {
        [ELF, PLAIN, COMPRESSED]
            .iter()
            .any(|magic| start.starts_with(magic))
    }

    /// Reads a host program or library, a file of bundles, or a bare code object.
    pub fn parse(bytes: &'a [u8]) -> Result<Container<'a>> {
        if !Self::recognizes(bytes) {
            return Err(ContainerError::UnknownFormat);
        }
        let mut rest = bytes;
        if bytes.starts_with(ELF) {
            let file = ElfFile64::<LittleEndian>::parse(bytes)?;
            if file.elf_header().e_machine(LittleEndian) == elf::EM_AMDGPU {
                let id = target_id(file.elf_header().e_flags(LittleEndian).0);
                let bytes = bytes.into();
                return Ok(Container {
                    parts: vec![Part::Ready(vec![Embedded { id, bytes }])],
                });
            }
            let section = file.section_by_name(".hip_fatbin");
            rest = section.ok_or(ContainerError::NoGpuCode)?.data()?;
        }
        // There is one bundle for each translation unit, with zeros between them.
        let mut parts = Vec::new();
        while let Some(start) = rest.iter().position(|byte| *byte != 0) {
            let (part, size) = match &rest[start..] {
                bundle if bundle.starts_with(COMPRESSED) => compressed(bundle)?,
                bundle => plain(bundle).map(|(entries, size)| (Part::Ready(entries), size))?,
            };
            parts.push(part);
            rest = &rest[start + size..];
        }
        match parts.is_empty() {
            true => Err(ContainerError::NoGpuCode),
            false => Ok(Container { parts }),
        }
    }

    /// In the order of the file. One bundle at a time is held unpacked.
    pub fn code_objects(self) -> impl Iterator<Item = Result<Embedded<'a>>> {
        self.parts.into_iter().flat_map(|part| match part.unpack() {
            Ok(entries) => entries.into_iter().map(Ok).collect(),
            Err(error) => vec![Err(error)],
        })
    }
}

impl Embedded<'_> {
    /// `None` for a processor that this crate does not know.
    pub fn target(&self) -> Option<Target> {
        self.id.split(':').next()?.parse().ok()
    }

    /// Whether `id` names this processor, with no feature that this code object contradicts.
    pub fn matches(&self, id: &str) -> bool {
        let (mut ours, mut wanted) = (self.id.split(':'), id.split(':'));
        let opposite = |a: &str, b: &str| {
            a != b && a.trim_end_matches(['+', '-']) == b.trim_end_matches(['+', '-'])
        };
        ours.next() == wanted.next() && !wanted.any(|a| ours.clone().any(|b| opposite(a, b)))
    }
}

/// Plain offload bundles that hold these, in order. An id that comes again starts another bundle.
pub fn bundle(mut objects: &[Embedded]) -> Vec<u8> {
    const ALIGNMENT: usize = 4096;
    let mut file = Vec::new();
    while !objects.is_empty() {
        let is_new = |index: &usize| {
            objects[..*index]
                .iter()
                .all(|other| other.id != objects[*index].id)
        };
        let count = (0..objects.len().min(Container::MAX_ENTRIES as usize))
            .take_while(is_new)
            .count();
        let entries = objects.split_off(..count).unwrap_or_default();
        let names = Vec::from_iter(
            entries
                .iter()
                .map(|entry| format!("hipv4-amdgcn-amd-amdhsa--{}", entry.id)),
        );
        let header = PLAIN.len() + 8 + names.iter().map(|name| 24 + name.len()).sum::<usize>();
        let mut offset = header.next_multiple_of(ALIGNMENT);
        file.extend(PLAIN);
        file.extend((count as u64).to_le_bytes());
        for (entry, name) in entries.iter().zip(names) {
            let numbers = [offset, entry.bytes.len(), name.len()];
            file.extend(
                numbers
                    .into_iter()
                    .flat_map(|number| (number as u64).to_le_bytes()),
            );
            file.extend(name.bytes());
            offset += entry.bytes.len().next_multiple_of(ALIGNMENT);
        }
        for bytes in entries
            .iter()
            .map(|entry| &entry.bytes[..])
            .chain([&[][..]])
        {
            file.resize(file.len().next_multiple_of(ALIGNMENT), 0);
            file.extend(bytes);
        }
    }
    file
}

impl<'a> Part<'a> {
    fn unpack(self) -> Result<Vec<Embedded<'a>>> {
        let (zstd, raw_bytes, stream) = match self {
            Part::Ready(entries) => return Ok(entries),
            Part::Compressed {
                zstd,
                raw_bytes,
                stream,
            } => (zstd, raw_bytes, stream),
        };
        // The buffer grows with what the stream really gives, whatever the header claims.
        let mut raw = Vec::new();
        let mut fill = |decoder: &mut dyn Read| decoder.take(raw_bytes + 1).read_to_end(&mut raw);
        let filled = match zstd {
            true => zstd::Decoder::with_buffer(stream)
                .and_then(|decoder| fill(&mut decoder.single_frame())),
            false => fill(&mut flate2::bufread::ZlibDecoder::new(stream)),
        };
        if filled.is_err() || raw.len() as u64 != raw_bytes {
            return Err(ContainerError::Damaged(
                "it does not unpack to its stated size",
            ));
        }
        let own = |entry: Embedded| Embedded {
            id: entry.id,
            bytes: entry.bytes.into_owned().into(),
        };
        Ok(plain(&raw)?.0.into_iter().map(own).collect())
    }
}

/// The rest of a header.
struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn bytes(&mut self, count: usize) -> Result<&'a [u8]> {
        let taken = self.0.split_off(..count);
        taken.ok_or(ContainerError::Damaged("its header is cut short"))
    }

    fn number(&mut self, width: usize) -> Result<u64> {
        let bytes = self.bytes(width)?.iter().rev();
        Ok(bytes.fold(0, |value, byte| value << 8 | u64::from(*byte)))
    }
}

/// The code objects of the bundle at the start of `bytes`, and its size.
fn plain(bytes: &[u8]) -> Result<(Vec<Embedded<'_>>, usize)> {
    use ContainerError::Damaged;
    let mut header = Fields(
        bytes
            .strip_prefix(PLAIN)
            .ok_or(Damaged("it has no magic number"))?,
    );
    let count = header.number(8)?;
    if count > Container::MAX_ENTRIES {
        return Err(Damaged("it has too many entries"));
    }
    let (mut entries, mut end, mut total) = (Vec::new(), 0, 0);
    for _ in 0..count {
        let [offset, size, id_bytes] = [header.number(8)?, header.number(8)?, header.number(8)?];
        if id_bytes > Container::MAX_ID_BYTES {
            return Err(Damaged("the name of an entry is too long"));
        }
        let id = String::from_utf8_lossy(header.bytes(id_bytes as usize)?);
        let content = bytes
            .get(offset as usize..)
            .and_then(|rest| rest.get(..size as usize));
        let content = content.ok_or(Damaged("an entry lies outside it"))?;
        end = end.max(offset as usize + content.len());
        total += content.len();
        // The name is kind-architecture-vendor-system-environment-id, and old ones lack the environment.
        if let Some((_, id)) = id.split_once("-amdgcn-amd-amdhsa-") {
            let id = id
                .trim_start_matches("unknown")
                .trim_start_matches('-')
                .to_owned();
            entries.push(Embedded {
                id,
                bytes: content.into(),
            });
        }
    }
    if total > end {
        return Err(Damaged("its entries overlap"));
    }
    Ok((entries, end.max(bytes.len() - header.0.len())))
}

/// The compressed bundle at the start of `bytes`, and its size.
fn compressed(bytes: &[u8]) -> Result<(Part<'_>, usize)> {
    const HASH_BYTES: usize = 8;
    let mut header = Fields(&bytes[COMPRESSED.len()..]);
    let (version, method) = (header.number(2)?, header.number(2)?);
    let (size, raw_bytes) = match (version, method) {
        (1, 0 | 1) => (None, header.number(4)?),
        (2, 0 | 1) => (Some(header.number(4)?), header.number(4)?),
        (3, 0 | 1) => (Some(header.number(8)?), header.number(8)?),
        _ => return Err(ContainerError::UnknownCompression { version, method }),
    };
    if raw_bytes > Container::MAX_UNPACKED_BYTES {
        return Err(ContainerError::TooLarge { bytes: raw_bytes });
    }
    header.bytes(HASH_BYTES)?;
    let (start, zstd) = (bytes.len() - header.0.len(), method == 1);
    // The first version leaves its size to the stream.
    let size = size.map(|size| size as usize).unwrap_or_else(|| {
        let frame = zstd::zstd_safe::find_frame_compressed_size(header.0);
        frame.map_or(bytes.len(), |frame| start + frame)
    });
    let stream = bytes.get(start..size);
    let stream = stream.ok_or(ContainerError::Damaged("it is cut short"))?;
    Ok((
        Part::Compressed {
            zstd,
            raw_bytes,
            stream,
        },
        size,
    ))
}

/// What a bundle would call a code object with these ELF flags.
fn target_id(flags: u32) -> String {
    let Some(target) = Target::from_elf_machine(flags as u8) else {
        return format!("processor {:#x}", flags as u8);
    };
    let features = [("sramecc", flags >> 10 & 3), ("xnack", flags >> 8 & 3)];
    features
        .into_iter()
        .fold(target.to_string(), |id, (name, state)| match state {
            2 => format!("{id}:{name}-"),
            3 => format!("{id}:{name}+"),
            _ => id,
        })
}
