//! rocprofv3's CSV files: one for each process and kind of record.

pub(crate) mod files;
mod probes;
pub(crate) mod tables;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use wavetap_trace::{ProbeResults, ProcessKey};

use self::files::{Files, put_line};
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
    add_events(&view, &mut files)?;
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

/// Most rows are calls, and those of one thread and function begin alike.
fn add_events(view: &View, files: &mut Files) -> Result<(), ExportError> {
    const STARTS: usize = 1024;
    let mut starts = vec![(None, 0, Vec::new()); STARTS];
    let mut results = ProbeResults::default();
    for record in view.source.records()? {
        let record = record?;
        let Some((call, _)) = record.as_call() else {
            let result = results.add(&record);
            if let Some(event) = view.event(&record) {
                if let (Detail::Dispatch(dispatch), Some(result)) = (event.detail, &result) {
                    probes::add_rows(files, view, &event, dispatch, result)?;
                }
                let table = tables::trace(event.kind.domain);
                files.add_row(event.process, table, |row| {
                    tables::event_row(row, view, &event)
                })?;
            }
            continue;
        };
        let wanted = Some((call.process, call.tid, call.function));
        let (key, file, start) =
            &mut starts[(call.tid as usize * 61 + call.function.0 as usize) % STARTS];
        if *key != wanted {
            let Some(event) = view.event(&record) else {
                continue;
            };
            let Some(opened) = files.open(call.process, tables::trace(event.kind.domain))? else {
                continue;
            };
            (*key, *file, *start) = (wanted, opened, Vec::new());
            put_line(start, |row| tables::host_start(row, view, &event));
            start.pop();
        }
        files.add_row_to(*file, |row| {
            row.bare(start)
                .numbers([call.correlation, call.start, call.end.max(call.start)]);
        })?;
    }
    Ok(())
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
