//! Whole numbers as spreadsheets write them.

pub const ORIGINAL: &str = "use the file as the profiler wrote it; \
    to edit it in a spreadsheet, import every column as text";

/// The cause, which goes on from the value, and the remedy.
type Refusal = (&'static str, &'static str);

const NOT_WHOLE: Refusal = (
    "which is not a whole number",
    "correct that cell, or delete the row if it is not an event",
);
const ROUNDED: Refusal = (
    "which a spreadsheet has rounded, so the last digits are lost",
    ORIGINAL,
);
const AMBIGUOUS: Refusal = (
    "whose last three digits may be thousands or decimals",
    "save the file with plain numbers: no separators and no decimals",
);

/// `long` is a long number from the same row, which shows how this file groups digits.
pub fn parse(text: &str, long: &str, delimiter: u8) -> Result<u64, Refusal> {
    // The ways to make a spreadsheet keep a number as text.
    let text = text
        .trim_start_matches(['\'', '='])
        .trim_matches('"')
        .trim();
    if text.is_empty() {
        return Ok(0);
    }
    if let Some(digits) = text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        return u64::from_str_radix(digits, 16).map_err(|_| NOT_WHOLE);
    }
    if let Some((mantissa, exponent)) = text.split_once(['e', 'E']) {
        return scientific(mantissa, exponent);
    }
    let Some((before, after)) = text.rsplit_once(['.', ',']) else {
        return grouped(text);
    };
    let mark = char::from(text.as_bytes()[before.len()]);
    if after.bytes().any(|digit| digit != b'0') || before.contains(mark) {
        return grouped(text);
    }
    let could_be_thousands = after.len() == 3 && before.len() <= 3 && !before.starts_with('0');
    match long.matches(mark).count() {
        _ if !could_be_thousands => grouped(before),
        1 => grouped(before),
        0 if !(mark == ',' && delimiter == b',') => Err(AMBIGUOUS),
        _ => grouped(text),
    }
}

/// Digits, perhaps in groups of three, or in India's groups of two before the last three.
fn grouped(text: &str) -> Result<u64, Refusal> {
    let marks = [
        '.', ',', '\'', '\u{2019}', '_', ' ', '\u{a0}', '\u{202f}', '\u{2009}',
    ];
    let Some(mark) = text.chars().find(|c| marks.contains(c)) else {
        return text.parse().map_err(|_| NOT_WHOLE);
    };
    let sizes: Vec<_> = text.split(mark).map(str::len).collect();
    match sizes[..] {
        [1..=3, ref middle @ .., 3]
            if !text.starts_with('0') && middle.iter().all(|size| (2..=3).contains(size)) =>
        {
            text.replace(mark, "").parse().map_err(|_| NOT_WHOLE)
        }
        _ => Err(NOT_WHOLE),
    }
}

/// Only a number that spells out every digit is taken.
fn scientific(mantissa: &str, exponent: &str) -> Result<u64, Refusal> {
    let (whole, fraction) = mantissa.split_once(['.', ',']).unwrap_or((mantissa, ""));
    let (Ok(_), Ok(exponent)) = (whole.parse::<u64>(), exponent.parse::<usize>()) else {
        return Err(NOT_WHOLE);
    };
    let (kept, rest) = fraction.split_at_checked(exponent).ok_or(ROUNDED)?;
    match rest.bytes().all(|digit| digit == b'0') {
        true => [whole, kept].concat().parse().map_err(|_| NOT_WHOLE),
        false => Err(NOT_WHOLE),
    }
}
