//! `wavetap top`: a live view of a running job.

mod picker;
mod terminal;
mod watched;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::error::ErrorKind;
use clap::value_parser;
use nix::sys::signal::Signal;
use wavetap_capture::flight::Window;
use wavetap_capture::{Place, default_prefix, program_of, switches};
use wavetap_embed::Library;
use wavetap_recorder::{Options, Recorder, Targets, User, Wake, WhenFull};
use wavetap_report::top::{Line, Order};

use self::terminal::{Filter, Key, Terminal};
use self::watched::{Feed, Watched};
use crate::report::view::{print, time};
use crate::signals::Signals;
use crate::summary::text::{duration, shortened};
use crate::tracing::flight;
use crate::{ending, say};

const ORDERS: [(&str, Order); 5] = [
    ("time", Order::Time),
    ("calls", Order::Calls),
    ("mean", Order::Mean),
    ("total", Order::Total),
    ("name", Order::Name),
];
/// How many messages are repeated once the screen is gone.
const MAX_MESSAGES: usize = 100;
const WHILE_SAVING: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct Args {
    /// The process to watch, with its descendants [default: list those that use a GPU]
    #[arg(value_parser = value_parser!(u32).range(1..=i64::from(i32::MAX)))]
    pid: Option<u32>,
    #[command(flatten)]
    view: View,
}

#[derive(clap::Args, Default, PartialEq)]
struct View {
    /// The time between updates, from 50ms to 1h [default: 1s]
    #[arg(long, value_name = "TIME", value_parser = interval)]
    interval: Option<Duration>,
    /// Detach after this many updates
    #[arg(short = 'n', long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// The order of kernels and calls [default: time]
    #[arg(long, value_name = "KEY", value_parser = ORDERS.map(|(name, _)| name), ignore_case = true)]
    sort: Option<String>,
    /// Show only the kernels and calls with this text in their names
    #[arg(long, value_name = "TEXT")]
    filter: Option<String>,
    /// How much the key w, or SIGUSR1, saves as a trace [default: 10s]
    #[arg(long, value_name = "TIME", value_parser = flight::length)]
    keep_last: Option<u64>,
    /// Shorten that if it takes more memory than this [default: 256MB]
    #[arg(long, value_name = "SIZE", value_parser = flight::size)]
    keep_at_most: Option<usize>,
    /// The folder for those traces [default: the current one]
    #[arg(short = 'd', long = "output-directory", value_name = "DIR")]
    folder: Option<PathBuf>,
    /// Attach even if the process has a seccomp filter that cannot be checked, and that might kill it
    #[arg(long)]
    allow_unchecked_seccomp: bool,
}

pub fn run(Args { pid, view }: Args) -> anyhow::Result<ExitCode> {
    use Signal::*;
    let signals = ending::signals_and([SIGQUIT, SIGTSTP, SIGWINCH, flight::SIGNAL])?;
    let terminal = Terminal::open()?;
    let pid = match (pid, &terminal) {
        (Some(pid), _) => Some(pid),
        (None, Some(terminal)) => picker::pick(terminal, &signals)?,
        (None, None) if view == View::default() => picker::list().map(|()| None)?,
        (None, None) => {
            let message = "off a terminal, these options need a PID\nhelp: `wavetap top` alone lists the processes\n";
            clap::Error::raw(ErrorKind::MissingRequiredArgument, message).exit()
        }
    };
    let Some(pid) = pid else {
        return Ok(ExitCode::SUCCESS);
    };
    let sort = view.sort.as_deref().unwrap_or_default();
    let mut top = Top {
        length: view.keep_last.unwrap_or(10_000_000_000),
        order: (ORDERS
            .iter()
            .position(|(name, _)| name.eq_ignore_ascii_case(sort)))
        .unwrap_or(0),
        filter: Filter {
            text: view.filter.clone().unwrap_or_default(),
            is_typing: false,
        },
        command: User::of(pid).unwrap_or_default().command.join(" "),
        messages: Vec::new(),
        pid,
        terminal,
    };
    let mut watched = top.attach(&view)?;
    let outcome = top.watch(&mut watched, &view, &signals);
    drop(top.terminal.take());
    for message in top.messages.into_iter().chain(watched.finish()?) {
        say(&format!("wavetap: {message}\n"));
    }
    outcome.map(|()| ExitCode::SUCCESS)
}

struct Top {
    pid: u32,
    command: String,
    length: u64,
    terminal: Option<Terminal>,
    /// An index into [`ORDERS`].
    order: usize,
    filter: Filter,
    /// Those that have not been printed for good.
    messages: Vec<String>,
}

impl Top {
    fn attach(&self, view: &View) -> anyhow::Result<Watched> {
        if let Some(terminal) = &self.terminal {
            terminal.draw(
                &[Line::Plain(format!("Attaching to process {}...", self.pid))],
                &[],
            );
        }
        let targets = Targets::open(&[self.pid], true)?;
        let place = Place {
            folder: view.folder.clone().unwrap_or(".".into()),
            prefix: default_prefix(&program_of(self.pid), self.pid),
        };
        if view.folder.is_some() {
            place.make_folder()?;
        }
        let mut options = Options::new(switches::choose(|_| None), WhenFull::Drop);
        options.allow_unchecked_seccomp = view.allow_unchecked_seccomp;
        let window = Window::new(
            self.length,
            view.keep_at_most.unwrap_or(flight::DEFAULT_ROOM),
        );
        let mut recorder = Recorder::for_attach(&options, Feed::new(window))?;
        recorder.attach(targets, Library::Agent.bytes())?;
        Ok(Watched::new(recorder, place))
    }

    fn watch(
        &mut self,
        watched: &mut Watched,
        view: &View,
        signals: &Signals,
    ) -> anyhow::Result<()> {
        let interval = view.interval.unwrap_or(Duration::from_secs(1));
        let (mut next, mut updates) = (Instant::now() + interval, 0);
        while Some(updates) != view.count {
            self.messages.extend(watched.news());
            self.show(watched);
            let soon = watched.is_saving().then(|| Instant::now() + WHILE_SAVING);
            let fds = Vec::from_iter(
                [signals.fd()]
                    .into_iter()
                    .chain(self.terminal.as_ref().map(Terminal::fd)),
            );
            let wake = watched
                .recorder
                .wait(&fds, Some(soon.map_or(next, |soon| soon.min(next))))?;
            let goes_on = match wake {
                Wake::Ready(0) => match signals.next().map(|caught| caught.signal) {
                    Some(flight::SIGNAL) => watched.save().map(|()| true)?,
                    signal => !signal.is_some_and(|signal| ends(signal, self.terminal.as_ref())),
                },
                Wake::Ready(_) => self.obey_keys(watched)?,
                Wake::Over => {
                    self.messages.push("no attached process is left".into());
                    false
                }
                Wake::News | Wake::Deadline => true,
            };
            if wake == Wake::Over || Instant::now() >= next {
                watched.end_interval();
                (next, updates) = (Instant::now() + interval, updates + 1);
                let frame = watched.frame(ORDERS[self.order].1, &self.filter.text);
                if self.terminal.is_none() && !print(&frame.log())? {
                    break;
                }
            }
            if !goes_on {
                break;
            }
        }
        Ok(())
    }

    /// Gives whether to go on.
    fn obey_keys(&mut self, watched: &mut Watched) -> anyhow::Result<bool> {
        let Some(keys) = self.terminal.as_ref().and_then(Terminal::keys) else {
            return Ok(false);
        };
        for key in keys {
            match self.filter.take(key) {
                Some(Key::Character('q')) => return Ok(false),
                Some(Key::Character('s')) => self.order = (self.order + 1) % ORDERS.len(),
                Some(Key::Character('w')) => watched.save()?,
                _ => {}
            }
        }
        Ok(true)
    }

    fn show(&mut self, watched: &mut Watched) {
        let Some(terminal) = &self.terminal else {
            return (self.messages.drain(..))
                .for_each(|message| say(&format!("wavetap: {message}\n")));
        };
        (self.messages).drain(..self.messages.len().saturating_sub(MAX_MESSAGES));
        let ((columns, rows), (sort, order)) = (terminal.size(), ORDERS[self.order]);
        let message = self
            .messages
            .last()
            .and_then(|message| message.lines().next());
        let mut footer = Vec::from_iter(message.map(|line| Line::Plain(line.into())));
        let (length, filter) = (duration(self.length), self.filter.hint());
        footer.push(Line::Heading(format!(
            "q quit   w save the last {length}   s sort: {sort}   {filter}"
        )));

        let subject = match watched.processes() {
            0 | 1 => format!("wavetap top  pid {}  ", self.pid),
            count => format!("wavetap top  pid {}, {count} processes  ", self.pid),
        };
        let frame = watched.frame(order, &self.filter.text);
        let seconds = frame.elapsed / 1_000_000_000;
        let clock = format!(
            "  {}:{:02}:{:02}",
            seconds / 3600,
            seconds / 60 % 60,
            seconds % 60
        );
        let room = columns.saturating_sub(subject.len() + clock.len()).max(16);
        let mut lines = vec![Line::Heading(format!(
            "{subject}{:room$}{clock}",
            shortened(&self.command, room)
        ))];
        lines.extend(frame.screen(columns, rows.saturating_sub(1 + footer.len())));
        terminal.draw(&lines, &footer);
    }
}

/// Acts on a signal, and gives whether it means to quit.
fn ends(signal: Signal, terminal: Option<&Terminal>) -> bool {
    match (signal, terminal) {
        (Signal::SIGTSTP, Some(terminal)) => terminal.suspend(),
        (Signal::SIGTSTP, None) => _ = nix::sys::signal::raise(Signal::SIGSTOP),
        (Signal::SIGWINCH | flight::SIGNAL, _) => {}
        _ => return true,
    }
    false
}

fn interval(text: &str) -> Result<Duration, String> {
    let allowed = Duration::from_millis(50)..=Duration::from_secs(3600);
    let interval = Some(Duration::from_nanos(time(text)?)).filter(|time| allowed.contains(time));
    interval.ok_or_else(|| "it must be from 50ms to 1h".into())
}
