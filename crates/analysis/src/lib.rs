//! Statistics over a trace's records. It knows no file format and no terminal.

mod named;
mod running;
mod summary;
mod totals;

pub use named::Named;
pub use running::{Activity, Running};
pub use summary::{Lost, Row, Summary};
pub use totals::Totals;
