//! Injects a small C library into small, awkward C programs, which check themselves.

mod loading;
mod support;
