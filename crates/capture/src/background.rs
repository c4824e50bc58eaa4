//! A recording that runs on a thread of its own.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use wavetap_recorder::{Error, Recorder, Sink, Wake, spawn};

/// How soon a request to stop is noticed.
const SLICE: Duration = Duration::from_millis(10);

/// Dropping it stops the recording, and waits for the thread.
pub struct Background<T> {
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
    result: mpsc::Receiver<T>,
}

impl<T: Send + 'static> Background<T> {
    /// Records until it is stopped, the recording is over, or `goes_on` says no. That is asked
    /// a hundred times a second. Then `conclude` gets the recorder, and the error that ended it, if any.
    pub fn start<S: Sink + Send + 'static>(
        mut recorder: Recorder<S>,
        mut goes_on: impl FnMut(&mut Recorder<S>) -> bool + Send + 'static,
        conclude: impl FnOnce(Recorder<S>, Option<Error>) -> T + Send + 'static,
    ) -> io::Result<Self> {
        let stop = Arc::new(AtomicBool::new(false));
        let (its_stop, (report, result)) = (stop.clone(), mpsc::channel());
        let thread = spawn("wavetap", move || {
            let mut error = None;
            while error.is_none() && goes_on(&mut recorder) && !its_stop.load(SeqCst) {
                match recorder.wait(&[], Some(Instant::now() + SLICE)) {
                    Ok(Wake::Over) => break,
                    outcome => error = outcome.err(),
                }
            }
            let _ = report.send(conclude(recorder, error));
        })?;
        Ok(Self {
            stop,
            thread: Some(thread),
            result,
        })
    }
}

impl<T> Background<T> {
    pub fn request_stop(&self) {
        self.stop.store(true, SeqCst);
    }

    /// Stops the recording, and gives what `conclude` returned, unless the thread panicked.
    pub fn finish(self) -> Option<T> {
        self.request_stop();
        self.result.recv().ok()
    }
}

impl<T> Drop for Background<T> {
    fn drop(&mut self) {
        self.request_stop();
        self.thread.take().map(JoinHandle::join);
    }
}
