//! Builds the shared libraries with a nested Cargo, since a package cannot depend on a cdylib.
//!
//! There are two stages, because ROCAttach carries libraries of the first.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

/// Names a folder of libraries to carry instead, such as ones built for an older glibc.
const PREBUILT: &str = "WAVETAP_PREBUILT_LIBRARIES";

const FIRST_STAGE: [&str; 4] = ["agent", "vgpu", "toolhost", "roctx"];

fn main() -> io::Result<()> {
    let out_dir = variable("OUT_DIR");
    println!("cargo::rerun-if-env-changed={PREBUILT}");
    let prebuilt = env::var_os(PREBUILT).map(PathBuf::from);
    let manifest_dir = variable("CARGO_MANIFEST_DIR");
    let workspace = ancestor(&manifest_dir, 2);
    // OUT_DIR is TARGET/PROFILE/build/PACKAGE/out. A folder beside the profiles is clear of the
    // outer Cargo's lock, and is shared by check, clippy, test and release builds. Checkouts that
    // share a target folder must not share this one: Cargo would take one's build for the other's.
    let target_dir = ancestor(&out_dir, 4).join(format!("embedded-{}", digest(workspace)));

    let mut inputs = BTreeSet::from(["Cargo.toml", "Cargo.lock"].map(|name| workspace.join(name)));
    let mut stage = |names: &[&str], profile, variables: &[(&str, &OsStr)]| {
        let built = match &prebuilt {
            Some(dir) => workspace.join(dir),
            None => build(workspace, &target_dir, names, profile, variables)?,
        };
        for name in names {
            let library = built.join(format!("libwavetap_{name}.so"));
            let bytes = fs::read(&library).map_err(|error| {
                io::Error::other(format!("cannot read {}: {error}", library.display()))
            })?;
            fs::write(out_dir.join(format!("{name}.so")), &bytes)?;
            fs::write(out_dir.join(format!("{name}.hash")), digest(&bytes))?;
            if prebuilt.is_some() {
                inputs.insert(library);
            } else {
                // What this script has just built would look like a change to its inputs.
                inputs.extend(
                    sources(&library)?
                        .into_iter()
                        .filter(|file| !file.starts_with(&target_dir)),
                );
            }
        }
        io::Result::Ok(built)
    };

    let first = stage(&FIRST_STAGE, "embedded", &[])?;
    if env::var_os("CARGO_FEATURE_ROCATTACH").is_some() {
        let hash = fs::read_to_string(out_dir.join("agent.hash"))?;
        let variables = [
            ("WAVETAP_CARRIED_LIBRARIES", first.as_ref()),
            ("WAVETAP_AGENT_HASH", hash.as_ref()),
        ];
        let is_release = variable("PROFILE") == Path::new("release");
        stage(
            &["rocattach"],
            if is_release {
                "tool-library"
            } else {
                "tool-library-dev"
            },
            &variables,
        )?;
    }
    for input in inputs {
        println!("cargo::rerun-if-changed={}", input.display());
    }
    Ok(())
}

/// Returns the folder that holds the libraries.
fn build(
    workspace: &Path,
    target_dir: &Path,
    names: &[&str],
    profile: &str,
    variables: &[(&str, &OsStr)],
) -> io::Result<PathBuf> {
    let target = variable("TARGET");
    let status = Command::new(variable("CARGO"))
        .current_dir(workspace)
        .args(["build", "--locked", "--profile", profile, "--target"])
        .arg(&target)
        .args(names.iter().map(|name| format!("--package=wavetap-{name}")))
        .envs(variables.iter().copied())
        .env("CARGO_TARGET_DIR", target_dir)
        .env("CARGO_BUILD_BUILD_DIR", target_dir)
        // These differ between clippy and other builds, and each change would rebuild everything.
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .env_remove("CARGO_ENCODED_RUSTFLAGS")
        .env_remove("RUSTFLAGS")
        .stdout(io::stderr())
        .status()?;
    if !status.success() {
        return Err(io::Error::other("the embedded libraries did not build"));
    }
    Ok(target_dir.join(target).join(profile))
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
