//! Launches or attaches, drains the rings and writes the trace.
