//! The values of a call or span, with the names and forms that its function gives them.

use std::fmt;

use crate::model::{Function, Parameter, ValueFormat};

/// A parameter with its values. It displays as `7`, `0x7f00`, `true`, `{64, 1, 1}` or its text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Argument<'a> {
    pub parameter: &'a Parameter,
    pub values: &'a [u64],
}

impl Function {
    /// Pairs values with parameters, as far as both go. An unfinished call may lack its result.
    pub fn arguments<'a>(&'a self, mut values: &'a [u64]) -> impl Iterator<Item = Argument<'a>> {
        self.parameters.iter().map_while(move |parameter| {
            let values = values.split_off(..parameter.count as usize)?;
            Some(Argument { parameter, values })
        })
    }

    /// A call as text, such as `hipMalloc(ptr=0x7f00, size=64) = 0`.
    pub fn render(&self, values: &[u64]) -> String {
        let (results, inputs): (Vec<_>, Vec<_>) =
            self.arguments(values).partition(Argument::is_result);
        let inputs: Vec<_> = inputs
            .iter()
            .map(|input| format!("{}={input}", input.parameter.name))
            .collect();
        let result = results.first().map(|result| format!(" = {result}"));
        format!(
            "{}({}){}",
            self.name,
            inputs.join(", "),
            result.unwrap_or_default()
        )
    }
}

impl Argument<'_> {
    pub fn is_result(&self) -> bool {
        self.parameter.name == Parameter::RESULT
    }
}

impl fmt::Display for Argument<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if self.parameter.format == ValueFormat::Text {
            let bytes = Vec::from_iter(self.values.iter().flat_map(|value| value.to_le_bytes()));
            return out.write_str(String::from_utf8_lossy(&bytes).trim_end_matches('\0'));
        }
        let braces = if self.values.len() == 1 {
            ["", ""]
        } else {
            ["{", "}"]
        };
        out.write_str(braces[0])?;
        for (index, &value) in self.values.iter().enumerate() {
            out.write_str(if index == 0 { "" } else { ", " })?;
            match self.parameter.format {
                ValueFormat::Signed => write!(out, "{}", value.cast_signed()),
                ValueFormat::Float => write!(out, "{:?}", f64::from_bits(value)),
                ValueFormat::Bool => write!(out, "{}", value != 0),
                ValueFormat::Address => write!(out, "{value:#x}"),
                ValueFormat::Unsigned | ValueFormat::Text => write!(out, "{value}"),
            }?;
        }
        out.write_str(braces[1])
    }
}
