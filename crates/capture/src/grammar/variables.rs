//! Values from `ROCPROF_*` variables, and back.

use std::ffi::OsString;

use wavetap_recorder::Source;

use super::flags::{self, FAMILIES, Flag, Part, State, Value};
use super::{Values, boolean, invalid, unsupported};
use crate::live::Error;
use crate::naming::TIME_VARIABLES;
use crate::switches::{OPENMP, OPENMP_VARIABLE, SWITCHES};

/// Each says the opposite of its flag.
const INVERSE: [&str; 2] = ["ROCPROF_DEMANGLE_KERNELS", "ROCPROF_SIGNAL_HANDLERS"];
/// Its flag is in KiB.
const IN_BYTES: &str = "ROCPROF_MINIMUM_OUTPUT_BYTES";
/// Its times are in nanoseconds.
const PERIODS: &str = "ROCPROF_COLLECTION_PERIOD";

impl Values {
    /// Fills in what no flag has decided, and gives warnings about variables that have no effect.
    /// `ROCPROF_ATTACH_*` are left to `rocprof-attach`.
    pub fn add_variables(
        &mut self,
        environment: &[(String, OsString)],
    ) -> Result<Vec<String>, Error> {
        let (given, mut warnings, mut kinds) = (self.clone(), Vec::new(), None);
        for (name, value) in environment {
            let flag = flags::all().iter().find(|flag| flag.variable == Some(name));
            let is_for_others =
                name.starts_with("ROCPROF_ATTACH_") || TIME_VARIABLES.contains(&&**name);
            if value.is_empty() || is_for_others || flag.is_none() && !name.starts_with("ROCPROF_")
            {
                continue;
            }
            let value = value.to_str().ok_or_else(|| {
                invalid(format!("{name} is not UTF-8\nhelp: set it to plain text"))
            })?;
            // The original sets it beside ROCPROF_COUNTERS.
            let names_counters = || {
                environment
                    .iter()
                    .any(|(name, value)| name == "ROCPROF_COUNTERS" && !value.is_empty())
            };
            if name == "ROCPROF_COUNTER_COLLECTION" && names_counters() {
                continue;
            }
            let family = FAMILIES.iter().find(|(start, _)| name.starts_with(start));
            let flag = flag.or_else(|| flags::named(family?.1));
            match flag.map(|flag| (flag, flag.state)) {
                None if name == OPENMP_VARIABLE => kinds = Some(value),
                None if name == "ROCPROF_TMPDIR" => {
                    warnings.push(format!(
                        "{name} has no effect: records go straight to the .wavetap file"
                    ));
                }
                None => warnings.push(format!(
                    "{name} has no effect: wavetap knows no such variable"
                )),
                Some((flag, State::Works(..))) => self
                    .add_variable(flag, name, value, &given)
                    .map_err(|why| invalid(format!("{name} has {why}")))?,
                Some((flag, _))
                    if boolean(value) == Some(false) || given.boolean(flag.long) == Some(false) => {
                }
                Some((_, State::Moot(reason))) => {
                    warnings.push(format!("{name} has no effect: {reason}"))
                }
                Some((_, State::Refused(refusal))) => {
                    return Err(unsupported(format!(
                        "{name}={value:?} asks for something that cannot be done: {}\nhelp: unset it; {}",
                        refusal.reason, refusal.nearest
                    )));
                }
            }
        }
        let is_open =
            given.words(OPENMP).len() <= 1 && matches!(self.text(OPENMP), None | Some("true"));
        if let Some((kinds, flag)) = kinds.filter(|_| is_open).zip(flags::named(OPENMP)) {
            let kinds = Vec::from_iter(kinds.split([' ', ',']).filter(|kind| !kind.is_empty()));
            self.set(flag, &kinds)
                .map_err(|why| invalid(format!("{OPENMP_VARIABLE} has {why}")))?;
        }
        Ok(warnings)
    }

    fn add_variable(
        &mut self,
        flag: &Flag,
        name: &str,
        value: &str,
        given: &Self,
    ) -> Result<(), String> {
        let mut words: Vec<String> = match flag.value {
            _ if flag.long == "output-format" => value
                .split([' ', '\t', ',', ';', ':'])
                .map(String::from)
                .collect(),
            Value::List(_, separator) => value.split(separator).map(String::from).collect(),
            _ if INVERSE.contains(&name) => {
                vec![boolean(value).map_or(value.into(), |on| (!on).to_string())]
            }
            _ if name == IN_BYTES => vec![
                value
                    .parse()
                    .map_or(value.into(), |bytes: u64| bytes.div_ceil(1024).to_string()),
            ],
            _ => vec![value.into()],
        };
        words.retain(|word| !word.is_empty());
        if flag.long == "output-format" {
            words.extend_from_slice(given.words(flag.long));
        } else if given.decides(flag) {
            return Ok(());
        }
        if let Some(unit) = flags::named("collection-period-unit").filter(|_| name == PERIODS) {
            self.set(unit, &["nsec"])?;
        }
        self.set(flag, &words)
    }

    /// Whether the flag was given, or an aggregate that holds it.
    fn decides(&self, flag: &Flag) -> bool {
        let own = SWITCHES.iter().find(|switch| switch.long == flag.long);
        let holds = |wider: &[Source]| {
            own.is_some_and(|own| own.sources.iter().all(|source| wider.contains(source)))
        };
        self.text(flag.long).is_some()
            || SWITCHES
                .iter()
                .any(|wider| self.switch(wider).is_some() && holds(wider.sources))
    }

    /// What has the ROCAttach library do as these values say. Aggregates become their members.
    pub fn to_variables(&self) -> Vec<(&'static str, OsString)> {
        let (sources, mut variables) = (self.sources(), Vec::new());
        let bit = |on: bool| u8::from(on).to_string();
        for flag in flags::all() {
            let (Some(name), State::Works(part, _)) = (flag.variable, flag.state) else {
                continue;
            };
            let (switch, words) = (
                SWITCHES.iter().find(|switch| switch.long == flag.long),
                self.words(flag.long),
            );
            let value = match (switch, flag.value) {
                // Unset, the formats decide.
                _ if flag.long == "call-arguments" && words.is_empty() => continue,
                (Some(switch), _) => {
                    bit(switch.sources.iter().all(|source| sources.contains(source)))
                }
                _ if words.is_empty() || part == Part::Attach => continue,
                (_, Value::Bool) => bit(self.is_on(flag.long) != INVERSE.contains(&name)),
                (_, Value::List(_, separator)) => words.join(separator),
                _ if name == IN_BYTES => self
                    .number(flag.long)
                    .unwrap_or(0)
                    .saturating_mul(1024)
                    .to_string(),
                _ => words.concat(),
            };
            variables.push((name, value.into()));
        }
        let kinds = Vec::from_iter(
            self.openmp_kinds()
                .filter(|_| sources.contains(&Source::OpenMp)),
        );
        variables.push((OPENMP_VARIABLE, kinds.join(",").into()));
        variables
    }
}

#[test]
fn every_value_that_has_a_variable_survives_the_way_through_it() {
    let mut values = Values::default();
    for flag in flags::all()
        .iter()
        .filter(|flag| flag.variable.is_some() && flag.long != "collection-period")
    {
        let words: &[&str] = match flag.value {
            _ if !matches!(flag.state, State::Works(part, _) if part != Part::Attach) => &[],
            Value::Bool => &["true"],
            Value::Kinds => &["task", "sync"],
            Value::Number(_) => &["3"],
            Value::Choice(words) => &words[1..2],
            Value::Text(_) => &["a b"],
            Value::List(..) => &["csv", "pftrace"],
        };
        values.set(flag, words).unwrap();
    }
    let variables = values.to_variables().into_iter();
    let environment = Vec::from_iter(variables.map(|(name, value)| (name.to_owned(), value)));
    assert!(environment.contains(&(INVERSE[0].into(), "0".into())));
    assert!(environment.contains(&(IN_BYTES.into(), "3072".into())));
    let mut read = Values::default();
    assert_eq!(read.add_variables(&environment).unwrap(), [""; 0]);
    assert_eq!(read, values);
}
