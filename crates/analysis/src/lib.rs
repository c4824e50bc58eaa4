//! Statistics over a trace's records.
