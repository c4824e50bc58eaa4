//! Names come from the traced program, and are not trusted.

/// Spells out as escapes whatever could move the cursor, restyle the terminal or reorder the line.
pub fn printable(text: &str) -> String {
    let mut safe = String::new();
    for character in text.chars() {
        let bidirectional = matches!(character, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if character.is_control() || bidirectional {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}
