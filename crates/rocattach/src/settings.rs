//! A recording's options, from the variables that configure rocprofv3's tool.

use std::ffi::OsString;

use wavetap_capture::grammar::flags::Part;
use wavetap_capture::grammar::{Settings, Values};
use wavetap_capture::live::{Error, ErrorKind};
use wavetap_recorder::WhenFull;
use wavetap_wire::tool::LIBRARIES_VARIABLE;

use crate::{log, say};

/// The tools of rocprofv3 and rocprof-sys, whose work wavetap does itself.
const STANDARD_TOOLS: [&str; 2] = ["librocprofiler-sdk-tool.so", "librocprof-sys-dl.so"];

pub fn names_custom_tool(environment: &[(String, OsString)]) -> Result<bool, Error> {
    let lists = environment
        .iter()
        .filter(|(name, _)| name == LIBRARIES_VARIABLE);
    let paths = lists.flat_map(|(_, list)| std::env::split_paths(list));
    let names = paths.filter_map(|path| Some(path.file_name()?.to_string_lossy().into_owned()));
    let (standard, custom): (Vec<_>, Vec<_>) =
        names.partition(|name| STANDARD_TOOLS.iter().any(|tool| name.starts_with(tool)));
    if let ([standard, ..], [custom, ..]) = (&*standard, &*custom) {
        let text = format!(
            "{LIBRARIES_VARIABLE} names both {standard:?} and {custom:?}\nhelp: attach twice, once with each; they can overlap"
        );
        return Err(Error::new(ErrorKind::Unsupported, text));
    }
    Ok(!custom.is_empty())
}

pub fn read(environment: &[(String, OsString)]) -> Result<Settings, Error> {
    let mut values = Values::default();
    let mut warnings = values.add_variables(environment)?;
    let mut settings = Settings::new(&values, environment, WhenFull::Drop)?;
    warnings.append(&mut settings.warnings);
    let for_a_launch = values.asked().filter(|flag| flag.is_in(Part::Launch));
    warnings.extend(
        for_a_launch
            .filter_map(|flag| Some(format!("{} has no effect on an attach", flag.variable?))),
    );
    for warning in warnings {
        log(&format!("warning: {warning}"));
    }
    if values.logs("config") {
        say(&values.to_job_file());
    }
    Ok(settings)
}
