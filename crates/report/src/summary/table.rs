//! Columns of text: the first aligned left, the others right.

use std::collections::BTreeMap;

use wavetap_analysis::cut_middle;

const MIN_NAME_WIDTH: usize = 24;

pub struct Table<const N: usize> {
    rows: Vec<[String; N]>,
}

impl<const N: usize> Table<N> {
    pub fn new(headings: [&str; N]) -> Self {
        Self {
            rows: vec![headings.map(String::from)],
        }
    }

    pub fn add(&mut self, row: [String; N]) {
        self.rows.push(row);
    }

    /// Adds a row whose later cells are empty.
    pub fn add_start<const M: usize>(&mut self, cells: [String; M]) {
        let mut cells = cells.into_iter();
        self.add(std::array::from_fn(|_| cells.next().unwrap_or_default()));
    }

    /// Has `shorten` make the first column narrow enough for lines of `columns` characters.
    pub fn render_within(mut self, columns: usize, shorten: fn(&str, usize) -> String) -> String {
        let others: usize = self.widths()[1..].iter().map(|width| width + 2).sum();
        let width = columns.saturating_sub(others).max(MIN_NAME_WIDTH);
        let mut alike = BTreeMap::<String, Vec<&mut String>>::new();
        for name in self.rows.iter_mut().filter_map(|row| row.first_mut()) {
            alike.entry(shorten(name, width)).or_default().push(name);
        }
        for (short, mut names) in alike {
            let longer = Vec::from_iter(names.iter().map(|name| shorten(name, 2 * width)));
            let apart = told_apart(&longer, width).unwrap_or_else(|| vec![short; names.len()]);
            names
                .iter_mut()
                .zip(apart)
                .for_each(|(name, text)| **name = text);
        }
        self.render()
    }

    /// A table, or a column, with only its headings is left out.
    pub fn render(&self) -> String {
        let mut lines = String::new();
        if self.rows.len() == 1 {
            return lines;
        }
        let widths = self.widths();
        for row in &self.rows {
            let mut line = format!("{:<1$}", row[0], widths[0]);
            for (cell, width) in row
                .iter()
                .zip(widths)
                .skip(1)
                .filter(|(_, width)| *width > 0)
            {
                line += &format!("  {cell:>width$}");
            }
            lines += line.trim_end();
            lines.push('\n');
        }
        lines
    }

    fn widths(&self) -> [usize; N] {
        std::array::from_fn(|column| {
            let widths = self.rows.iter().map(|row| row[column].chars().count());
            let used = column == 0 || widths.clone().skip(1).any(|width| width > 0);
            widths.max().filter(|_| used).unwrap_or(0)
        })
    }
}

/// Each name's start, and the place where they first differ, if they do.
fn told_apart(names: &[String], width: usize) -> Option<Vec<String>> {
    let shared = |name: &String| name.chars().zip(names[0].chars()).position(|(a, b)| a != b);
    let (head, from) = (width / 2, names.iter().filter_map(shared).min()?);
    let shown = |name: &String| {
        let characters = Vec::from_iter(name.chars());
        let from = from.min(characters.len().saturating_sub(width - head - 3));
        if from <= head {
            return cut_middle(name, width);
        }
        let (start, rest) = (
            String::from_iter(&characters[..head]),
            String::from_iter(&characters[from..]),
        );
        format!("{start}...{}", cut_middle(&rest, width - head - 3))
    };
    Some(names.iter().map(shown).collect())
}

#[test]
fn names_that_would_be_cut_to_the_same_show_where_they_differ() {
    let mut table = Table::new(["Kernel"]);
    for flag in [true, false] {
        table.add([format!("mul_mat_vec<half, half, 1, 128, {flag}, false>")]);
    }
    let expected = "Kernel\nmul_mat_vec<half..., true, false>\nmul_mat_vec<half... false, false>\n";
    assert_eq!(table.render_within(33, cut_middle), expected);
}
