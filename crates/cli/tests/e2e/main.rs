//! The `wavetap` binary, run as a user would run it, on the real ROCm runtime.

mod attach;
mod chaos;
mod drop_in;
mod examples;
mod export;
mod hip;
mod installed;
mod job;
mod loaded;
mod loading;
mod openmp;
mod processes;
mod record;
mod rocattach;
mod sim;
mod tool_api;
mod tracing;
