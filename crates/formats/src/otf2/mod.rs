//! An OTF2 archive of all processes.
//!
//! A location's events must be in order of time, and its regions must nest. So the events are sorted
//! on disk, spread over as many lanes as their overlaps need, and sorted again by lane.

mod library;

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use foldhash::fast::RandomState;
use wavetap_trace::{AgentId, MemoryOperation, ProcessKey, Shape};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use self::library::{Archive, Library};
use crate::lanes::Lanes;
use crate::names::Domain;
use crate::sorter::Sorter;
use crate::view::{Detail, Event, UNFINISHED, UNTIMED, View};
use crate::{ExportError, ExportOptions, Source};

/// The memory for the regions' numbers. Beyond it they are forgotten, and a name is defined again.
const REGION_BYTES: usize = 16 << 20;

/// Attributes.
const CATEGORY: u32 = 0;
const TIMING: u32 = 1;

/// What a location has, for one thread. Regions nest in the first three.
const CALLS: u32 = 0;
const RANGES: u32 = 1;
const OPENMP: u32 = 2;
const FREE_RANGES: u32 = 3;
const MEMORY: u32 = 4;
const KERNELS: u32 = 5;
const COPIES: u32 = 6;

/// Fails if the library is missing, so that a recording can be refused before it starts.
pub fn check_library() -> Result<(), ExportError> {
    Library::get().map(drop)
}

/// Writes `<prefix>_results.otf2` in `folder`, with the `.def` file and the folder that belong to
/// it, and returns its path. OTF2 has no form for a trace without events, so that gives nothing.
pub fn write(
    source: &Source,
    folder: &Path,
    prefix: &str,
    options: &ExportOptions,
) -> Result<Option<PathBuf>, ExportError> {
    let (library, view) = (Library::get()?, View::new(source, options));
    if source.summary().active_processes().is_empty() {
        return Ok(None);
    }
    let name = format!("{prefix}_results");
    let path = folder.join(format!("{name}.otf2"));
    let failed = |cause| ExportError::writing(&path)(cause);
    let archive = remove_earlier(&folder.join(&name))
        .and_then(|()| Archive::create(library, &Path::new(".").join(folder), &name));
    let mut writer = archive
        .and_then(|archive| Writer::new(&view, archive))
        .map_err(failed)?;
    let mut visits = Sorter::new(folder, Visit::order);
    view.each_event(|event| {
        writer
            .visit(event)
            .and_then(|visit| visits.push(visit))
            .map_err(failed)
    })?;
    writer.finish(visits, folder).map_err(failed)?;
    Ok(Some(path))
}

/// The library refuses a folder that exists. Only an archive's own files are removed from it.
fn remove_earlier(folder: &Path) -> io::Result<()> {
    let files = match folder.read_dir() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        files => files?
            .map(|file| Ok(file?.path()))
            .collect::<io::Result<Vec<_>>>()?,
    };
    let is_ours = |file: &PathBuf| {
        let is_number =
            |stem: &std::ffi::OsStr| stem.as_encoded_bytes().iter().all(u8::is_ascii_digit);
        file.file_stem().is_some_and(is_number)
            && file
                .extension()
                .is_some_and(|ending| ending == "evt" || ending == "def")
    };
    if !files.iter().all(is_ours) {
        return Err(io::Error::other(format!(
            "its folder {folder:?} holds other files"
        )));
    }
    files.iter().try_for_each(std::fs::remove_file)?;
    std::fs::remove_dir(folder)
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Location {
    process: u32,
    tid: u32,
    holds: u32,
    /// Its id plus one, or 0.
    agent: u32,
    queue: u32,
    lane: u32,
}

/// One stay in a region.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Visit {
    location: Location,
    start: u64,
    end: u64,
    correlation: u64,
    region: u32,
    domain: u16,
    /// 0, or 1 more than an index into `Writer::timings`.
    timing: u16,
}

type Order = (Location, u64, Reverse<u64>, u64);

impl Visit {
    fn order(&self) -> Order {
        (
            self.location,
            self.start,
            Reverse(self.end),
            self.correlation,
        )
    }
}

struct Writer<'a> {
    view: &'a View<'a>,
    archive: Archive,
    /// Strings.
    empty: u32,
    categories: Vec<u32>,
    timings: [u32; 2],
    regions: HashMap<(String, u8, u8), u32, RandomState>,
    region_bytes: usize,
    groups: BTreeMap<(ProcessKey, Option<AgentId>), u32>,
    first: u64,
    last: u64,
}

impl<'a> Writer<'a> {
    fn new(view: &'a View<'a>, mut archive: Archive) -> io::Result<Self> {
        let empty = archive.string("")?;
        archive.attribute(CATEGORY, "category")?;
        archive.attribute(TIMING, "timing")?;
        let program = view
            .definitions
            .processes()
            .find_map(|process| process.command.first());
        archive.node(program.map_or(view.host(), |program| program))?;
        let categories = Domain::ALL
            .iter()
            .map(|domain| archive.string(domain.category()));
        Ok(Self {
            view,
            empty,
            categories: categories.collect::<io::Result<_>>()?,
            timings: [archive.string(UNTIMED)?, archive.string(UNFINISHED)?],
            archive,
            regions: HashMap::default(),
            region_bytes: 0,
            groups: BTreeMap::new(),
            first: u64::MAX,
            last: 0,
        })
    }

    fn visit(&mut self, event: &Event) -> io::Result<Visit> {
        let (holds, agent, queue) = match event.detail {
            Detail::Host(.., None) => (CALLS, None, 0),
            Detail::Host(.., Some(span)) if span.shape == Shape::Free => (FREE_RANGES, None, 0),
            Detail::Host(..) if event.kind.domain == Domain::OpenMp => (OPENMP, None, 0),
            Detail::Host(..) => (RANGES, None, 0),
            Detail::Dispatch(dispatch) => (KERNELS, Some(dispatch.agent), dispatch.queue),
            Detail::Copy(copy) => (COPIES, Some(copy.destination), 0),
            Detail::Allocation(allocation) => (MEMORY, allocation.agent, 0),
        };
        (self.first, self.last) = (self.first.min(event.start), self.last.max(event.end));
        let agent = agent.map_or(0, |agent| agent.0.saturating_add(1));
        Ok(Visit {
            location: Location {
                process: event.process.0,
                tid: event.tid,
                holds,
                agent,
                queue,
                lane: 0,
            },
            start: event.start,
            end: event.end,
            correlation: event.correlation,
            region: self.region(event)?,
            domain: event.kind.domain as u16,
            timing: event
                .timing
                .map_or(0, |timing| 1 + u16::from(timing == UNFINISHED)),
        })
    }

    fn region(&mut self, event: &Event) -> io::Result<u32> {
        // OTF2's numbers for a function, a data transfer, an allocation and a deallocation.
        let role = match event.detail {
            Detail::Host(..) | Detail::Dispatch(_) => 1,
            Detail::Copy(_) => 30,
            Detail::Allocation(allocation) => match allocation.operation {
                MemoryOperation::Allocate
                | MemoryOperation::VirtualAllocate
                | MemoryOperation::ScratchAllocate => 35,
                _ => 36,
            },
        };
        // And for the user's own code, OpenMP and HIP.
        let paradigm = match event.kind.domain {
            Domain::Marker => 1,
            Domain::OpenMp => 3,
            _ => 23,
        };
        let key = (event.name.to_string(), role, paradigm);
        if let Some(&region) = self.regions.get(&key) {
            return Ok(region);
        }
        if self.region_bytes > REGION_BYTES {
            self.regions.clear();
            self.region_bytes = 0;
        }
        let region = self
            .archive
            .region(&event.name, role, paradigm, self.empty)?;
        self.region_bytes += event.name.len() + 96;
        self.regions.insert(key, region);
        Ok(region)
    }

    fn finish(
        mut self,
        visits: Sorter<Visit, impl Fn(&Visit) -> Order>,
        folder: &Path,
    ) -> io::Result<()> {
        let (mut visits, mut placed) = (visits.finish()?, Sorter::new(folder, Visit::order));
        let (mut current, mut lanes) = (None, Lanes::default());
        while let Some(mut visit) = visits.next()? {
            if current.replace(visit.location) != Some(visit.location) {
                lanes = Lanes::default();
            }
            visit.location.lane =
                lanes.place(visit.start, visit.end, visit.location.holds <= OPENMP) as u32;
            placed.push(visit)?;
        }
        drop(visits);

        let mut placed = placed.finish()?;
        while let Some(first) = placed.next()? {
            self.archive.begin_location();
            let (mut next, mut open) = (Some(first), Vec::<(u64, u32)>::new());
            loop {
                let now = next.map_or(u64::MAX, |visit| visit.start);
                while let Some((end, region)) = open.pop_if(|(end, _)| *end <= now) {
                    self.archive.leave(end, region)?;
                }
                let Some(visit) = next else { break };
                let category = (CATEGORY, self.categories[usize::from(visit.domain)]);
                let timing = visit
                    .timing
                    .checked_sub(1)
                    .map(|index| (TIMING, self.timings[usize::from(index)]));
                self.archive.enter(
                    visit.start,
                    visit.region,
                    [category].into_iter().chain(timing),
                )?;
                open.push((visit.end, visit.region));
                next = placed.next_if(|order| order.0 == first.location)?;
            }
            self.end_location(first.location)?;
        }

        let recording = self
            .view
            .definitions
            .recording()
            .filter(|recording| recording.start <= self.first);
        let start = recording.map_or(self.first, |recording| recording.start);
        self.archive.clock(
            start,
            self.last - start,
            recording.map(|recording| recording.start_unix),
        )?;
        self.archive.finish()
    }

    fn end_location(&mut self, location: Location) -> io::Result<()> {
        let (process, agent) = (
            ProcessKey(location.process),
            location.agent.checked_sub(1).map(AgentId),
        );
        let device = agent.map(|agent| self.agent_name(process, agent));
        let what = match (location.holds, device) {
            (CALLS, _) => String::new(),
            (RANGES, _) => ", Ranges".into(),
            (OPENMP, _) => ", OpenMP".into(),
            (FREE_RANGES, _) => ", Process Ranges".into(),
            (KERNELS, Some(device)) => format!(
                ", Compute on {device}, Queue {}",
                location.queue.saturating_sub(1)
            ),
            (COPIES, Some(device)) => format!(", Copy to {device}"),
            (_, Some(device)) => format!(", Memory Operation at {device}"),
            (_, None) => ", Memory Operation".into(),
        };
        let lane = if location.lane == 0 {
            String::new()
        } else {
            format!(" ({})", location.lane + 1)
        };
        let group = self.group(process, agent)?;
        self.archive.end_location(
            &format!("Thread {}{what}{lane}", location.tid),
            group,
            agent.is_some(),
        )
    }

    fn group(&mut self, process: ProcessKey, agent: Option<AgentId>) -> io::Result<u32> {
        if let Some(&group) = self.groups.get(&(process, agent)) {
            return Ok(group);
        }
        let (name, creator) = match agent {
            Some(agent) => (
                self.agent_name(process, agent),
                Some(self.group(process, None)?),
            ),
            None => (format!("Process {}", self.view.pid(process)), None),
        };
        let group = self.archive.group(&name, creator)?;
        self.groups.insert((process, agent), group);
        Ok(group)
    }

    fn agent_name(&self, process: ProcessKey, agent: AgentId) -> String {
        format!(
            "{} Agent-{}",
            self.view.agent_type(process, agent),
            self.view.agent_index(process, agent).1
        )
    }
}
