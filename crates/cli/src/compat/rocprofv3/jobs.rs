//! Job files (`-i`): YAML and JSON with a list of `jobs`, or text with a `pmc:` line for each.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, anyhow, bail, ensure};
use serde_json::Value as Json;
use wavetap_capture::grammar::Values;
use wavetap_capture::grammar::flags::{self, Flag, State, Value};

use super::warn;

const SIZE_LIMIT: u64 = 1 << 20;
const SHAPE: &str = "help: a job file looks like {\"jobs\": [{\"kernel_trace\": true, \"output_format\": [\"csv\"]}]}";

/// Gives one job or more.
pub fn read(path: &Path) -> anyhow::Result<Vec<Values>> {
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    let parse = match extension.to_str() {
        Some("json") => |text: &str| from_tree(serde_json::from_str(text).map_err(malformed)?),
        Some("yaml" | "yml") => from_yaml,
        Some("txt" | "text") => from_lines,
        _ => bail!(
            "cannot tell the format of the job file {path:?}\nhelp: end its name with .yaml, .yml, .json, .txt or .text"
        ),
    };
    parse(&read_text(path)?).with_context(|| format!("in {path:?}"))
}

pub fn is_text(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    extension.eq_ignore_ascii_case("txt") || extension.eq_ignore_ascii_case("text")
}

/// UTF-8, or UTF-16 with a byte order mark, with each line end made `\n`.
pub fn read_text(path: &Path) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(SIZE_LIMIT + 1).read_to_end(&mut bytes))
        .map_err(|error| {
            anyhow!("cannot read the job file {path:?}: {error}\nhelp: check the name given to -i")
        })?;
    ensure!(
        bytes.len() as u64 <= SIZE_LIMIT,
        "{path:?} is over 1 MiB, the limit for a job file\nhelp: check the name given to -i"
    );
    let wide = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&Vec::from_iter(
            bytes.as_chunks::<2>().0.iter().copied().map(unit),
        ))
    };
    let text = match &*bytes {
        [0xff, 0xfe, rest @ ..] => wide(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => wide(rest, u16::from_be_bytes),
        // Another encoding does no harm in a comment, and is refused in a value.
        _ => String::from_utf8_lossy(&bytes).into_owned(),
    };
    ensure!(
        !text.contains('\0'),
        "{path:?} is not text, or is UTF-16 with no byte order mark\nhelp: save it as UTF-8"
    );
    Ok(text
        .trim_start_matches('\u{feff}')
        .replace("\r\n", "\n")
        .replace('\r', "\n"))
}

fn malformed(error: impl std::fmt::Display) -> anyhow::Error {
    anyhow!("{error}\n{SHAPE}")
}

fn from_yaml(text: &str) -> anyhow::Result<Vec<Values>> {
    // `no` and `on` stay words, since a name may be one. A BOOL takes them anyway.
    let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
    from_tree(serde_saphyr::from_str_with_options(text, options).map_err(malformed)?)
}

fn from_lines(text: &str) -> anyhow::Result<Vec<Values>> {
    warn(
        "text job files can name only counters, and the original deprecates them\nhelp: use YAML or JSON",
    );
    let mut jobs = Vec::new();
    for (number, line) in (1..).zip(text.lines()) {
        let line = line.split('#').next().unwrap_or_default().trim();
        match line.split_once(':') {
            Some((key, counters)) if key.trim().eq_ignore_ascii_case("pmc") => {
                let counters = Vec::from_iter(counters.split_whitespace());
                jobs.push(
                    job(serde_json::json!({ "pmc": counters }))
                        .with_context(|| format!("line {number}"))?,
                );
            }
            _ if line.is_empty() => {}
            _ => warn(&format!(
                "line {number} of the job file has no effect: it does not begin with `pmc:`"
            )),
        }
    }
    jobs.resize(jobs.len().max(1), Values::default());
    Ok(jobs)
}

fn from_tree(tree: Json) -> anyhow::Result<Vec<Values>> {
    let Json::Object(keys) = tree else {
        bail!("there is no `jobs` at the top\n{SHAPE}");
    };
    let mut jobs = Vec::new();
    for (key, value) in keys {
        match value {
            // What --output-config writes beside its job.
            _ if key == "rocprofiler-sdk-tool" => {}
            _ if name_of(&key) != "jobs" => warn(&format!(
                "the job file's key {key:?} has no effect: only `jobs` is read at the top"
            )),
            Json::Array(list) => jobs.extend(list),
            _ => bail!("`jobs` is not a list\n{SHAPE}"),
        }
    }
    ensure!(!jobs.is_empty(), "there is no job\n{SHAPE}");
    let jobs = (1..)
        .zip(jobs)
        .map(|(number, keys)| job(keys).with_context(|| format!("job {number}")));
    jobs.collect()
}

fn name_of(key: &str) -> String {
    key.trim().to_ascii_lowercase().replace('_', "-")
}

fn job(keys: Json) -> anyhow::Result<Values> {
    let Json::Object(keys) = keys else {
        bail!("it is not a map of options\n{SHAPE}");
    };
    let mut values = Values::default();
    for (key, value) in keys {
        let Some(flag) = flags::named(&name_of(&key)).filter(|flag| flag.long != "input") else {
            warn(&format!(
                "the job file's key {key:?} has no effect: a job has no such option"
            ));
            continue;
        };
        ensure!(
            values.text(flag.long).is_none(),
            "{key:?} is given twice\nhelp: remove one"
        );
        let mut words = Vec::new();
        add_words(flag, value, &mut words)
            .and_then(|()| values.set(flag, &words))
            .map_err(|why| anyhow!("{key} has {why}"))?;
    }
    values.check_states()?;
    Ok(values)
}

fn add_words(flag: &Flag, value: Json, words: &mut Vec<String>) -> Result<(), String> {
    let is_used = matches!(flag.state, State::Works(..));
    let is_name = is_used && matches!(flag.value, Value::Text(_));
    match value {
        Json::Null => {}
        Json::Array(items) => items
            .into_iter()
            .try_for_each(|item| add_words(flag, item, words))?,
        Json::String(text) if text.contains('\u{fffd}') => {
            return Err(format!(
                "{text:?}: it is not UTF-8\nhelp: save the file as UTF-8"
            ));
        }
        Json::String(text) if flag.long == "output-format" || flag.value == Value::Kinds => {
            words.extend(
                text.split([' ', ','])
                    .filter(|word| !word.is_empty())
                    .map(String::from),
            );
        }
        Json::String(text) if is_name || matches!(flag.value, Value::List(..)) => words.push(text),
        Json::String(text) => words.push(text.trim().into()),
        Json::Object(_) if is_used => {
            return Err("a map\nhelp: give it a value, or a list of values".into());
        }
        // The parser has respelled it, as 1.10 becomes 1.1.
        Json::Number(number) if is_name && number.is_f64() => {
            return Err(format!(
                "the number {number}, and needs text\nhelp: put it in quotes"
            ));
        }
        other => words.push(other.to_string()),
    }
    Ok(())
}
