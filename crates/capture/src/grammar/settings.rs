//! Values, checked together and turned into what the recorder and the exporters take.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::str::FromStr;

use wavetap_formats::summary::Tables;
use wavetap_formats::{AgentIndex, KernelNames};
use wavetap_recorder::{Options, Source, WhenFull};

use super::flags::{LEFT_OUT, State};
use super::{Values, invalid, unsupported};
use crate::Format;
use crate::live::Error;
use crate::naming::Naming;
use crate::outputs::{Outputs, TablesTo};
use crate::selection::Request;
use crate::switches::{self, GRAPHS, OPENMP, SWITCHES, Switch};

/// About what the original keeps for a record, which `--minimum-output-data` counts.
const RECORD_BYTES: u64 = 128;

pub struct Settings {
    pub options: Options,
    pub naming: Naming,
    pub outputs: Outputs,
    /// With fewer records, no file is kept.
    pub minimum_records: u64,
    /// Say which files were written, beside what went wrong.
    pub is_talkative: bool,
    /// About export flags that change nothing in these outputs.
    pub warnings: Vec<String>,
}

impl Settings {
    /// `environment` is the caller's, for the formats of dates.
    pub fn new(
        values: &Values,
        environment: &[(String, OsString)],
        when_full: WhenFull,
    ) -> Result<Self, Error> {
        values.check_states()?;
        let mut formats = parse_all(values.words("output-format"))?;
        if formats.is_empty() {
            formats.push(Format::Rocpd);
        }
        let (mut outputs, warnings) = outputs(values, formats)?;

        let mut sources = values.sources();
        if sources.is_empty() {
            return Err(invalid(
                "the options leave nothing to record\nhelp: turn one on, such as --kernel-trace or ROCPROF_KERNEL_TRACE=1",
            ));
        }
        sources.extend(switches::openmp_parts(values.openmp_kinds()).map_err(invalid)?);
        if values.boolean("call-arguments").is_none() {
            sources.extend(Format::sources_for(&outputs.formats));
        }
        let mut options = Options::new(sources, when_full);
        options.probing = values.probing()?.map(Into::into);
        options.selection = request(values).check(&options.sources).map_err(invalid)?;

        if values.is_on("output-config") {
            outputs.config = Some(super::config::describe(values, &options, &outputs));
        }

        let mut naming = Naming::new(
            values.text("output-directory").unwrap_or(".").as_ref(),
            values.text("output-file").unwrap_or("%hostname%/%pid%"),
            environment,
        )?;
        naming.rank_variables = match ["rank", "size"]
            .map(|what| values.text(&format!("mpi-world-{what}-variable")))
        {
            [Some(rank), Some(size)] => Some([rank, size].map(String::from)),
            [None, None] => None,
            _ => {
                return Err(invalid(
                    "only one of --mpi-world-rank-variable and --mpi-world-size-variable is given\nhelp: give both or neither",
                ));
            }
        };
        let minimum_bytes = values
            .number("minimum-output-data")
            .unwrap_or(0)
            .saturating_mul(1024);
        Ok(Self {
            options,
            naming,
            outputs,
            minimum_records: minimum_bytes.div_ceil(RECORD_BYTES),
            is_talkative: !matches!(
                values.text("log-level"),
                Some("fatal" | "error" | "warning")
            ),
            warnings,
        })
    }
}

impl Values {
    /// Refuses what cannot be done. Warns about the flags that have no effect, and what aggregates leave out.
    pub fn check_states(&self) -> Result<Vec<String>, Error> {
        let mut warnings = Vec::new();
        for flag in self.asked() {
            match flag.state {
                State::Works(..) => {}
                State::Moot(reason) => {
                    warnings.push(format!("--{} has no effect: {reason}", flag.long))
                }
                State::Refused(refusal) => {
                    return Err(unsupported(format!(
                        "cannot honour --{}: {}\nhelp: {}",
                        flag.long, refusal.reason, refusal.nearest
                    )));
                }
            }
        }
        let sources = self.sources();
        if self.asks_for_probes() {
            self.counters()?;
            if !sources.contains(&Source::Kernels) {
                return Err(invalid(super::NEEDS_KERNELS));
            }
        }
        let idle = super::FILTERS
            .iter()
            .filter(|long| self.is_on(long) && !self.asks_for_probes());
        warnings
            .extend(idle.map(|long| format!("--{long} has no effect without --probe or --pmc")));
        if self.is_on(GRAPHS) && !sources.is_superset(&[Source::HipRuntime, Source::Kernels].into())
        {
            return Err(invalid(
                "--hip-graph-trace needs HIP runtime calls and kernels, and another option turns them off\nhelp: leave that option out",
            ));
        }
        let (mut aggregate, mut left_out) = (None, Vec::new());
        for (members, aggregates) in LEFT_OUT {
            if let Some(given) = aggregates.iter().find(|long| self.is_on(long)) {
                aggregate.get_or_insert(given);
                left_out.extend(
                    members
                        .iter()
                        .copied()
                        .filter(|long| self.boolean(long).is_none())
                        .filter(|&long| long != GRAPHS || !sources.contains(&Source::Kernels)),
                );
            }
        }
        if let Some(aggregate) = aggregate.filter(|_| !left_out.is_empty()) {
            let proviso = match left_out.contains(&GRAPHS) {
                true => format!("; --{GRAPHS} works with --kernel-trace"),
                false => String::new(),
            };
            warnings.push(format!(
                "--{aggregate} leaves out what wavetap does not record: --{}{proviso}",
                left_out.join(", --")
            ));
        }
        Ok(warnings)
    }

    /// Whether `--log-level` asks for `subject`, which is `env` or `config`.
    pub fn logs(&self, subject: &str) -> bool {
        self.text("log-level")
            .is_some_and(|level| ["info", "trace", subject].contains(&level))
    }

    /// Whether any flag turns a source on.
    pub fn asks_for_tracing(&self) -> bool {
        self.asks_for_probes() || SWITCHES.iter().any(|switch| self.is_on(switch.long))
    }

    /// A false aggregate takes its members out of a wider one only if it is a part of that one. The
    /// others just add nothing, so that `runtime_trace: false` in a job file leaves `sys_trace` whole.
    pub(super) fn switch(&self, switch: &Switch) -> Option<bool> {
        let only_adds =
            ["sys-trace", "runtime-trace", "kokkos-trace", GRAPHS].contains(&switch.long);
        let for_probes = (switch.long == "kernel-trace" && self.asks_for_probes()).then_some(true);
        self.boolean(switch.long)
            .filter(|&on| on || !only_adds)
            .or(for_probes)
    }

    pub(super) fn sources(&self) -> BTreeSet<Source> {
        switches::choose(|switch| self.switch(switch))
    }

    pub(super) fn openmp_kinds(&self) -> impl Iterator<Item = &str> {
        let words = self.words(OPENMP).iter().map(|word| &**word);
        words.filter(|word| super::boolean(word).is_none())
    }
}

fn request(values: &Values) -> Request {
    let unit = values
        .text("collection-period-unit")
        .map(|unit| match unit {
            "hour" => 3_600_000_000_000,
            "min" => 60_000_000_000,
            "sec" => 1_000_000_000,
            "msec" => 1_000_000,
            "usec" => 1_000,
            _ => 1,
        });
    Request {
        selected_regions: values.is_on("selected-regions"),
        count_regions: values.is_on("selected-regions-ref-count"),
        range: None,
        periods: values.words("collection-period").to_vec(),
        period_unit: unit,
        rename_kernels: values.boolean("kernel-rename"),
    }
}

/// What the export flags ask for, and warnings about those that change nothing in `formats`.
pub fn outputs(values: &Values, formats: Vec<Format>) -> Result<(Outputs, Vec<String>), Error> {
    let mut outputs = Outputs {
        formats: formats.into_iter().collect(),
        ..Outputs::default()
    };
    let options = &mut outputs.options;
    options.stats = values.is_on("stats");
    if options.stats && !outputs.formats.iter().any(|format| format.holds_stats()) {
        outputs.formats.insert(Format::Csv);
    }
    options.group_by_queue = values.is_on("group-by-queue");
    options.kernel_names = match (
        values.is_on("truncate-kernels"),
        values.is_on("mangled-kernels"),
    ) {
        (true, _) => KernelNames::Truncated,
        (false, true) => KernelNames::Mangled,
        (false, false) => KernelNames::Demangled,
    };
    options.agent_index = match values.text("agent-index") {
        Some("absolute") => AgentIndex::Absolute,
        Some("type-relative") => AgentIndex::TypeRelative,
        _ => AgentIndex::Relative,
    };

    let mut tables = Tables::default();
    tables.overall = values.is_on("summary");
    tables.per_domain = values.is_on("summary-per-domain");
    tables.groups = parse_all(values.words("summary-groups"))?;
    tables.unit = parse_all(values.words("summary-units"))?
        .pop()
        .unwrap_or_default();
    let to = match values.text("summary-output-file").unwrap_or("stderr") {
        name if name.eq_ignore_ascii_case("stderr") => TablesTo::Stderr,
        name if name.eq_ignore_ascii_case("stdout") => TablesTo::Stdout,
        name if name.contains('/') => {
            return Err(invalid(format!(
                "--summary-output-file is {name:?}, but it is only the end of a file's name\nhelp: name a folder with -d"
            )));
        }
        name => TablesTo::File(name.strip_suffix(".txt").unwrap_or(name).into()),
    };
    let has_tables = tables.overall || tables.per_domain || !tables.groups.is_empty();
    outputs.tables = has_tables.then_some((tables, to));

    let has_files = !outputs.formats.is_empty();
    let has_timeline = outputs
        .formats
        .iter()
        .any(|format| matches!(format, Format::Pftrace | Format::Chrome));
    #[rustfmt::skip]
    let needs: [(&[&str], bool, &str); 4] = [
        (&["summary-output-file", "summary-units"], has_tables, "-S, -D or --summary-groups"),
        (&["mangled-kernels", "truncate-kernels"], has_tables || has_files, "-f or a summary option"),
        (&["agent-index"], has_files, "-f"),
        (&["group-by-queue"], has_timeline, "-f pftrace or -f chrome"),
    ];
    let warnings = needs
        .iter()
        .filter(|(_, is_met, _)| !is_met)
        .flat_map(|(flags, _, need)| {
            let given = flags.iter().filter(|long| values.is_on(long));
            given.map(move |long| format!("--{long} has no effect without {need}"))
        });
    Ok((outputs, warnings.collect()))
}

fn parse_all<T: FromStr<Err = String>>(words: &[String]) -> Result<Vec<T>, Error> {
    words
        .iter()
        .map(|word| word.parse().map_err(invalid))
        .collect()
}
