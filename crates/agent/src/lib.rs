//! The hooks that run inside a traced program.
//!
//! The agent stamps records into shared memory and leaves all else to the recorder: it knows no
//! output format, and cannot tell a virtual GPU from a real one. It is preloaded or injected, and
//! never unloaded. Whatever fails here ends the recording and leaves the program running.

mod api;
mod cuda;
mod entry;
mod hip;
mod hsa;
mod link;
mod markers;
mod mpi;
mod openmp;
mod process;
mod rccl;
mod service;
mod session;
mod stacks;
mod sys;
mod thread;
