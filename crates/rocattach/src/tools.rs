//! An attachment that runs custom tool libraries in the target, through the tool host.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use wavetap_capture::live::{Error, ErrorKind};
use wavetap_inject::{Payload, Target};
use wavetap_recorder::{descendants_with_runtime, spawn};
use wavetap_wire::tool::{ENTRY, Mapping, Stage};

use crate::sessions::Reach;
use crate::{TOOL_HOST, log};

/// Names the tools of a launch. In the target it would reach the programs that it starts.
pub const LAUNCH_VARIABLE: &str = "ROCP_TOOL_LIBRARIES";
/// How long the tools may take to attach, or to detach.
const CALLBACK_LIMIT: Duration = Duration::from_secs(120);

/// The system calls of the tool host. Those of a tool cannot be known.
#[rustfmt::skip]
const SYSCALLS: &[i64] = &[
    libc::SYS_clock_gettime, libc::SYS_get_robust_list, libc::SYS_getcwd, libc::SYS_gettid, libc::SYS_lseek,
    libc::SYS_mremap, libc::SYS_statx,
];

/// A descendant that fails is told of, and the rest go on.
pub fn attach(
    pid: u32,
    reach: Reach,
    environment: &[(String, OsString)],
) -> Result<Vec<Attachment>, Error> {
    let mut request = Vec::new();
    for (name, value) in environment
        .iter()
        .filter(|(name, _)| name != LAUNCH_VARIABLE)
    {
        request.extend([name.as_bytes(), b"=", value.as_encoded_bytes(), b"\0"].concat());
    }
    let mut all = vec![Attachment::start(pid, &request)?];
    if reach == Reach::Tree {
        for descendant in descendants_with_runtime(pid) {
            match Attachment::start(descendant, &request) {
                Ok(attachment) => all.push(attachment),
                Err(error) => log(&format!("warning: {error}")),
            }
        }
    }
    Ok(all)
}

pub struct Attachment {
    pid: u32,
    mailbox: Arc<Mapping>,
    holder: Option<Holder>,
}

impl Attachment {
    fn start(pid: u32, request: &[u8]) -> Result<Self, Error> {
        let mut payload = Payload::new(TOOL_HOST, ENTRY);
        payload.syscalls = SYSCALLS;
        let mut opened = None;
        Target::open(pid)?.inject(&payload, |file: &File| {
            let mailbox = Arc::new(Mapping::create(file, request)?);
            opened = Some(Self {
                pid,
                holder: Some(Holder::start(mailbox.clone())?),
                mailbox,
            });
            Ok(())
        })?;
        let attachment = opened.ok_or_else(crate::internal_error)?;

        let refuse = |kind, text: &str| {
            Err(Error::new(
                kind,
                format!("cannot attach to process {pid}: {text}"),
            ))
        };
        let stage = attachment.stage_after(Stage::Starting);
        let text = attachment.mailbox.text();
        match stage {
            Some(Stage::Attached) => Ok(attachment),
            Some(Stage::Busy) => refuse(ErrorKind::AlreadyAttached, &text),
            Some(Stage::Unsupported) => refuse(ErrorKind::Unsupported, &text),
            Some(Stage::Starting) => refuse(
                ErrorKind::NotFound,
                "it ended while the tools were starting\nhelp: look at its output",
            ),
            Some(Stage::Failed | Stage::Detached) => refuse(ErrorKind::Other, &text),
            None => refuse(
                ErrorKind::Other,
                "the tools did not start within two minutes\nhelp: look at its output; they are detached if they ever do",
            ),
        }
    }

    pub fn detach(mut self) -> Result<(), Error> {
        self.holder = None;
        let stage = self.stage_after(Stage::Attached);
        let (pid, text) = (self.pid, self.mailbox.text());
        let fail = |text: &str| {
            Err(Error::new(
                ErrorKind::Other,
                format!("cannot detach from process {pid}: {text}"),
            ))
        };
        match stage {
            None => {
                return fail(
                    "the tools did not finish within two minutes\nhelp: the process may be stopped; they detach when it runs",
                );
            }
            Some(Stage::Failed) => return fail(&text),
            Some(_) if !text.is_empty() => log(&format!("warning: process {pid}: {text}")),
            Some(_) => {}
        }
        Ok(())
    }

    /// Waits for the host to leave `stage`. Gives that same stage if the process ended, and `None` if time ran out.
    fn stage_after(&self, stage: Stage) -> Option<Stage> {
        let start = Instant::now();
        while start.elapsed() < CALLBACK_LIMIT {
            let (rung, is_gone) = (self.mailbox.bell.count(), self.mailbox.host.is_broken());
            let now = self.mailbox.stage();
            if now != stage || is_gone {
                return Some(now);
            }
            self.mailbox.bell.wait(rung, Duration::from_millis(20));
        }
        None
    }
}

/// The thread that holds the attacher's lifeline. Its end, however it comes, detaches the tools.
struct Holder {
    release: Option<mpsc::Sender<()>>,
    thread: Option<JoinHandle<()>>,
}

impl Holder {
    fn start(mailbox: Arc<Mapping>) -> io::Result<Self> {
        let ((release, released), (held, is_held)) = (mpsc::channel(), mpsc::channel());
        let thread = spawn("wavetap", move || {
            let lifeline = mailbox.attacher.hold();
            let _ = held.send(());
            let _ = released.recv();
            drop(lifeline);
            mailbox.bell.ring();
        })?;
        is_held.recv().map_err(io::Error::other)?;
        Ok(Self {
            release: Some(release),
            thread: Some(thread),
        })
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        self.release = None;
        self.thread.take().map(JoinHandle::join);
    }
}
