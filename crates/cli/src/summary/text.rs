//! Numbers and untrusted names, made fit for a terminal.

pub use wavetap_capture::printable;

/// The [`printable`] text in at most `width` characters. A long one keeps its start, and enough of
/// its end to tell overloads apart.
pub fn shortened(text: &str, width: usize) -> String {
    const GAP: &str = "...";
    let characters: Vec<char> = printable(text).chars().collect();
    if characters.len() <= width {
        return String::from_iter(characters);
    }
    let tail = width / 5;
    let head = &characters[..width - tail - GAP.len()];
    let tail = &characters[characters.len() - tail..];
    String::from_iter(head) + GAP + &String::from_iter(tail)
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
