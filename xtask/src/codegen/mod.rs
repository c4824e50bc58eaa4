//! Writes and checks the generated files.
//!
//! A generator is a module, a variant of [`Generator`], and a line in [`check`].

mod api;
mod opcodes;
mod self_test;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Subcommand};

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true, arg_required_else_help = true)]
pub struct Options {
    /// Check every generated file against the installed toolchain, and write nothing
    #[arg(long)]
    check: bool,
    #[command(subcommand)]
    generator: Option<Generator>,
}

#[derive(Subcommand)]
enum Generator {
    /// The agent's tables of HIP and HSA functions
    Api {
        /// The headers of one ROCm release: a folder that holds hip/, hsa/ or both
        #[arg(long, value_name = "DIR", num_args = 1.., required = true)]
        include: Vec<PathBuf>,
    },
    /// The table of GPU opcodes, and docs/instructions.md
    Opcodes,
    /// The kernel of `wavetap doctor --self-test`
    SelfTest,
}

pub fn run(options: Options) -> Result<()> {
    match options.generator {
        Some(Generator::Api { include }) => api::generate(&include),
        Some(Generator::Opcodes) => opcodes::generate(),
        Some(Generator::SelfTest) => self_test::generate(),
        None => check(),
    }
}

pub fn check() -> Result<()> {
    api::check()?;
    self_test::check()?;
    opcodes::check()
}
