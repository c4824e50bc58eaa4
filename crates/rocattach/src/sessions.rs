//! The attachments that this process has made through ROCAttach.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::sync::{Mutex, MutexGuard, PoisonError};

use wavetap_capture::live::{Error, ErrorKind};

use crate::{files, invalid, log, settings, tools};

#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    Process,
    Tree,
}

enum Session {
    Files(files::Recording),
    /// The root comes first.
    Tools(Vec<tools::Attachment>),
}

struct Table {
    owner: u32,
    sessions: BTreeMap<u32, (Reach, Session)>,
}

fn table() -> MutexGuard<'static, Table> {
    static TABLE: Mutex<Table> = Mutex::new(Table {
        owner: 0,
        sessions: BTreeMap::new(),
    });
    let mut table = TABLE.lock().unwrap_or_else(PoisonError::into_inner);
    if table.owner != std::process::id() {
        // After a fork these are the parent's, and their threads and mappings are not here.
        std::mem::forget(std::mem::take(&mut table.sessions));
        table.owner = std::process::id();
    }
    table
}

pub fn attach(pid: i32, reach: Reach, environment: &[(String, OsString)]) -> Result<(), Error> {
    let pid = u32::try_from(pid)
        .ok()
        .filter(|&pid| pid > 0)
        .ok_or_else(|| invalid(format!("{pid} is not the id of a process")))?;
    let mut table = table();
    if table.sessions.contains_key(&pid) {
        let text = format!("this program is already attached to process {pid}\nhelp: detach first");
        return Err(Error::new(ErrorKind::AlreadyAttached, text));
    }
    if environment
        .iter()
        .any(|(name, value)| name == tools::LAUNCH_VARIABLE && !value.is_empty())
    {
        log(&format!(
            "warning: {} has no effect on an attach; use ROCPROF_ATTACH_TOOL_LIBRARY",
            tools::LAUNCH_VARIABLE
        ));
    }
    let session = match settings::names_custom_tool(environment)? {
        true => Session::Tools(tools::attach(pid, reach, environment)?),
        false => Session::Files(files::Recording::start(
            pid,
            reach,
            settings::read(environment)?,
        )?),
    };
    table.sessions.insert(pid, (reach, session));
    Ok(())
}

pub fn detach(pid: i32, reach: Reach) -> Result<(), Error> {
    let mut table = table();
    let is_all = pid == 0 && reach == Reach::Process;
    let is_meant = |&root: &u32, (made, _): &mut (Reach, Session)| {
        is_all || i64::from(root) == i64::from(pid) && (reach == Reach::Process || *made == reach)
    };
    let sessions: Vec<_> = table
        .sessions
        .extract_if(.., is_meant)
        .map(|(_, (_, session))| session)
        .collect();
    if sessions.is_empty() && !is_all {
        let function = if reach == Reach::Tree {
            "rocattach_attach_tree"
        } else {
            "an attach function"
        };
        return Err(invalid(format!(
            "this program is not attached to process {pid}\nhelp: pass the id that {function} was given"
        )));
    }
    let outcomes = sessions.into_iter().flat_map(|session| match session {
        Session::Files(recording) => vec![recording.finish()],
        Session::Tools(all) => all.into_iter().map(tools::Attachment::detach).collect(),
    });
    // The last error is returned, and the others are told.
    let last = outcomes.filter_map(Result::err).reduce(|earlier, later| {
        log(&earlier.to_string());
        later
    });
    last.map_or(Ok(()), Err)
}
