//! Every way an attach can fail. `docs/injection.md` lists the same texts.

use std::io;

/// Why a process could not be attached to. The message names the cause and the remedy.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The id names no live process.
    #[error("cannot attach to process {pid}: {cause}")]
    NoSuchProcess { pid: u32, cause: Absence },
    /// The kernel does not let this user trace the process.
    #[error("cannot attach to process {pid}: {cause}")]
    NotPermitted { pid: u32, cause: Denial },
    /// Attaching would be unsafe, or cannot work for this kind of process or in its present state.
    #[error("cannot attach to process {pid}: {cause}")]
    Unsupported { pid: u32, cause: Hazard },
    /// The attempt failed.
    #[error("cannot attach to process {pid}: {cause}")]
    Other { pid: u32, cause: Failure },
}

/// The causes of [`Error::NoSuchProcess`].
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Absence {
    #[error("there is no such process\nhelp: check the id with `ps`; a container has its own ids")]
    Unknown,
    #[error("that is the id of a thread\nhelp: attach to its process, {process}")]
    Thread { process: u32 },
    #[error("it has exited\nhelp: attach while the program is running")]
    Exited,
}

/// The causes of [`Error::NotPermitted`].
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denial {
    #[error("it belongs to another user or group (uid {uid})\nhelp: run as that user, or as root")]
    OtherUser { uid: u32 },
    #[error(
        "root lacks CAP_SYS_PTRACE here\n\
         help: start the container with `--cap-add=SYS_PTRACE`, or attach from the host"
    )]
    RootWithoutCapability,
    #[error("it is not dumpable, or holds privileges that this user lacks\nhelp: run as root")]
    Privileged,
    #[error(
        "Yama restricts ptrace (kernel.yama.ptrace_scope is {scope})\n\
         help: run as root, or allow it with `sudo sysctl kernel.yama.ptrace_scope=0`"
    )]
    Yama { scope: u32 },
    #[error(
        "Yama forbids ptrace until the next boot (kernel.yama.ptrace_scope is 3)\n\
         help: start the program under `wavetap record`"
    )]
    YamaLocked,
    #[error(
        "a security policy denies access to it\n\
         help: check SELinux, AppArmor, /proc's hidepid option and this process's seccomp filter"
    )]
    Policy,
}

/// The causes of [`Error::Unsupported`].
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Hazard {
    #[error("a process cannot attach to itself\nhelp: give the id of the program to profile")]
    Ourselves,
    #[error("it is a kernel thread\nhelp: give the id of the program to profile")]
    KernelThread,
    #[error(
        "process {tracer} ({name:?}) is already tracing it\n\
         help: detach that debugger or profiler, then try again"
    )]
    Traced { tracer: u32, name: String },
    #[error("it is stopped\nhelp: resume it with `fg` or `kill -CONT`, then try again")]
    Stopped,
    #[error("its cgroup is frozen\nhelp: resume the job or unpause the container, then try again")]
    Frozen,
    #[error("it is statically linked, so it cannot load a library\nhelp: link it dynamically")]
    Static,
    #[error("it uses the musl C library\nhelp: use a build of the program for glibc")]
    Musl,
    #[error("it is a 32-bit program\nhelp: use a 64-bit build of the program")]
    Not64Bit,
    #[error(
        "its glibc is too old: the library needs {needed}, and it offers up to {newest}\n\
         help: use a wavetap that was built against an older glibc"
    )]
    OldGlibc { needed: String, newest: String },
    #[error(
        "its C library lacks {what}\n\
         help: before glibc 2.34 the program must be linked with `-pthread`"
    )]
    MissingFunction { what: &'static str },
    #[error(
        "it runs with a hardware shadow stack\n\
         help: start it with GLIBC_TUNABLES=glibc.cpu.hwcaps=-SHSTK, or under `wavetap record`"
    )]
    ShadowStack,
    #[error(
        "it is in strict seccomp mode, where loading a library would kill it\n\
         help: run it without the sandbox"
    )]
    SeccompStrict,
    #[error(
        "its seccomp filter could kill it on system call {syscall}\n\
         help: make the filter allow that call (`ausyscall {syscall}` gives its name)"
    )]
    SeccompKills { syscall: i64 },
    #[error(
        "it has a seccomp filter that cannot be read, and that might kill it\n\
         help: run as root outside any container, so that the filter can be checked, \
         or take the risk with `wavetap attach --allow-unchecked-seccomp`"
    )]
    SeccompUnreadable,
    #[error(
        "no thread reached a safe point in time (the last one {last})\n\
         help: try again when the program is in another phase, or start it under `wavetap record`"
    )]
    NoSafePoint { last: &'static str },
}

/// The causes of [`Error::Other`].
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("the library to load is unusable: {0}\nhelp: rebuild or reinstall it")]
    BadImage(String),
    #[error(
        "its list of libraries is incomplete or keeps changing\n\
         help: let it finish loading, then try again"
    )]
    LoaderBusy,
    #[error("it started another program during the attach\nhelp: try again")]
    Replaced,
    #[error(
        "it could not {action}: {error}\n\
         help: check its limits on memory, threads and open files, and its sandbox"
    )]
    InTarget {
        action: &'static str,
        error: io::Error,
    },
    #[error(
        "starting a thread in it raised signal {signal}, which was withheld\n\
         help: the program goes on; start it under `wavetap record` instead"
    )]
    Fault { signal: i32 },
    #[error(
        "it could not load the library: {0}\n\
         help: it needs the library's dependencies, and /proc or a writable /tmp that allows execution"
    )]
    Load(String),
    #[error(
        "timed out waiting for it to {0}\n\
         help: it may be short of CPU time or holding a lock of the C library; try again"
    )]
    Timeout(&'static str),
    #[error("the thread started in it gave up or answered nonsense\nhelp: try again")]
    Handshake,
    #[error(
        "could not {action}: {error}\nhelp: check this process's limits, and that /proc is mounted"
    )]
    Io {
        action: &'static str,
        error: io::Error,
    },
}

/// An [`Error`] that does not know its process yet.
#[derive(Debug)]
pub(crate) enum Cause {
    Absence(Absence),
    Denial(Denial),
    Hazard(Hazard),
    Failure(Failure),
}

pub(crate) type Result<T, E = Cause> = std::result::Result<T, E>;

impl Cause {
    pub fn about(self, pid: u32) -> Error {
        match self {
            Self::Absence(cause) => Error::NoSuchProcess { pid, cause },
            Self::Denial(cause) => Error::NotPermitted { pid, cause },
            Self::Hazard(cause) => Error::Unsupported { pid, cause },
            Self::Failure(cause) => Error::Other { pid, cause },
        }
    }
}

macro_rules! causes {
    ($($kind:ident),*) => {$(
        impl From<$kind> for Cause {
            fn from(cause: $kind) -> Self {
                Self::$kind(cause)
            }
        }
    )*};
}
causes!(Absence, Denial, Hazard, Failure);

/// An error that a call in the target returned, as a negated `errno`.
pub(crate) fn in_target(action: &'static str, result: i64) -> Cause {
    let error = io::Error::from_raw_os_error(result.wrapping_neg() as i32);
    Failure::InTarget { action, error }.into()
}

/// Names the action that a system error interrupted.
pub(crate) trait During<T> {
    fn during(self, action: &'static str) -> Result<T>;
}

impl<T, E: Into<io::Error>> During<T> for Result<T, E> {
    fn during(self, action: &'static str) -> Result<T> {
        self.map_err(|error| {
            let error = error.into();
            Failure::Io { action, error }.into()
        })
    }
}
