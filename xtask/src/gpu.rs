//! The GPU that the demonstration and the benchmarks run on.

use std::path::PathBuf;

use wavetap_devkit::{Toolchain, real_gpu, say};

pub struct Gpu {
    pub arch: String,
    pub is_virtual: bool,
}

impl Gpu {
    /// The real GPU if there is a usable one, else the virtual one. Says which.
    pub fn choose() -> Self {
        let toolchain = Toolchain::get();
        say(format_args!("using {toolchain}"));
        let reason = match real_gpu() {
            Some(arch) if toolchain.supports(&arch) => {
                say(format_args!("using the real GPU ({arch})"));
                return Self {
                    arch,
                    is_virtual: false,
                };
            }
            Some(arch) => format!("this ROCm does not support the machine's {arch}"),
            None => "no AMD GPU can be opened through /dev/kfd".into(),
        };
        let arch = toolchain.arch().to_owned();
        say(format_args!(
            "using the virtual GPU ({arch}), since {reason}"
        ));
        Self {
            arch,
            is_virtual: true,
        }
    }

    pub fn compile(&self, source: &str, flags: &[&str]) -> PathBuf {
        Toolchain::get().hip_program(source, &[&self.arch], flags)
    }

    /// What `wavetap record` needs to run a program on this GPU.
    pub fn record_option(&self) -> Option<String> {
        self.is_virtual
            .then(|| format!("--virtual-gpu={}", self.arch))
    }
}
