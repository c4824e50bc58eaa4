//! wavetap's Rust API: runs a program, and counts its dispatches of each kernel.
//!
//!     cargo run -p wavetap-api --example count_kernels -- PROGRAM [ARGUMENT]...

use std::collections::BTreeMap;
use std::error::Error;
use std::process::Command;

use wavetap_api::{Kind, Options, Source};

pub fn count_kernels(command: Command) -> Result<BTreeMap<String, u64>, Box<dyn Error>> {
    let (session, mut child) =
        wavetap_api::launch(command, &Options::new().sources([Source::Kernels]))?;
    let mut counts = BTreeMap::new();
    for event in session {
        match event.kind {
            Kind::Dispatch => *counts.entry(event.name.to_string()).or_default() += 1,
            Kind::Loss => eprintln!("lost {} {}", event.lost, event.name),
            Kind::Note => eprintln!("{}", event.name),
            _ => {}
        }
    }
    child.wait()?;
    Ok(counts)
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut words = std::env::args_os().skip(1);
    let mut command = Command::new(words.next().ok_or("name a program to run")?);
    command.args(words);
    for (kernel, count) in count_kernels(command)? {
        println!("{count:8} {kernel:?}");
    }
    Ok(())
}
