//! Why a kernel gets no twin.

use serde::{Deserialize, Serialize};

/// The kernel runs unchanged.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{text}")]
pub struct Refusal {
    pub reason: Reason,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    NoSuchKernel,
    NoMetadata,
    NoKernargPointer,
    BadDescriptor,
    Undecodable,
    RelocatedCode,
    IndirectRegisters,
    UnsupportedInstruction,
    NoRegisters,
    ProbeTarget,
    TooLarge,
    /// A bug in the rewriter.
    Internal,
}

impl Reason {
    /// As in JSON, such as `no-registers`.
    pub fn code(self) -> String {
        let name = serde_json::to_value(self).unwrap_or_default();
        name.as_str().unwrap_or_default().to_owned()
    }

    pub(crate) fn because(self, text: impl Into<String>) -> Refusal {
        Refusal {
            reason: self,
            text: text.into(),
        }
    }
}
