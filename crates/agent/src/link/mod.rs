//! Finding a runtime in the process, and putting hooks in the path of its callers.

mod decode;
pub mod fork;
pub mod imports;
mod library;
pub mod notice;
pub mod table;

pub use library::{Library, any_loaded, load_count};
