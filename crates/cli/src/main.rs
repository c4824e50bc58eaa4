//! The `wavetap` command: arguments to options, and results to the terminal.

fn main() {}
