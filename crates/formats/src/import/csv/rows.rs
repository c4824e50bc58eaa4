//! The rows below a header, and their cells by column name.

use std::cell::{Cell, RefCell};
use std::io::{BufRead, Read};

use super::cells::{self, Cells};
use super::header::Header;
use super::numbers;
use crate::import::error::{Problem, quoted};
use crate::import::{kinds, limits};

const MISSHAPEN: &str =
    "correct or delete that row; a file that ends in the middle of one was cut short";

/// Looks columns up by name, and remembers which were asked for.
pub struct Columns<'a> {
    pub header: &'a Header,
    /// The few names that a table's reader uses. It saves simplifying a name for every cell.
    found: RefCell<Vec<(&'static str, Option<usize>)>>,
    next: Cell<usize>,
}

pub struct Row<'a> {
    pub columns: &'a Columns<'a>,
    cells: Cells<'a>,
}

impl<'a> Columns<'a> {
    pub fn new(header: &'a Header) -> Self {
        Self {
            header,
            found: RefCell::default(),
            next: Cell::new(0),
        }
    }

    /// `names` has the column's names in several versions, with `|` between them.
    fn index(&self, names: &'static str) -> Option<usize> {
        let mut found = self.found.borrow_mut();
        // Every row asks in the same order.
        let order = (self.next.get()..found.len()).chain(0..self.next.get());
        let known = order.into_iter().find(|&at| found[at].0 == names);
        let at = known.unwrap_or_else(|| {
            found.push((
                names,
                names.split('|').find_map(|name| self.header.index(name)),
            ));
            found.len() - 1
        });
        self.next.set(at + 1);
        found[at].1
    }

    /// The names of those that no row was asked for.
    pub fn unread(&self) -> Vec<&str> {
        let found = self.found.borrow();
        let names = self.header.names.iter().enumerate();
        let unread = names.filter(|&(index, name)| {
            !name.is_empty() && found.iter().all(|&(_, read)| read != Some(index))
        });
        unread.map(|(_, name)| name.as_str()).collect()
    }

    /// Visits the rows of `input`, which is at the start of the file.
    pub fn each_row(
        &self,
        mut input: impl BufRead,
        mut visit: impl FnMut(&Row) -> Result<(), Problem>,
    ) -> Result<(), Problem> {
        let (mut text, mut bytes, mut lines) = (String::new(), Vec::new(), 0);
        // The line on which the row in `text` began.
        let mut first = 0;
        let at = |line| move |problem: Problem| problem.at(format!("line {line}"));
        loop {
            bytes.clear();
            let room = (limits::RECORD_BYTES + 1).saturating_sub(text.len());
            let mut limited = (&mut input).take(room as u64);
            if limited.read_until(self.header.line_end, &mut bytes)? == 0 && room > 0 {
                break;
            }
            lines += 1;
            if lines <= self.header.line {
                continue;
            }
            first = if text.is_empty() { lines } else { first };
            if bytes.len() == room {
                return Err(at(first)(limits::long_record("a row")));
            }
            let line = cells::decode(
                bytes
                    .strip_suffix(&[self.header.line_end])
                    .unwrap_or(&bytes),
            );
            let bare = line.strip_suffix('\r').unwrap_or(&line);
            // A whole row here means that the one before has lost its closing quote, unless it is the
            // end of a name in the first column.
            let is_next_row =
                || self.is_whole_row(bare) && !self.is_whole_row(&(text.clone() + bare));
            if !text.is_empty() && (lines - first >= limits::CSV_ROW_LINES as u64 || is_next_row())
            {
                break;
            }
            text += bare;
            if let Some(cells) = self.split(&text).map_err(at(first))? {
                if !self.is_filler(&cells) {
                    visit(&Row {
                        columns: self,
                        cells,
                    })
                    .map_err(at(first))?;
                }
                text.clear();
            } else {
                // The line end is part of a name, unless it is only how this file ends lines.
                text += if bare.len() < line.len() && !self.header.crlf {
                    "\r\n"
                } else {
                    "\n"
                };
            }
        }
        match text.is_empty() {
            true => Ok(()),
            false => {
                let cause = format!("a quote is never closed in {}", quoted(&text));
                Err(at(first)(Problem::invalid(cause, MISSHAPEN)))
            }
        }
    }

    fn is_whole_row(&self, line: &str) -> bool {
        let cells = cells::split(line, self.header.delimiter);
        cells.is_some_and(|cells| cells.len() == self.header.names.len())
    }

    /// `None` if the row goes on in the next line.
    fn split<'t>(&self, text: &'t str) -> Result<Option<Cells<'t>>, Problem> {
        let Header {
            delimiter, names, ..
        } = self.header;
        let blank = |cell: &str| {
            cell.trim_matches([' ', '\t', '\u{a0}', '\u{1a}'])
                .is_empty()
        };
        let standard = cells::split(text, *delimiter);
        let fits = |cells: &Cells| {
            cells.iter().skip(names.len()).all(|cell| blank(cell))
                && names.iter().skip(cells.len()).all(String::is_empty)
        };
        match standard {
            Some(cells) if cells.iter().all(|cell| blank(cell)) => return Ok(Some(Vec::new())),
            Some(cells) if fits(&cells) => return Ok(Some(cells)),
            _ => {}
        }
        let free = self.index("Kernel_Name|Function");
        let around = free.and_then(|free| cells::split_around(text, *delimiter, names.len(), free));
        match (around, standard) {
            (Some(cells), _) => Ok(Some(cells)),
            (None, None) => Ok(None),
            (None, Some(cells)) => {
                let (found, wanted) = (cells.len(), names.len());
                let cause = format!(
                    "the header has {wanted} cells, and this row has {found}: {}",
                    quoted(text)
                );
                Err(Problem::invalid(cause, MISSHAPEN))
            }
        }
    }

    /// A blank row, or the header again where files were joined.
    fn is_filler(&self, cells: &Cells) -> bool {
        let same = |(cell, name): (&std::borrow::Cow<str>, &String)| {
            kinds::plain(cell) == kinds::plain(name)
        };
        cells.iter().zip(&self.header.names).all(same)
    }
}

impl Row<'_> {
    /// Empty if the file has no such column.
    fn cell(&self, names: &'static str) -> &str {
        let cell = self
            .columns
            .index(names)
            .and_then(|index| self.cells.get(index));
        cell.map_or("", |cell| cell)
    }

    /// A cell of upstream's own vocabulary.
    pub fn word(&self, names: &'static str) -> &str {
        self.cell(names).trim()
    }

    /// A name from the traced program, without the apostrophe that keeps it from being a formula.
    pub fn name(&self, names: &'static str) -> Result<&str, Problem> {
        let cell = self.cell(names);
        if ["#NAME?", "#VALUE!", "#REF!", "#ERROR!"].contains(&cell) {
            let cause = format!(
                "{} is {cell}: a spreadsheet ran the name as a formula",
                first_name(names)
            );
            return Err(Problem::invalid(cause, numbers::ORIGINAL));
        }
        let guarded = |rest: &&str| rest.starts_with(['=', '+', '-', '@', '\t', '\r']);
        Ok(cell.strip_prefix('\'').filter(guarded).unwrap_or(cell))
    }

    /// 0 if the file has no such column, or the cell is empty.
    pub fn number(&self, names: &'static str) -> Result<u64, Problem> {
        self.parse(first_name(names), self.word(names))
    }

    pub fn small(&self, names: &'static str) -> Result<u32, Problem> {
        self.number(names)?.try_into().map_err(|_| {
            let cause = format!(
                "{} is {}, which is too large",
                first_name(names),
                quoted(self.word(names))
            );
            Problem::invalid(cause, "check that the columns are under the right headings")
        })
    }

    pub fn time(&self, names: &'static str) -> Result<u64, Problem> {
        match self.word(names) {
            "" => {
                let cause = format!("{} is empty", first_name(names));
                Err(Problem::invalid(
                    cause,
                    "every event needs its times; restore them, or delete the row",
                ))
            }
            _ => self.number(names),
        }
    }

    pub fn parse(&self, column: &str, text: &str) -> Result<u64, Problem> {
        if let Ok(number) = text.parse() {
            return Ok(number);
        }
        let long = self.word("Start_Timestamp|BeginNs|Grid_Max_Size");
        numbers::parse(text, long, self.columns.header.delimiter).map_err(|(cause, help)| {
            Problem::invalid(format!("{column} is {}, {cause}", quoted(text)), help)
        })
    }
}

fn first_name(names: &str) -> &str {
    names.split('|').next().unwrap_or(names)
}
