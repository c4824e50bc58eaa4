//! The whole terminal, key by key, and putting it back as it was.

use std::io::{self, IsTerminal, Stdin, Write};
use std::os::fd::{AsFd, BorrowedFd};

use nix::errno::Errno;
use nix::sys::signal::{Signal, raise};
use nix::sys::termios::{LocalFlags, SetArg, Termios, cfmakeraw, tcgetattr, tcsetattr};
use wavetap_report::top::Line;

/// The second screen, with no cursor and no wrapping.
const ENTER: &str = "\x1b[?1049h\x1b[?25l\x1b[?7l";
const LEAVE: &str = "\x1b[?7h\x1b[?25h\x1b[?1049l";
const MAX_TYPED: usize = 200;

pub struct Terminal {
    input: Stdin,
    before: Termios,
    has_colour: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    Character(char),
    Enter,
    Escape,
    Backspace,
    Up,
    Down,
}

impl Terminal {
    /// `None` unless input and output are a terminal that can be drawn on.
    pub fn open() -> io::Result<Option<Self>> {
        let (input, variable) = (io::stdin(), |name| {
            std::env::var_os(name).unwrap_or_default()
        });
        let is_ours = input.is_terminal() && crate::ending::Input::open().is_some();
        if !is_ours || !io::stdout().is_terminal() || variable("TERM") == "dumb" {
            return Ok(None);
        }
        let terminal = Self {
            before: tcgetattr(&input)?,
            input,
            has_colour: variable("NO_COLOR").is_empty(),
        };
        terminal.enter();
        Ok(Some(terminal))
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.input.as_fd()
    }

    /// Columns and rows.
    pub fn size(&self) -> (usize, usize) {
        let size = terminal_size::terminal_size_of(io::stdout());
        size.map_or((80, 24), |(width, height)| {
            (width.0.into(), height.0.into())
        })
    }

    /// Call it when the descriptor is ready. Gives `None` once the terminal is gone.
    pub fn keys(&self) -> Option<Vec<Key>> {
        let mut bytes = [0; 1024];
        match nix::unistd::read(self.fd(), &mut bytes) {
            Ok(count @ 1..) => Some(keys(&String::from_utf8_lossy(&bytes[..count]))),
            Err(Errno::EINTR | Errno::EAGAIN) => Some(Vec::new()),
            _ => None,
        }
    }

    /// The footer goes on the last rows. No line may hold a control character.
    pub fn draw(&self, lines: &[Line], footer: &[Line]) {
        let ((columns, rows), blank) = (self.size(), Line::Plain(String::new()));
        let body = lines.iter().chain(std::iter::repeat(&blank));
        let shown = body.take(rows.saturating_sub(footer.len())).chain(footer);
        let fit = |text: &str| String::from_iter(text.chars().take(columns));
        let rows = (1..=rows).zip(shown).map(|(row, line)| {
            let text = match line {
                Line::Plain(text) => fit(text),
                Line::Heading(text) => format!("\x1b[7m{:columns$}", fit(text)),
                Line::Chart(label, bars) if self.has_colour => {
                    format!("{}\x1b[32m{bars}", fit(label))
                }
                Line::Chart(label, bars) => fit(label) + bars,
            };
            format!("\x1b[{row}H\x1b[K{text}\x1b[m")
        });
        send(&String::from_iter(rows));
    }

    /// Gives the terminal back to the shell, until we are continued.
    pub fn suspend(&self) {
        self.leave();
        let _ = raise(Signal::SIGSTOP);
        self.enter();
    }

    fn enter(&self) {
        let mut raw = self.before.clone();
        cfmakeraw(&mut raw);
        raw.local_flags |= LocalFlags::ISIG;
        let _ = tcsetattr(&self.input, SetArg::TCSANOW, &raw);
        send(ENTER);
    }

    fn leave(&self) {
        send(LEAVE);
        let _ = tcsetattr(&self.input, SetArg::TCSANOW, &self.before);
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.leave();
    }
}

/// A text that `/` begins to edit.
#[derive(Default)]
pub struct Filter {
    pub text: String,
    pub is_typing: bool,
}

impl Filter {
    /// Gives the key back if it has no use for it.
    pub fn take(&mut self, key: Key) -> Option<Key> {
        match (key, self.is_typing) {
            (Key::Escape, _) => *self = Self::default(),
            (Key::Character('/'), false) => self.is_typing = true,
            (Key::Character(_), true) if self.text.len() >= MAX_TYPED => {}
            (Key::Character(character), true) => self.text.push(character),
            (Key::Backspace, true) => _ = self.text.pop(),
            (Key::Enter, true) => self.is_typing = false,
            _ => return Some(key),
        }
        None
    }

    /// What the footer says of it.
    pub fn hint(&self) -> String {
        match (crate::summary::text::printable(&self.text), self.is_typing) {
            (text, true) => format!("filter: {text}_ (Enter keeps, Esc clears)"),
            (text, false) if text.is_empty() => "/ filter".into(),
            (text, false) => format!("/ filter: {text}"),
        }
    }
}

fn send(text: &str) {
    let mut output = io::stdout();
    let _ = output
        .write_all(text.as_bytes())
        .and_then(|()| output.flush());
}

fn keys(typed: &str) -> Vec<Key> {
    let (mut characters, mut keys) = (typed.chars().peekable(), Vec::new());
    while let Some(character) = characters.next() {
        keys.push(match character {
            '\x1b' if characters.next_if(|next| "[O".contains(*next)).is_some() => {
                match characters.find(|last| ('@'..='~').contains(last)) {
                    Some('A') => Key::Up,
                    Some('B') => Key::Down,
                    _ => continue,
                }
            }
            '\x1b' => Key::Escape,
            '\r' | '\n' => Key::Enter,
            '\x7f' | '\x08' => Key::Backspace,
            _ if character.is_control() => continue,
            _ => Key::Character(character),
        });
    }
    keys
}

#[test]
fn a_sequence_is_one_key_or_none() {
    let expected = [
        Key::Up,
        Key::Down,
        Key::Character('é'),
        Key::Enter,
        Key::Escape,
    ];
    assert_eq!(keys("\x1b[A\x1bOB\x1b[15~é\x01\r\x1b"), expected);
}
