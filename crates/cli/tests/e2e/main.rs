//! The `wavetap` binary, run as a user would run it, on the real ROCm runtime.

mod export;
mod sim;
