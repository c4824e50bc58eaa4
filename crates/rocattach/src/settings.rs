//! A recording's options, from the variables that configure rocprofv3's tool.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::path::Path;

use wavetap_capture::live::{Error, ErrorKind};
use wavetap_capture::selection::Request;
use wavetap_capture::switches::{self, SWITCHES};
use wavetap_capture::{Format, Place, program_of};
use wavetap_recorder::{Options, Selection, Source, WhenFull};
use wavetap_wire::tool::LIBRARIES_VARIABLE;

use crate::invalid;

/// The tools of rocprofv3 and rocprof-sys, whose work wavetap does itself.
const STANDARD_TOOLS: [&str; 2] = ["librocprofiler-sdk-tool.so", "librocprof-sys-dl.so"];

/// These tell `rocprof-attach` what to call, or ask for what is always done.
const NOT_ABOUT_THE_RECORDING: [&str; 6] = [
    "ROCPROF_ATTACH_PID",
    "ROCPROF_ATTACH_DURATION",
    "ROCPROF_ATTACH_CHILDREN",
    "ROCPROF_ATTACH_LIBRARY",
    "ROCPROF_ATTACH_OUTPUT_GENERATION_SYNC",
    LIBRARIES_VARIABLE,
];

pub struct Settings {
    pub sources: BTreeSet<Source>,
    pub selection: Selection,
    pub place: Place,
    pub formats: BTreeSet<Format>,
    /// Say which files were written, beside what went wrong.
    pub is_talkative: bool,
}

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

impl Settings {
    pub fn options(&self) -> Options {
        let mut options = Options::new(self.sources.clone(), WhenFull::Drop);
        options.selection = self.selection.clone();
        options
    }

    pub fn read(environment: &[(String, OsString)], pid: u32) -> Result<Self, Error> {
        let mut left = BTreeMap::new();
        for (name, value) in environment {
            if name.starts_with("ROCPROF_")
                && !value.is_empty()
                && !NOT_ABOUT_THE_RECORDING.contains(&&**name)
            {
                left.insert(
                    &**name,
                    value.to_str().ok_or_else(|| {
                        invalid(format!("{name} is not UTF-8\nhelp: set it to plain text"))
                    })?,
                );
            }
        }

        let mut switched = BTreeMap::new();
        for name in SWITCHES.iter().filter_map(|switch| switch.variable) {
            switched.extend(take_boolean(&mut left, name)?.map(|on| (name, on)));
        }
        let mut sources = switches::choose(|switch| switched.get(switch.variable?).copied());
        if sources.is_empty() {
            return Err(invalid(
                "the options leave nothing to record\nhelp: turn one on, such as ROCPROF_KERNEL_TRACE=1",
            ));
        }

        let kinds = left.remove(switches::OPENMP_VARIABLE).into_iter();
        let kinds = switches::openmp_parts(kinds.flat_map(|kinds| kinds.split([' ', ','])));
        sources.extend(
            kinds.map_err(|why| invalid(format!("in {}, {why}", switches::OPENMP_VARIABLE)))?,
        );
        let periods = left.remove("ROCPROF_COLLECTION_PERIOD");
        let request = Request {
            selected_regions: take_boolean(&mut left, "ROCPROF_SELECTED_REGIONS")? == Some(true),
            count_regions: take_boolean(&mut left, "ROCPROF_SELECTED_REGIONS_REF_COUNT")?
                == Some(true),
            range: None,
            periods: periods
                .iter()
                .flat_map(|list| list.split_terminator(';'))
                .map(String::from)
                .collect(),
            period_unit: periods.map(|_| 1),
            rename_kernels: take_boolean(&mut left, "ROCPROF_KERNEL_RENAME")?,
        };
        let selection = request.check(&sources).map_err(|refusal| {
            invalid(format!(
                "the ROCPROF_ variables are refused, as their flags would be: {refusal}"
            ))
        })?;

        let names = left
            .remove("ROCPROF_OUTPUT_FORMAT")
            .unwrap_or_default()
            .split([' ', '\t', ',', ';', ':']);
        let formats = names.filter(|name| !name.is_empty()).map(|name| {
            Format::writable(name).map_err(|why| {
                Error::new(
                    ErrorKind::Unsupported,
                    format!("ROCPROF_OUTPUT_FORMAT has {name:?}: {why}"),
                )
            })
        });
        let formats: BTreeSet<_> = formats.collect::<Result<_, _>>()?;
        sources.extend(Format::sources_for(&formats));

        let folder = expand(left.remove("ROCPROF_OUTPUT_PATH").unwrap_or("."), pid)?;
        let prefix = expand(
            left.remove("ROCPROF_OUTPUT_FILE_NAME")
                .unwrap_or("%hostname%/%pid%"),
            pid,
        )?;
        if prefix.ends_with('/') {
            return Err(invalid(format!(
                "the file name {prefix:?} is a folder's\nhelp: name a folder with ROCPROF_OUTPUT_PATH, or -d"
            )));
        }
        // The caller may change its working folder before the files are written.
        let folder = std::path::absolute(&folder)
            .map_err(|error| invalid(format!("cannot find the folder {folder:?}: {error}")))?;

        let is_talkative = match &*left
            .remove("ROCPROF_LOG_LEVEL")
            .unwrap_or("info")
            .to_ascii_lowercase()
        {
            "info" | "trace" => true,
            "fatal" | "error" | "warning" => false,
            other => {
                return Err(invalid(format!(
                    "ROCPROF_LOG_LEVEL is {other:?}\nhelp: set it to warning or info"
                )));
            }
        };

        // To leave out what wavetap does not record is no request.
        let is_idle = |name: &str, value| name.ends_with("_TRACE") && boolean(value) == Some(false);
        if let Some((name, value)) = left.into_iter().find(|(name, value)| !is_idle(name, value)) {
            let text = format!(
                "{name}={value:?} asks for something that this version of wavetap cannot do\nhelp: unset it"
            );
            return Err(Error::new(ErrorKind::Unsupported, text));
        }
        Ok(Self {
            sources,
            selection,
            place: Place { folder, prefix },
            formats,
            is_talkative,
        })
    }
}

fn take_boolean(left: &mut BTreeMap<&str, &str>, name: &str) -> Result<Option<bool>, Error> {
    let read = |value| {
        boolean(value)
            .ok_or_else(|| invalid(format!("{name} is {value:?}\nhelp: set it to 1 or 0")))
    };
    left.remove(name).map(read).transpose()
}

fn boolean(value: &str) -> Option<bool> {
    match &*value.to_ascii_lowercase() {
        "y" | "yes" | "t" | "true" | "on" | "1" => Some(true),
        "n" | "no" | "f" | "false" | "off" | "0" => Some(false),
        _ => None,
    }
}

/// Fills in `%key%`, `{key}` and the short forms. What looks like another placeholder is refused.
fn expand(pattern: &str, pid: u32) -> Result<String, Error> {
    let program = program_of(pid);
    let text = |name: &OsStr| name.to_string_lossy().into_owned();
    let keys = [
        (
            "hostname",
            Some("%h"),
            text(&nix::unistd::gethostname().unwrap_or_default()),
        ),
        ("pid", Some("%p"), pid.to_string()),
        (
            "tag",
            None,
            text(Path::new(&program).file_name().unwrap_or_default()),
        ),
    ];
    let (mut expanded, mut rest) = (String::new(), pattern);
    while let Some(start) = rest.find(['%', '{']) {
        expanded += &rest[..start];
        rest = &rest[start..];
        let name = rest[1..]
            .split(|c: char| !c.is_ascii_alphanumeric())
            .next()
            .unwrap_or_default();
        let known = keys.iter().find_map(|(key, short, value)| {
            let long = [format!("%{key}%"), format!("{{{key}}}")]
                .iter()
                .find_map(|form| rest.strip_prefix(form));
            let short = short
                .and_then(|form| rest.strip_prefix(form))
                .filter(|_| name.len() == 1);
            Some((long.or(short)?, value))
        });
        match known {
            Some((after, value)) => (expanded, rest) = (expanded + value, after),
            _ if name.starts_with(|c: char| c.is_ascii_alphabetic()) => {
                let text = format!(
                    "{pattern:?} has a placeholder, {name:?}, that this version of wavetap lacks\nhelp: use %hostname%, %pid% or %tag%"
                );
                return Err(Error::new(ErrorKind::Unsupported, text));
            }
            _ => (expanded, rest) = (expanded + &rest[..1], &rest[1..]),
        }
    }
    Ok(expanded + rest)
}

#[test]
fn placeholders_are_filled_in_or_refused() {
    let expanded = |pattern| expand(pattern, i32::MAX as u32).map_err(|error| error.kind());
    assert_eq!(
        expanded("a%pid%/{pid}-%p_%tag%").unwrap(),
        "a2147483647/2147483647-2147483647_process"
    );
    assert_eq!(expanded("100%/{1}").unwrap(), "100%/{1}");
    for pattern in ["%ppid%", "{rank}", "%r", "$ENV{HOME}"] {
        assert_eq!(expanded(pattern), Err(ErrorKind::Unsupported), "{pattern}");
    }
}
