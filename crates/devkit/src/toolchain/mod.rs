//! A ROCm runtime, and a compiler that builds programs for it.

mod experimental;
pub(crate) mod locate;
mod openmp;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};

pub use self::locate::conda_install;
pub use self::openmp::OpenMp;
use crate::compile::Build;
use crate::{debian, or_panic};

/// Where a toolchain comes from, in order of preference.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// The machine's own ROCm.
    System,
    /// ROCm 6.3.3 from conda-forge, with the distribution's LLVM and HIP headers.
    Conda,
    /// The distribution's packages, however old.
    Distribution,
    /// ROCm 7 from Debian experimental, unpacked with its own C library. It is never the usual one.
    Experimental,
}

impl Route {
    /// The environment variable that forces a route, by its [`name`](Self::name).
    pub const VARIABLE: &str = "WAVETAP_ROCM";

    pub fn name(self) -> &'static str {
        match self {
            Self::System => "system",
            Self::Conda => "conda",
            Self::Distribution => "distribution",
            Self::Experimental => "experimental",
        }
    }
}

/// A release of HIP.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32, pub u32);

impl Version {
    /// The release that the HIP headers in an include folder belong to.
    pub fn of_headers(include: &Path) -> Option<Self> {
        let header = std::fs::read_to_string(include.join("hip/hip_version.h")).ok()?;
        let part = |name: &str| {
            let (_, rest) = header.split_once(&format!("#define HIP_VERSION_{name} "))?;
            rest.split_whitespace().next()?.parse().ok()
        };
        Some(Self(part("MAJOR")?, part("MINOR")?))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

/// What it builds is cached in the target folder, and runs with no environment variable set.
#[derive(Debug)]
pub struct Toolchain {
    route: Route,
    /// Of the runtime.
    version: Version,
    /// Of the HIP headers, which conda-forge does not package.
    header_version: Version,
    /// The prefix whose `include` holds the HIP headers.
    hip_root: PathBuf,
    /// The prefix whose `include` holds the HSA headers.
    hsa_root: PathBuf,
    library_dir: PathBuf,
    device_libraries: PathBuf,
    /// Holds `clang++`.
    compiler_dir: PathBuf,
}

impl Toolchain {
    /// Finds or installs a toolchain, by the first [`Route`] that this machine allows.
    pub fn get() -> &'static Self {
        static CHOSEN: OnceLock<Result<Toolchain, String>> = OnceLock::new();
        let chosen = CHOSEN.get_or_init(|| locate::choose().map_err(|error| format!("{error:#}")));
        chosen.as_ref().unwrap_or_else(|error| panic!("{error}"))
    }

    /// The usual toolchain if it [supports](Self::supports) `arch`, and else ROCm 7 from Debian
    /// experimental.
    pub fn for_arch(arch: &str) -> &'static Self {
        static NEWEST: OnceLock<Toolchain> = OnceLock::new();
        if Self::get().supports(arch) {
            return Self::get();
        }
        NEWEST.get_or_init(|| or_panic(Self::by_route(Route::Experimental)))
    }

    /// Finds or installs the toolchain of one route.
    pub fn by_route(route: Route) -> Result<Self> {
        locate::by_route(route)
    }

    pub fn route(&self) -> Route {
        self.route
    }

    /// The release of the HIP runtime.
    pub fn version(&self) -> Version {
        self.version
    }

    /// The architecture that tests use unless they have reason to choose.
    pub fn arch(&self) -> &'static str {
        if self.supports("gfx942") {
            "gfx942"
        } else {
            "gfx90a"
        }
    }

    /// Whether programs for `arch` both compile and load.
    pub fn supports(&self, arch: &str) -> bool {
        let processor = arch.split(':').next().unwrap_or(arch);
        let first_runtime = match processor {
            "gfx942" => Version(6, 0),
            "gfx950" => Version(7, 0),
            _ => Version(0, 0),
        };
        let library = format!(
            "oclc_isa_version_{}.bc",
            processor.trim_start_matches("gfx")
        );
        self.version >= first_runtime && self.device_libraries.join(library).exists()
    }

    /// Holds `libamdhip64.so` and `libhsa-runtime64.so`.
    pub fn library_dir(&self) -> &Path {
        &self.library_dir
    }

    /// The file that lists the version of each package, where the route does not fix them.
    pub fn manifest(&self) -> Option<PathBuf> {
        let unpacked = self.route == Route::Experimental;
        unpacked.then(|| self.hip_root.with_file_name(debian::MANIFEST))
    }

    /// What a program must be linked with to load the runtime, also by `dlopen`. It is empty
    /// unless the runtime needs a newer C library than the machine's.
    pub fn loader_flags(&self) -> Vec<String> {
        if self.route != Route::Experimental {
            return Vec::new();
        }
        let dir = self.library_dir.display();
        vec![
            format!("-Wl,--dynamic-linker={dir}/ld-linux-x86-64.so.2"),
            // Unlike the newer tag, this one also holds for the libraries' own libraries.
            format!("-Wl,--disable-new-dtags,-rpath,{dir}"),
            "-Wl,--allow-shlib-undefined".into(),
        ]
    }

    /// The folders that hold `hsa/` and `hip/`, in the order to search them.
    pub fn include_dirs(&self) -> Vec<PathBuf> {
        let mut dirs = vec![self.hsa_root.join("include"), self.hip_root.join("include")];
        dirs.dedup();
        dirs
    }

    /// A tool such as `llvm-mc` or `clang++`. Judges want one fixed release, so this is LLVM 19's
    /// where that is installed, even if the machine's ROCm brings its own.
    pub fn llvm_tool(&self, name: &str) -> PathBuf {
        let find = || {
            let places = [Path::new(locate::LLVM_DIR), &self.compiler_dir];
            let mut tools = places.into_iter().map(|dir| dir.join(name));
            tools.find(|tool| tool.exists())
        };
        find().unwrap_or_else(|| {
            or_panic(locate::install_llvm());
            or_panic(find().with_context(|| format!("LLVM has no {name}")))
        })
    }

    /// Builds a HIP program, named after its source, with device code for each of `archs`.
    pub fn hip_program(&self, source: impl AsRef<Path>, archs: &[&str], flags: &[&str]) -> PathBuf {
        or_panic(self.hip(source.as_ref(), archs).and_then(|build| {
            let build = build.flags(["-pthread"]).flags(self.library_flags());
            build.flags(flags).flags(["-lamdhip64"]).named("", "")
        }))
    }

    /// Compiles the device side of a HIP source to one bare ELF code object.
    pub fn code_object(&self, source: impl AsRef<Path>, arch: &str, flags: &[&str]) -> PathBuf {
        or_panic(self.hip(source.as_ref(), &[arch]).and_then(|build| {
            let build = build.flags(["--cuda-device-only", "--no-gpu-bundle-output"]);
            build.flags(flags).named("", ".hsaco")
        }))
    }

    /// Builds a C or C++ program that includes `<hsa/hsa.h>` and links the HSA runtime alone.
    pub fn hsa_program(&self, source: impl AsRef<Path>, flags: &[&str]) -> PathBuf {
        or_panic(Build::host(source.as_ref()).and_then(|build| {
            let build = self.with_headers(build).flags(self.library_flags());
            build.flags(flags).flags(["-lhsa-runtime64"]).named("", "")
        }))
    }

    fn hip(&self, source: &Path, archs: &[&str]) -> Result<Build> {
        ensure!(!archs.is_empty(), "name at least one architecture");
        let mut flags = vec![
            "-std=c++17".to_owned(),
            format!("--rocm-path={}", self.hip_root.display()),
            format!("--rocm-device-lib-path={}", self.device_libraries.display()),
        ];
        flags.extend(archs.iter().map(|arch| format!("--offload-arch={arch}")));
        if self.version < Version(6, 0) {
            flags.push("-mcode-object-version=4".into());
        } else if self.header_version < Version(5, 7) {
            flags.extend(["-include", "crates/devkit/src/toolchain/compat.h"].map(String::from));
        }
        if self.route == Route::Experimental {
            // Or clang links the machine's own HIP as well.
            flags.push("-no-hip-rt".into());
        }
        let build = Build::new(self.compiler_dir.join("clang++"), source, Some("hip"));
        Ok(self.with_headers(build).flags(flags))
    }

    fn with_headers(&self, build: Build) -> Build {
        // Naming /usr/include again would reorder it, and break the C++ library's `#include_next`.
        let dirs = self.include_dirs().into_iter();
        let dirs = dirs.filter(|dir| dir != Path::new("/usr/include"));
        let build = build.flags(dirs.map(|dir| format!("-isystem{}", dir.display())));
        build.environment(format!("{self:?}"))
    }

    fn library_flags(&self) -> Vec<String> {
        let dir = self.library_dir.display();
        let mut flags = vec![format!("-L{dir}"), format!("-Wl,-rpath,{dir}")];
        flags.extend(self.loader_flags());
        flags
    }
}

impl fmt::Display for Toolchain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let origin = match self.route {
            Route::System => "this machine's own",
            Route::Conda => "from conda-forge",
            Route::Distribution => "from the distribution",
            Route::Experimental => "from Debian experimental",
        };
        let (libraries, compiler) = (self.library_dir.display(), self.compiler_dir.display());
        write!(
            f,
            "ROCm {} ({origin}) in {libraries}, with {compiler}/clang++",
            self.version
        )
    }
}
