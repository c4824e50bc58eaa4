//! A call's arguments, from the text that the files hold to the values that the model holds.

use wavetap_trace::{MAX_VALUES, Parameter, ValueFormat};

use super::limits;

/// The most numbers of one argument. With [`limits::ARGUMENTS`] it makes the most that a call may have.
const MAX_FIELDS: usize = MAX_VALUES / limits::ARGUMENTS;

const MAX_TEXT_BYTES: usize = 1024;

#[derive(Default)]
pub struct Arguments {
    pub parameters: Vec<Parameter>,
    pub values: Vec<u64>,
    /// Those that are too long, or too many.
    pub left_out: u64,
}

impl Arguments {
    pub fn push(&mut self, name: &str, c_type: &str, text: &str) {
        let room = self.parameters.len() < limits::ARGUMENTS && name.len() + c_type.len() <= 1024;
        let found = numbers(text.trim()).or_else(|| packed(text));
        let fits = |(_, values): &(_, Vec<_>)| self.values.len() + values.len() <= MAX_VALUES;
        match found.filter(|found| room && fits(found)) {
            Some((format, values)) => {
                self.parameters.push(Parameter {
                    name: name.into(),
                    c_type: c_type.into(),
                    format,
                    count: values.len() as u32,
                });
                self.values.extend(values);
            }
            None => self.left_out += 1,
        }
    }

    /// From rocprof's `( ptr(0x7f00) size(64))`. It leaves the last field of a `dim3` unclosed, as
    /// in `grid({z(1) y(1) x(8})`.
    pub fn from_legacy(text: &str) -> Self {
        let mut arguments = Self::default();
        let mut rest = text.strip_prefix('(').unwrap_or(text);
        while let Some((name, after)) = rest.split_once('(') {
            let Some(end) = legacy_value_end(after) else {
                arguments.left_out += 1;
                break;
            };
            arguments.push(name.trim_matches([' ', ',']), "", &after[..end]);
            rest = &after[end + 1..];
        }
        arguments
    }
}

fn legacy_value_end(text: &str) -> Option<usize> {
    let (mut braces, mut brackets) = (0usize, 0usize);
    text.bytes().position(|byte| {
        match (byte, braces) {
            (b'{', _) => braces += 1,
            (b'}', _) => braces = braces.saturating_sub(1),
            (b'(', 0) => brackets += 1,
            (b')', 0) if brackets == 0 => return true,
            (b')', 0) => brackets -= 1,
            _ => {}
        }
        false
    })
}

/// A string, a structure or the name of a constant. A function is defined anew for each length of its
/// arguments, so lengths are rounded up to keep them few.
fn packed(text: &str) -> Option<(ValueFormat, Vec<u64>)> {
    let mut bytes = (text.len() <= MAX_TEXT_BYTES).then(|| text.as_bytes().to_vec())?;
    bytes.resize(text.len().next_power_of_two().max(32), 0);
    let values = bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes);
    Some((ValueFormat::Text, values.collect()))
}

/// From `7`, `{64, 1, 1}` or `{z=1, y=1, x=64}`.
fn numbers(text: &str) -> Option<(ValueFormat, Vec<u64>)> {
    let Some(inner) = text.strip_prefix('{') else {
        return number(text).map(|(format, value)| (format, vec![value]));
    };
    let mut fields = Vec::new();
    for field in inner.strip_suffix('}')?.split([',', ' ']) {
        if field.is_empty() {
            continue;
        }
        let (name, value) = field.split_once(['=', '(']).unwrap_or(("", field));
        // The model has no names for fields, so only those of a size can go without.
        if !["", "x", "y", "z"].contains(&name) || fields.len() == MAX_FIELDS {
            return None;
        }
        fields.push((name, number(value.trim_end_matches(')'))?));
    }
    fields.sort_by_key(|&(name, _)| name);
    let (_, (format, _)) = *fields.first()?;
    let values = fields
        .iter()
        .map(|&(_, (own, value))| (own == format).then_some(value));
    Some((format, values.collect::<Option<_>>()?))
}

fn number(text: &str) -> Option<(ValueFormat, u64)> {
    if let Some(digits) = text.strip_prefix("0x") {
        return Some((ValueFormat::Address, u64::from_str_radix(digits, 16).ok()?));
    }
    Some(match text {
        "true" | "false" => (ValueFormat::Bool, (text == "true").into()),
        "nullptr" | "(null)" | "(nil)" | "NULL" => (ValueFormat::Address, 0),
        _ if let Ok(value) = text.parse::<i64>() => (ValueFormat::Signed, value.cast_unsigned()),
        _ if let Ok(value) = text.parse() => (ValueFormat::Unsigned, value),
        _ => (ValueFormat::Float, text.parse::<f64>().ok()?.to_bits()),
    })
}
