//! Chooses a route to a toolchain, and installs what that route lacks.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, anyhow, bail};

use super::{Route, Toolchain, Version, experimental};
use crate::install::{install_missing, output_of};
use crate::paths::{cache_dir, download_once, find_program, path_variable};
use crate::say;

pub(super) const LLVM_DIR: &str = "/usr/lib/llvm-19/bin";

/// `clang-tools` holds the offload bundler, and `g++` brings the C++ library's headers.
const LLVM_PACKAGES: &[&str] = &["clang-19", "clang-tools-19", "lld-19", "llvm-19", "g++"];

const DISTRIBUTION_ROOT: &str = "/usr";

const CONDA_PACKAGES: &[&str] = &[
    "hip-runtime-amd=6.3.3",
    "rocr-runtime=6.3.3",
    "rocm-comgr=6.3.3",
    // There is no 6.3.3 of this one. 6.4.3 is LLVM 19 bitcode too.
    "rocm-device-libs=6.4.3",
];

pub(super) fn choose() -> Result<Toolchain> {
    let forced = env::var(Route::VARIABLE).unwrap_or_default();
    if !forced.is_empty() {
        let routes = [
            Route::System,
            Route::Conda,
            Route::Distribution,
            Route::Experimental,
        ];
        return match routes.into_iter().find(|route| route.name() == forced) {
            Some(route) => by_route(route),
            None => bail!(
                "{} is `{forced}`\nhelp: set it to system, conda, distribution or experimental, or unset it",
                Route::VARIABLE
            ),
        };
    }
    match own_rocm() {
        Some(toolchain) => with_compiler(toolchain),
        None if conda_program().is_some() => by_route(Route::Conda),
        None => by_route(Route::Distribution),
    }
}

pub(super) fn by_route(route: Route) -> Result<Toolchain> {
    with_compiler(match route {
        Route::System => own_rocm().context(
            "this machine has no ROCm of its own\n\
             help: set ROCM_PATH to a folder with HIP's headers, runtime and device libraries",
        )?,
        Route::Conda => conda_rocm()?,
        Route::Distribution => {
            install_missing(&["libamdhip64-dev", "rocm-device-libs"])?;
            inspect(Path::new(DISTRIBUTION_ROOT), route)?
        }
        Route::Experimental => Toolchain {
            compiler_dir: experimental::LLVM_DIR.into(),
            ..inspect(&experimental::install()?.join("usr"), route)?
        },
    })
}

pub(super) fn install_llvm() -> Result<()> {
    install_missing(LLVM_PACKAGES)
}

fn with_compiler(toolchain: Toolchain) -> Result<Toolchain> {
    if toolchain.compiler_dir == Path::new(LLVM_DIR) {
        install_llvm()?;
    }
    Ok(toolchain)
}

fn own_rocm() -> Option<Toolchain> {
    let named = path_variable("ROCM_PATH");
    let compilers = ["hipcc", "amdclang++"].into_iter().filter_map(find_program);
    let compilers: Vec<_> = compilers
        .filter_map(|path| path.canonicalize().ok())
        .collect();
    let around_compilers = compilers.iter().flat_map(|path| path.ancestors().skip(2));
    let mut roots = (named.as_deref().into_iter())
        .chain([Path::new("/opt/rocm")])
        .chain(around_compilers.filter(|root| root.parent().is_some()))
        .chain([Path::new(DISTRIBUTION_ROOT)]);
    roots.find_map(|root| match inspect(root, Route::System) {
        // The conda route installs Debian's HIP headers, and they drag its old runtime in. That
        // must not pass for the machine's own on the next run.
        Ok(old) if old.hip_root == Path::new(DISTRIBUTION_ROOT) && old.version.0 < 6 => None,
        Ok(toolchain) => Some(toolchain),
        Err(error) => {
            if named.as_deref() == Some(root) {
                say(format_args!("passing over ROCM_PATH: {error:#}"));
            }
            None
        }
    })
}

/// Reads the layout of a whole ROCm under one prefix: AMD's, Debian's or Fedora's.
fn inspect(root: &Path, route: Route) -> Result<Toolchain> {
    let root = root.canonicalize().unwrap_or_else(|_| root.into());
    let lacks = |what| anyhow!("{} has no {what}", root.display());
    let version = Version::of_headers(&root.join("include")).ok_or_else(|| lacks("HIP headers"))?;
    let library_dirs = ["lib/x86_64-linux-gnu", "lib64", "lib"].map(|dir| root.join(dir));
    let library_dir =
        holding(library_dirs, "libamdhip64.so").ok_or_else(|| lacks("libamdhip64.so"))?;

    let mut llvms = ["llvm", "lib/llvm", "lib64/rocm/llvm"]
        .map(|dir| root.join(dir))
        .to_vec();
    llvms.extend(entries(&root.join("lib"), "llvm-"));
    let in_llvm = llvms
        .iter()
        .flat_map(|llvm| entries(&llvm.join("lib/clang"), ""));
    let in_llvm = in_llvm.flat_map(|resources| [resources.join("lib"), resources]);
    let bitcode_dirs = [root.clone(), library_dir.clone()]
        .into_iter()
        .chain(in_llvm);
    let device_libraries = holding(
        bitcode_dirs.map(|dir| dir.join("amdgcn/bitcode")),
        "ocml.bc",
    )
    .ok_or_else(|| lacks("device libraries"))?;

    // Bitcode needs a compiler no older than the one that made it: the one around it, if any.
    let made_them = |llvm: &&PathBuf| {
        device_libraries.starts_with(llvm) || llvm.file_name().is_some_and(|name| name == "llvm")
    };
    let compilers = llvms.iter().filter(made_them).map(|llvm| llvm.join("bin"));
    Ok(Toolchain {
        route,
        version,
        header_version: version,
        compiler_dir: holding(compilers, "clang++").unwrap_or_else(|| LLVM_DIR.into()),
        hip_root: root.clone(),
        hsa_root: root,
        library_dir: library_dir.canonicalize()?,
        device_libraries,
    })
}

fn holding(dirs: impl IntoIterator<Item = PathBuf>, file: &str) -> Option<PathBuf> {
    dirs.into_iter().find(|dir| dir.join(file).exists())
}

/// The entries of `dir` whose names start with `prefix`, highest name first.
fn entries(dir: &Path, prefix: &str) -> Vec<PathBuf> {
    let mut paths: Vec<_> = (fs::read_dir(dir).into_iter().flatten().flatten())
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix))
        .map(|entry| entry.path())
        .collect();
    paths.sort_by(|a, b| b.cmp(a));
    paths
}

pub(crate) fn conda_program() -> Option<PathBuf> {
    ["micromamba", "mamba", "conda"]
        .into_iter()
        .find_map(find_program)
}

/// Gives the folder, in the cache, of an environment from conda-forge. `mark` is a file in it.
pub fn conda_install(folder: &str, packages: &[&str], mark: &str, what: &str) -> Result<PathBuf> {
    let prefix = cache_dir()?.join(folder);
    download_once(&prefix, mark, || {
        let conda = conda_program().context("none of micromamba, mamba and conda is on PATH")?;
        say(format_args!(
            "installing {what} from conda-forge into {}",
            prefix.display()
        ));
        let mut create = Command::new(conda);
        create
            .args(["create", "--yes", "--quiet", "--prefix"])
            .arg(&prefix);
        create.args(["--override-channels", "--channel", "conda-forge"]);
        output_of(create.args(packages)).map(drop)
    })?;
    Ok(prefix)
}

fn conda_rocm() -> Result<Toolchain> {
    let prefix = conda_install(
        "rocm-6.3.3",
        CONDA_PACKAGES,
        "lib/libamdhip64.so",
        "ROCm 6.3.3 (450 MB)",
    )
    .map_err(|error| {
        anyhow!(
            "cannot install ROCm from conda-forge: {error:#}\n\
             help: try again, or set {}=distribution to use the distribution's older ROCm",
            Route::VARIABLE
        )
    })?;
    let prefix = prefix.canonicalize()?;
    let hip_root = PathBuf::from(DISTRIBUTION_ROOT);
    install_missing(&["libamdhip64-dev"])?;
    Ok(Toolchain {
        route: Route::Conda,
        version: Version(6, 3),
        header_version: Version::of_headers(&hip_root.join("include"))
            .context("libamdhip64-dev is installed, but has no hip/hip_version.h")?,
        hip_root,
        library_dir: prefix.join("lib"),
        device_libraries: prefix.join("lib/amdgcn/bitcode"),
        hsa_root: prefix,
        compiler_dir: LLVM_DIR.into(),
    })
}

#[test]
fn reads_the_layout_of_amds_packages() {
    let temp = tempfile::tempdir().unwrap();
    let root = temp.path().canonicalize().unwrap();
    let bitcode = "lib/llvm/lib/clang/22/lib/amdgcn/bitcode";
    let add = |file: &str| {
        let path = root.join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(
            path,
            "#define HIP_VERSION_MAJOR 7\n#define HIP_VERSION_MINOR 2\n",
        )
        .unwrap();
    };
    add("include/hip/hip_version.h");
    add("lib/libamdhip64.so");
    add("lib/llvm/bin/clang++");
    let error = inspect(&root, Route::System).unwrap_err().to_string();
    assert!(error.ends_with("has no device libraries"), "{error}");

    add(&format!("{bitcode}/ocml.bc"));
    add(&format!("{bitcode}/oclc_isa_version_950.bc"));
    let toolchain = inspect(&root, Route::System).unwrap();
    assert_eq!(toolchain.version, Version(7, 2));
    assert_eq!(toolchain.device_libraries, root.join(bitcode));
    assert_eq!(toolchain.compiler_dir, root.join("lib/llvm/bin"));
    assert!(toolchain.supports("gfx950:xnack-") && !toolchain.supports("gfx942"));
}
