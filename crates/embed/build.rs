//! Builds the shared libraries with a nested Cargo, since a package cannot depend on a cdylib.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

/// Names a folder of libraries to carry instead, such as ones built for an older glibc.
const PREBUILT: &str = "WAVETAP_PREBUILT_LIBRARIES";

const LIBRARIES: [&str; 2] = ["agent", "vgpu"];

fn main() -> io::Result<()> {
    let out_dir = variable("OUT_DIR");
    println!("cargo::rerun-if-env-changed={PREBUILT}");
    let prebuilt = env::var_os(PREBUILT).map(PathBuf::from);
    let manifest_dir = variable("CARGO_MANIFEST_DIR");
    let workspace = ancestor(&manifest_dir, 2);
    let built = match &prebuilt {
        Some(dir) => workspace.join(dir),
        None => build(workspace, &out_dir)?,
    };

    let mut inputs = BTreeSet::from(["Cargo.toml", "Cargo.lock"].map(|name| workspace.join(name)));
    for name in LIBRARIES {
        let library = built.join(format!("libwavetap_{name}.so"));
        let bytes = fs::read(&library).map_err(|error| {
            io::Error::other(format!("cannot read {}: {error}", library.display()))
        })?;
        fs::write(out_dir.join(format!("{name}.so")), &bytes)?;
        fs::write(out_dir.join(format!("{name}.hash")), digest(&bytes))?;
        if prebuilt.is_some() {
            inputs.insert(library);
        } else {
            inputs.extend(sources(&library)?);
        }
    }
    for input in inputs {
        println!("cargo::rerun-if-changed={}", input.display());
    }
    Ok(())
}

/// Returns the folder that holds the libraries.
fn build(workspace: &Path, out_dir: &Path) -> io::Result<PathBuf> {
    // OUT_DIR is TARGET/PROFILE/build/PACKAGE/out. A folder beside the profiles is clear of the
    // outer Cargo's lock, and is shared by check, clippy, test and release builds. Checkouts that
    // share a target folder must not share this one: Cargo would take one's build for the other's.
    let target_dir = ancestor(out_dir, 4).join(format!("embedded-{}", digest(workspace)));
    let target = variable("TARGET");
    let status = Command::new(variable("CARGO"))
        .current_dir(workspace)
        .args(["build", "--locked", "--profile=embedded", "--target"])
        .arg(&target)
        .args(LIBRARIES.map(|name| format!("--package=wavetap-{name}")))
        .env("CARGO_TARGET_DIR", &target_dir)
        .env("CARGO_BUILD_BUILD_DIR", &target_dir)
        // These differ between clippy and other builds, and each change would rebuild everything.
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .env_remove("CARGO_ENCODED_RUSTFLAGS")
        .env_remove("RUSTFLAGS")
        .stdout(io::stderr())
        .status()?;
    if !status.success() {
        return Err(io::Error::other("the embedded libraries did not build"));
    }
    Ok(target_dir.join(target).join("embedded"))
}

/// The files that Cargo lists as the library's sources, and the manifests of their crates.
fn sources(library: &Path) -> io::Result<Vec<PathBuf>> {
    let rule = fs::read_to_string(library.with_extension("d"))?.replace("\\ ", "\0");
    let mut files = Vec::new();
    for word in rule.split_whitespace().skip(1) {
        let source = PathBuf::from(word.replace('\0', " "));
        let mut manifests = source.ancestors().map(|dir| dir.join("Cargo.toml"));
        files.extend(manifests.find(|manifest| manifest.exists()));
        files.push(source);
    }
    Ok(files)
}

fn variable(name: &str) -> PathBuf {
    env::var_os(name).expect("Cargo sets it").into()
}

fn ancestor(path: &Path, levels: usize) -> &Path {
    path.ancestors().nth(levels).expect("the path is deeper")
}

fn digest(value: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}
