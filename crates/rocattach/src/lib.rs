//! The C library for tools: AMD's ROCAttach ABI, and wavetap's own API. `include/` has the contracts.
//!
//! It runs inside other people's programs, so it handles no signal and lets no panic out.

mod files;
mod rocattach;
mod sessions;
mod settings;
mod tools;
mod wavetap;

use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};

use wavetap_capture::live::{Error, ErrorKind};
use wavetap_capture::printable;

static AGENT: wavetap_unpack::File = wavetap_unpack::File {
    name: "libwavetap_agent.so",
    hash: env!("WAVETAP_AGENT_HASH"),
    bytes: include_bytes!(concat!(env!("CARRIED"), "/libwavetap_agent.so")),
};
static TOOL_HOST: &[u8] = include_bytes!(concat!(env!("CARRIED"), "/libwavetap_toolhost.so"));

/// Every exported function does its work inside this.
fn guarded<T>(work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(internal_error()))
}

fn internal_error() -> Error {
    Error::new(
        ErrorKind::Other,
        "wavetap met an internal error\nhelp: report it, with the lines above",
    )
}

fn invalid(text: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidArgument, text)
}

/// ROCAttach's statuses carry no text, so reasons go to stderr.
fn log(text: &str) {
    let lines: Vec<_> = text.lines().map(printable).collect();
    say(&format!("wavetap: {}\n", lines.join("\n")));
}

fn say(text: &str) {
    let _ = std::io::stderr().write_all(text.as_bytes());
}
