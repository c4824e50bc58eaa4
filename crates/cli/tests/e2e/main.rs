//! The `wavetap` binary, run as a user would run it, on the real ROCm runtime.

mod attach;
mod examples;
mod export;
mod job;
mod loaded;
mod record;
mod sim;
mod tracing;
