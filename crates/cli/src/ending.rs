//! What ends an attachment, for every command that attaches: a signal, or a line of input.

use std::cell::RefCell;
use std::io::{self, IsTerminal, Stdin};
use std::os::fd::{AsFd, BorrowedFd};

use nix::errno::Errno;
use nix::sys::signal::Signal;
use nix::sys::stat::{SFlag, fstat};
use nix::unistd::{getpgrp, tcgetpgrp};

use crate::signals::{self, Signals};

/// The rest of a longer line is read, and not kept.
const LONGEST_LINE: usize = 256;

/// Call it before any thread is started.
pub fn signals() -> io::Result<Signals> {
    signals_and([])
}

/// The same, with others that the caller will tell apart.
pub fn signals_and(others: impl IntoIterator<Item = Signal>) -> io::Result<Signals> {
    // Under `nohup` a hang-up is meant to be ignored. A shell also ignores SIGINT for its
    // background jobs, but a script that sends one to us means it.
    let hang_up = Some(Signal::SIGHUP).filter(|&signal| !signals::is_ignored(signal));
    Signals::catch(
        [Signal::SIGINT, Signal::SIGTERM]
            .into_iter()
            .chain(hang_up)
            .chain(others),
    )
}

/// The standard input, where it can bring a line.
pub struct Input {
    stdin: Stdin,
    line: RefCell<Vec<u8>>,
}

pub enum Typed {
    Line(String),
    End,
}

impl Input {
    pub fn open() -> Option<Self> {
        let stdin = io::stdin();
        can_bring_enter(stdin.as_fd()).then(|| Self {
            stdin,
            line: RefCell::default(),
        })
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.stdin.as_fd()
    }

    /// Call it when the descriptor is ready. Reads one byte, so that later lines are left for whoever reads next.
    pub fn read(&self) -> Option<Typed> {
        let mut byte = [0];
        match nix::unistd::read(self.fd(), &mut byte) {
            Ok(1) if byte == *b"\n" => Some(Typed::Line(
                String::from_utf8_lossy(&self.line.take()).into_owned(),
            )),
            Ok(1) => {
                let mut line = self.line.borrow_mut();
                line.extend(byte);
                line.truncate(LONGEST_LINE);
                None
            }
            Err(Errno::EINTR | Errno::EAGAIN) => None,
            _ => Some(Typed::End),
        }
    }
}

/// False for `/dev/null`, whose end would detach us at once, and for a terminal while we are in
/// the background, where a read would stop us.
fn can_bring_enter(input: BorrowedFd<'_>) -> bool {
    if input.is_terminal() {
        return tcgetpgrp(input)
            .ok()
            .is_none_or(|foreground| foreground == getpgrp());
    }
    fstat(input).is_ok_and(|status| {
        SFlag::from_bits_truncate(status.st_mode) & SFlag::S_IFMT != SFlag::S_IFCHR
    })
}
