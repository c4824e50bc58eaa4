//! The flags that were given, each with its words.

use std::collections::BTreeMap;

use super::flags::{self, Flag, Value};
use super::invalid;
use crate::live::Error;

/// Keyed by long name. A flag that is absent is unset, which differs from false.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Values(BTreeMap<&'static str, Vec<String>>);

impl Values {
    /// An error tells what is wrong with the words, and leaves the caller to say where they came from.
    pub fn set(&mut self, flag: &Flag, words: &[impl AsRef<str>]) -> Result<(), String> {
        let parse = |word: &str| flag.parse(word).map_err(|why| format!("{word:?}: {why}"));
        let words = words.iter().map(|word| parse(word.as_ref()));
        let mut words = words.collect::<Result<Vec<_>, _>>()?;
        let takes_several = match flag.value {
            Value::List(..) => true,
            Value::Kinds => words.iter().all(|word| super::boolean(word).is_none()),
            _ => false,
        };
        if words.len() > 1 && !takes_several {
            return Err(format!("{words:?}: that is several values\nhelp: give one"));
        }
        if flag.long == "output-format" {
            words.sort();
            words.dedup();
        }
        if !words.is_empty() {
            self.0.insert(flag.long, words);
        }
        Ok(())
    }

    /// Adds a job's values to those of the command line, with which they must agree.
    pub fn merge(&mut self, job: &Self) -> Result<(), Error> {
        for (long, words) in &job.0 {
            let own = self.0.entry(long).or_insert_with(|| words.clone());
            if own != words {
                return Err(invalid(format!(
                    "--{long} is {:?} on the command line and {:?} in the job file\nhelp: give it in one place",
                    own.join(" "),
                    words.join(" ")
                )));
            }
        }
        Ok(())
    }

    pub fn remove(&mut self, long: &str) {
        self.0.remove(long);
    }

    pub fn words(&self, long: &str) -> &[String] {
        debug_assert!(flags::named(long).is_some(), "{long}");
        self.0.get(long).map_or(&[], |words| words)
    }

    pub fn text(&self, long: &str) -> Option<&str> {
        self.words(long).first().map(|word| &**word)
    }

    pub fn number(&self, long: &str) -> Option<u64> {
        self.text(long)?.parse().ok()
    }

    /// Any word but `false` turns a flag on.
    pub fn boolean(&self, long: &str) -> Option<bool> {
        self.text(long).map(|word| word != "false")
    }

    pub fn is_on(&self, long: &str) -> bool {
        self.boolean(long) == Some(true)
    }

    /// The flags that ask for something, in the table's order.
    pub fn asked(&self) -> impl Iterator<Item = &'static Flag> {
        flags::all().iter().filter(|flag| self.is_on(flag.long))
    }

    /// A job file that gives the same values.
    pub fn to_job_file(&self) -> String {
        format!("{:#}\n", serde_json::json!({ "jobs": [self.to_job()] }))
    }

    pub(super) fn to_job(&self) -> serde_json::Value {
        let keys = flags::all().iter().filter_map(|flag| {
            let words = self.0.get(flag.long)?;
            let value = match flag.value {
                Value::Bool => serde_json::json!(self.is_on(flag.long)),
                Value::Number(_) => serde_json::json!(self.number(flag.long)),
                Value::Text(_) | Value::Choice(_) => serde_json::json!(words[0]),
                Value::List(..) | Value::Kinds => serde_json::json!(words),
            };
            Some((flag.long.replace('-', "_"), value))
        });
        keys.collect()
    }
}
