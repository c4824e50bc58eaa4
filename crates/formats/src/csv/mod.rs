//! rocprofv3's CSV files: one for each process and kind of record.

pub(crate) mod files;
mod probes;
pub(crate) mod tables;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use wavetap_trace::ProcessKey;

use self::files::Files;
use crate::stats::{self, Stats};
use crate::view::{Detail, View};
use crate::{ExportError, ExportOptions, Source};

/// Writes `<prefix>_kernel_trace.csv` and its fellows in `folder`, and returns their paths.
pub fn write(
    source: &Source,
    folder: &Path,
    prefix: &str,
    options: &ExportOptions,
) -> Result<Vec<PathBuf>, ExportError> {
    let view = View::new(source, options);
    let prefixes = prefixes(source, prefix);
    let mut files = Files::new(folder, &prefixes);
    view.each_event(|event| {
        if let (Detail::Dispatch(dispatch), Some(result)) = (event.detail, event.probe) {
            probes::add_rows(&mut files, &view, event, dispatch, result)?;
        }
        files.add_row(event.process, tables::trace(event.kind.domain), |row| {
            tables::event_row(row, &view, event)
        })
    })?;
    let mut agents: Vec<_> = view.definitions.agents().collect();
    agents.sort_by_key(|agent| agent.node);
    for agent in agents {
        files.add_row(agent.process, tables::AGENTS, |row| {
            tables::agent_row(row, agent)
        })?;
    }
    if options.stats {
        let stats = Stats::collect(&view)?;
        for &process in prefixes.keys() {
            let domains = stats.domains(process).into_iter();
            let own = domains.map(|domain| (domain.file(), stats.rows(&[process], &[domain])));
            for (subject, rows) in own.chain([("domain", stats.by_domain(process))]) {
                let total = stats::sum(&rows).total;
                for line in &rows {
                    files.add_row(process, tables::stats(subject), |row| {
                        tables::stats_row(row, line, total)
                    })?;
                }
            }
        }
    }
    files.finish()
}

/// What the names of each process's files begin with. Only a process with events has files. If there
/// are several, each gets its pid, and a pid that comes again gets a count too. A process that
/// was [placed apart](Source::place_apart) has its own prefix, and counts only with those that share it.
pub fn prefixes(source: &Source, prefix: &str) -> BTreeMap<ProcessKey, String> {
    let summary = source.summary();
    let processes = summary.active_processes();
    let own = |key| source.prefixes.get(&key).map_or(prefix, String::as_str);
    let (mut sharers, mut uses) = (BTreeMap::new(), BTreeMap::new());
    for &key in processes {
        *sharers.entry(own(key)).or_insert(0) += 1;
    }
    let mut prefix_of = |key| {
        let pid = summary
            .definitions()
            .process(key)
            .map_or(0, |process| process.pid);
        let prefix = own(key);
        match *uses
            .entry((prefix, pid))
            .and_modify(|count| *count += 1)
            .or_insert(1)
        {
            _ if sharers[prefix] == 1 => prefix.to_owned(),
            1 => format!("{prefix}_{pid}"),
            count => format!("{prefix}_{pid}-{count}"),
        }
    };
    processes.iter().map(|&key| (key, prefix_of(key))).collect()
}
