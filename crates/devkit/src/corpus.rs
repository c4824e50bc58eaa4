//! GPU code that other people compiled, for tests of the decoder and the rewriter.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::install::output_of;
use crate::llama::Llama;
use crate::paths::{cache_dir, download_once};
use crate::{debian_package, or_panic, say, triton};

const LIBRARIES: &str = "usr/lib/x86_64-linux-gnu";

/// Programs, libraries, bundles or code objects from one source.
#[derive(Clone, Debug)]
pub struct Corpus {
    pub name: &'static str,
    pub files: Vec<PathBuf>,
    /// How many kernels they hold for gfx90a, gfx942 and gfx950 together, where the version is fixed.
    pub kernels: Option<usize>,
}

/// Those that every test run uses: 50 MB to download, besides Triton.
pub fn small() -> Vec<Corpus> {
    let rocrand = debian_package("bookworm", "librocrand1").join(LIBRARIES);
    let archs = ["gfx90a", "gfx942", "gfx950"];
    vec![
        Corpus {
            name: "rocRAND 5.3.3",
            files: vec![rocrand.join("librocrand.so.1")],
            kernels: Some(2 * 80),
        },
        Corpus {
            name: "bitsandbytes 0.50.2",
            files: vec![or_panic(
                bitsandbytes().context("cannot fetch bitsandbytes"),
            )],
            kernels: Some(3 * 175),
        },
        Corpus {
            name: "Triton 3.9.0",
            files: archs.into_iter().flat_map(triton::code_objects).collect(),
            kernels: Some(3 * 3),
        },
    ]
}

/// Those of Debian sid, for the soak. They change without notice.
pub fn large() -> Vec<Corpus> {
    let rocrand = debian_package("sid", "librocrand1").join(LIBRARIES);
    let corpus = |name, files| Corpus {
        name,
        files,
        kernels: None,
    };
    vec![
        corpus("sid's rocRAND", vec![rocrand.join("librocrand.so.1")]),
        corpus("sid's ggml", vec![Llama::get().hip_backend()]),
        corpus("sid's Tensile", or_panic(tensile())),
    ]
}

/// The library for ROCm 7.2, out of the wheel. Installing the wheel would bring PyTorch.
fn bitsandbytes() -> Result<PathBuf> {
    const LIBRARY: &str = "bitsandbytes/libbitsandbytes_rocm72.so";
    const EXTRACT: &str =
        "import glob, sys, zipfile; zipfile.ZipFile(*glob.glob('*.whl')).extract(*sys.argv[1:])";
    let dir = cache_dir()?.join("bitsandbytes-0.50.2");
    download_once(&dir, LIBRARY, || {
        say("downloading bitsandbytes with pip");
        let (python, scratch) = (triton::set_up().python(), tempfile::tempdir()?);
        let mut pip = Command::new(&python);
        pip.args(["-m", "pip", "download", "--no-deps", "bitsandbytes==0.50.2"]);
        output_of(pip.current_dir(&scratch))?;
        let mut extract = Command::new(python);
        extract.args(["-c", EXTRACT, LIBRARY]).arg(&dir);
        output_of(extract.current_dir(&scratch)).map(drop)
    })?;
    Ok(dir.join(LIBRARY))
}

/// Every twelfth of hipBLASLt's files of hand-scheduled matrix products for gfx90a.
fn tensile() -> Result<Vec<PathBuf>> {
    fn collect(dir: &Path, files: &mut Vec<PathBuf>) -> Result<()> {
        for entry in fs::read_dir(dir)? {
            let (entry, suffix) = (entry?, "gfx90a.co");
            if entry.file_type()?.is_dir() {
                collect(&entry.path(), files)?;
            } else if entry.file_name().to_string_lossy().ends_with(suffix) {
                files.push(entry.path());
            }
        }
        Ok(())
    }
    let mut files = Vec::new();
    collect(&debian_package("sid", "libhipblaslt1"), &mut files)?;
    files.sort();
    Ok(files.into_iter().step_by(12).collect())
}
