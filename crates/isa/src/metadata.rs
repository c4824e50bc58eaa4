//! What the compiler says about each kernel, in the MessagePack notes of a code object.

use std::collections::HashMap;

use object::LittleEndian;
use object::read::elf::{ElfFile64, ProgramHeader};
use serde::Deserialize;

const NOTE_TYPE: u32 = 32;
const MAX_DEPTH: usize = 32;

/// The kernels of all of a code object's notes. Linking several objects leaves one note for each.
#[derive(Clone, Debug, Default)]
pub struct Metadata {
    kernels: HashMap<String, KernelMetadata>,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(default)]
pub struct KernelMetadata {
    /// The descriptor's, with its `.kd`.
    #[serde(rename = ".symbol")]
    pub symbol: String,
    #[serde(rename = ".args")]
    pub arguments: Vec<Argument>,
    /// With the hidden arguments.
    #[serde(rename = ".kernarg_segment_size")]
    pub kernarg_size: u32,
    /// LLVM counts those that hold VCC and its like, and hand-written kernels may not.
    #[serde(rename = ".sgpr_count")]
    pub sgprs: u32,
    /// LLVM counts the accumulating ones too.
    #[serde(rename = ".vgpr_count")]
    pub vgprs: u32,
    #[serde(rename = ".agpr_count")]
    pub agprs: u32,
    #[serde(rename = ".sgpr_spill_count")]
    pub spilled_sgprs: u32,
    #[serde(rename = ".vgpr_spill_count")]
    pub spilled_vgprs: u32,
    #[serde(rename = ".max_flat_workgroup_size")]
    pub max_workgroup_size: u32,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Eq)]
pub struct Argument {
    #[serde(rename = ".offset")]
    pub offset: u32,
    #[serde(rename = ".size")]
    pub size: u32,
    /// Such as `global_buffer`, `by_value` or `hidden_block_count_x`.
    #[serde(rename = ".value_kind")]
    pub kind: String,
}

#[derive(Debug, thiserror::Error)]
pub enum MetadataError {
    #[error("the code object's notes are damaged: {0}")]
    Elf(#[from] object::Error),
    #[error("the code object's metadata is damaged: {0}")]
    MessagePack(#[from] rmp_serde::decode::Error),
    #[error("the code object's notes overlap")]
    Overlap,
}

#[derive(Deserialize)]
struct Note {
    #[serde(rename = "amdhsa.kernels", default)]
    kernels: Vec<KernelMetadata>,
}

impl Metadata {
    /// Reads the notes of a whole code object. One with no notes gives no kernels.
    pub fn parse(code_object: &[u8]) -> Result<Metadata, MetadataError> {
        let file = ElfFile64::<LittleEndian>::parse(code_object)?;
        let (mut kernels, mut unread) = (HashMap::new(), code_object.len() as u64);
        for header in file.elf_program_headers() {
            let Some(notes) = header.notes(LittleEndian, code_object)? else {
                continue;
            };
            let size = header.p_filesz(LittleEndian);
            unread = unread.checked_sub(size).ok_or(MetadataError::Overlap)?;
            for note in notes {
                let note = note?;
                if note.name() == b"AMDGPU" && note.n_type(LittleEndian).0 == NOTE_TYPE {
                    let mut reader = rmp_serde::Deserializer::from_read_ref(note.desc());
                    reader.set_max_depth(MAX_DEPTH);
                    for kernel in Note::deserialize(&mut reader)?.kernels {
                        let name = kernel.symbol.strip_suffix(".kd").unwrap_or(&kernel.symbol);
                        kernels.insert(name.to_owned(), kernel);
                    }
                }
            }
        }
        Ok(Metadata { kernels })
    }

    /// By its mangled name, without `.kd`.
    pub fn kernel(&self, name: &str) -> Option<&KernelMetadata> {
        self.kernels.get(name)
    }
}
