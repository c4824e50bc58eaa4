//! Columns of text: the first aligned left, the others right.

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
        for row in &mut self.rows {
            row[0] = shorten(&row[0], columns.saturating_sub(others).max(MIN_NAME_WIDTH));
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
