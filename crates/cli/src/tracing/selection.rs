//! The flags that choose when to record, and whether ranges rename kernels.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use clap::builder::BoolishValueParser;
use wavetap_capture::selection::Request;

/// Those of them that take an optional boolean.
pub const BOOLEANS: [&str; 3] = [
    "--selected-regions",
    "--selected-regions-ref-count",
    "--kernel-rename",
];

const HEADING: &str = "When to record";

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Name each kernel after the innermost ROCTx or Kokkos range of the thread that launched it
    #[arg(long, value_name = "BOOL", value_parser = BoolishValueParser::new(), hide_possible_values = true, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    kernel_rename: Option<bool>,

    /// Only while a ROCTx or Kokkos range of this name is open, on any thread of the process
    #[arg(long, value_name = "NAME", help_heading = HEADING)]
    range: Option<OsString>,

    /// Only from roctxProfilerResume to roctxProfilerPause
    #[arg(long, help_heading = HEADING, value_name = "BOOL", value_parser = BoolishValueParser::new(), hide_possible_values = true, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    selected_regions: Option<bool>,

    /// Let those pairs nest: record until every resume has had its pause
    #[arg(long, help_heading = HEADING, value_name = "BOOL", value_parser = BoolishValueParser::new(), hide_possible_values = true, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    selected_regions_ref_count: Option<bool>,

    /// Wait for DELAY and record for DURATION, REPEAT times (0 for ever); several follow one another
    #[arg(short = 'P', long, value_name = "DELAY:DURATION:REPEAT", num_args = 1.., help_heading = HEADING)]
    collection_period: Vec<String>,

    /// The unit of DELAY and DURATION [default: sec]
    #[arg(long, value_enum, value_name = "UNIT", ignore_case = true, help_heading = HEADING)]
    collection_period_unit: Option<Unit>,
}

/// Each is its length in nanoseconds.
#[derive(clap::ValueEnum, Clone, Copy)]
#[repr(u64)]
enum Unit {
    Hour = 3_600_000_000_000,
    Min = 60_000_000_000,
    Sec = 1_000_000_000,
    Msec = 1_000_000,
    Usec = 1_000,
    Nsec = 1,
}

impl Args {
    pub fn request(&self) -> Request {
        Request {
            selected_regions: self.selected_regions == Some(true),
            count_regions: self.selected_regions_ref_count == Some(true),
            range: self.range.clone().map(OsString::into_vec),
            periods: self.collection_period.clone(),
            period_unit: self.collection_period_unit.map(|unit| unit as u64),
            rename_kernels: self.kernel_rename,
        }
    }
}
