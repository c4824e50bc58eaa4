//! The vendor-neutral event model and its file.

mod model;

pub use model::*;
