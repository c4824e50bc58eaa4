//! Floating-point numbers as C and Python print them, which is what scripts expect to parse.

/// C's `%.{digits}e`.
pub fn scientific(value: f64, digits: usize) -> String {
    with_c_exponent(format!("{value:.digits$e}"))
}

/// The fewest digits that give the value back, with an exponent below 0.0001.
pub fn shortest(value: f64) -> String {
    if value != 0.0 && value < 1e-4 {
        with_c_exponent(format!("{value:e}"))
    } else {
        value.to_string()
    }
}

/// An exponent has a sign and at least two digits.
fn with_c_exponent(number: String) -> String {
    match number
        .split_once('e')
        .map(|(digits, exponent)| (digits, exponent.parse::<i32>()))
    {
        Some((digits, Ok(exponent))) => format!("{digits}e{exponent:+03}"),
        _ => number,
    }
}
