//! Reports and comparisons as text, JSON and HTML. It opens no file and prints nothing.
//!
//! A [`Document`] holds a profile's figures and is the JSON form. The screen and the page are drawn
//! from it, so all three agree.

mod advice;
pub mod diff;
pub mod document;
mod occupancy;
pub mod page;
pub mod probes;
pub mod ranks;
pub mod screen;
pub mod stacks;
pub mod summary;
pub mod top;

pub use document::Document;
