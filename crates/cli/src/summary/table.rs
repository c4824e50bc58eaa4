//! Columns of text: the first aligned left, the others right.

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

    /// A table with only its headings is left out.
    pub fn render(&self) -> String {
        let mut lines = String::new();
        if self.rows.len() == 1 {
            return lines;
        }
        let widths: [usize; N] = std::array::from_fn(|column| {
            self.rows
                .iter()
                .map(|row| row[column].chars().count())
                .max()
                .unwrap_or(0)
        });
        for row in &self.rows {
            lines += &format!("{:<1$}", row[0], widths[0]);
            for (cell, width) in row.iter().zip(widths).skip(1) {
                lines += &format!("  {cell:>width$}");
            }
            lines.push('\n');
        }
        lines
    }
}
