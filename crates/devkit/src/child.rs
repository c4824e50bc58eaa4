//! Runs a program under test: every wait is bounded, and a failing test shows its output.

use std::borrow::BorrowMut;
use std::fmt;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::{self, Command, ExitStatus, Stdio};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{fs, thread};

use crate::sys;

/// Long enough for a loaded machine: only a hang should reach it.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);

/// Runs a command to its end, with an empty standard input. It may succeed or fail.
#[track_caller]
pub fn run(command: impl BorrowMut<Command>) -> Finished {
    let mut child = Child::spawn(command);
    child.close_stdin();
    child.wait()
}

/// Another process does it, since a file that any of our children may have open for writing cannot be run.
pub fn copy_program(from: impl AsRef<Path>, to: impl AsRef<Path>) {
    run(Command::new("cp").args([from.as_ref(), to.as_ref()])).assert_success();
}

/// A running program. Dropping it kills it and its descendants.
pub struct Child {
    process: process::Child,
    timeout: Duration,
    log: ShownOnPanic,
}

/// What a program left behind. If the test fails while this is alive, its output is printed.
pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
    _log: ShownOnPanic,
}

impl Finished {
    /// Fails the test unless the program exited with status 0.
    #[track_caller]
    pub fn assert_success(self) -> Self {
        assert!(
            self.status.success(),
            "the program failed ({})",
            self.status
        );
        self
    }
}

impl Child {
    /// Starts a command (or a `&mut` to one) with its three standard streams piped.
    #[track_caller]
    pub fn spawn(mut command: impl BorrowMut<Command>) -> Self {
        let command: &mut Command = command.borrow_mut();
        sys::hear_the_keyboard();
        command.stdin(Stdio::piped());
        let mut process = match command
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
        {
            Ok(process) => process,
            Err(error) => panic!("cannot start {command:?}: {error}"),
        };
        let log = Arc::new(Log {
            command: format!("{command:?}"),
            streams: Mutex::default(),
            changed: Condvar::new(),
        });
        log.collect(STDOUT, process.stdout.take().expect("piped"));
        log.collect(STDERR, process.stderr.take().expect("piped"));
        Self {
            process,
            timeout: DEFAULT_TIMEOUT,
            log: ShownOnPanic(log),
        }
    }

    /// Sets the bound on each later wait. It is 120 seconds otherwise.
    pub fn with_timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// Waits for a line that contains `text`, on either output stream, and returns it.
    ///
    /// The next call looks only at later lines of that stream. A prompt counts once its line ends.
    #[track_caller]
    pub fn wait_for_line(&mut self, text: &str) -> String {
        let mut found = None;
        let in_time = self.log.0.wait_until(self.timeout, |streams| {
            found = streams.iter_mut().find_map(|stream| stream.take_line(text));
            found.is_some() || streams.iter().all(|stream| stream.closed)
        });
        match found {
            Some(line) => line,
            None if in_time => panic!("the program's output ended without a line with {text:?}"),
            None => panic!("no line with {text:?} came within {:?}", self.timeout),
        }
    }

    /// Makes [`Child::wait_for_line`] pass over the whole lines that have been written so far.
    pub fn skip_output(&mut self) {
        self.log.0.wait_until(self.timeout, |streams| {
            streams.iter_mut().all(|stream| {
                while stream.take_line("").is_some() {}
                (stream.pipe.as_deref()).is_none_or(|pipe| !sys::is_readable(pipe, false))
            })
        });
    }

    /// Waits until the standard output ends with `prompt`, which needs no newline.
    #[track_caller]
    pub fn wait_for_prompt(&mut self, prompt: &str) {
        let mut is_shown = false;
        self.log.0.wait_until(self.timeout, |streams| {
            is_shown = streams[STDOUT].bytes.ends_with(prompt.as_bytes());
            is_shown || streams[STDOUT].closed
        });
        assert!(is_shown, "the prompt {prompt:?} did not come");
    }

    /// Writes `line` and a newline to the program's standard input.
    #[track_caller]
    pub fn send_line(&mut self, line: &str) {
        let stdin = self.process.stdin.as_mut().expect("the input is closed");
        let sent = stdin.write_all(format!("{line}\n").as_bytes());
        sent.expect("the program no longer reads its input");
    }

    /// Ends the program's standard input.
    pub fn close_stdin(&mut self) {
        self.process.stdin = None;
    }

    /// Sends a signal, such as `libc::SIGINT`, to the program alone.
    #[track_caller]
    pub fn signal(&mut self, signal: i32) {
        // Only `wait` reaps the child, so until then its pid cannot name another process.
        sys::kill(self.pid(), signal).expect("cannot signal the program");
    }

    /// As [`Child::signal`], but no other thread can take it.
    #[track_caller]
    pub fn signal_main_thread(&mut self, signal: i32) {
        sys::kill_main_thread(self.pid(), signal).expect("cannot signal the program");
    }

    /// Waits for the program to end. Its standard input stays open meanwhile.
    #[track_caller]
    pub fn wait(mut self) -> Finished {
        let deadline = Instant::now() + self.timeout;
        let closed = |streams: &mut Streams| streams.iter().all(|stream| stream.closed);
        // The output ends when the program does, unless it closed it early or left a descendant
        // holding it.
        let status = loop {
            if let Some(status) = self
                .process
                .try_wait()
                .expect("cannot wait for the program")
            {
                break status;
            }
            assert!(
                Instant::now() < deadline,
                "the program did not end within {:?}",
                self.timeout
            );
            if self.log.0.wait_until(Duration::from_millis(100), closed) {
                thread::sleep(Duration::from_millis(1));
            }
        };
        self.log.0.wait_until(Duration::from_secs(5), closed);
        let streams = self.log.0.streams();
        let (stdout, stderr) = (streams[STDOUT].text(), streams[STDERR].text());
        drop(streams);
        Finished {
            status,
            stdout,
            stderr,
            _log: ShownOnPanic(self.log.0.clone()),
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if let Ok(None) = self.process.try_wait() {
            // A process group would be simpler, but would put the child out of reach of Ctrl-C.
            for pid in family(self.pid()) {
                let _ = sys::kill(pid, libc::SIGKILL);
            }
            let _ = self.process.wait();
        }
    }
}

/// A process and its descendants.
fn family(pid: u32) -> Vec<u32> {
    let with_parent = |entry: fs::DirEntry| {
        let pid: u32 = entry.file_name().to_str()?.parse().ok()?;
        let stat = fs::read(entry.path().join("stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        let parent: u32 = stat.rsplit_once(") ")?.1.split(' ').nth(1)?.parse().ok()?;
        Some((pid, parent))
    };
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    let processes: Vec<_> = processes.filter_map(with_parent).collect();
    let mut family = vec![pid];
    let mut next = 0;
    while let Some(&member) = family.get(next) {
        let children = processes.iter().filter(|(_, parent)| *parent == member);
        family.extend(children.map(|(child, _)| child));
        next += 1;
    }
    family
}

const STDOUT: usize = 0;
const STDERR: usize = 1;

type Streams = [Stream; 2];

#[derive(Default)]
struct Stream {
    bytes: Vec<u8>,
    /// Where the next search for a line begins.
    cursor: usize,
    closed: bool,
    /// It is read only under the lock, so each byte is either still in it or in `bytes`.
    pipe: Option<Arc<File>>,
}

impl Stream {
    fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes).into_owned()
    }

    fn take_line(&mut self, text: &str) -> Option<String> {
        let mut end = self.cursor;
        for bytes in self.bytes[self.cursor..].split_inclusive(|&byte| byte == b'\n') {
            end += bytes.len();
            let line = String::from_utf8_lossy(bytes);
            if line.contains(text) && (self.closed || line.ends_with('\n')) {
                self.cursor = end;
                return Some(line.trim_end_matches('\n').to_owned());
            }
        }
        None
    }
}

struct Log {
    command: String,
    streams: Mutex<Streams>,
    changed: Condvar,
}

impl Log {
    fn streams(&self) -> MutexGuard<'_, Streams> {
        self.streams.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn collect(self: &Arc<Self>, index: usize, pipe: impl Into<OwnedFd>) {
        let (log, pipe) = (self.clone(), Arc::new(File::from(pipe.into())));
        log.streams()[index].pipe = Some(pipe.clone());
        thread::spawn(move || {
            let mut buffer = [0; 1 << 16];
            loop {
                while !sys::is_readable(&pipe, true) {}
                let stream = &mut log.streams()[index];
                log.changed.notify_all();
                let Ok(count @ 1..) = (&*pipe).read(&mut buffer) else {
                    (stream.closed, stream.pipe) = (true, None);
                    return;
                };
                stream.bytes.extend(&buffer[..count]);
            }
        });
    }

    /// Returns whether `done` came true in time.
    fn wait_until(&self, timeout: Duration, mut done: impl FnMut(&mut Streams) -> bool) -> bool {
        let waited = (self.changed).wait_timeout_while(self.streams(), timeout, |s| !done(s));
        !waited.unwrap_or_else(PoisonError::into_inner).1.timed_out()
    }
}

impl fmt::Display for Log {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN_BYTES: usize = 16 << 10;
        writeln!(f, "---- {}", self.command)?;
        for (name, stream) in ["stdout", "stderr"].iter().zip(&*self.streams()) {
            let skipped = stream.bytes.len().saturating_sub(SHOWN_BYTES);
            let tail = String::from_utf8_lossy(&stream.bytes[skipped..]);
            let cut = if skipped > 0 { "[...]" } else { "" };
            writeln!(f, "-- {name}:\n{cut}{}", tail.trim_end())?;
        }
        Ok(())
    }
}

struct ShownOnPanic(Arc<Log>);

impl Drop for ShownOnPanic {
    fn drop(&mut self) {
        if thread::panicking() {
            eprint!("{}", self.0);
        }
    }
}
