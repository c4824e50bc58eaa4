//! rocprofv3's CSV files: one for each process and kind of record.

mod files;
mod tables;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use wavetap_trace::{ProcessKey, Record};

use self::files::Files;
use crate::{ExportError, Source, names};

/// Writes `<prefix>_kernel_trace.csv` and its fellows in `folder`, and returns their paths.
pub fn write(source: &Source, folder: &Path, prefix: &str) -> Result<Vec<PathBuf>, ExportError> {
    let definitions = source.summary().definitions();
    let prefixes = prefixes(source, prefix);
    let mut files = Files::new(folder, &prefixes);
    for record in source.records()? {
        match &record? {
            Record::Call(call) | Record::CallWithValues(call, _) => {
                let kind = names::call_kind(definitions, call.function);
                files.add_row(call.process, tables::calls(kind), |row| {
                    tables::call_row(row, definitions, kind, call);
                })?;
            }
            Record::Dispatch(dispatch) => {
                files.add_row(dispatch.origin.process, tables::KERNELS, |row| {
                    tables::kernel_row(row, definitions, dispatch);
                })?;
            }
            Record::Copy(copy) => {
                files.add_row(copy.origin.process, tables::COPIES, |row| {
                    tables::copy_row(row, copy);
                })?;
            }
            _ => {}
        }
    }
    let mut agents: Vec<_> = definitions.agents().collect();
    agents.sort_by_key(|agent| agent.node);
    for agent in agents {
        files.add_row(agent.process, tables::AGENTS, |row| {
            tables::agent_row(row, agent)
        })?;
    }
    files.finish()
}

/// What the names of each process's files begin with. Only a process with events has files. If there
/// are several, each gets its pid, and a pid that comes again gets a count too.
pub fn prefixes(source: &Source, prefix: &str) -> BTreeMap<ProcessKey, String> {
    let summary = source.summary();
    let processes = summary.active_processes();
    let mut uses = BTreeMap::new();
    let mut prefix_of = |key| {
        let pid = summary
            .definitions()
            .process(key)
            .map_or(0, |process| process.pid);
        match *uses.entry(pid).and_modify(|count| *count += 1).or_insert(1) {
            _ if processes.len() == 1 => prefix.to_owned(),
            1 => format!("{prefix}_{pid}"),
            count => format!("{prefix}_{pid}-{count}"),
        }
    };
    processes.iter().map(|&key| (key, prefix_of(key))).collect()
}
