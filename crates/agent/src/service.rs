//! The life of a recording: its start, the agent's own thread, and the detach.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use wavetap_wire::{AgentState, Channel, SOCKET_VARIABLE};

use crate::api::Function;
use crate::process::{self, OFF, Process, guarded};
use crate::session::Session;
use crate::{markers, sys};

/// The agent's thread looks for finished work this often, and slows down when there is none.
const BUSY_TICK: Duration = Duration::from_millis(1);
const IDLE_TICK: Duration = Duration::from_millis(50);
/// How long a detach waits for work that is on the GPU. What is still running is reported so.
const DRAIN_LIMIT: Duration = Duration::from_secs(2);
const RECORDER_LIMIT: Duration = Duration::from_secs(60);

/// A library whose calls or GPU work the agent records.
pub trait Runtime {
    /// Every function and kind of span that it may record.
    fn functions(&self) -> &'static [&'static Function];

    /// Puts in the hooks that `session` needs, if the runtime is there and they are not yet in.
    fn start(&self, process: &'static Process, session: &Arc<Session>);

    /// Reports finished work, and says whether any is still in flight.
    fn tick(&self, _process: &Process) -> bool {
        false
    }

    /// Takes on no more work.
    fn quiesce(&self) {}

    /// Reports the last finished work, and lets go of the session.
    fn finish(&self) {}

    /// Takes the hooks out, and says whether it could. Runs under [`Process::hooking`].
    fn release(&self) -> bool;

    /// The part of [`Runtime::release`] that calls the dynamic loader, and so runs under no lock.
    fn release_imports(&self, _process: &Process) {}
}

fn runtimes(process: &Process) -> [&dyn Runtime; 10] {
    [
        &process.stacks,
        &process.cuda,
        &process.nvtx,
        &process.hip,
        &process.hsa,
        &process.openmp,
        &process.rccl,
        &process.mpi,
        &process.roctx,
        &markers::Kokkos,
    ]
}

/// The recorder's socket, read as the library loads because a program may edit its environment.
static RECORDER: OnceLock<SocketAddr> = OnceLock::new();

/// Says whether this process was started under a recorder.
pub fn note_recorder() -> bool {
    let name = std::env::var_os(SOCKET_VARIABLE);
    let address = name.and_then(|name| SocketAddr::from_abstract_name(name.as_bytes()).ok());
    address.is_some_and(|address| RECORDER.set(address).is_ok())
}

/// Joins the recorder that launched this process or an ancestor, the first time it is called.
///
/// That is not before a runtime is in use, so the shells and tools of a job stay out of its trace.
pub fn look_for_recorder(process: &'static Process) {
    process.looked_for_recorder.0.call_once_force(|_| {
        if let Some(session) = connect().and_then(|channel| begin(process, channel, true)) {
            switch_on(&session);
        }
        process::leave_fresh_state();
    });
}

/// Joins the recorder, and hooks whichever runtimes are loaded.
pub fn start_runtimes(process: &'static Process) {
    look_for_recorder(process);
    if let Some(session) = process
        .sessions
        .current()
        .filter(|_| !process.exiting.load(SeqCst))
    {
        for runtime in runtimes(process) {
            runtime.start(process, &session);
        }
    }
}

fn connect() -> Option<Channel> {
    let socket = UnixStream::connect_addr(RECORDER.get()?)
        .ok()
        .filter(sys::peer_is_trusted)?;
    socket.set_read_timeout(Some(RECORDER_LIMIT)).ok()?;
    Channel::open(&sys::receive_file(&socket).ok()?).ok()
}

/// Runs a whole attachment on the calling thread, which the injector made for it.
pub fn attach(process: &'static Process, channel: Channel) {
    look_for_recorder(process);
    end_abandoned_session(process);
    if let Some(session) = begin(process, channel, false) {
        session.claim_service_thread();
        serve(process, session);
    }
}

/// A recorder that died may not have been noticed yet. Its successor should not be turned away.
fn end_abandoned_session(process: &'static Process) {
    let deadline = Instant::now() + 2 * DRAIN_LIMIT;
    while let Some(old) = process.sessions.current() {
        if !old.is_ending() || Instant::now() > deadline {
            return;
        }
        if old.claim_service_thread() {
            end(process, old);
        } else {
            old.channel.control().agent_bell.ring();
            std::thread::sleep(BUSY_TICK);
        }
    }
}

fn begin(process: &Process, channel: Channel, launched: bool) -> Option<Arc<Session>> {
    let session = Arc::new(Session::new(channel, launched));
    if !process.sessions.begin(&session) {
        session.channel.control().set_state(AgentState::Busy);
        return None;
    }
    markers::gate::begin(&session);
    for function in runtimes(process)
        .iter()
        .flat_map(|runtime| runtime.functions())
    {
        function.describe(&session);
    }
    Some(session)
}

fn switch_on(session: &Session) {
    process::set_generation(session.generation);
    session.channel.control().set_state(AgentState::Recording);
}

/// Gives a launched process its agent thread. Until it has GPU work to watch it needs none, and
/// programs that are about to fork or enter a namespace count on having one thread.
pub fn start_thread(process: &'static Process, session: Arc<Session>) {
    if session.claim_service_thread() {
        let copy = session.clone();
        if let Err(error) = sys::spawn(move || serve(process, copy)) {
            session.note(&format!("GPU work is reported only when the program waits for it: no thread could be started ({error})"));
        }
    }
}

fn serve(process: &'static Process, session: Arc<Session>) {
    sys::name_this_thread();
    let start = || guarded(|| runtimes(process).map(|runtime| runtime.start(process, &session)));
    let control = session.channel.control();
    let lifeline = control.agent.hold();
    if !session.launched && start().is_some() {
        switch_on(&session);
    }

    let (mut pause, mut started) = (BUSY_TICK, Instant::now());
    let mut is_mapped = false;
    loop {
        let rung = control.agent_bell.count();
        if control.should_detach() {
            break;
        }
        if started.elapsed() >= IDLE_TICK && !process.exiting.load(SeqCst) {
            start();
            started = Instant::now();
        }
        is_mapped = is_mapped || session.map_large_ring();
        let busy = tick(process) | !session.flush(false);
        pause = if busy {
            BUSY_TICK
        } else {
            IDLE_TICK.min(pause * 2)
        };
        control.agent_bell.wait(rung, pause);
    }

    let mut released = end(process, session.clone());
    drop(lifeline);
    drop(session);
    // A hook stays for as long as a queue depends on it, and so does this thread, to watch the queue.
    while !released {
        std::thread::sleep(IDLE_TICK);
        tick(process);
        released = release(process);
    }
}

fn tick(process: &Process) -> bool {
    guarded(|| {
        runtimes(process)
            .map(|runtime| runtime.tick(process))
            .contains(&true)
    })
    .unwrap_or(false)
}

/// Ends the recording, and says whether the hooks are out.
fn end(process: &Process, session: Arc<Session>) -> bool {
    let control = session.channel.control();
    process::set_generation(OFF);
    {
        let _hooking = sys::lock(&process.hooking);
        runtimes(process)
            .iter()
            .for_each(|runtime| runtime.quiesce());
    }
    if !process.threads.wait_until_idle(DRAIN_LIMIT) {
        // A thread is stopped in the middle of a write, and may go on at any time.
        std::mem::forget(session.clone());
    }
    let deadline = Instant::now() + DRAIN_LIMIT;
    while tick(process) && Instant::now() < deadline && !control.recorder.is_broken() {
        std::thread::sleep(BUSY_TICK);
    }
    guarded(|| {
        runtimes(process)
            .iter()
            .for_each(|runtime| runtime.finish())
    });
    session.flush(true);
    process.sessions.end();
    let released = release(process);
    control.set_state(AgentState::Detached);
    released
}

/// Says whether nothing is left to do: the hooks are out, or a new recording has taken them over.
fn release(process: &Process) -> bool {
    let release = || {
        runtimes(process)
            .iter()
            .for_each(|runtime| runtime.release_imports(process));
        let _hooking = sys::lock(&process.hooking);
        process.sessions.current().is_some()
            || !runtimes(process)
                .map(|runtime| runtime.release())
                .contains(&false)
    };
    guarded(release).unwrap_or(true)
}
