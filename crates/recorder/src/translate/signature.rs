//! Reads the agent's description of a function's parameters.

use wavetap_trace::{Parameter, ValueFormat};

const PARAMETERS_LIMIT: usize = 64;

/// Each line is the type in the agent's tables, the name and the C type, separated by tabs.
pub fn parameters(lines: &str) -> Vec<Parameter> {
    lines
        .lines()
        .filter_map(parameter)
        .take(PARAMETERS_LIMIT)
        .collect()
}

fn parameter(line: &str) -> Option<Parameter> {
    let mut fields = line.split('\t');
    let kind: String = fields.next()?.split_whitespace().collect();
    let (format, count) = match &*kind {
        "()" => return None,
        "u8" | "u16" | "u32" | "u64" => (ValueFormat::Unsigned, 1),
        "i8" | "i16" | "i32" | "i64" => (ValueFormat::Signed, 1),
        "f32" | "f64" => (ValueFormat::Float, 1),
        "bool" => (ValueFormat::Bool, 1),
        _ => match kind.strip_prefix("Struct<") {
            Some(rest) => (
                ValueFormat::Unsigned,
                rest.split_once(',')?.1.strip_suffix('>')?.parse().ok()?,
            ),
            None => (ValueFormat::Address, 1),
        },
    };
    Some(Parameter {
        // The tables add an underscore to a name that Rust reserves.
        name: fields.next()?.trim_end_matches('_').into(),
        c_type: fields.next().unwrap_or_default().into(),
        format,
        count,
    })
}

#[test]
fn each_kind_of_parameter_is_understood() {
    let lines =
        "Struct < u32, 3 >\tgrid\tdim3\nStream\tstream\thipStream_t\ni32\tdevice\n()\treturn\tvoid";
    let read: Vec<_> = parameters(lines)
        .into_iter()
        .map(|p| (p.name, p.c_type, p.format, p.count))
        .collect();
    let expected = [
        ("grid", "dim3", ValueFormat::Unsigned, 3),
        ("stream", "hipStream_t", ValueFormat::Address, 1),
        ("device", "", ValueFormat::Signed, 1),
    ];
    assert_eq!(
        read,
        expected.map(|(name, c_type, format, count)| (name.into(), c_type.into(), format, count))
    );
}
