//! Statistics over traces that are built here, against figures worked out here.

mod built;
mod figures;
mod findings;
mod profile;
mod pulse;
mod summary;
