//! Turns the addresses of a stack into frames, and puts Python's frames among them.

use std::collections::HashMap;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::rc::Rc;
use std::sync::mpsc::{Receiver, Sender};

use wavetap_trace::{Frame, Language, Note, ProcessKey, Record, Stack};
use wavetap_wire::message;
use wavetap_wire::stack::{END_OF_EVALUATION, Place, Role};

use super::Job;
use super::root::Root;
use super::symbols::{self, Arena, Source, Symbols};

/// A stack's innermost frames are left out while they are in these: the call's name says enough.
#[rustfmt::skip]
const RUNTIMES: &[&str] = &[
    "libamdhip64", "libhsa-runtime64", "librccl", "libomptarget",
    "libcuda.so", "libcudart", "libcupti",
];
/// The function of CPython's that runs Python frames.
const EVALUATOR: &str = "_PyEval_EvalFrameDefault";
/// What the compiler puts between a kernel's name and its launch.
const STUB: &str = "__device_stub__";
/// Stands for the outer frames of a stack that could not be followed to its start.
const CUT: &str = "(outer frames unknown)";
/// Each keeps a descriptor open.
const FILES_LIMIT: usize = 256;
const NOTES_LIMIT: usize = 10;
/// The most that the distinct frames may take. Later ones are known only by their addresses.
const BYTES_LIMIT: usize = 64 << 20;

pub(super) fn run(jobs: &Receiver<(ProcessKey, Job)>, records: &Sender<Record>) {
    let arena = Arena::new();
    let mut namer = Namer {
        arena: &arena,
        records,
        files: HashMap::new(),
        frames: HashMap::new(),
        bytes: 0,
        notes: Vec::new(),
    };
    let mut processes = HashMap::<ProcessKey, Process>::new();
    for (key, job) in jobs {
        let process = processes.entry(key).or_default();
        match job {
            Job::Begin(root) => process.root = root,
            Job::Module(module, path) => {
                let described = namer.module(key, process.root.as_ref(), module, &path);
                process.modules.insert(module.id as u16, described);
            }
            Job::PythonFrame(frame, text) => {
                let (symbol, file) = text.split_once('\0').unwrap_or((&text, ""));
                let id = namer.frame(Frame {
                    language: Language::Python,
                    symbol: symbol.into(),
                    file: file.into(),
                    line: frame.line,
                    ..Frame::default()
                });
                process.python_frames.insert(frame.id.into(), id);
            }
            Job::Stack(stack, words) => {
                let frames = namer.stack(process, stack, &words);
                let (process, id) = (key, stack.id);
                let _ = records.send(Record::Stack(Stack {
                    process,
                    id,
                    frames,
                }));
            }
            Job::Mark(mark) => drop(mark),
            Job::End => _ = processes.remove(&key),
        }
    }
}

struct Namer<'a> {
    arena: &'a Arena,
    records: &'a Sender<Record>,
    /// By device, inode and fingerprint, so that the processes of a job share them.
    files: HashMap<[u64; 3], Rc<Symbols<'a>>>,
    /// Each with an id of 0.
    frames: HashMap<Frame, u32>,
    bytes: usize,
    notes: Vec<String>,
}

#[derive(Default)]
struct Process<'a> {
    root: Option<Root>,
    modules: HashMap<u16, Module<'a>>,
    python_frames: HashMap<u64, u32>,
    places: HashMap<u64, Rc<Native>>,
}

#[derive(Default)]
struct Module<'a> {
    path: String,
    is_agent: bool,
    is_runtime: bool,
    holds_python: bool,
    symbols: Option<Rc<Symbols<'a>>>,
}

/// One native call.
#[derive(Default)]
struct Native {
    /// From the innermost inlined function.
    frames: Vec<u32>,
    is_interpreter: bool,
    is_evaluator: bool,
}

impl<'a> Namer<'a> {
    fn module(
        &mut self,
        process: ProcessKey,
        root: Option<&Root>,
        described: message::Module,
        path: &[u8],
    ) -> Module<'a> {
        let text = String::from_utf8_lossy(path).into_owned();
        let mut module = Module {
            is_agent: described.role == Role::Agent as u32,
            is_runtime: (RUNTIMES.iter()).any(|name| file_name(&text).starts_with(name)),
            holds_python: described.role == Role::Python as u32,
            path: text,
            symbols: None,
        };
        if module.is_agent || !path.starts_with(b"/") {
            return module;
        }
        let wants_lines = !module.is_runtime && !module.is_only_python();
        let read = self.symbols(root, path, described.fingerprint, wants_lines);
        let name = &module.path;
        let text = match &read {
            Ok(symbols) => (symbols.no_lines)
                .map(|why| format!("call stacks have no source lines in {name}: {why}")),
            Err(_) if name.ends_with(" (deleted)") => Some(format!(
                "call stacks have only addresses in {name}: it was removed or replaced since it was loaded"
            )),
            Err(error) => Some(format!(
                "call stacks have only addresses in {name}: {error}"
            )),
        };
        if let Some(text) = text.filter(|text| !self.notes.contains(text))
            && self.notes.len() < NOTES_LIMIT
        {
            self.notes.push(text.clone());
            let process = Some(process);
            let _ = self.records.send(Record::Note(Note { process, text }));
        }
        module.symbols = read.ok();
        module
    }

    fn symbols(
        &mut self,
        root: Option<&Root>,
        path: &[u8],
        fingerprint: u64,
        wants_lines: bool,
    ) -> io::Result<Rc<Symbols<'a>>> {
        let root = root.ok_or_else(|| io::Error::other("the process's files cannot be reached"))?;
        let file = root.open(path)?;
        symbols::check(&file, fingerprint)?;
        let metadata = file.metadata()?;
        let key = [metadata.dev(), metadata.ino(), fingerprint];
        if let Some(symbols) = self.files.get(&key) {
            return Ok(symbols.clone());
        }
        if self.files.len() == FILES_LIMIT {
            self.files
                .retain(|_, symbols| Rc::strong_count(symbols) > 1);
        }
        if self.files.len() == FILES_LIMIT {
            return Err(io::Error::other("256 other files are in use"));
        }
        let symbols = Rc::new(Symbols::read(file, wants_lines.then_some(self.arena))?);
        self.files.insert(key, symbols.clone());
        Ok(symbols)
    }

    /// From the outermost frame.
    fn stack(
        &mut self,
        process: &mut Process<'a>,
        stack: message::Stack,
        words: &[u64],
    ) -> Vec<u32> {
        let (places, python) = words.split_at(stack.native as usize);
        let (mut natives, unknown) = (Vec::new(), Module::default());
        for &word in places {
            let place = Place::unpack(word);
            let module = process.modules.get(&place.module).unwrap_or(&unknown);
            if module.is_runtime && natives.is_empty() || module.is_agent {
                continue;
            }
            let native = (process.places.entry(word))
                .or_insert_with(|| Rc::new(self.native(module, place.address)));
            natives.push(native.clone());
        }
        let evaluations = python
            .split(|&word| word == END_OF_EVALUATION)
            .map(|words| {
                let ids = words.iter().map(|word| process.python_frames.get(word));
                Vec::from_iter(ids.flatten().copied())
            });
        let mut frames = merge(&natives, evaluations.collect());
        if stack.is_cut != 0 {
            frames.push(self.frame(Frame {
                symbol: CUT.into(),
                ..Frame::default()
            }));
        }
        frames.reverse();
        frames
    }

    fn native(&mut self, module: &Module<'_>, address: u64) -> Native {
        let symbols = module.symbols.as_ref().filter(|_| self.bytes < BYTES_LIMIT);
        let sources = symbols.map_or(vec![Source::default()], |symbols| symbols.at(address));
        let symbol = sources.last().map_or("", |source| &source.symbol);
        let is_named_for_python = symbol.trim_start_matches('_').starts_with("Py");
        let mut native = Native {
            frames: Vec::new(),
            is_interpreter: module.is_only_python() || module.holds_python && is_named_for_python,
            is_evaluator: module.holds_python && symbol.starts_with(EVALUATOR),
        };
        for Source { symbol, file, line } in sources {
            if !symbol.contains(STUB) {
                native.frames.push(self.frame(Frame {
                    symbol,
                    file,
                    line,
                    module: module.path.clone(),
                    // Two calls on one line are one place.
                    address: if line == 0 { address } else { 0 },
                    ..Frame::default()
                }));
            }
        }
        native
    }

    fn frame(&mut self, frame: Frame) -> u32 {
        let id = self.frames.len() as u32 + 1;
        *self.frames.entry(frame).or_insert_with_key(|frame| {
            let texts = frame.symbol.len() + frame.file.len() + frame.module.len();
            self.bytes += texts + size_of::<Frame>();
            let _ = self.records.send(Record::Frame(Frame {
                id,
                ..frame.clone()
            }));
            id
        })
    }
}

impl Module<'_> {
    /// Whether it is CPython alone, and not a program with CPython linked in.
    fn is_only_python(&self) -> bool {
        let name = file_name(&self.path);
        self.holds_python && (name.starts_with("python") || name.starts_with("libpython"))
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Puts each evaluation's Python frames in place of the native call that ran them, and leaves out
/// the interpreter's other frames. All go from the innermost.
fn merge(natives: &[Rc<Native>], evaluations: Vec<Vec<u32>>) -> Vec<u32> {
    let has_python = evaluations.iter().any(|frames| !frames.is_empty());
    let (mut evaluations, mut frames) = (evaluations.into_iter(), Vec::new());
    // A stripped interpreter has parts with no name, so evaluations can be left over.
    let mut place_of_rest = None;
    for native in natives {
        if native.is_evaluator {
            frames.extend(evaluations.next().unwrap_or_default());
        }
        match has_python && native.is_interpreter {
            true if native.is_evaluator || place_of_rest.is_none() => {
                place_of_rest = Some(frames.len());
            }
            true => {}
            false => frames.extend(&native.frames),
        }
    }
    let place = place_of_rest.unwrap_or(frames.len());
    frames.splice(place..place, evaluations.flatten());
    frames
}

#[test]
fn python_frames_take_the_interpreters_place() {
    let merged = |natives: &str, evaluations: &[&[u32]]| {
        let natives = natives.chars().map(|letter| Native {
            frames: vec![letter.to_digit(10).unwrap_or(0)],
            is_interpreter: !letter.is_ascii_digit(),
            is_evaluator: letter == 'E',
        });
        let evaluations = evaluations.iter().map(|frames| frames.to_vec());
        merge(&Vec::from_iter(natives.map(Rc::new)), evaluations.collect())
    };
    assert_eq!(merged("1iE2iEi3", &[&[7, 8], &[9]]), [1, 7, 8, 2, 9, 3]);
    assert_eq!(merged("1ii3i", &[&[7], &[9]]), [1, 7, 9, 3]);
    assert_eq!(merged("12", &[&[7]]), [1, 2, 7]);
    assert_eq!(merged("1E3", &[&[]]), [1, 0, 3]);
}
