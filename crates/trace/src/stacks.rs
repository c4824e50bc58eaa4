//! Call stacks. Naming them takes time, so a stack may come after events that refer to it.

use serde::{Deserialize, Serialize};

use crate::ProcessKey;
use crate::demangle::demangle;

/// The calls that led to a launch, a copy or a wait. Two stacks may have the same frames.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stack {
    pub process: ProcessKey,
    /// Counts from 1 within the process.
    pub id: u32,
    /// The ids of [`Frame`]s, from the outermost.
    pub frames: Vec<u32>,
}

/// A place in a function. What is not known is empty, or 0.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Frame {
    /// Counts from 1 within the trace.
    pub id: u32,
    pub language: Language,
    /// For native code it is mangled.
    pub symbol: String,
    pub file: String,
    pub line: u32,
    /// The path of the program or library, as its process saw it.
    pub module: String,
    /// Where in the module it is, if it has no line.
    pub address: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Language {
    Python,
    #[default]
    #[serde(other)]
    Native,
}

impl Frame {
    /// Its function's demangled name, or else its module and address.
    pub fn name(&self) -> String {
        let module = self.module.rsplit('/').next().unwrap_or_default();
        match self.language {
            _ if self.symbol.is_empty() && module.is_empty() => format!("{:#x}", self.address),
            _ if self.symbol.is_empty() => format!("{module}+{:#x}", self.address),
            Language::Native => demangle(&self.symbol).unwrap_or_else(|| self.symbol.clone()),
            Language::Python => self.symbol.clone(),
        }
    }
}
