//! The facts about a process that placeholders stand for.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;

use nix::unistd::{getpgrp, getppid, getsid};

/// Where launchers put a process's rank, and the number of ranks. The first complete pair counts.
const RANK_VARIABLES: [[&str; 2]; 8] = [
    ["PBS_NODENUM", "PBS_O_TASKNUM"],
    ["SLURM_PROCID", "SLURM_NTASKS"],
    ["PMI_RANK", "PMI_SIZE"],
    ["MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"],
    ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"],
    ["MPI_RANKID", "MPI_NRANKS"],
    ["MPI_LOCALRANKID", "MPI_LOCALNRANKS"],
    ["MPI_RANK", "MPI_SIZE"],
];

#[derive(Clone, Debug, Default)]
pub struct Subject {
    pub pid: u32,
    pub(super) parent: u32,
    pub(super) group: u32,
    pub(super) session: u32,
    pub(super) command: Vec<String>,
    pub(super) folder: String,
    pub(super) environment: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct World {
    pub rank: u64,
    pub size: u64,
}

impl Subject {
    /// A program that we are about to start. It stands where we do, so its parent is ours, and it has
    /// our pid until the caller sets its own.
    pub fn to_launch(command: &[OsString]) -> Self {
        let text = |word: &OsString| word.to_string_lossy().into_owned();
        Self {
            pid: std::process::id(),
            parent: getppid().as_raw() as u32,
            group: getpgrp().as_raw() as u32,
            session: getsid(None).map_or(0, |id| id.as_raw() as u32),
            command: command.iter().map(text).collect(),
            folder: text(&std::env::current_dir().unwrap_or_default().into()),
            environment: std::env::vars_os()
                .map(|(name, value)| (text(&name), text(&value)))
                .collect(),
        }
    }

    /// One of the program's processes, as a trace knows it. The rest is taken to be inherited.
    pub fn descendant(&self, process: &wavetap_trace::Process) -> Self {
        let mut subject = self.clone();
        if process.pid != self.pid {
            (subject.pid, subject.parent) = (process.pid, process.parent_pid);
        }
        if !process.command.is_empty() {
            subject.command.clone_from(&process.command);
        }
        subject.environment.extend(process.environment.clone());
        subject
    }

    /// What cannot be read is left empty: the attach then says what is wrong.
    pub fn running(pid: u32) -> Self {
        let read = |name| {
            String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{name}")).unwrap_or_default())
                .into_owned()
        };
        let (stat, environment) = (read("stat"), read("environ"));
        let fields = Vec::from_iter(stat.rsplit(") ").next().unwrap_or_default().split(' '));
        let id = |index: usize| {
            fields
                .get(index)
                .and_then(|field| field.parse().ok())
                .unwrap_or(0)
        };
        let variables = environment
            .split('\0')
            .filter_map(|entry| entry.split_once('='));
        Self {
            pid,
            parent: id(1),
            group: id(2),
            session: id(3),
            command: read("cmdline")
                .split_terminator('\0')
                .map(String::from)
                .collect(),
            folder: fs::read_link(format!("/proc/{pid}/cwd"))
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned(),
            environment: variables
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
        }
    }

    /// `variables` names the pair to read, in place of the usual ones.
    pub fn world(&self, variables: Option<&[String; 2]>) -> Option<World> {
        let read = |[rank, size]: [&str; 2]| {
            Some(World {
                rank: self.number(rank)?,
                size: self.number(size)?,
            })
        };
        match variables {
            Some([rank, size]) => read([rank, size]),
            None => RANK_VARIABLES.into_iter().find_map(read),
        }
    }

    pub(super) fn number(&self, variable: &str) -> Option<u64> {
        self.environment.get(variable)?.trim().parse().ok()
    }

    /// Each usual variable that holds its rank, with the value.
    pub(super) fn ranks(&self) -> Vec<(String, String)> {
        let set = RANK_VARIABLES
            .iter()
            .filter_map(|[rank, _]| self.environment.get_key_value(*rank));
        set.map(|(name, value)| (name.clone(), value.clone()))
            .collect()
    }

    /// How many children its parent has.
    pub(super) fn siblings(&self) -> usize {
        let threads = fs::read_dir(format!("/proc/{}/task", self.parent))
            .into_iter()
            .flatten()
            .flatten();
        let lists =
            threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok());
        lists
            .map(|list| list.split_whitespace().count())
            .sum::<usize>()
            .max(1)
    }
}
