//! Names the library, and defines the symbol version that programs linked with AMD's `libroctx64` ask for.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,librocprofiler-sdk-roctx.so.1");

    let folder = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets it"));
    let (script, probe) = (folder.join("versions"), folder.join("probe.rs"));
    fs::write(&script, "ROCTX_4.1 {};\n")?;
    fs::write(&probe, "")?;
    // GNU ld refuses a second version script beside rustc's own. Without it such programs still
    // run, after a warning from the loader.
    let argument = format!("-Wl,--version-script={}", script.display());
    let linked = Command::new(env::var_os("RUSTC").expect("Cargo sets it"))
        .args([
            "--crate-type=cdylib",
            &format!("-Clink-arg={argument}"),
            "--out-dir",
        ])
        .args([folder, probe])
        .output()?;
    if linked.status.success() {
        println!("cargo::rustc-link-arg-cdylib={argument}");
    }
    Ok(())
}
