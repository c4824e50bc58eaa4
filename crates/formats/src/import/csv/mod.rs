//! The CSV traces of rocprofv3, `rocpd convert` and rocprof, also after a spreadsheet has saved them.

mod cells;
mod header;
mod numbers;
mod rows;
mod tables;

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hasher};
use std::io::Read;
use std::path::{Path, PathBuf};

use self::header::{Header, Table};
use self::rows::Columns;
use self::tables::Run;
use super::error::{OpenError, Problem, WHAT_IS_READ, quoted};
use super::input::{Format, Input};
use super::sink::Sink;
use super::{kinds, limits};

/// What follows the prefix in a file's name, before `_trace` or `_info`.
const SUBJECTS: &str = "kernel hip_api hsa_api marker_api rccl_api rocdecode_api rocjpeg_api ompt \
    other_api regions memory_copy memory_allocation scratch_memory agent";
/// rocprof's columns that follow from the others, or that describe only its own bookkeeping.
const MOOT_COLUMNS: &str = "queue-index wave_size sig CompleteNs DurationNs";
/// A spreadsheet keeps 15 digits. So many longer times that all end in 0 are worth a note.
const SUSPICIOUS_TIMES: u64 = 6;

pub fn read_file(input: &Input, sink: &mut Sink) -> Result<(), Problem> {
    let header = header(input)?;
    if !header.table.has_events() {
        return Err(header.table.refusal());
    }
    read(input, &header, &mut run(&prefix(input.path())), sink)
}

/// Reads every CSV trace in a folder and below it as one trace.
pub fn read_folder(folder: &Path, sink: &mut Sink) -> Result<(), OpenError> {
    let mut tables = Vec::new();
    let mut other_traces = Vec::new();
    for path in files(folder, sink)? {
        let table = Input::open(&path).and_then(|input| {
            let table = input.format().and_then(|format| match format {
                Format::Text => Ok(Some(header(&input)?.table)),
                _ => Ok(None),
            });
            table.map_err(Problem::of(&path))
        });
        match table {
            Ok(Some(table)) => tables.push((table, path)),
            Ok(None) => other_traces.push(path),
            Err(error) if error.is_other_file() => sink.leave_out("files that are not traces", 1),
            Err(error) => return Err(error),
        }
    }
    if !tables.iter().any(|(table, _)| table.has_events()) {
        let problem = match other_traces.first() {
            Some(path) => Problem::not_a_trace(
                format!("it is a folder with no CSV trace, although {path:?} may be a trace"),
                "only CSV files are read by the folder; name other traces one by one",
            ),
            None => Problem::not_a_trace("it is a folder with no CSV trace", WHAT_IS_READ),
        };
        return Err(Problem::of(folder)(problem));
    }
    sink.leave_out(
        "JSON, database and .wavetap files, which are read only when named",
        other_traces.len() as u64,
    );
    tables.sort();
    let has_kernels = tables.iter().any(|&(table, _)| table == Table::Kernels);
    let (mut runs, mut seen) = (BTreeMap::new(), BTreeSet::new());
    for (table, path) in &tables {
        match table {
            Table::Statistics => sink.leave_out("files of statistics", 1),
            // They may well be the same dispatches.
            Table::LegacyKernels if has_kernels => {
                sink.leave_out("rocprof's files beside rocprofv3's", 1)
            }
            _ => {
                let (input, prefix) = (Input::open(path)?, prefix(path));
                let mark = fingerprint(&input).map_err(Problem::of(path))?;
                if !seen.insert((path.parent(), prefix.clone(), mark)) {
                    sink.leave_out("files that are copies of another", 1);
                    continue;
                }
                let run = runs
                    .entry((path.parent(), prefix.clone()))
                    .or_insert_with(|| run(&prefix));
                let done = header(&input).and_then(|header| read(&input, &header, run, sink));
                done.map_err(Problem::of(path))?;
            }
        }
    }
    Ok(())
}

/// Equal for a file and its copy. Two real traces differ in their first rows, which hold times.
fn fingerprint(input: &Input) -> Result<(u64, u64), Problem> {
    let (mut start, mut hasher) = (Vec::new(), DefaultHasher::new());
    input.text()?.take(1 << 20).read_to_end(&mut start)?;
    hasher.write(&start);
    Ok((input.path().metadata()?.len(), hasher.finish()))
}

/// The plain files, without hidden ones. Links to folders are not followed.
pub fn files(root: &Path, sink: &mut Sink) -> Result<Vec<PathBuf>, OpenError> {
    let (mut files, mut folders, mut entries) = (Vec::new(), vec![(root.to_owned(), 0)], 0);
    while let Some((folder, depth)) = folders.pop() {
        let failed = |cause| Problem::of(&folder)(Problem::Input(cause));
        for entry in folder.read_dir().map_err(failed)? {
            let entry = entry.map_err(failed)?;
            entries += 1;
            if entries > limits::FOLDER_ENTRIES {
                let what = format!("more than {} files and folders", limits::FOLDER_ENTRIES);
                return Err(Problem::of(root)(limits::exceeded(what)));
            }
            let is_folder = entry.file_type().map_err(failed)?.is_dir();
            match entry.path() {
                _ if entry.file_name().as_encoded_bytes().starts_with(b".") => {}
                path if is_folder && depth < limits::FOLDER_DEPTH => {
                    folders.push((path, depth + 1))
                }
                _ if is_folder => sink.leave_out("folders that lie too deep", 1),
                path if path.is_file() => files.push(path),
                _ => sink.leave_out("files that are not traces", 1),
            }
        }
    }
    files.sort();
    Ok(files)
}

/// What the file's name shares with the others of its process. Files that were renamed share "".
fn prefix(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let endings = SUBJECTS
        .split(' ')
        .flat_map(|subject| ["trace", "info"].map(|form| format!("_{subject}_{form}")));
    let end = endings.filter_map(|ending| name.rfind(&ending)).max();
    name[..end.unwrap_or(0)].into()
}

/// By default a prefix is the pid, and ours end in it.
fn run(prefix: &str) -> Run {
    let pid = prefix.rsplit('_').next().and_then(|pid| pid.parse().ok());
    Run::new(pid.unwrap_or(0))
}

fn header(input: &Input) -> Result<Header, Problem> {
    let mut start = Vec::new();
    input
        .text()?
        .take(limits::CSV_HEADER_BYTES as u64)
        .read_to_end(&mut start)?;
    Header::find(&start)
}

fn read(input: &Input, header: &Header, run: &mut Run, sink: &mut Sink) -> Result<(), Problem> {
    let columns = Columns::new(header);
    let (mut rows, mut long_times, mut round_times) = (0, 0, 0);
    columns.each_row(input.text()?, |row| {
        rows += 1;
        if header.table <= Table::LegacyKernels {
            for time in run.add(row, sink)?.into_iter().flatten() {
                long_times += u64::from(time >= 10u64.pow(15));
                round_times += u64::from(time >= 10u64.pow(15) && time % 10 == 0);
            }
        }
        Ok(())
    })?;
    match header.table {
        Table::Counters => sink.leave_out("counter values", rows),
        Table::Probes => sink.leave_out("rows of probes' results", rows),
        Table::PcSamples => sink.leave_out("PC samples", rows),
        _ => {
            let is_moot = |name: &str| {
                let mut moot = MOOT_COLUMNS.split(' ');
                moot.any(|moot| kinds::plain(moot) == kinds::plain(name))
            };
            for name in columns.unread().into_iter().filter(|name| !is_moot(name)) {
                sink.leave_out(&format!("cells of column {}", quoted(name)), rows);
            }
        }
    }
    if header.table == Table::LegacyKernels {
        sink.producer = "rocprof";
    }
    if header.table == Table::Copies
        && header.index("Bytes").or(header.index("Size")).is_none()
        && rows > 0
    {
        sink.note("rocprofv3's CSV gives no sizes for copies, so they count as 0 bytes");
    }
    if !header.quoted && long_times >= SUSPICIOUS_TIMES && round_times == long_times {
        sink.note("every timestamp ends in 0: a spreadsheet keeps 15 digits, and has probably dropped the rest");
    }
    Ok(())
}
