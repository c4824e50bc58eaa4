//! A virtual GPU beneath the ROCm runtime, at the kernel driver's interface.
//!
//! The library is preloaded. `hooks` catches the libc calls by which the runtime reaches the
//! driver, `topology` answers for sysfs, `ioctl` for `/dev/kfd` and the render nodes, and one
//! `engine` thread for each GPU consumes its queues.
//!
//! It leaves executing instructions to `wavetap-sim`, and knows nothing of the profiler.

mod clock;
mod config;
mod driver;
mod engine;
mod events;
mod hooks;
mod ioctl;
mod memory;
mod os;
mod support;
mod topology;
