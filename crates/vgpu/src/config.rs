//! The machine to simulate, as the environment describes it.

use std::env;
use std::path::PathBuf;
use std::sync::OnceLock;

use wavetap_chaos::Chaos;
use wavetap_isa::Target;
use wavetap_sim::Strictness;

use crate::os;
use crate::topology::SHADER_ENGINES;

pub const MAX_GPUS: u8 = 8;
const MAX_THREADS: usize = 256;

/// Holds settings such as `gpu=gfx942,gpus=2`. Without it the library does nothing.
const SETTINGS: &str = "WAVETAP_SIM";
/// Names a file that gets a line for each dispatch.
pub const LOG: &str = "WAVETAP_SIM_LOG";

#[derive(Debug, PartialEq)]
pub struct Config {
    pub model: &'static Model,
    pub gpu_count: u8,
    pub chaos: Chaos,
    pub strictness: Strictness,
    /// Whether the log also gets each instruction's count.
    pub counts: bool,
    /// How many may run one kernel's workgroups.
    pub threads: usize,
    pub log: Option<PathBuf>,
}

/// What tells one kind of GPU from another at the driver's interface.
#[derive(Debug, PartialEq)]
pub struct Model {
    pub target: Target,
    pub version: u32,
    pub pci_device: u32,
    /// Below the version from which the runtime expects another scratch protocol.
    pub firmware: u32,
    pub family_name: &'static str,
}

#[rustfmt::skip]
pub const MODELS: &[Model] = &[
    Model { target: Target::Gfx942, version: 90402, pci_device: 0x74a1, firmware: 150, family_name: "ip discovery" },
    Model { target: Target::Gfx90a, version: 90010, pci_device: 0x740f, firmware: 150, family_name: "aldebaran" },
    Model { target: Target::Gfx950, version: 90500, pci_device: 0x75a0, firmware: 23, family_name: "ip discovery" },
];

/// One of the configured GPUs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Gpu(u8);

/// A set of GPUs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Gpus(u8);

impl Config {
    /// The environment as it was on the first call. Bad settings are reported then.
    pub fn get() -> Option<&'static Config> {
        static CONFIG: OnceLock<Option<Config>> = OnceLock::new();
        let read = || {
            let settings = env::var_os(SETTINGS)?;
            let log = env::var_os(LOG).filter(|path| !path.is_empty());
            Config::parse(&settings.to_string_lossy(), log.map(PathBuf::from))
                .inspect_err(|setting| {
                    os::say(format_args!(
                        "{SETTINGS} holds the bad setting {setting:?}, so there is no GPU\n\
                         help: start the program with `wavetap sim`, which sets the variable"
                    ));
                })
                .ok()
        };
        CONFIG.get_or_init(read).as_ref()
    }

    /// The error is the setting that was refused.
    pub fn parse(settings: &str, log: Option<PathBuf>) -> Result<Config, &str> {
        let mut config = Config {
            model: &MODELS[0],
            gpu_count: 1,
            chaos: Chaos::default(),
            strictness: Strictness::Off,
            counts: false,
            threads: 1,
            log,
        };
        for setting in settings.split(',') {
            match setting.split_once('=') {
                Some(("gpu", name)) => {
                    config.model = MODELS
                        .iter()
                        .find(|model| model.target.name() == name)
                        .ok_or(setting)?;
                }
                Some(("gpus", count)) => match count.parse() {
                    Ok(count @ 1..=MAX_GPUS) => config.gpu_count = count,
                    _ => return Err(setting),
                },
                Some(("chaos", mix)) => config.chaos = mix.parse().map_err(|_| setting)?,
                Some(("strict", "warn")) => config.strictness = Strictness::Warn,
                Some(("strict", "deny")) => config.strictness = Strictness::Deny,
                Some(("counts", "on")) => config.counts = true,
                Some(("threads", count)) => match count.parse() {
                    Ok(count @ 1..=MAX_THREADS) => config.threads = count,
                    _ => return Err(setting),
                },
                _ => return Err(setting),
            }
        }
        Ok(config)
    }

    pub fn is_strict(&self) -> bool {
        self.strictness != Strictness::Off
    }

    /// Enough to hold the largest workgroup for each thread. The runtime sizes its copy kernel and its
    /// save areas by their number, so a small GPU starts and copies faster.
    pub fn compute_units(&self) -> u32 {
        (self.threads as u32)
            .div_ceil(2)
            .next_multiple_of(SHADER_ENGINES)
    }

    pub fn gpus(&self) -> impl Iterator<Item = Gpu> + use<> {
        (0..self.gpu_count).map(Gpu)
    }

    pub fn gpu_by_id(&self, id: u32) -> Option<Gpu> {
        self.gpus().find(|gpu| gpu.id() == id)
    }
}

impl Gpu {
    pub fn index(self) -> usize {
        self.0.into()
    }

    /// The number by which ioctls name the GPU.
    pub fn id(self) -> u32 {
        4096 + self.node()
    }

    /// Its place in the topology, where node 0 is the host.
    pub fn node(self) -> u32 {
        1 + u32::from(self.0)
    }

    pub fn render_minor(self) -> u32 {
        128 + u32::from(self.0)
    }
}

impl Gpus {
    pub const ALL: Gpus = Gpus(u8::MAX);

    pub fn contains(self, gpu: Gpu) -> bool {
        self.0 & (1 << gpu.0) != 0
    }

    pub fn intersection(self, other: Gpus) -> Gpus {
        Gpus(self.0 & other.0)
    }

    pub fn set(&mut self, gpu: Gpu, member: bool) {
        self.0 = self.0 & !(1 << gpu.0) | u8::from(member) << gpu.0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_are_checked() {
        let config = Config::parse("gpu=gfx90a,gpus=8", None).unwrap();
        assert_eq!((config.model.version, config.gpus().count()), (90010, 8));
        for bad in [
            "gpus=0",
            "gpus=9",
            "gpu=gfx1100",
            "speed=2",
            "threads=0",
            "strict=yes",
            "chaos=1+calm",
            "",
        ] {
            assert_eq!(Config::parse(&format!("gpus=1,{bad}"), None), Err(bad));
        }
    }
}
