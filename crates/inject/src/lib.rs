//! Puts a library into a running process.
