//! Every flag of rocprofv3, beside the switches that `wavetap record` shares with it.

use Effect::{Attach, Refused, Variable};
use Value::{Bool, Formats, Number, Pid, Text, Words};

#[derive(Clone, Copy)]
pub struct Flag {
    /// The long name, then any others. One letter is a short name.
    pub names: &'static [&'static str],
    pub value: Value,
    pub effect: Effect,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Value {
    /// The bare flag is true.
    Bool,
    Text,
    Number,
    Pid,
    Formats,
    /// Any number of words of any form.
    Words,
}

#[derive(Clone, Copy)]
pub enum Effect {
    /// Sets this variable for the library. The second text is the help.
    Variable(&'static str, &'static str),
    /// Says how to attach. The text is the help.
    Attach(&'static str),
    /// For this reason, unless it is a BOOL that is set to false.
    Refused(&'static str),
}

const fn flag(names: &'static [&'static str], value: Value, effect: Effect) -> Flag {
    Flag {
        names,
        value,
        effect,
    }
}

#[rustfmt::skip]
const SUPPORTED: &[Flag] = &[
    flag(&["pid", "p", "attach"], Pid, Attach("The process to attach to")),
    flag(&["attach-duration-msec"], Number, Attach("Detach after this many milliseconds, and do not read the input")),
    flag(&["attach-children"], Bool, Attach("Also attach to its descendants that use ROCm [default: true]")),
    flag(&["attach-sync-output"], Bool, Variable("ROCPROF_ATTACH_OUTPUT_GENERATION_SYNC", "Finish the files before returning, as wavetap always does")),
    flag(&["output-directory", "d"], Text, Variable("ROCPROF_OUTPUT_PATH", "The folder to write in [default: .]")),
    flag(&["output-file", "o"], Text, Variable("ROCPROF_OUTPUT_FILE_NAME", "What the files' names begin with [default: %hostname%/%pid%]")),
    flag(&["output-format", "f"], Formats, Variable("ROCPROF_OUTPUT_FORMAT", "Formats to write beside the .wavetap file: csv, pftrace")),
    flag(&["kernel-rename"], Bool, Variable("ROCPROF_KERNEL_RENAME", "Name each kernel after the innermost ROCTx range of the thread that launched it")),
    flag(&["selected-regions"], Bool, Variable("ROCPROF_SELECTED_REGIONS", "Record only from roctxProfilerResume to roctxProfilerPause")),
    flag(&["selected-regions-ref-count"], Bool, Variable("ROCPROF_SELECTED_REGIONS_REF_COUNT", "Let those pairs nest")),
];

const NOT_TRACED: &str = "this version of wavetap does not trace that";
const NO_COUNTERS: &str =
    "wavetap does not use the GPU's counter, sampling or thread-trace hardware";
const NOT_YET: &str = "this version of wavetap lacks that option";
const OWN_PARTS: &str = "wavetap uses none of rocprofv3's own libraries";

/// The reason, the form of the value, and the names of each flag.
#[rustfmt::skip]
const REFUSED: &[(&str, Value, &[&[&str]])] = &[
    (NOT_TRACED, Bool, &[
        &["memory-allocation-trace"], &["scratch-memory-trace"], &["hip-graph-trace"], &["hip-event-trace"],
        &["hsa-image-trace"], &["hsa-finalizer-trace"], &["rocdecode-trace"], &["rocjpeg-trace"],
        &["rocshmem-trace"], &["hipfile-trace"], &["kfd-trace"], &["kfd-page-migration-trace"],
        &["kfd-page-mapping-trace"], &["kfd-queue-trace"], &["kfd-dropped-events-trace"],
    ]),
    (NOT_YET, Bool, &[
        &["output-config"], &["stats"], &["summary", "S"], &["summary-per-domain", "D"], &["mangled-kernels", "M"],
        &["truncate-kernels", "T"],
        &["group-by-queue"], &["disable-signal-handlers"], &["process-sync"], &["echo"],
    ]),
    (NOT_YET, Words, &[
        &["input", "i"], &["log-level"], &["summary-groups"], &["summary-output-file"], &["summary-units", "u"],
        &["profile-mpi-ranks"], &["mpi-world-rank-variable"],
        &["mpi-world-size-variable"], &["agent-index", "A"], &["perfetto-backend"], &["perfetto-buffer-size"],
        &["perfetto-buffer-fill-policy"], &["perfetto-shmem-size-hint"], &["minimum-output-data"], &["preload"], &["doctor"],
    ]),
    ("rocprofv3 does not take it when attaching, but `wavetap attach` does", Words, &[&["collection-period", "P"], &["collection-period-unit"]]),
    (OWN_PARTS, Words, &[
        &["rocm-root"], &["sdk-soversion"], &["sdk-version"], &["readlink"], &["realpath"], &["suppress-marker-preload"],
        &["benchmark-mode"],
    ]),
    (NO_COUNTERS, Bool, &[
        &["list-avail", "L"], &["kernel-replay-beta-enabled"], &["pc-sampling-beta-enabled"], &["spm-beta-enabled"],
        &["advanced-thread-trace", "att"], &["att-no-intercept"], &["att-perfcounter-target-only"], &["att-serialize-all"],
        &["att-no-detail"],
    ]),
    (NO_COUNTERS, Words, &[
        &["pmc"], &["extra-counters", "E"], &["replay-mode"], &["kernel-include-regex"], &["kernel-exclude-regex"],
        &["kernel-iteration-range"], &["pc-sampling-unit"], &["pc-sampling-method"], &["pc-sampling-interval"], &["spm"],
        &["spm-sample-interval"], &["spm-sample-interval-unit"], &["att-library-path"], &["att-target-cu"],
        &["att-simd-select"], &["att-shader-engine-mask"], &["att-buffer-size"], &["att-gpu-index"],
        &["att-consecutive-kernels"], &["att-resource-mode"], &["att-perfcounters"], &["att-perfcounter-ctrl"], &["att-activity"],
    ]),
];

/// A flag stops being refused as soon as a shared switch has its name.
pub fn all() -> impl Iterator<Item = Flag> {
    let refused = REFUSED.iter().flat_map(|&(reason, value, flags)| {
        flags
            .iter()
            .map(move |names| flag(names, value, Refused(reason)))
    });
    let is_switch = |flag: &Flag| {
        wavetap_capture::switches::SWITCHES
            .iter()
            .any(|switch| switch.long == flag.names[0])
    };
    SUPPORTED
        .iter()
        .copied()
        .chain(refused.filter(move |flag| !is_switch(flag)))
}
