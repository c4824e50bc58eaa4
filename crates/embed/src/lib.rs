//! Carries the shared libraries inside the binary.
