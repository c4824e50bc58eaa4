//! Runs a guest and its twin, and compares them.

use std::collections::BTreeMap;
use std::fmt::Debug;

use wavetap_devkit::Toolchain;
use wavetap_instrument::{Data, Dispatch, Probe, Results, Rewriter, Safeguard, Twin};
use wavetap_isa::{CodeObject, Target};
use wavetap_sim::{CodeCache, Count, Launch, Progress, Simd, Strictness};

use crate::gpu::Gpu;

/// Where [`Gpu::with_code_object`] loads, and where the next two allocations lie.
pub const BASE: u64 = (1 << 34) - 256;
pub const OUT: u64 = (2 << 34) - 256;
pub const IN: u64 = (3 << 34) - 256;
pub const INCLUDE: &str = "-Icrates/instrument/include";
const BUFFER_BYTES: usize = 32 << 10;

#[derive(Clone)]
pub struct Case<'a> {
    pub object: &'a [u8],
    pub kernel: &'a str,
    pub grid: [u32; 3],
    pub workgroup: [u16; 3],
    /// In place of the two pointers and the hidden arguments.
    pub arguments: Option<Vec<u8>>,
    pub dynamic_lds: u32,
    pub is_separate: bool,
    pub old_firmware: bool,
    pub omitted: Option<Safeguard>,
    /// The waves that the log has room for.
    pub log_waves: u64,
}

pub struct Loaded {
    pub gpu: Gpu,
    pub launch: Launch,
}

pub struct Judged {
    pub twin: Twin,
    pub results: Results,
    /// The simulator's counts of the guest, by address in its file.
    pub counts: BTreeMap<u64, Count>,
    pub log: u64,
    pub loaded: Loaded,
}

pub fn compile(source: &str, target: Target, flags: &[&str]) -> Vec<u8> {
    let flags = [flags, &[INCLUDE]].concat();
    std::fs::read(Toolchain::get().code_object(source, target.name(), &flags)).unwrap()
}

pub fn kernels(name: &str, target: Target) -> Vec<u8> {
    compile(
        &format!("crates/instrument/tests/kernels/{name}.hip"),
        target,
        &[],
    )
}

pub fn probe(text: &str) -> Probe {
    Probe::parse(text, |path| std::fs::read(path)).unwrap()
}

pub fn custom(bytes: Vec<u8>) -> Probe {
    Probe::parse("own.hsaco", |_| Ok(bytes)).unwrap_or_else(|error| panic!("{error}"))
}

pub fn built_in() -> Vec<Probe> {
    ["blocks", "memory", "waves:trace=0-1"].map(probe).into()
}

pub fn input(index: usize) -> u32 {
    // Small enough to be a finite number as halves and as a single.
    ((index as u32).wrapping_mul(0x9e37_79b9) >> 3) & 0x3bff_3bff
}

pub fn qwords(bytes: &[u8]) -> Vec<u64> {
    bytes
        .as_chunks()
        .0
        .iter()
        .map(|word| u64::from_le_bytes(*word))
        .collect()
}

fn same<T: PartialEq + Debug>(what: impl Debug, probe: T, simulator: T) -> Result<(), String> {
    (probe == simulator).then_some(()).ok_or_else(|| {
        format!("{what:x?}: the probe says {probe:?}, and the simulator {simulator:?}")
    })
}

impl<'a> Case<'a> {
    /// One workgroup, whose second wave starts with a partial EXEC.
    pub fn new(object: &'a [u8], kernel: &'a str) -> Case<'a> {
        Case {
            object,
            kernel,
            grid: [100, 1, 1],
            workgroup: [100, 1, 1],
            arguments: None,
            dynamic_lds: 0,
            is_separate: true,
            old_firmware: false,
            omitted: None,
            log_waves: 64,
        }
    }

    pub fn target(&self) -> Target {
        CodeObject::parse(self.object).unwrap().target
    }

    fn load(&self, object: &[u8]) -> Loaded {
        let mut gpu = Gpu::with_code_object(object, self.target(), Simd::best());
        gpu.cache = CodeCache::new(self.target())
            .strict(Strictness::Deny)
            .counting();
        let numbers: Vec<u8> = (0..BUFFER_BYTES / 4)
            .map(input)
            .flat_map(u32::to_le_bytes)
            .collect();
        let pointers = [gpu.allocate(&[0; BUFFER_BYTES]), gpu.allocate(&numbers)];
        assert_eq!(pointers, [OUT, IN]);
        let mut launch = gpu.launch(self.kernel, self.grid, self.workgroup, pointers);
        if let Some(arguments) = &self.arguments {
            launch.kernarg_address = gpu.allocate(arguments);
        }
        launch.group_segment_size += self.dynamic_lds;
        launch.old_firmware = self.old_firmware;
        Loaded { gpu, launch }
    }

    pub fn run_guest(&self) -> Vec<u8> {
        let guest = self.load(self.object);
        guest.run().unwrap();
        guest.gpu.read(OUT)
    }

    /// The guest's launch in a GPU that also holds its twin, with the twin's load base.
    pub fn load_twin(&self, probe: &Probe) -> Result<(Loaded, Twin, u64), String> {
        let mut rewriter = Rewriter::new(self.object).unwrap();
        if let Some(safeguard) = self.omitted {
            rewriter = rewriter.without(safeguard);
        }
        if !self.is_separate {
            let mut appended = rewriter
                .appended(probe, |name| name == self.kernel)
                .unwrap();
            let twin = appended
                .manifest
                .twins
                .pop()
                .ok_or(format!("{:?}", appended.manifest.refused))?;
            return Ok((self.load(&appended.bytes), twin, BASE));
        }
        let separate = rewriter
            .separate(self.kernel, probe, BASE)
            .map_err(|refusal| refusal.text)?;
        let (mut loaded, object) = (
            self.load(self.object),
            CodeObject::parse(&separate.bytes).unwrap(),
        );
        assert!(object.kernels.is_empty());
        let base = loaded.gpu.allocate(object.bytes_at(0));
        Ok((loaded, separate.twin, base))
    }

    /// Fails on a finding of strict mode, on different results, and on counts unlike the simulator's.
    pub fn try_judge(&self, probe: &Probe) -> Result<Judged, String> {
        let guest = self.load(self.object);
        let counts = guest
            .run()
            .unwrap_or_else(|fault| panic!("the guest {} fails: {fault}", self.kernel));
        let (mut loaded, twin, base) = self.load_twin(probe)?;
        let log = loaded.wrap(&twin, base, self.log_waves);
        loaded.run()?;
        if loaded.gpu.read(OUT) != guest.gpu.read(OUT) {
            return Err("the twin's results differ from the guest's".into());
        }
        let judged = Judged {
            results: twin
                .decode(&loaded.gpu.read(log))
                .map_err(|error| error.to_string())?,
            counts: counts
                .into_iter()
                .map(|(address, count)| (address - BASE, count))
                .collect(),
            twin,
            log,
            loaded,
        };
        judged.compare(self.waves()).map(|()| judged)
    }

    #[track_caller]
    pub fn judge(&self, probe: &Probe) -> Judged {
        let Case {
            kernel,
            is_separate,
            old_firmware,
            ..
        } = self;
        let context = format!(
            "{kernel} on {} with {probe}, separate {is_separate}, old firmware {old_firmware}",
            self.target()
        );
        self.try_judge(probe)
            .unwrap_or_else(|error| panic!("{context}: {error}"))
    }

    /// In both placements, and with no gap in the results. Gives the last twin.
    #[track_caller]
    pub fn judge_all(&self, probes: &[Probe]) -> Twin {
        let mut last = None;
        for (probe, is_separate) in probes
            .iter()
            .flat_map(|probe| [(probe, false), (probe, true)])
        {
            let judged = Case {
                is_separate,
                ..self.clone()
            }
            .judge(probe);
            assert_eq!(judged.results.gaps, [], "{} with {probe}", self.kernel);
            last = Some(judged.twin);
        }
        last.unwrap()
    }

    fn waves(&self) -> u64 {
        let groups =
            (0..3).map(|axis| u64::from(self.grid[axis] / u32::from(self.workgroup[axis])));
        groups.product::<u64>() * u64::from(self.workgroup.iter().product::<u16>().div_ceil(64))
    }
}

impl Loaded {
    /// Turns the guest's launch into the twin's, and gives the log's address.
    pub fn wrap(&mut self, twin: &Twin, base: u64, waves: u64) -> u64 {
        let (launch, log_bytes) = (&mut self.launch, twin.launch.log.bytes(waves));
        let dispatch = Dispatch {
            kernarg_address: launch.kernarg_address,
            arguments: &self.gpu.read(launch.kernarg_address),
            workgroup_size: launch
                .workgroup
                .iter()
                .map(|size| u32::from(*size))
                .product(),
            private_segment_size: launch.private_segment_size,
            is_cooperative: false,
            log: self.gpu.allocate(&vec![0; log_bytes as usize]),
            log_bytes,
            number: 1,
        };
        let packet = twin
            .wrap(base, &dispatch, |wrapper| Some(self.gpu.allocate(wrapper)))
            .unwrap();
        (launch.kernel_object, launch.kernarg_address) =
            (packet.kernel_object, packet.kernarg_address);
        launch.private_segment_size = packet.private_segment_size;
        dispatch.log
    }

    /// The clock counts the instructions.
    pub fn run(&self) -> Result<BTreeMap<u64, Count>, String> {
        let mut dispatch = self
            .gpu
            .start(&self.launch)
            .map_err(|fault| fault.to_string())?;
        for _ in 0..50_000 {
            self.gpu
                .ticks
                .set(u64::from(u32::MAX) - 50 + dispatch.executed());
            if dispatch
                .run(&self.gpu, 100)
                .map_err(|fault| fault.to_string())?
                == Progress::Done
            {
                return Ok(dispatch.counts());
            }
        }
        Err("it does not end".into())
    }
}

impl Judged {
    pub fn count(&self, address: u64) -> Count {
        self.counts.get(&address).copied().unwrap_or_default()
    }

    fn compare(&self, waves: u64) -> Result<(), String> {
        same("waves in", self.results.waves_in, waves)?;
        if !self.twin.unresolved_transfers.is_empty() && self.results.is_incomplete() {
            return Ok(());
        }
        same("waves out", self.results.waves_out, waves)?;
        match &self.results.data {
            Data::Blocks(counts) => {
                for one in counts {
                    same(
                        one.address,
                        Count {
                            waves: one.waves,
                            lanes: one.lanes,
                        },
                        self.count(one.address),
                    )?;
                }
                same(
                    "instructions",
                    counts.iter().filter(|one| one.waves != 0).count(),
                    self.counts.len(),
                )
            }
            Data::Memory(accesses) => (accesses.iter()).try_for_each(|one| {
                same(one.address, one.executions, self.count(one.address).waves)
            }),
            Data::Waves(records) => same(
                "records",
                records
                    .iter()
                    .filter(|wave| wave.end >= Some(wave.start))
                    .count() as u64,
                waves.min(records.len() as u64).max(1),
            ),
            Data::Custom(log) => {
                let sites = self
                    .twin
                    .sites
                    .iter()
                    .zip(qwords(log).as_chunks().0.to_vec());
                let mut counting = sites.filter(|(site, _)| site.what == "count");
                counting.try_for_each(|(site, [waves, lanes])| {
                    same(
                        site.address,
                        Count { waves, lanes },
                        self.count(site.address),
                    )
                })
            }
        }
    }
}
