//! `--ompt-trace`, which takes a BOOL like the other switches, or the kinds of event to record.

use std::ffi::OsStr;

use clap::builder::{BoolishValueParser, TypedValueParser};
use clap::{Arg, ArgMatches, Command};
use wavetap_capture::switches::{self, OPENMP};

/// Lets the switch of that name take words too, and leaves any other as it is.
pub fn with_words(arg: Arg) -> Arg {
    if arg.get_id() != OPENMP {
        return arg;
    }
    let parse = |value: &str| {
        let boolean = BoolishValueParser::new().parse_ref(&Command::new(""), None, value.as_ref());
        boolean.or_else(|_| switches::openmp_parts(value.split(' ')).map(|_| true))
    };
    arg.value_name("BOOL|KINDS").value_parser(parse)
}

pub fn is_kind(word: &OsStr) -> bool {
    word.to_str()
        .is_some_and(|word| switches::openmp_parts([word]).is_ok())
}

/// The kinds that were named, if any were.
pub fn words(matches: &ArgMatches) -> Vec<&str> {
    let values = matches
        .get_raw(OPENMP)
        .into_iter()
        .flatten()
        .filter_map(OsStr::to_str);
    values
        .flat_map(|value| value.split(' '))
        .filter(|word| is_kind(word.as_ref()))
        .collect()
}
