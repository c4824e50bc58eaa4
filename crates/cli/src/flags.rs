//! Rows of rocprofv3's table of flags, as arguments of a command line.

use std::ffi::OsStr;

use clap::error::ErrorKind;
use clap::{Arg, ArgAction, ArgMatches, Command, FromArgMatches};
use wavetap_capture::grammar::flags::{self, Flag, Part, State, Value};
use wavetap_capture::grammar::{self, Values};
use wavetap_capture::{Format, Outputs};

use crate::say;

pub fn argument(flag: &'static Flag) -> Arg {
    let arg = Arg::new(flag.long)
        .long(flag.long)
        .short(flag.short)
        .visible_alias(flag.alias)
        .value_parser(move |word: &str| flag.parse(word));
    let arg = match flag.value {
        Value::Bool => arg
            .value_name("BOOL")
            .num_args(0..=1)
            .default_missing_value("true"),
        Value::Kinds => arg
            .value_name("BOOL|KINDS")
            .num_args(0..)
            .default_missing_value("true"),
        Value::Text(name) | Value::Number(name) => arg.value_name(name),
        Value::Choice(_) => arg.value_name("WORD"),
        Value::List(name, _) => arg.value_name(name).num_args(1..).action(ArgAction::Append),
    };
    let arg = match flag.value {
        Value::List(..) => arg,
        _ => arg.overrides_with(flag.long),
    };
    let State::Works(part, help) = flag.state else {
        return arg.hide(true);
    };
    let arg = match flag.value {
        Value::Choice(words) => arg.help(format!("{help} [one of: {}]", words.join(", "))),
        _ => arg.help(help),
    };
    arg.help_heading(match part {
        Part::General => "Options",
        Part::Tracing => "What to record",
        Part::Export => "Statistics, summaries and names in the exported files",
        Part::Probes => "Looking inside kernels",
        Part::Launch => "Launching",
        Part::Attach => "Attaching",
    })
}

/// The values of those `flags` that were given.
pub fn values(
    matches: &ArgMatches,
    flags: impl Iterator<Item = &'static Flag>,
) -> Result<Values, clap::Error> {
    let mut values = Values::default();
    for flag in flags {
        let words = matches.get_raw(flag.long).into_iter().flatten();
        values
            .set(flag, &Vec::from_iter(words.map(OsStr::to_string_lossy)))
            .map_err(|why| {
                clap::Error::raw(
                    ErrorKind::InvalidValue,
                    format!("--{} has {why}", flag.long),
                )
            })?;
    }
    Ok(values)
}

/// The export flags, for wavetap's own commands. A BOOL's value needs `=` there, as a pid or a file may follow.
pub struct Export(Values);

impl Export {
    fn flags() -> impl Iterator<Item = &'static Flag> {
        flags::all().iter().filter(|flag| flag.is_in(Part::Export))
    }

    pub fn is_boolean(word: &OsStr) -> bool {
        Self::flags().any(|flag| {
            let short = flag.short.map(|letter| format!("-{letter}"));
            flag.value == Value::Bool
                && short
                    .into_iter()
                    .chain([format!("--{}", flag.long)])
                    .any(|name| *word == *name)
        })
    }

    /// Warns about the flags that change nothing in `formats`.
    pub fn outputs(&self, formats: &[Format]) -> anyhow::Result<Outputs> {
        let (outputs, warnings) = grammar::outputs(&self.0, formats.to_vec())?;
        for warning in warnings {
            say(&format!("wavetap: warning: {warning}\n"));
        }
        Ok(outputs)
    }
}

impl clap::Args for Export {
    fn augment_args(command: Command) -> Command {
        command.args(
            Self::flags().map(|flag| argument(flag).require_equals(flag.value == Value::Bool)),
        )
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Export {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        values(matches, Self::flags()).map(Self)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|export| *self = export)
    }
}
