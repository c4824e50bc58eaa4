//! Opens channels, and keeps each one's lifeline.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use nix::sys::eventfd::{EfdFlags, EventFd};
use wavetap_wire::{Channel, Control, Selection, Settings};

use crate::{sys, timeline};

/// What all the channels of one recording share.
#[derive(Clone)]
pub struct Lines {
    pub settings: Settings,
    pub selection: Selection,
    /// When the recording began.
    pub origin: u64,
    /// Readable when an agent has rung its bell.
    waker: Arc<EventFd>,
}

impl Lines {
    pub fn new(settings: Settings, selection: Selection) -> io::Result<Self> {
        let waker = Arc::new(EventFd::from_flags(
            EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK,
        )?);
        Ok(Self {
            settings,
            selection,
            origin: timeline::now(),
            waker,
        })
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.waker.as_fd()
    }

    pub fn wake(&self) {
        let _ = self.waker.write(1);
    }

    pub fn acknowledge(&self) {
        let _ = self.waker.read();
    }

    /// Makes a channel of an empty memory file, and starts the thread that holds its lifeline.
    /// That thread also passes the agent's bell on, since a futex cannot be polled.
    pub fn open(&self, file: &File) -> io::Result<Line> {
        let (channel, stop) = (
            Arc::new(Channel::create(file)?),
            Arc::new(AtomicBool::new(false)),
        );
        channel.control().set_settings(self.settings);
        channel
            .control()
            .selection
            .store(&self.selection, self.origin);
        let (held, is_held) = mpsc::channel();
        let (its_channel, its_stop, lines) = (channel.clone(), stop.clone(), self.clone());
        let thread = sys::spawn("lifeline", move || {
            let control = its_channel.control();
            let _lifeline = control.recorder.hold();
            let mut rung = control.recorder_bell.count();
            let _ = held.send(());
            while !its_stop.load(Acquire) {
                // The limit is for a target that resets the bell under us.
                control.recorder_bell.wait(rung, Duration::from_secs(5));
                rung = control.recorder_bell.count();
                lines.wake();
            }
        })?;
        let line = Line {
            channel,
            stop,
            thread: Some(thread),
        };
        is_held.recv().map_err(io::Error::other)?;
        Ok(line)
    }
}

/// A channel whose lifeline is held. Dropping it tells the agent that the recorder is gone.
pub struct Line {
    pub channel: Arc<Channel>,
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Line {
    pub fn control(&self) -> &Control {
        self.channel.control()
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        self.control().request_detach();
        self.stop.store(true, Release);
        self.control().recorder_bell.ring();
        self.thread.take().map(JoinHandle::join);
    }
}
