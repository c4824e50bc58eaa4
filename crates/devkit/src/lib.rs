//! Finds or installs ROCm, and builds and runs programs, for tests and xtask.
