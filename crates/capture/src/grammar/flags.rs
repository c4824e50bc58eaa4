//! Every flag of rocprofv3, and what wavetap does with it.
//!
//! The parsers, the job files, the variables, `--help` and `docs/rocprofv3-flags.md` all come from here.

use std::sync::LazyLock;

use Part::{Attach, Export, General, Launch, Probes, Tracing};
use State::{Moot, Refused, Works};
use Value::{Bool, Choice, Kinds, List, Number, Text};

use crate::switches::{OPENMP, SWITCHES};

#[derive(Clone, Copy, Debug)]
pub struct Flag {
    pub long: &'static str,
    pub short: Option<char>,
    pub alias: Option<&'static str>,
    pub value: Value,
    pub variable: Option<&'static str>,
    pub state: State,
}

/// The text in each is what `--help` calls the value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value {
    /// The bare flag is true.
    Bool,
    Text(&'static str),
    Number(&'static str),
    /// One of these words, in any letter case.
    Choice(&'static [&'static str]),
    /// One word or more. A variable has the second text between them.
    List(&'static str, &'static str),
    /// A BOOL, or kinds of OpenMP event.
    Kinds,
}

#[derive(Clone, Copy, Debug)]
pub enum State {
    /// With its help.
    Works(Part, &'static str),
    /// It tunes what wavetap does not have, so it is taken with this reason as a warning.
    Moot(&'static str),
    /// Unless it is set to false.
    Refused(Refusal),
}

/// What a flag is about.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part {
    General,
    Tracing,
    /// wavetap's own commands take these too.
    Export,
    /// And these.
    Probes,
    /// It is refused when attaching.
    Launch,
    /// It is refused when launching.
    Attach,
}

#[derive(Clone, Copy, Debug)]
pub struct Refusal {
    pub reason: &'static str,
    pub nearest: &'static str,
}

type Row = (&'static str, Value, &'static str, State);

/// The names (a letter is the short one), the value, the variable and the state. The switches that say
/// what to record are in [`SWITCHES`].
#[rustfmt::skip]
const ROWS: &[Row] = &[
    ("input i", Text("FILE"), "", Works(General, "A job file: .yaml, .yml, .json, .txt or .text")),
    ("output-directory d", Text("DIR"), "ROCPROF_OUTPUT_PATH", Works(General, "The folder to write in, which may hold placeholders [default: .]")),
    ("output-file o", Text("PREFIX"), "ROCPROF_OUTPUT_FILE_NAME", Works(General, "What the files' names begin with [default: %hostname%/%pid%]")),
    ("output-format f", List("FORMAT", ","), "ROCPROF_OUTPUT_FORMAT", Works(General, "Any of csv, json, pftrace, otf2, rocpd, chrome and parquet, beside the .wavetap file [default: rocpd]")),
    ("output-config", Bool, "ROCPROF_OUTPUT_CONFIG_FILE", Works(General, "Also write the settings to PREFIX_config.json, which -i takes as a job file")),
    ("minimum-output-data", Number("KIB"), "ROCPROF_MINIMUM_OUTPUT_BYTES", Works(General, "Write nothing if less was recorded, at 128 bytes a record")),
    ("log-level", Choice(&["fatal", "error", "warning", "info", "trace", "env", "config"]), "ROCPROF_LOG_LEVEL", Works(General, "fatal, error and warning leave out the files' names; config shows the options, env the added variables, info and trace both")),
    ("doctor", Bool, "", Works(General, "Check the machine and the installation, and exit, as `wavetap doctor` does. It takes --format json")),
    ("disable-signal-handlers", Bool, "ROCPROF_SIGNAL_HANDLERS", Works(General, "Install no signal handler in the program, as wavetap never does")),

    ("kernel-rename", Bool, "ROCPROF_KERNEL_RENAME", Works(Tracing, "Name each kernel after the innermost ROCTx range of the thread that launched it")),
    ("selected-regions", Bool, "ROCPROF_SELECTED_REGIONS", Works(Tracing, "Record only from roctxProfilerResume to roctxProfilerPause")),
    ("selected-regions-ref-count", Bool, "ROCPROF_SELECTED_REGIONS_REF_COUNT", Works(Tracing, "Let those pairs nest")),
    ("collection-period P", List("DELAY:DURATION:REPEAT", ";"), "ROCPROF_COLLECTION_PERIOD", Works(Tracing, "Wait for DELAY and record for DURATION, REPEAT times (0 for ever)")),
    ("collection-period-unit", Choice(&["hour", "min", "sec", "msec", "usec", "nsec"]), "", Works(Tracing, "The unit of DELAY and DURATION [default: sec]")),

    ("stats", Bool, "ROCPROF_STATS", Works(Export, "Add statistics by name to the CSV and JSON files. With neither, it adds `-f csv`")),
    ("summary S", Bool, "ROCPROF_STATS_SUMMARY", Works(Export, "Print one table over all domains")),
    ("summary-per-domain D", Bool, "ROCPROF_STATS_SUMMARY_PER_DOMAIN", Works(Export, "Print a table for each domain")),
    ("summary-groups", List("REGEX", "##@@##"), "ROCPROF_STATS_SUMMARY_GROUPS", Works(Export, "Print a table for each expression, over the domains whose whole name matches")),
    ("summary-output-file", Text("NAME"), "ROCPROF_STATS_SUMMARY_OUTPUT", Works(Export, "Where those tables go: stdout, stderr, or PREFIX_NAME.txt [default: stderr]")),
    ("summary-units u", Choice(&["sec", "msec", "usec", "nsec"]), "ROCPROF_STATS_SUMMARY_UNITS", Works(Export, "The unit in those tables [default: nsec]")),
    ("mangled-kernels M", Bool, "ROCPROF_DEMANGLE_KERNELS", Works(Export, "Name kernels by their symbols")),
    ("truncate-kernels T", Bool, "ROCPROF_TRUNCATE_KERNELS", Works(Export, "Name kernels by the bare function name. It overrides -M")),
    ("agent-index A", Choice(&["absolute", "relative", "type-relative"]), "ROCPROF_AGENT_INDEX", Works(Export, "How GPUs and CPUs are numbered [default: relative]")),
    ("group-by-queue", Bool, "ROCPROF_GROUP_BY_QUEUE", Works(Export, "Give timelines a track for each hardware queue, and not for each stream")),

    ("preload", List("LIBRARY", ":"), "ROCPROF_PRELOAD", Works(Launch, "Libraries to put first in LD_PRELOAD")),
    ("profile-mpi-ranks", Text("RANKS"), "ROCPROF_MPI_RANKS", Works(Launch, "Trace only these ranks, such as 0-3,8. The others run untraced")),
    ("mpi-world-rank-variable", Text("NAME"), "ROCPROF_MPI_RANK_VAR", Works(General, "The variable that holds the rank")),
    ("mpi-world-size-variable", Text("NAME"), "ROCPROF_MPI_SIZE_VAR", Works(General, "The variable that holds the number of ranks")),
    ("echo", Bool, "", Works(Launch, "Print the program's command, and do not run it")),

    ("pid p attach", Number("PID"), "ROCPROF_ATTACH_PID", Works(Attach, "The process to attach to")),
    ("attach-duration-msec", Number("MSEC"), "ROCPROF_ATTACH_DURATION", Works(Attach, "Detach after this many milliseconds, and do not read the input")),
    ("attach-children", Bool, "ROCPROF_ATTACH_CHILDREN", Works(Attach, "Also attach to its descendants that use ROCm [default: true]")),
    ("attach-sync-output", Bool, "ROCPROF_ATTACH_OUTPUT_GENERATION_SYNC", Works(Attach, "Finish the files before returning, as wavetap always does")),

    ("probe", List("PROBE", ";"), "ROCPROF_PROBE", Works(Probes, "Look inside kernels with blocks, memory, waves, waves:trace=0-3, or the code object of your own probe. Several take turns")),
    ("pmc", List("COUNTER", " "), "ROCPROF_COUNTERS", Works(Probes, "Counters of waves and instructions, counted by the probe blocks")),
    ("list-avail L", Bool, "", Works(Probes, "List those counters, and exit")),
    ("kernel-include-regex", Text("REGEX"), "ROCPROF_KERNEL_FILTER_INCLUDE_REGEX", Works(Probes, "Probe only the kernels in whose names this is found")),
    ("kernel-exclude-regex", Text("REGEX"), "ROCPROF_KERNEL_FILTER_EXCLUDE_REGEX", Works(Probes, "Probe none in whose names this is found")),
    ("kernel-iteration-range", List("RANGE", " "), "ROCPROF_KERNEL_FILTER_RANGE", Works(Probes, "Probe only these launches of each kernel, counted from 1, as in 1,3-5")),

    ("perfetto-backend", Choice(&["inprocess", "system"]), "ROCPROF_PERFETTO_BACKEND", PERFETTO),
    ("perfetto-buffer-size", Number("KIB"), "ROCPROF_PERFETTO_BUFFER_SIZE_KB", PERFETTO),
    ("perfetto-buffer-fill-policy", Choice(&["discard", "ring_buffer"]), "ROCPROF_PERFETTO_BUFFER_FILL_POLICY", PERFETTO),
    ("perfetto-shmem-size-hint", Number("KIB"), "ROCPROF_PERFETTO_SHMEM_SIZE_HINT_KB", PERFETTO),
    ("process-sync", Bool, "ROCPROF_PROCESS_SYNC", Moot("wavetap writes its files outside the program, and finishes them even after a SIGTERM")),
    ("rocm-root", WORD, "", INSTALLATION),
    ("sdk-soversion", WORD, "", INSTALLATION),
    ("sdk-version", WORD, "", INSTALLATION),

    ("hip-event-trace", Bool, "ROCPROF_HIP_EVENT_TRACE", refused("wavetap does not time event barriers on the GPU", "--hip-runtime-trace records the hipEvent* calls")),
    ("rocdecode-trace", Bool, "ROCPROF_ROCDECODE_API_TRACE", LIBRARY),
    ("rocjpeg-trace", Bool, "ROCPROF_ROCJPEG_API_TRACE", LIBRARY),
    ("rocshmem-trace", Bool, "ROCPROF_ROCSHMEM_API_TRACE", LIBRARY),
    ("hipfile-trace", Bool, "ROCPROF_HIPFILE_API_TRACE", LIBRARY),
    ("kfd-trace", Bool, "", DRIVER),
    ("kfd-page-migration-trace", Bool, "ROCPROF_KFD_PAGE_MIGRATION_TRACE", DRIVER),
    ("kfd-page-mapping-trace", Bool, "ROCPROF_KFD_PAGE_MAPPING_TRACE", DRIVER),
    ("kfd-queue-trace", Bool, "ROCPROF_KFD_QUEUE_TRACE", DRIVER),
    ("kfd-dropped-events-trace", Bool, "ROCPROF_KFD_DROPPED_EVENTS_TRACE", DRIVER),

    ("pmc-groups", WORDS, "", ONE_GROUP),
    ("pmc-group-interval", WORD, "", ONE_GROUP),
    ("extra-counters E", WORD, "ROCPROF_EXTRA_COUNTERS_CONTENTS", COUNTERS),
    ("replay-mode", WORD, "", COUNTERS),
    ("kernel-replay-beta-enabled", Bool, "ROCPROF_KERNEL_REPLAY", COUNTERS),
    ("spm-beta-enabled", Bool, "", COUNTERS),
    ("spm", WORDS, "", COUNTERS),
    ("spm-sample-interval", WORD, "", COUNTERS),
    ("spm-sample-interval-unit", WORD, "", COUNTERS),
    ("pc-sampling-beta-enabled", Bool, "", SAMPLING),
    ("pc-sampling-unit", WORD, "ROCPROF_PC_SAMPLING_UNIT", SAMPLING),
    ("pc-sampling-method", WORD, "ROCPROF_PC_SAMPLING_METHOD", SAMPLING),
    ("pc-sampling-interval", WORD, "ROCPROF_PC_SAMPLING_INTERVAL", SAMPLING),
    ("advanced-thread-trace att", Bool, "ROCPROF_ADVANCED_THREAD_TRACE", THREAD_TRACE),
    ("att-library-path", WORDS, "", THREAD_TRACE),
    ("att-target-cu", WORD, "", THREAD_TRACE),
    ("att-simd-select", WORD, "", THREAD_TRACE),
    ("att-shader-engine-mask", WORD, "", THREAD_TRACE),
    ("att-buffer-size", WORD, "", THREAD_TRACE),
    ("att-gpu-index", WORD, "", THREAD_TRACE),
    ("att-consecutive-kernels", WORD, "", THREAD_TRACE),
    ("att-resource-mode", WORD, "", THREAD_TRACE),
    ("att-perfcounters", WORD, "", THREAD_TRACE),
    ("att-perfcounter-ctrl", WORD, "", THREAD_TRACE),
    ("att-activity", WORD, "", THREAD_TRACE),
    ("att-no-intercept", Bool, "", THREAD_TRACE),
    ("att-perfcounter-target-only", Bool, "", THREAD_TRACE),
    ("att-serialize-all", Bool, "", THREAD_TRACE),
    ("att-no-detail", Bool, "", THREAD_TRACE),

    ("readlink", Bool, "", OWN_TESTS),
    ("realpath", Bool, "", OWN_TESTS),
    ("suppress-marker-preload", Bool, "", OWN_TESTS),
    ("benchmark-mode", WORD, "", OWN_TESTS),
];

const WORD: Value = Text("VALUE");
const WORDS: Value = List("VALUE", " ");

const PERFETTO: State = Moot("wavetap writes the Perfetto file itself, with no buffer or daemon");
const INSTALLATION: State = Moot("wavetap traces whichever ROCm the program loads");

pub const NO_COUNTERS: Refusal = Refusal {
    reason: "wavetap does not drive the GPU's counter hardware",
    nearest: "--kernel-trace --stats gives each kernel's times, registers and LDS",
};
const COUNTERS: State = refused(
    NO_COUNTERS.reason,
    "--pmc counts waves and instructions with a probe, and -L lists those counters",
);
const ONE_GROUP: State = refused(
    "a probe counts all its counters in every dispatch",
    "give them all to one --pmc",
);
const SAMPLING: State = refused(
    "wavetap does not drive the GPU's PC sampling hardware",
    "--probe blocks counts how often each instruction ran",
);
const THREAD_TRACE: State = refused(
    "wavetap does not drive the GPU's thread trace hardware",
    "--probe waves:trace=0-3 gives the instructions that chosen waves ran",
);
const LIBRARY: State = refused(
    "wavetap does not trace that library",
    "--runtime-trace records the HIP calls, kernels and copies that the library makes",
);
const DRIVER: State = refused(
    "wavetap does not read the kernel driver's events",
    "--memory-copy-trace and --memory-allocation-trace record what the runtime moves and allocates",
);
const OWN_TESTS: State = refused("it serves the original's own tests", "leave it out");

const fn refused(reason: &'static str, nearest: &'static str) -> State {
    Refused(Refusal { reason, nearest })
}

/// The refused flags that the original's aggregates turn on, and those aggregates. Graph launches are
/// left out only where kernels are.
#[rustfmt::skip]
pub const LEFT_OUT: [(&[&str], &[&str]); 2] = [
    (&["hip-graph-trace", "hip-event-trace"], &["sys-trace", "runtime-trace", "hip-trace", "hip-runtime-trace"]),
    (&["rocdecode-trace", "rocjpeg-trace", "rocshmem-trace", "hipfile-trace", "kfd-trace"], &["sys-trace", "runtime-trace"]),
];

/// The beginnings of the variables that have no row, and ask for the same hardware as this flag.
pub(super) const FAMILIES: [(&str, &str); 3] = [
    ("ROCPROF_COUNTER", "pmc-groups"),
    ("ROCPROF_SPM_", "spm"),
    ("ROCPROF_ATT_", "advanced-thread-trace"),
];

pub fn all() -> &'static [Flag] {
    static ALL: LazyLock<Vec<Flag>> = LazyLock::new(|| {
        let switches = SWITCHES.iter().map(|switch| Flag {
            long: switch.long,
            short: switch.short,
            alias: None,
            value: if switch.long == OPENMP { Kinds } else { Bool },
            variable: switch.variable,
            state: Works(Tracing, switch.help),
        });
        switches.chain(ROWS.iter().map(from_row)).collect()
    });
    &ALL
}

fn from_row(&(names, value, variable, state): &Row) -> Flag {
    let mut names = names.split(' ');
    Flag {
        long: names.next().unwrap_or_default(),
        short: names.clone().find_map(|name| name.parse().ok()),
        alias: names.find(|name| name.len() > 1),
        value,
        variable: Some(variable).filter(|name| !name.is_empty()),
        state,
    }
}

/// By its long name or its alias.
pub fn named(name: &str) -> Option<&'static Flag> {
    all()
        .iter()
        .find(|flag| flag.long == name || flag.alias == Some(name))
}

impl Flag {
    pub fn is_in(&self, part: Part) -> bool {
        matches!(self.state, Works(own, _) if own == part)
    }

    /// The one spelling of a value, or what is wrong with it.
    pub fn parse(&self, word: &str) -> Result<String, String> {
        let boolean = super::boolean(word).map(|on| on.to_string());
        match self.value {
            Bool => boolean.ok_or_else(|| {
                "it is not a BOOL\nhelp: use true or false (also yes, no, on, off, 1, 0); a program goes after `--`".into()
            }),
            Kinds => boolean.map_or_else(
                || crate::switches::openmp_parts([word]).map(|_| word.to_ascii_lowercase()),
                Ok,
            ),
            Number(_) => word
                .parse::<u64>()
                .map(|number| number.to_string())
                .map_err(|_| "it is not a whole number\nhelp: use digits only".into()),
            Choice(words) => Some(word.to_ascii_lowercase())
                .filter(|word| words.contains(&&**word))
                .ok_or_else(|| format!("there is no such choice\nhelp: use one of {}", words.join(", "))),
            _ if word.is_empty() => Err("it is empty\nhelp: give it a value, or leave it out".into()),
            _ if self.long == "output-format" => crate::Format::writable(word).map(|_| word.to_ascii_lowercase()),
            Text(_) | List(..) => Ok(word.into()),
        }
    }
}
