//! Builds OpenMP programs. They find the OpenMP runtimes with no environment variable set.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{Toolchain, Version, locate};
use crate::compile::Build;
use crate::install::install_missing;
use crate::or_panic;

/// Which compiler and runtime to build OpenMP code with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OpenMp {
    /// Clang, with device code for [`Toolchain::arch`].
    Offload,
    /// Clang and its host runtime alone.
    Host,
    /// GCC and its runtime, which has no tool interface.
    Gcc,
}

impl Toolchain {
    /// Builds a C program, named after its source.
    pub fn openmp_program(
        &self,
        source: impl AsRef<Path>,
        kind: OpenMp,
        flags: &[&str],
    ) -> PathBuf {
        let build = self.openmp(source.as_ref(), kind);
        or_panic(build.and_then(|build| build.flags(flags).named("", "")))
    }

    /// Builds `libNAME.so` from `NAME.c`.
    pub fn openmp_library(
        &self,
        source: impl AsRef<Path>,
        kind: OpenMp,
        flags: &[&str],
    ) -> PathBuf {
        or_panic(self.openmp(source.as_ref(), kind).and_then(|build| {
            let build = build.flags(["-shared", "-fPIC"]).flags(flags);
            build.named("lib", ".so")
        }))
    }

    fn openmp(&self, source: &Path, kind: OpenMp) -> Result<Build> {
        if kind == OpenMp::Gcc {
            return Ok(Build::host(source)?.flags(["-fopenmp"]));
        }
        let clang = self.llvm_tool("clang");
        if clang.starts_with(locate::LLVM_DIR) {
            install_missing(&["libomp-19-dev"])?;
        }
        let runtimes = clang.with_file_name("../lib").canonicalize()?;
        let build = Build::new(clang, source, None)
            .environment(format!("{self:?}"))
            .flags(["-Wall", "-fopenmp"])
            .flags([format!("-Wl,-rpath,{}", runtimes.display())]);
        if kind == OpenMp::Host {
            return Ok(build);
        }
        let mut flags = vec![
            format!("--offload-arch={}", self.arch()),
            format!("--rocm-device-lib-path={}", self.device_libraries.display()),
        ];
        if self.version < Version(6, 0) {
            flags.push("-mcode-object-version=4".into());
        }
        Ok(build.flags(flags))
    }

    /// What a user of offloading sets: where HSA is, and that the host is no substitute for the GPU.
    /// The offload runtime opens HSA by its bare name, so the program's own search path does not count.
    pub fn offload_environment(&self) -> [(&str, &std::ffi::OsStr); 2] {
        [
            ("LD_LIBRARY_PATH", self.library_dir.as_os_str()),
            ("OMP_TARGET_OFFLOAD", "mandatory".as_ref()),
        ]
    }
}
