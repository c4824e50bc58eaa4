//! The `wavetap` binary, run as a user would run it, on the real ROCm runtime.

mod attach;
mod chaos;
mod copies;
mod drop_in;
mod examples;
mod export;
mod hip;
mod hsa;
mod inspect;
mod installed;
mod job;
mod kokkos;
mod loaded;
mod loading;
mod markers;
mod openmp;
mod processes;
mod rccl;
mod record;
mod rocattach;
mod rocprofv3;
mod roctx;
mod sim;
mod tool_api;
mod tracing;
