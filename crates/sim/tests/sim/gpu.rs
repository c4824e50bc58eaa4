//! The least of a GPU that can run a code object: memory, a loader and a dispatch packet.
#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use wavetap_devkit::Toolchain;
use wavetap_isa::{CodeObject, KernelDescriptor, Target};
use wavetap_sim::{
    CodeCache, Device, Dispatch, Fault, Launch, Progress, Region, Simd, Strictness, WaveSync,
};

/// The stack of a kernel whose depth the compiler cannot know.
const DYNAMIC_STACK: u32 = 16 << 10;

/// The targets that the installed ROCm can compile for.
pub fn targets() -> impl Iterator<Item = Target> {
    static SUPPORTED: LazyLock<Vec<Target>> = LazyLock::new(|| {
        let supports = |target: &Target| Toolchain::get().supports(target.name());
        let (supported, others): (_, Vec<_>) = Target::ALL.into_iter().partition(supports);
        for target in others {
            wavetap_devkit::say(format!("skipping {target}: this ROCm does not support it"));
        }
        supported
    });
    SUPPORTED.iter().copied()
}

pub fn source(name: &str) -> String {
    format!("crates/sim/tests/kernels/{name}.hip")
}

pub struct Gpu {
    pub cache: CodeCache,
    pub ticks: Cell<u64>,
    pub interrupts: RefCell<Vec<u32>>,
    wave_sync: WaveSync,
    /// Whether its memory is out of the host's sight.
    pub is_local: bool,
    buffers: Vec<Buffer>,
    kernels: HashMap<String, (u64, KernelDescriptor)>,
}

struct Buffer {
    address: u64,
    len: usize,
    writable: bool,
    words: Vec<AtomicU64>,
}

impl Gpu {
    pub fn new(cache: CodeCache) -> Gpu {
        Gpu {
            cache,
            ticks: Cell::new(0),
            interrupts: RefCell::default(),
            is_local: false,
            wave_sync: WaveSync::default(),
            buffers: Vec::new(),
            kernels: HashMap::new(),
        }
    }

    /// A GPU with the kernels of `tests/kernels/NAME.hip`.
    pub fn load(name: &str, target: Target, flags: &[&str], simd: Simd) -> Gpu {
        let file = std::fs::read(Toolchain::get().code_object(source(name), target.name(), flags))
            .unwrap();
        Gpu::with_code_object(&file, target, simd)
    }

    pub fn with_code_object(file: &[u8], target: Target, simd: Simd) -> Gpu {
        let object = CodeObject::parse(file).unwrap();
        let mut image = Vec::new();
        for segment in &object.segments {
            image.resize(segment.address as usize, 0);
            image.extend(segment.bytes);
            image.resize((segment.address + segment.size) as usize, 0);
        }
        let mut gpu = Gpu::new(CodeCache::with_simd(target, simd).strict(Strictness::Deny));
        let base = gpu.allocate(&image);
        // The global offset table is the one thing to relocate, and it holds nothing but addresses.
        for (offset, address) in relocations(file, base) {
            gpu.write(base + offset, &address.to_le_bytes());
        }
        let entry = |kernel: &wavetap_isa::Kernel| {
            (
                kernel.name.to_owned(),
                (base + kernel.descriptor_address, kernel.descriptor),
            )
        };
        gpu.kernels = object.kernels.iter().map(entry).collect();
        gpu
    }

    /// Each allocation lies far from the others, and straddles a multiple of 4 GiB if it can.
    pub fn allocate(&mut self, bytes: &[u8]) -> u64 {
        let address = ((self.buffers.len() as u64 + 1) << 34) - 256;
        let words = (0..bytes.len().div_ceil(8))
            .map(|_| AtomicU64::new(0))
            .collect();
        self.buffers.push(Buffer {
            address,
            len: bytes.len(),
            writable: true,
            words,
        });
        self.write(address, bytes);
        address
    }

    pub fn protect(&mut self, address: u64) {
        self.buffers
            .iter_mut()
            .find(|buffer| buffer.address == address)
            .unwrap()
            .writable = false;
    }

    fn buffer(&self, address: u64) -> Option<&Buffer> {
        self.buffers
            .iter()
            .find(|buffer| address.wrapping_sub(buffer.address) < buffer.len as u64)
    }

    pub fn write(&self, address: u64, bytes: &[u8]) {
        let buffer = self.buffer(address).unwrap();
        for (byte, offset) in bytes.iter().zip((address - buffer.address) as usize..) {
            let mut word = buffer.words[offset / 8].load(Relaxed).to_le_bytes();
            word[offset % 8] = *byte;
            buffer.words[offset / 8].store(u64::from_le_bytes(word), Relaxed);
        }
    }

    /// The allocation at `address`, from there to its end.
    pub fn read(&self, address: u64) -> Vec<u8> {
        let buffer = self.buffer(address).unwrap();
        let bytes = buffer
            .words
            .iter()
            .flat_map(|word| word.load(Relaxed).to_le_bytes());
        bytes
            .take(buffer.len)
            .skip((address - buffer.address) as usize)
            .collect()
    }

    /// The launch of a kernel that takes two pointers.
    pub fn launch(
        &mut self,
        name: &str,
        grid: [u32; 3],
        workgroup: [u16; 3],
        pointers: [u64; 2],
    ) -> Launch {
        let (kernel_object, descriptor) = *self
            .kernels
            .get(name)
            .unwrap_or_else(|| panic!("no kernel {name}"));
        // Code object v5 finds the shape of the grid in hidden arguments, and v4 in the packet.
        let mut arguments: Vec<u8> = pointers
            .iter()
            .flat_map(|pointer| pointer.to_le_bytes())
            .collect();
        let axes = || grid.into_iter().zip(workgroup.map(u32::from));
        arguments.extend(axes().flat_map(|(grid, group)| (grid / group).to_le_bytes()));
        arguments.extend(workgroup.iter().flat_map(|size| size.to_le_bytes()));
        arguments.extend(axes().flat_map(|(grid, group)| ((grid % group) as u16).to_le_bytes()));
        arguments.resize(16 + 256, 0);
        let mut packet = vec![0; 4];
        packet.extend(
            workgroup
                .iter()
                .chain(&[0])
                .flat_map(|size| size.to_le_bytes()),
        );
        packet.extend(grid.iter().flat_map(|size| size.to_le_bytes()));
        packet.resize(64, 0);
        let stack = if descriptor.has_dynamic_stack() {
            DYNAMIC_STACK
        } else {
            0
        };
        Launch {
            kernel_object,
            kernarg_address: self.allocate(&arguments),
            packet_address: self.allocate(&packet),
            grid,
            workgroup,
            group_segment_size: descriptor.group_segment_size,
            private_segment_size: descriptor.private_segment_size + stack,
            lds_aperture: 1 << 48,
            scratch_aperture: 2 << 48,
            ..Launch::default()
        }
    }

    pub fn start(&self, launch: &Launch) -> Result<Dispatch, Fault> {
        Dispatch::new(launch, &self.cache, self)
    }

    /// Runs, in small slices, until the dispatch is done or waits.
    pub fn advance(&self, dispatch: &mut Dispatch) -> Result<Progress, Fault> {
        for _ in 0..10_000 {
            match dispatch.run(self, 5000)? {
                Progress::Running => {}
                progress => return Ok(progress),
            }
        }
        panic!("still running after {} instructions", dispatch.executed());
    }

    pub fn finish(&self, launch: &Launch) -> Result<(), Fault> {
        let mut dispatch = self.start(launch)?;
        for _ in 0..100 {
            if self.advance(&mut dispatch)? == Progress::Done {
                return Ok(());
            }
        }
        panic!("still waiting after {} instructions", dispatch.executed());
    }
}

/// The offsets that the loader must fill, each with its address.
fn relocations(file: &[u8], base: u64) -> Vec<(u64, u64)> {
    use object::{Object, ObjectSymbol, ObjectSymbolTable, RelocationTarget};
    let file = object::read::elf::ElfFile64::<object::LittleEndian>::parse(file).unwrap();
    let resolve = |(offset, relocation): (u64, object::Relocation)| {
        let symbol = match relocation.target() {
            RelocationTarget::Symbol(index) => file
                .dynamic_symbol_table()
                .unwrap()
                .symbol_by_index(index)
                .unwrap()
                .address(),
            _ => 0,
        };
        (
            offset,
            (base + symbol).wrapping_add_signed(relocation.addend()),
        )
    };
    file.dynamic_relocations()
        .into_iter()
        .flatten()
        .map(resolve)
        .collect()
}

impl Device for Gpu {
    fn region(&self, address: u64) -> Option<Region> {
        let buffer = self.buffer(address)?;
        let host = buffer.words.as_ptr().cast_mut().cast();
        // SAFETY: the words live as long as `self`, and being atomics they may change under a reference.
        let region =
            unsafe { Region::new(buffer.address, buffer.len as u64, host, buffer.writable) };
        Some(if self.is_local {
            region.local()
        } else {
            region
        })
    }

    fn wave_sync(&self) -> Option<&WaveSync> {
        Some(&self.wave_sync)
    }

    fn clock(&self) -> u64 {
        self.ticks.get()
    }

    fn interrupt(&self, m0: u32) {
        self.interrupts.borrow_mut().push(m0);
    }
}
