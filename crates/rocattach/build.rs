//! Names the library, and finds the two that it carries.

use std::path::PathBuf;
use std::{env, fs, io};

/// Set by the `embed` crate's build: the folder of libraries that it has just built.
const CARRIED: &str = "WAVETAP_CARRIED_LIBRARIES";

fn main() -> io::Result<()> {
    // `nodelete` keeps a `dlclose` from unmapping the code of a running recording.
    println!(
        "cargo::rustc-link-arg-cdylib=-Wl,-soname,librocprofiler-sdk-rocattach.so.1,-z,nodelete"
    );
    println!("cargo::rerun-if-env-changed={CARRIED}");
    let folder = match env::var_os(CARRIED) {
        Some(folder) => PathBuf::from(folder),
        // Only a check or a unit test builds this crate by itself. Every attach would then be refused.
        None => {
            let folder = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets it"));
            fs::write(folder.join("libwavetap_agent.so"), [])?;
            fs::write(folder.join("libwavetap_toolhost.so"), [])?;
            println!("cargo::rustc-env=WAVETAP_AGENT_HASH=none");
            folder
        }
    };
    println!("cargo::rustc-env=CARRIED={}", folder.display());
    Ok(())
}
