//! How the agent gets into a program that we start, and into its descendants.
//!
//! The agent is preloaded. When a process first uses a GPU runtime, its agent connects to the
//! recorder's socket and is sent a channel.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::hash::BuildHasher;
use std::io::{self, IoSlice};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::Path;
use std::process::Command;

use nix::sys::socket::{ControlMessage, MsgFlags, getsockopt, sendmsg, sockopt};
use wavetap_wire::{KOKKOS_VARIABLES, SOCKET_VARIABLE};

use crate::procfs;

pub struct Listener {
    socket: UnixListener,
    name: String,
}

/// An agent that is waiting for its channel.
pub struct Caller {
    pub pid: u32,
    socket: UnixStream,
}

impl Listener {
    /// The socket is abstract: it needs no writable folder, and leaves nothing behind.
    pub fn new() -> io::Result<Self> {
        let pid = std::process::id();
        let name = format!(
            "wavetap-{pid}-{:016x}",
            std::hash::RandomState::new().hash_one(pid)
        );
        let socket = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
        socket.set_nonblocking(true)?;
        Ok(Self { socket, name })
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }

    /// Has `command` load the library `agent`, beside any that it already names.
    pub fn prepare(&self, command: &mut Command, agent: &Path) {
        command.env(SOCKET_VARIABLE, &self.name);
        append(command, "LD_PRELOAD", ":", agent.as_os_str());
        // This is how the agent hears that the HSA runtime has started. Without the second
        // variable the runtime skips it whenever a rocprofiler-sdk tool is present.
        append(command, "HSA_TOOLS_LIB", " ", agent.as_os_str());
        command.env("HSA_TOOLS_ROCPROFILER_V1_TOOLS", "1");
        // And that the CUDA driver has. It takes one library, so another tool's stays.
        const CUDA_TOOL: &str = "CUDA_INJECTION64_PATH";
        let is_set = command.get_envs().any(|(name, _)| name == CUDA_TOOL);
        if !is_set && std::env::var_os(CUDA_TOOL).is_none() {
            command.env(CUDA_TOOL, agent);
        }
    }

    /// Anyone can connect to an abstract socket, so only our user's processes and our descendants are served.
    pub fn accept(&self) -> io::Result<Option<Caller>> {
        loop {
            let socket = match self.socket.accept() {
                Ok((socket, _)) => socket,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
                Err(error) => return Err(error),
            };
            let peer = getsockopt(&socket, sockopt::PeerCredentials)?;
            let pid = peer.pid() as u32;
            if pid != 0
                && (peer.uid() == nix::unistd::geteuid().as_raw()
                    || procfs::is_descendant(pid, std::process::id()))
            {
                return Ok(Some(Caller { pid, socket }));
            }
        }
    }
}

impl Caller {
    pub fn send(self, channel: &File) -> io::Result<()> {
        let rights = [ControlMessage::ScmRights(&[channel.as_raw_fd()])];
        let flags = MsgFlags::MSG_NOSIGNAL | MsgFlags::MSG_DONTWAIT;
        sendmsg::<()>(
            self.socket.as_raw_fd(),
            &[IoSlice::new(&[0])],
            &rights,
            flags,
            None,
        )?;
        Ok(())
    }
}

/// Puts the agent before the user's own Kokkos tools. It then loads the next one itself.
pub fn add_kokkos_tool(command: &mut Command, agent: &Path) {
    let [new, old] = KOKKOS_VARIABLES.map(|variable| value_for(command, variable));
    let mut list = OsString::from(agent);
    if let Some(theirs) = new.iter().chain(&old).find(|tools| !tools.is_empty()) {
        list.extend([OsStr::new(";"), theirs]);
    }
    command.env(KOKKOS_VARIABLES[0], &list);
    // A recent Kokkos warns when the old variable is set, and aborts if the two differ.
    if old.is_some() {
        command.env(KOKKOS_VARIABLES[1], &list);
    }
}

fn value_for(command: &Command, variable: &str) -> Option<OsString> {
    let set = command
        .get_envs()
        .find(|&(name, _)| name == variable)
        .map(|(_, value)| value.map(OsString::from));
    set.unwrap_or_else(|| std::env::var_os(variable))
}

fn append(command: &mut Command, variable: &str, separator: &str, item: &OsStr) {
    let mut list = value_for(command, variable).unwrap_or_default();
    if !list.is_empty() {
        list.push(separator);
    }
    list.push(item);
    command.env(variable, list);
}
