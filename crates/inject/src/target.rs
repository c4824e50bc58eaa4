//! The public face: a process to attach to, and the order of an injection's steps.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};

use crate::error::{Absence, Cause, Denial, During, Error, Failure, Hazard, Result};
use crate::handshake::{Helper, unique_name};
use crate::payload::{DEFAULT_TIMEOUT, Image, Payload, Step};
use crate::process::{Exporter, Process};
use crate::procfs::Task;
use crate::{borrow, sys};

/// A running process that can be attached to.
#[derive(Debug)]
pub struct Target {
    pid: u32,
    pidfd: OwnedFd,
    libraries: Vec<PathBuf>,
}

/// A library whose entry point is being called.
#[derive(Debug)]
pub struct Injected {
    /// The memfd whose descriptor the entry point receives.
    pub channel: File,
    /// How long the borrowed thread was kept from its own work.
    pub pause: Duration,
    /// Whether the image was in the target already.
    pub was_resident: bool,
}

/// A library in the target that exports a payload's entry point.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Resident {
    /// Its name in the loader's list. It is the target's text, and not a path to open.
    pub name: PathBuf,
    /// Empty if it has none.
    pub build_id: Vec<u8>,
    /// Whether it is the payload's own image, and not another build.
    pub same_build: bool,
}

impl Target {
    /// Inspects a process without stopping it, and refuses one that cannot be attached to safely.
    ///
    /// The refusals that depend on the library (its glibc version, its system calls) come from
    /// [`Target::inject`], before it changes anything.
    pub fn open(pid: u32) -> Result<Self, Error> {
        let pidfd = open_pidfd(pid).map_err(|cause| cause.about(pid))?;
        let libraries = Vec::new();
        let mut target = Self {
            pid,
            pidfd,
            libraries,
        };
        let names = target.with_process(DEFAULT_TIMEOUT, |it| Ok(it.library_names.clone()))?;
        let names = names.into_iter().filter(|name| !name.is_empty());
        target.libraries = names.map(path_of).collect();
        Ok(target)
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Becomes readable when the process exits.
    pub fn pidfd(&self) -> BorrowedFd<'_> {
        self.pidfd.as_fd()
    }

    /// The names in the loader's list when the target was opened, in load order.
    /// They are the target's text, and not paths to open.
    pub fn libraries(&self) -> &[PathBuf] {
        &self.libraries
    }

    /// The libraries now in the target that export the payload's entry point, of any build.
    pub fn residents(&self, payload: &Payload) -> Result<Vec<Resident>, Error> {
        self.with_process(payload.timeout, |process| {
            let image = Image::parse(payload)?;
            let exporters = process.exporters(payload.entry, payload.timeout)?;
            let residents = exporters.into_iter().map(|it| Resident {
                same_build: it.build_id == image.build_id,
                name: path_of(it.name),
                build_id: it.build_id,
            });
            Ok(residents.collect())
        })
    }

    /// Starts a thread in the target that loads the payload, unless it is resident, and calls its
    /// entry point with a new memfd, the channel. Returns when that call is about to be made.
    ///
    /// `prepare` gets the empty channel first. The target can write to it too, and can truncate it
    /// until it is sealed.
    ///
    /// The caller receives SIGCHLD, as any tracer does. Another of its threads that is waiting for
    /// the target, or for any child, can be told of the borrowed thread's stops.
    pub fn inject(
        &self,
        payload: &Payload,
        prepare: impl FnOnce(&File) -> io::Result<()>,
    ) -> Result<Injected, Error> {
        self.with_process(payload.timeout, |process| inject(process, payload, prepare))
    }

    /// Inspects the process afresh, since it may have changed in any way, and runs `work` on it.
    fn with_process<T>(
        &self,
        timeout: Duration,
        work: impl FnOnce(&Process) -> Result<T>,
    ) -> Result<T, Error> {
        let outcome = Process::inspect(self.pid, timeout).and_then(|process| {
            // If it is still alive, the id has not passed to another process.
            if self.exits_within(0) {
                return Err(Absence::Exited.into());
            }
            work(&process).map_err(|cause| match (&cause, process.check_unchanged()) {
                (Cause::Failure(Failure::Handshake), Err(deeper)) => deeper,
                _ => cause,
            })
        });
        outcome.map_err(|cause| {
            // A dying process makes things fail a little before its pidfd says so.
            let grace = if matches!(cause, Cause::Failure(_)) {
                100
            } else {
                0
            };
            match self.exits_within(grace) {
                true => Cause::from(Absence::Exited).about(self.pid),
                false => cause.about(self.pid),
            }
        })
    }

    fn exits_within(&self, milliseconds: u16) -> bool {
        let mut pidfd = [PollFd::new(self.pidfd(), PollFlags::POLLIN)];
        poll(&mut pidfd, milliseconds) == Ok(1)
    }
}

fn path_of(name: Vec<u8>) -> PathBuf {
    OsString::from_vec(name).into()
}

fn open_pidfd(pid: u32) -> Result<OwnedFd> {
    if pid == std::process::id() {
        return Err(Hazard::Ourselves.into());
    }
    let pidfd = sys::pidfd_open(pid);
    let status = Task::leader(pid).status();
    match (pidfd, status.ok().and_then(|it| it.number("Tgid"))) {
        (_, Some(process)) if process != pid => Err(Absence::Thread { process }.into()),
        (Err(Errno::ESRCH | Errno::EINVAL | Errno::ENOENT), _) => Err(Absence::Unknown.into()),
        // It exists, but /proc hides it.
        (Ok(_), None) if sys::pidfd_open(pid).is_ok() => Err(Denial::Policy.into()),
        (pidfd, _) => pidfd.during("open a pidfd (this needs Linux 5.3)"),
    }
}

fn inject(
    process: &Process,
    payload: &Payload,
    prepare: impl FnOnce(&File) -> io::Result<()>,
) -> Result<Injected> {
    let image = Image::parse(payload)?;
    process.glibc.require(&image.libc_versions)?;
    let first_copy = || -> Result<Option<Exporter>> {
        let mut exporters = process
            .exporters(payload.entry, payload.timeout)?
            .into_iter();
        Ok(exporters.find(|it| it.build_id == image.build_id))
    };

    let name = unique_name();
    let started = borrow::start_thread(process, payload, name)?;
    let mut helper = Helper::meet(process, payload, &started, name)?;
    let channel = helper.open_channel()?;
    payload.report(Step::ChannelOpened);
    prepare(&channel).during("prepare the channel")?;
    payload.report(Step::ChannelPrepared);

    // Two injectors can both find the image absent and both load it. Each then calls the first
    // copy, so that the library sees both attachments and can refuse one.
    let (copy, loaded) = match first_copy()? {
        Some(copy) => (copy, None),
        None => {
            let entry = helper.load_image()?;
            (first_copy()?.ok_or(Failure::Handshake)?, Some(entry))
        }
    };
    if loaded != Some(copy.address) && helper.select(&copy.name)? != copy.address {
        return Err(Failure::Handshake.into());
    }
    helper.run(loaded.is_some())?;
    Ok(Injected {
        channel,
        pause: started.pause,
        was_resident: loaded.is_none(),
    })
}
