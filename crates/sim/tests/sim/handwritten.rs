//! Kernels written in assembly, with a descriptor to match or not to match.

use std::collections::HashMap;
use std::process::Command;

use object::{Object, ObjectSection, ObjectSymbol};
use wavetap_devkit::{run, system_program};
use wavetap_isa::{Target, TwinRecord};
use wavetap_sim::{CodeCache, Launch, Strictness};

use crate::gpu::Gpu;

/// The distance from a descriptor to its code.
pub const ENTRY: i32 = 1024;

pub struct Assembly {
    pub code: Vec<u8>,
    pub labels: HashMap<String, i32>,
}

/// Runs an LLVM tool that turns `input` into an object file.
pub fn llvm(tool: &str, arguments: &[&str], input: &str) -> Assembly {
    let folder = tempfile::tempdir().unwrap();
    let (source, object) = (folder.path().join("in"), folder.path().join("out.o"));
    std::fs::write(&source, input).unwrap();
    let mut command = Command::new(system_program(&format!("{tool}-22"), "llvm-22"));
    run(command
        .args(arguments)
        .arg("-filetype=obj")
        .arg(source)
        .arg("-o")
        .arg(&object))
    .assert_success();
    let bytes = std::fs::read(object).unwrap();
    let file = object::read::elf::ElfFile64::<object::LittleEndian>::parse(&*bytes).unwrap();
    let labels = file
        .symbols()
        .map(|symbol| (symbol.name().unwrap().to_owned(), symbol.address() as i32));
    Assembly {
        code: file
            .section_by_name(".text")
            .unwrap()
            .data()
            .unwrap()
            .into(),
        labels: labels.collect(),
    }
}

/// One wave, with the kernarg pointer in `s[0:1]`, its workgroup's id in `s2`, 26 SGPRs, 32 VGPRs and 32 AGPRs.
/// The one argument points to 256 bytes.
pub struct Kernel {
    pub target: Target,
    pub assembly: Assembly,
    /// The descriptor's dwords.
    pub descriptor: [u32; 16],
    pub twin: Option<TwinRecord>,
}

pub struct Loaded {
    pub gpu: Gpu,
    pub launch: Launch,
    pub buffer: u64,
}

impl Kernel {
    /// Semicolons end lines, and `s_endpgm` follows the last.
    pub fn new(target: Target, text: &str) -> Kernel {
        let text = format!("{}\ns_endpgm\n", text.replace(';', "\n"));
        let mut descriptor = [0; 16];
        (descriptor[2], descriptor[4]) = (8, ENTRY as u32);
        descriptor[11] = 32 / 4 - 1;
        descriptor[12] = (64 / 8 - 1) | (32 / 8 - 1) << 6 | 0xf0 << 12;
        descriptor[13] = 2 << 1 | 1 << 7;
        descriptor[14] = 1 << 3;
        Kernel {
            target,
            assembly: llvm(
                "llvm-mc",
                &["-triple=amdgcn-amd-amdhsa", &format!("-mcpu={target}")],
                &text,
            ),
            descriptor,
            twin: None,
        }
    }

    pub fn load(&self, strictness: Strictness) -> Loaded {
        let mut gpu = Gpu::new(CodeCache::new(self.target).strict(strictness).counting());
        let record = self.twin.iter().flat_map(TwinRecord::to_words);
        let mut image: Vec<u8> = (self.descriptor.into_iter().chain(record))
            .flat_map(u32::to_le_bytes)
            .collect();
        image.resize(ENTRY as usize, 0);
        image.extend(&self.assembly.code);
        let buffer = gpu.allocate(&[0; 256]);
        let mut arguments = buffer.to_le_bytes().to_vec();
        arguments.resize(64, 0);
        let launch = Launch {
            kernel_object: gpu.allocate(&image),
            kernarg_address: gpu.allocate(&arguments),
            grid: [64, 1, 1],
            workgroup: [64, 1, 1],
            group_segment_size: 256,
            private_segment_size: 16,
            lds_aperture: 1 << 48,
            scratch_aperture: 2 << 48,
            ..Launch::default()
        };
        Loaded {
            gpu,
            launch,
            buffer,
        }
    }
}

impl Loaded {
    pub fn dwords(&self) -> Vec<u32> {
        let bytes = self.gpu.read(self.buffer);
        bytes
            .as_chunks()
            .0
            .iter()
            .map(|dword| u32::from_le_bytes(*dword))
            .collect()
    }
}
