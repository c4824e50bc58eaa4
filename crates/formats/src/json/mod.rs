//! rocprofv3's JSON: one document for each process.
//!
//! A document has an array for each kind of record, and a trace mixes kinds and processes. So one
//! pass spells the records out and stashes them by array, and the documents are then put together.

mod config;
pub(crate) mod objects;
mod records;
mod text;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use wavetap_trace::{KernelId, ProcessKey};

pub use self::config::configuration;
use self::records::Operations;
pub(crate) use self::text::Text;
use crate::names::Domain;
use crate::stash::{Stash, Ticket};
use crate::stats::Stats;
use crate::submissions::Submissions;
use crate::view::{Detail, Event, View};
use crate::{ExportError, ExportOptions, Source, csv};

/// The most that all arrays together hold back.
const BUFFER_BYTES: usize = 4 << 20;
/// Kernels and code objects stand at the index of their id, so every lower id needs an entry too.
const MAX_ID: u32 = 1 << 22;
/// The array of the markers' texts, among those of records.
const MESSAGES: &str = "messages";
const COUNTERS: &str = "counter_collection";
const GRAPH_LAUNCHES: &str = "hip_graph";
/// Present in every document. Those of graphs, of OpenMP and of unknown APIs follow if they have records.
const ARRAYS: &str = "\
    kernel_dispatch hip_api hsa_api marker_api rccl_api memory_copy memory_allocation \
    scratch_memory rocdecode_api rocjpeg_api pc_sample_host_trap pc_sample_stochastic";

/// Writes `<prefix>_results.json` in `folder` for each process with events, and returns the paths.
pub fn write(
    source: &Source,
    folder: &Path,
    prefix: &str,
    options: &ExportOptions,
) -> Result<Vec<PathBuf>, ExportError> {
    let view = View::new(source, options);
    let mut documents = Documents {
        view: &view,
        stats: options.stats.then(|| Stats::collect(&view)).transpose()?,
        operations: Operations::new(&view),
        submissions: Submissions::collect(&view, folder)?,
        stash: Stash::new(folder),
        arrays: BTreeMap::new(),
        buffered: 0,
        last_kernels: BTreeMap::new(),
    };
    for kernel in view.definitions.kernels() {
        documents.note_kernel(kernel.process, kernel.id);
    }
    view.each_event(|event| documents.add(event).map_err(ExportError::writing(folder)))?;
    let objects = view.definitions.kernels().map(|kernel| kernel.code_object);
    let objects = objects.chain(view.definitions.code_objects().map(|object| object.id));
    if let Some(id) = objects
        .chain(documents.last_kernels.values().copied())
        .find(|&id| id > MAX_ID)
    {
        return Err(ExportError::IdTooLarge { id, limit: MAX_ID });
    }
    let files = csv::prefixes(source, prefix)
        .into_iter()
        .map(|(process, prefix)| {
            let path = folder.join(format!("{prefix}_results.json"));
            let config = objects::config(&view, folder, &prefix, "json");
            let file = File::create(&path).map(BufWriter::new);
            file.and_then(|mut file| documents.write(&mut file, process, config))
                .map_err(ExportError::writing(&path))?;
            Ok(path)
        });
    files.collect()
}

struct Documents<'a> {
    view: &'a View<'a>,
    stats: Option<Stats>,
    operations: Operations<'a>,
    submissions: Submissions,
    stash: Stash<'a>,
    arrays: BTreeMap<(ProcessKey, &'static str), Array>,
    buffered: usize,
    /// The highest id that is defined or used. A damaged trace may have lost its definition.
    last_kernels: BTreeMap<ProcessKey, u32>,
}

/// Elements with commas between them.
#[derive(Default)]
struct Array {
    stashed: Vec<Ticket>,
    recent: Vec<u8>,
}

impl Documents<'_> {
    fn note_kernel(&mut self, process: ProcessKey, id: KernelId) {
        let last = self.last_kernels.entry(process).or_default();
        *last = id.0.max(*last);
    }

    fn add(&mut self, event: &Event) -> io::Result<()> {
        let work = self.submissions.of(event)?;
        if work.graph != 0 {
            let array = self
                .arrays
                .entry((event.process, GRAPH_LAUNCHES))
                .or_default();
            self.buffered += array.push(|out| records::write_graph_launch(out, event, &work))?;
        }
        let array = self
            .arrays
            .entry((event.process, event.kind.domain.category()))
            .or_default();
        self.buffered += array
            .push(|out| records::write(out, self.view, &self.operations, event, work.stream))?;
        match event.detail {
            Detail::Dispatch(dispatch) => {
                self.note_kernel(event.process, dispatch.kernel);
                if let Some(result) = event.probe.filter(|result| !result.counters.is_empty()) {
                    let array = self.arrays.entry((event.process, COUNTERS)).or_default();
                    self.buffered += array.push(|out| {
                        records::write_counters(out, event, dispatch, &result.counters)
                    })?;
                }
            }
            Detail::Host(..) if event.kind.domain == Domain::Marker => {
                let array = self.arrays.entry((event.process, MESSAGES)).or_default();
                let (key, value) = (event.correlation, Text(&event.name));
                self.buffered +=
                    array.push(|out| write!(out, r#"{{"key":{key},"value":{value}}}"#))?;
            }
            _ => {}
        }
        if self.buffered >= BUFFER_BYTES {
            for array in self
                .arrays
                .values_mut()
                .filter(|array| !array.recent.is_empty())
            {
                array
                    .stashed
                    .push(self.stash.put(&std::mem::take(&mut array.recent))?);
            }
            self.buffered = 0;
        }
        Ok(())
    }

    fn write(
        &self,
        out: &mut BufWriter<File>,
        process: ProcessKey,
        config: Value,
    ) -> io::Result<()> {
        let (view, definitions) = (self.view, self.view.definitions);
        let agents = definitions
            .agents()
            .filter(|agent| agent.process == process);
        let kernels = || {
            definitions
                .kernels()
                .filter(|kernel| kernel.process == process)
        };
        let code_objects = definitions
            .code_objects()
            .filter(|object| object.process == process);
        let code_objects: BTreeMap<_, _> = code_objects.map(|object| (object.id, object)).collect();
        let last_object = kernels()
            .map(|kernel| kernel.code_object)
            .chain(code_objects.keys().copied())
            .max();
        let last_kernel = self.last_kernels.get(&process).copied().unwrap_or(0);
        let renames = kernels()
            .filter_map(|kernel| Some(json!({"key": kernel.id, "value": kernel.rename.as_ref()?})));

        write!(
            out,
            r#"{{"rocprofiler-sdk-tool":[{{"metadata":{}"#,
            objects::metadata(view, process, config)
        )?;
        list(
            out,
            r#","agents":"#,
            agents.map(|agent| objects::agent(view, agent)),
        )?;
        list(out, r#","counters":"#, records::counters(view, process))?;
        list(
            out,
            r#","strings":{"callback_records":"#,
            self.operations.callback_kinds(),
        )?;
        list(out, r#","buffer_records":"#, self.operations.buffer_kinds())?;
        self.copy_array(out, "marker_api", (process, MESSAGES), ",")?;
        list(out, r#","correlation_id":{"external":"#, renames)?;
        write!(
            out,
            r#"}},"counters":{{"dimension_ids":[]}},"pc_sample_instructions":[],"#
        )?;
        write!(
            out,
            r#""pc_sample_comments":[],"att_filenames":[],"code_object_snapshot_filenames":[]}}"#
        )?;
        let ids = 0..=last_object.unwrap_or(0);
        list(
            out,
            r#","code_objects":"#,
            ids.map(|id| objects::code_object(code_objects.get(&id).copied())),
        )?;
        list(
            out,
            r#","kernel_symbols":"#,
            (0..=last_kernel).map(|id| objects::kernel(view, process, KernelId(id))),
        )?;
        list(out, r#","host_functions":"#, [objects::no_host_function()])?;
        list(
            out,
            r#","summary":"#,
            self.stats
                .iter()
                .flat_map(|stats| objects::summary(stats, process)),
        )?;
        write!(out, r#","callback_records":{{"#)?;
        self.copy_array(out, COUNTERS, (process, COUNTERS), "")?;
        write!(out, r#"}},"buffer_records":{{"#)?;
        let ours = [
            GRAPH_LAUNCHES,
            Domain::OpenMp.category(),
            Domain::Other.category(),
        ]
        .into_iter();
        let ours = ours.filter(|&name| self.arrays.contains_key(&(process, name)));
        for (index, name) in ARRAYS.split(' ').chain(ours).enumerate() {
            self.copy_array(
                out,
                name,
                (process, name),
                if index == 0 { "" } else { "," },
            )?;
        }
        out.write_all(b"}}]}\n")?;
        out.flush()
    }

    fn copy_array(
        &self,
        out: &mut impl Write,
        name: &str,
        key: (ProcessKey, &'static str),
        separator: &str,
    ) -> io::Result<()> {
        write!(out, r#"{separator}"{name}":["#)?;
        if let Some(array) = self.arrays.get(&key) {
            for &ticket in &array.stashed {
                out.write_all(&self.stash.get(ticket)?)?;
            }
            out.write_all(&array.recent)?;
        }
        out.write_all(b"]")
    }
}

impl Array {
    /// Returns the bytes that the element took.
    fn push(&mut self, element: impl FnOnce(&mut Vec<u8>) -> io::Result<()>) -> io::Result<usize> {
        let before = self.recent.len();
        if before > 0 || !self.stashed.is_empty() {
            self.recent.extend_from_slice(b",\n");
        }
        element(&mut self.recent).map(|()| self.recent.len() - before)
    }
}

/// Writes `lead`, and then an array.
fn list(
    out: &mut impl Write,
    lead: &str,
    elements: impl IntoIterator<Item: std::fmt::Display>,
) -> io::Result<()> {
    write!(out, "{lead}[")?;
    for (index, element) in elements.into_iter().enumerate() {
        write!(out, "{}{element}", if index == 0 { "" } else { ",\n" })?;
    }
    out.write_all(b"]")
}
