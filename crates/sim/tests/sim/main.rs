//! Runs compiled HIP kernels through the simulator's public interface.

mod against_host;
mod against_numpy;
mod events;
mod gpu;
mod handwritten;
mod hazards;
mod others_code;
mod strict;
mod twins;
