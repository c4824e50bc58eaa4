//! Injects a small C library into small, awkward C programs, which check themselves.

mod attacher;
mod endurance;
mod isolation;
mod loading;
mod refusals;
mod support;
mod transparency;
