//! The settings under the names that rocprofv3 gives them in `<prefix>_config.json`.

use serde_json::{Map, json};
use wavetap_formats::KernelNames;
use wavetap_recorder::{Options, When};

use super::Values;
use crate::Format;
use crate::outputs::{Config, Outputs};
use crate::switches::SWITCHES;

pub fn describe(values: &Values, options: &Options, outputs: &Outputs) -> Config {
    let has = |format| outputs.formats.contains(&format);
    let text = |long, default| values.text(long).unwrap_or(default);
    let periods = match &options.selection.when {
        When::Periods(periods) => &periods[..],
        _ => &[],
    };
    let periods = periods
        .iter()
        .map(|it| json!({"delay": it.delay, "duration": it.duration, "repeat": it.repeat}));
    let kibibytes = values.number("minimum-output-data").unwrap_or(0);
    let own = json!({
        "csv_output": has(Format::Csv), "json_output": has(Format::Json),
        "pftrace_output": has(Format::Pftrace), "otf2_output": has(Format::Otf2),
        "rocpd_output": has(Format::Rocpd), "summary_output": outputs.tables.is_some(),
        "raw_output_path": text("output-directory", "."),
        "raw_output_file": text("output-file", "%hostname%/%pid%"),
        "stats": outputs.options.stats, "summary": values.is_on("summary"),
        "summary_per_domain": values.is_on("summary-per-domain"),
        "summary_groups": values.words("summary-groups"),
        "summary_unit": text("summary-units", "nsec"),
        "summary_file": text("summary-output-file", "stderr"),
        "demangle": outputs.options.kernel_names != KernelNames::Mangled,
        "truncate": outputs.options.kernel_names == KernelNames::Truncated,
        "kernel_rename": options.selection.rename_kernels,
        "selected_regions": values.is_on("selected-regions"),
        "collection_periods": Vec::from_iter(periods),
        "minimum_output_bytes": kibibytes.saturating_mul(1024),
        "counter_collection": values.is_on("pmc"), "counters": values.words("pmc"),
    });
    let switches = SWITCHES.iter().filter_map(|switch| {
        let name = switch.variable?.strip_prefix("ROCPROF_")?.to_lowercase();
        let is_on = switch.sources.iter().all(|it| options.sources.contains(it));
        Some((name, json!(is_on)))
    });
    let mut settings = Map::from_iter(switches);
    settings.extend(own.as_object().cloned().unwrap_or_default());
    Config {
        settings,
        job: values.to_job(),
    }
}
