//! The ids of a merged trace, for those of one file after another.

use foldhash::{HashMap, HashSet};
use wavetap_trace::{Frame, Function, FunctionId, ProcessKey, Rebase, Record};

/// Above Linux's largest, for ids that another rank has taken.
const FIRST_FREE_TASK: u32 = 1 << 22;

#[derive(Default)]
pub struct Ids {
    shift: i64,
    processes: Numbering,
    functions: Numbering,
    frames: Numbering,
    tasks: HashMap<u32, u32>,
    taken_tasks: HashSet<u32>,
    made_up_tasks: u32,
}

#[derive(Default)]
struct Numbering {
    of_this_file: HashMap<u32, u32>,
    by_description: HashMap<String, u32>,
    count: u32,
}

impl Numbering {
    fn get(&mut self, id: u32) -> u32 {
        *self.of_this_file.entry(id).or_insert_with(|| {
            self.count += 1;
            self.count
        })
    }

    fn is_known(&mut self, id: u32, description: String) -> bool {
        if let Some(&known) = self.by_description.get(&description) {
            self.of_this_file.insert(id, known);
            return true;
        }
        let new = self.get(id);
        self.by_description.insert(description, new);
        false
    }
}

impl Ids {
    /// Goes on to the next file, to whose times `shift` is added.
    pub fn begin(&mut self, shift: i64) {
        self.shift = shift;
        self.tasks.clear();
        for numbering in [&mut self.processes, &mut self.functions, &mut self.frames] {
            numbering.of_this_file.clear();
        }
    }

    /// Whether it defines what an earlier file did. Its id then stands for that.
    pub fn is_known(&mut self, record: &Record) -> bool {
        match record {
            Record::Function(function) => {
                let id = FunctionId(0);
                let description = format!(
                    "{:?}",
                    Function {
                        id,
                        ..function.clone()
                    }
                );
                self.functions.is_known(function.id.0, description)
            }
            Record::Frame(frame) => {
                let description = format!(
                    "{:?}",
                    Frame {
                        id: 0,
                        ..frame.clone()
                    }
                );
                self.frames.is_known(frame.id, description)
            }
            _ => false,
        }
    }
}

impl Rebase for Ids {
    fn process(&mut self, key: ProcessKey) -> ProcessKey {
        ProcessKey(self.processes.get(key.0))
    }

    fn function(&mut self, id: FunctionId) -> FunctionId {
        FunctionId(self.functions.get(id.0))
    }

    fn frame(&mut self, id: u32) -> u32 {
        self.frames.get(id)
    }

    fn task(&mut self, id: u32) -> u32 {
        *self.tasks.entry(id).or_insert_with(|| {
            let mut free = id;
            while id != 0 && !self.taken_tasks.insert(free) {
                free = FIRST_FREE_TASK + self.made_up_tasks;
                self.made_up_tasks += 1;
            }
            free
        })
    }

    fn time(&self, time: u64) -> u64 {
        time.saturating_add_signed(self.shift)
    }
}
