//! The flags that put probes in kernels.

use clap::error::ErrorKind;
use clap::{Arg, ArgAction, ArgMatches, Command};
use wavetap_capture::grammar::flags::{self, Flag, Part};
use wavetap_capture::grammar::{FILTERS, NEEDS_KERNELS, counter_list};
use wavetap_recorder::Probing;

const LIST: &str = "list-avail";

fn flags() -> impl Iterator<Item = &'static Flag> {
    flags::all().iter().filter(|flag| flag.is_in(Part::Probes))
}

pub fn augment(command: Command) -> Command {
    command.args(flags().map(|flag| {
        let argument: Arg = crate::flags::argument(flag);
        match flag.long {
            // It needs no program and no pid.
            LIST => argument
                .num_args(0)
                .value_name(None)
                .exclusive(true)
                .action(ArgAction::Set),
            // A pid may follow.
            "probe" => argument.num_args(1),
            _ => argument,
        }
    }))
}

/// With `-L` it prints the list and ends the program, as `--help` does.
pub fn read(matches: &ArgMatches) -> Result<Option<Probing>, clap::Error> {
    let naming = flags::all()
        .iter()
        .filter(|flag| ["truncate-kernels", "mangled-kernels"].contains(&flag.long));
    let naming = naming.filter(|flag| matches.try_contains_id(flag.long).is_ok());
    let values = crate::flags::values(matches, flags().chain(naming))?;
    if values.is_on(LIST) {
        crate::compat::print(&counter_list());
        std::process::exit(0);
    }
    let refuse = |text: String| clap::Error::raw(ErrorKind::ArgumentConflict, text);
    if let Some(filter) = FILTERS
        .iter()
        .find(|long| values.is_on(long) && !values.asks_for_probes())
    {
        return Err(refuse(format!(
            "--{filter} has no effect without --probe or --pmc\nhelp: every kernel is traced; `wavetap report --kernel` filters the results"
        )));
    }
    if values.asks_for_probes() && matches.get_one("kernel-trace") == Some(&false) {
        return Err(refuse(NEEDS_KERNELS.into()));
    }
    values.probing().map_err(|error| refuse(error.to_string()))
}
