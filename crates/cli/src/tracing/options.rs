//! The options that say what to record and where to put it. Their names and meanings are rocprofv3's.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::PathBuf;

use clap::builder::{BoolishValueParser, TypedValueParser};
use clap::{Arg, ArgAction, ArgMatches, Command, FromArgMatches};
use wavetap_capture::naming::Subject;
use wavetap_capture::switches::{self, SWITCHES};
use wavetap_recorder::{Options, Probing, Selection, Source, WhenFull};

use super::openmp;
use super::selection;
use crate::export::{Format, parse_prefix};
use crate::flags::Export;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The folder to write in, which is created if it is missing
    #[arg(
        short = 'd',
        long = "output-directory",
        value_name = "DIR",
        default_value = "."
    )]
    pub folder: PathBuf,

    /// What the files' names begin with. It and DIR may hold %pid%, %rank% and other placeholders [default: <program>-<pid>]
    #[arg(short = 'o', long = "output-file", value_name = "PREFIX", value_parser = parse_prefix)]
    pub prefix: Option<String>,

    /// Formats to write beside the .wavetap file: csv, pftrace, json, rocpd, otf2, chrome, parquet
    #[arg(short = 'f', long = "output-format", value_name = "FORMAT", num_args = 1.., value_parser = Format::writable)]
    pub formats: Vec<Format>,

    /// What a thread does when it outruns wavetap [default: wait for record, drop for attach]
    #[arg(long, value_enum, value_name = "ACTION", ignore_case = true)]
    when_full: Option<Full>,

    /// Where the times of calls come from
    #[arg(long, value_enum, default_value = "auto", ignore_case = true)]
    clock: Clock,

    /// Also record MPI's blocking collectives [default: true under mpirun or srun]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    mpi_trace: Option<bool>,

    #[command(flatten)]
    sources: Sources,

    #[command(flatten)]
    pub export: Export,

    #[command(flatten)]
    pub flight: super::flight::Args,
}

#[derive(clap::ValueEnum, Clone, Copy)]
enum Full {
    /// Wait for room, and lose nothing
    Wait,
    /// Drop the record and count it, and never delay the program
    Drop,
}

#[derive(clap::ValueEnum, Clone, Copy, PartialEq)]
enum Clock {
    /// The processor's counter where the kernel trusts it, else the system's clock
    Auto,
    /// Always the system's clock, which is slower to read
    System,
}

impl Args {
    pub fn options(&self, by_default: WhenFull) -> Options {
        let when_full = self.when_full.map_or(by_default, |full| match full {
            Full::Wait => WhenFull::Wait,
            Full::Drop => WhenFull::Drop,
        });
        let arguments = Format::sources_for(&self.formats);
        let mut options = Options::new(self.sources.0.iter().copied().chain(arguments), when_full);
        let world = || Subject::to_launch(&[]).world(None);
        if (self.mpi_trace).unwrap_or_else(|| world().is_some_and(|world| world.size > 1)) {
            options.sources.insert(Source::Mpi);
        }
        options.selection = self.sources.1.clone();
        options.probing = self.sources.2.clone().map(Into::into);
        options.avoid_tsc = self.clock == Clock::System;
        options
    }
}

/// What to record and when, which are checked together.
struct Sources(BTreeSet<Source>, Selection, Option<Probing>);

impl clap::Args for Sources {
    fn augment_args(command: Command) -> Command {
        super::probes::augment(selection::Args::augment_args(command)).args(
            SWITCHES
                .iter()
                .map(|flag| {
                    Arg::new(flag.long)
                        .long(flag.long)
                        .short(flag.short)
                        .help(flag.help)
                        .help_heading("What to record (add =false to leave one out)")
                        .value_name("BOOL")
                        .value_parser(BoolishValueParser::new())
                        .hide_possible_values(true)
                        .action(ArgAction::Set)
                        .overrides_with(flag.long)
                        .num_args(0..=1)
                        .require_equals(true)
                        .default_missing_value("true")
                })
                .map(openmp::with_words),
        )
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Sources {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut sources = switches::choose(|switch| matches.get_one(switch.long).copied());
        let probing = super::probes::read(matches)?;
        sources.extend(probing.as_ref().map(|_| Source::Kernels));
        if sources.is_empty() {
            let text =
                "these options leave nothing to record\nhelp: turn one on, such as --kernel-trace";
            return Err(clap::Error::raw(
                clap::error::ErrorKind::ArgumentConflict,
                text,
            ));
        }
        sources.extend(
            switches::openmp_parts(openmp::words(matches))
                .into_iter()
                .flatten(),
        );
        let request = selection::Args::from_arg_matches(matches)?.request();
        let selection = request.check(&sources).map_err(|refusal| {
            clap::Error::raw(clap::error::ErrorKind::ArgumentConflict, refusal)
        })?;
        Ok(Self(sources, selection, probing))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|sources| *self = sources)
    }
}

/// Rewrites `--kernel-trace false` as `--kernel-trace=false`, up to any `--`.
///
/// rocprofv3 takes both. If the parser took any next word as the value, it would also take a pid.
pub fn join_boolean_values(arguments: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let is_flag = |word: &OsString| {
        word == "--attach-children"
            || word == "--mpi-trace"
            || Export::is_boolean(word)
            || selection::BOOLEANS.iter().any(|flag| word == flag)
            || SWITCHES.iter().any(|flag| {
                *word == *format!("--{}", flag.long)
                    || flag
                        .short
                        .is_some_and(|short| *word == *format!("-{short}"))
            })
    };
    let is_boolean = |word: &OsString| {
        BoolishValueParser::new()
            .parse_ref(&Command::new(""), None, word)
            .is_ok()
    };
    let (mut arguments, mut joined) = (arguments.peekable(), Vec::new());
    // `sim` needs no `--` before the program's own words.
    while let Some(mut word) =
        arguments.next_if(|word| word != "--" && (word != "sim" || joined.len() != 1))
    {
        if let Some(value) = arguments.next_if(|next| is_flag(&word) && is_boolean(next)) {
            word.push("=");
            word.push(value);
        } else if word == *format!("--{}", switches::OPENMP) {
            let mut separator = "=";
            // A list with commas is taken too, to be refused with the reason.
            let is_kind = |next: &OsString| {
                next.to_string_lossy()
                    .split(',')
                    .all(|word| openmp::is_kind(word.as_ref()))
            };
            while let Some(kind) = arguments.next_if(is_kind) {
                word.push(std::mem::replace(&mut separator, " "));
                word.push(kind);
            }
        }
        joined.push(word);
    }
    joined.extend(arguments);
    joined
}

#[cfg(test)]
mod tests {
    use clap::Args as _;
    use wavetap_recorder::Source::*;

    use super::*;

    fn sources(line: &str) -> Option<Vec<Source>> {
        let words = join_boolean_values(
            ["wavetap"]
                .into_iter()
                .chain(line.split_whitespace())
                .map(OsString::from),
        );
        let matches = Sources::augment_args(Command::new("wavetap"))
            .try_get_matches_from(words)
            .ok()?;
        Some(
            Sources::from_arg_matches(&matches)
                .ok()?
                .0
                .into_iter()
                .collect(),
        )
    }

    #[test]
    fn a_narrower_flag_overrides_a_wider_one() {
        assert_eq!(
            sources("").unwrap(),
            [
                HipRuntime,
                Kernels,
                Copies,
                Allocations,
                Scratch,
                Markers,
                Rccl,
                OpenMp
            ]
        );
        assert_eq!(sources("--hip-trace").unwrap(), [HipRuntime, HipCompiler]);
        assert_eq!(
            sources("--kernel-trace=NO").unwrap(),
            [
                HipRuntime,
                Copies,
                Allocations,
                Scratch,
                Markers,
                Rccl,
                OpenMp
            ]
        );
        assert_eq!(
            sources("--hsa-trace off -s").unwrap(),
            [
                HipRuntime,
                HipCompiler,
                Kernels,
                Copies,
                Allocations,
                Scratch,
                Markers,
                Rccl,
                OpenMp
            ]
        );
        assert_eq!(
            sources("--hsa-trace=0 --hsa-amd-trace y").unwrap(),
            [HsaAmd]
        );
    }

    #[test]
    fn a_bad_value_or_an_empty_choice_is_refused() {
        assert_eq!(sources("--kernel-trace=maybe"), None);
        assert_eq!(sources("-r false"), None);
    }

    #[test]
    fn a_pid_and_the_programs_own_words_are_left_alone() {
        let words = ["--kernel-trace", "4242", "--", "--kernel-trace", "no"].map(OsString::from);
        assert_eq!(join_boolean_values(words.clone().into_iter()), words);
    }
}
