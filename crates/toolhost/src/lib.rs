//! Runs custom tool libraries inside a target, for ROCAttach.
//!
//! It is injected as the agent is, loads the tools and calls them as rocprofiler-sdk would. It
//! records nothing and knows no GPU runtime.
#![allow(unsafe_code)]

mod environment;
mod library;
mod tool;

use std::ffi::c_int;
use std::fs::File;
use std::os::fd::FromRawFd;
use std::os::unix::ffi::OsStrExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::{Duration, Instant};

use wavetap_wire::tool::{LIBRARIES_VARIABLE, Mailbox, Mapping, Stage};

use crate::tool::Tool;

/// How soon the attacher's death is noticed.
const WATCH_INTERVAL: Duration = Duration::from_millis(100);
/// How long the program's exit waits for a callback that is under way.
const EXIT_LIMIT: Duration = Duration::from_secs(10);

/// The process that the tools were loaded in. A forked child has copies of them, but not their threads.
static OWNER: AtomicU32 = AtomicU32::new(0);
static HAS_ATTACHER: AtomicBool = AtomicBool::new(false);
static IS_CALLING_TOOLS: AtomicBool = AtomicBool::new(false);
static IS_EXITING: AtomicBool = AtomicBool::new(false);

struct Refusal(Stage, String);

/// Attaches the tools, and detaches them when the attacher lets go or dies.
///
/// # Safety
/// `file` must be an open descriptor that nothing else owns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wavetap_tool_host_attach(file: c_int) {
    // SAFETY: the caller hands the descriptor over.
    let Ok((mailbox, request)) = Mapping::open(&unsafe { File::from_raw_fd(file) }) else {
        return;
    };
    let _lifeline = mailbox.host.hold();
    let pid = std::process::id();
    if OWNER
        .compare_exchange(0, pid, SeqCst, SeqCst)
        .is_err_and(|owner| owner != pid)
    {
        let text = "it was forked from a process that had a tool in it\nhelp: attach to its parent, or after it has called exec";
        return mailbox.post(Stage::Unsupported, text);
    }
    if HAS_ATTACHER.swap(true, SeqCst) {
        return mailbox.post(
            Stage::Busy,
            "a tool is already attached to it\nhelp: detach that one first",
        );
    }
    // This hook belongs to our own copy of `std`. The program's stderr is not ours to write to.
    std::panic::set_hook(Box::new(|_| {}));
    let served = catch_unwind(AssertUnwindSafe(|| serve(&mailbox, &request)));
    IS_CALLING_TOOLS.store(false, SeqCst);
    HAS_ATTACHER.store(false, SeqCst);
    match served {
        Ok(Ok(warning)) => mailbox.post(Stage::Detached, &warning),
        Ok(Err(Refusal(stage, text))) => mailbox.post(stage, &text),
        Err(_) => mailbox.post(
            Stage::Failed,
            "the tool host met an internal error\nhelp: report it",
        ),
    }
}

/// Returns a warning, or nothing.
fn serve(mailbox: &Mailbox, request: &[u8]) -> Result<String, Refusal> {
    let tools = unless_exiting(|| attach(request))?;
    mailbox.post(Stage::Attached, "");
    loop {
        let rung = mailbox.bell.count();
        if !mailbox.attacher.is_held() {
            break;
        }
        mailbox.bell.wait(rung, WATCH_INTERVAL);
    }
    let _ = unless_exiting(|| {
        tools.iter().for_each(|tool| tool.detach());
        Ok(())
    });
    let stuck = tools.iter().filter(|tool| !tool.can_detach());
    let stuck = stuck.map(|tool| {
        format!(
            "{:?} has no rocprofiler_configure_attach, so it goes on running",
            tool.path
        )
    });
    Ok(Vec::from_iter(stuck).join("; "))
}

fn attach(request: &[u8]) -> Result<Vec<&'static Tool>, Refusal> {
    let variables: Vec<_> = request
        .split(|&byte| byte == 0)
        .filter(|entry| !entry.is_empty())
        .collect();
    let prefix = format!("{LIBRARIES_VARIABLE}=");
    let list = variables
        .iter()
        .find_map(|entry| entry.strip_prefix(prefix.as_bytes()));
    let paths = list
        .unwrap_or_default()
        .split(|&byte| byte == b':')
        .filter(|path| !path.is_empty());
    let paths: Vec<_> = paths
        .map(|path| std::ffi::OsStr::from_bytes(path).as_ref())
        .collect();

    paths.iter().try_for_each(|path| library::vet(path))?;
    // A library's constructors may read them.
    environment::publish(&variables);
    let libraries = paths
        .into_iter()
        .map(library::load)
        .collect::<Result<Vec<_>, _>>()?;

    let known = tool::count();
    let attached = tool::attach(libraries);
    // Exit handlers run last first, so this one runs before the destructors of what the tools just made.
    if tool::count() > known {
        // SAFETY: the handler stays valid, since this library is never unloaded.
        unsafe { libc::atexit(finalize_at_exit) };
    }
    attached
}

/// Keeps the program's exit and our calls of the tools apart.
fn unless_exiting<T>(call: impl FnOnce() -> Result<T, Refusal>) -> Result<T, Refusal> {
    IS_CALLING_TOOLS.store(true, SeqCst);
    let outcome = match IS_EXITING.load(SeqCst) {
        true => Err(Refusal(
            Stage::Failed,
            "it is exiting\nhelp: attach while the program is running".into(),
        )),
        false => call(),
    };
    IS_CALLING_TOOLS.store(false, SeqCst);
    outcome
}

extern "C" fn finalize_at_exit() {
    if OWNER.load(SeqCst) != std::process::id() {
        return;
    }
    IS_EXITING.store(true, SeqCst);
    let start = Instant::now();
    while IS_CALLING_TOOLS.load(SeqCst) && start.elapsed() < EXIT_LIMIT {
        std::thread::sleep(Duration::from_millis(1));
    }
    let _ = catch_unwind(tool::finalize_all);
}
