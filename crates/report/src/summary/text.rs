//! Numbers and untrusted names, made fit for a terminal.

use wavetap_analysis::cut_middle;
pub use wavetap_trace::printable;

/// The [`printable`] text in at most `width` characters.
pub fn shortened(text: &str, width: usize) -> String {
    cut_middle(&printable(text), width)
}

/// A paragraph as lines of at most `columns` characters, all but the first indented.
pub fn wrapped(text: &str, columns: usize) -> String {
    let (mut lines, mut used) = (String::new(), 0);
    for word in text.split(' ') {
        let width = word.chars().count();
        let (before, taken) = match used {
            0 => ("", 0),
            _ if used + 1 + width > columns => ("\n  ", 2),
            _ => (" ", used + 1),
        };
        lines.extend([before, word]);
        used = taken + width;
    }
    lines + "\n"
}

pub fn percent(part: u64, whole: u64) -> String {
    percent_of_one(part as f64 / whole.max(1) as f64)
}

pub fn percent_of_one(share: f64) -> String {
    match share * 100.0 {
        percent if percent > 0.0 && percent < 0.5 => "<1%".into(),
        percent => format!("{percent:.0}%"),
    }
}

/// A time since the recording began, precise enough to give to `--from`.
pub fn instant(nanoseconds: u64) -> String {
    format!("{:.6} s", nanoseconds as f64 / 1e9)
}

/// With its digits in groups of three.
pub fn count(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", count(number / 1000), number % 1000),
    }
}

pub fn counted(number: u64, [one, many]: [&str; 2]) -> String {
    format!("{} {}", count(number), if number == 1 { one } else { many })
}

pub fn duration(nanoseconds: u64) -> String {
    scaled(nanoseconds, &["ns", "us", "ms", "s"])
}

pub fn bytes(bytes: u64) -> String {
    scaled(bytes, &["B", "kB", "MB", "GB", "TB"])
}

/// To three digits, in the largest unit that keeps it at 1 or more. Each unit is 1,000 of the last.
fn scaled(amount: u64, units: &[&str]) -> String {
    let (mut value, mut unit) = (amount as f64, 0);
    while value >= 999.5 && unit + 1 < units.len() {
        (value, unit) = (value / 1000.0, unit + 1);
    }
    let decimals = match value {
        _ if unit == 0 => 0,
        ..9.995 => 2,
        ..99.95 => 1,
        _ => 0,
    };
    format!("{value:.decimals$} {}", units[unit])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_round_into_the_next_unit() {
        let times = [
            0,
            999,
            1000,
            9_996,
            99_960,
            999_499,
            999_500,
            7_200_000_000_000,
        ];
        let expected = [
            "0 ns", "999 ns", "1.00 us", "10.0 us", "100 us", "999 us", "1.00 ms", "7200 s",
        ];
        assert_eq!(times.map(duration), expected);
        assert_eq!(
            [999, 1000, 12_003_045].map(count),
            ["999", "1,000", "12,003,045"]
        );
    }

    #[test]
    fn names_cannot_drive_the_terminal() {
        assert_eq!(
            printable("é\x1b[2J\n\u{9b}\u{202e}\"x"),
            r#"é\u{1b}[2J\n\u{9b}\u{202e}"x"#
        );
        assert_eq!(shortened("äbcdefghijklmnö", 10), "äbcde...nö");
        assert_eq!(shortened("äbcdefghij", 10), "äbcdefghij");
    }
}
