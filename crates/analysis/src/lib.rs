//! Statistics over a trace's records. It knows no file format and no terminal.

mod summary;
mod totals;

pub use summary::{Lost, Row, Summary};
pub use totals::Totals;
