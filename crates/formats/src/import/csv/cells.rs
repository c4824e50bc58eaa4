//! Splits a row into cells, whether its quotes are escaped, as the standard has it, or are not, as
//! upstream writes them. A CSV library reads only the first kind, and garbles the second in silence.

use std::borrow::Cow;

use encoding_rs::WINDOWS_1252;

pub type Cells<'a> = Vec<Cow<'a, str>>;

/// UTF-8, or else the code page that a spreadsheet on Windows saves in.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    match str::from_utf8(bytes) {
        Ok(text) => text.into(),
        Err(_) => WINDOWS_1252.decode_without_bom_handling(bytes).0,
    }
}

/// By the standard, with spaces allowed around quotes. `None` if a quote is unclosed or stray.
pub fn split(row: &str, delimiter: u8) -> Option<Cells<'_>> {
    let (mut cells, mut rest) = (Vec::new(), Some(row));
    while let Some(text) = rest {
        let cell;
        (cell, rest) = first(text, delimiter)?;
        cells.push(cell);
    }
    Some(cells)
}

/// Takes `count` cells, of which the one at `free` is in quotes and may hold anything. The cells
/// before it are counted from the left, and those after it, which are numbers, from the right.
pub fn split_around(row: &str, delimiter: u8, count: usize, free: usize) -> Option<Cells<'_>> {
    let (mut cells, mut rest) = (Vec::new(), row);
    for _ in 0..free {
        let (cell, after) = first(rest, delimiter)?;
        cells.push(cell);
        rest = after?;
    }
    for _ in free + 1..count {
        let (before, cell) = rest.rsplit_once(char::from(delimiter))?;
        let cell = cell.trim();
        let cell = unquoted(cell).unwrap_or(cell);
        if cell.contains(['"', '\n']) {
            return None;
        }
        cells.push(cell.into());
        rest = before;
    }
    cells.push(unquoted(rest.trim_matches(' '))?.into());
    cells[free..].reverse();
    Some(cells)
}

fn unquoted(cell: &str) -> Option<&str> {
    cell.strip_prefix('"')?.strip_suffix('"')
}

/// The first cell, and what follows its delimiter if it has one.
fn first(text: &str, delimiter: u8) -> Option<(Cow<'_, str>, Option<&str>)> {
    let delimiter = char::from(delimiter);
    let Some(inner) = text.trim_start_matches(' ').strip_prefix('"') else {
        let (cell, rest) = text.split_once(delimiter).unzip();
        return Some((cell.unwrap_or(text).into(), rest));
    };
    let mut end = inner.find('"')?;
    let mut escapes = false;
    while inner[end + 1..].starts_with('"') {
        end += 2 + inner[end + 2..].find('"')?;
        escapes = true;
    }
    let rest = match inner[end + 1..].trim_start_matches(' ') {
        "" => None,
        rest => Some(rest.strip_prefix(delimiter)?),
    };
    let cell = match escapes {
        true => inner[..end].replace("\"\"", "\"").into(),
        false => inner[..end].into(),
    };
    Some((cell, rest))
}
