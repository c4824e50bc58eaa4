//! `wavetap top` with no pid: the processes that use a GPU.

use anyhow::{Context, ensure};
use nix::poll::{PollFd, PollFlags, poll};
use nix::unistd::Uid;
use wavetap_analysis::cut_middle;
use wavetap_recorder::User;
use wavetap_report::top::Line;

use super::terminal::{Filter, Key, Terminal};
use crate::report::view::print;
use crate::signals::Signals;
use crate::summary::text::{bytes, printable, shortened};

const HEADING: &str = "    PID  User        GPU memory  Host memory  Command";
const NONE: &str = "no process that you may look into has a GPU runtime loaded";
const REFRESH_MILLISECONDS: u16 = 2000;

pub fn list() -> anyhow::Result<()> {
    let users = User::all();
    ensure!(
        !users.is_empty(),
        "{NONE}\nhelp: start the job first; another user's needs root"
    );
    let rows = users.iter().map(|user| row(user) + "\n");
    print(&format!("{HEADING}\n{}", String::from_iter(rows))).map(drop)
}

/// Gives `None` if the user quits.
pub fn pick(terminal: &Terminal, signals: &Signals) -> anyhow::Result<Option<u32>> {
    let look = || Vec::from_iter(User::all().iter().map(|user| (user.pid, row(user))));
    let (mut users, mut filter) = (look(), Filter::default());
    // A pid and not a row, so that a change in the list cannot move the choice to another process.
    let mut chosen = None;
    loop {
        let wanted = filter.text.to_lowercase();
        let shown = Vec::from_iter(
            users
                .iter()
                .filter(|(_, row)| row.to_lowercase().contains(&wanted)),
        );
        let mut at = shown
            .iter()
            .position(|(pid, _)| Some(*pid) == chosen)
            .unwrap_or(0);
        draw(terminal, &shown, at, &filter);

        let mut fds = [signals.fd(), terminal.fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        let ready = poll(&mut fds, REFRESH_MILLISECONDS).context("cannot wait for a key")?;
        if std::iter::from_fn(|| signals.next())
            .any(|caught| super::ends(caught.signal, Some(terminal)))
        {
            return Ok(None);
        }
        let keys = (fds[1].any() != Some(false)).then(|| terminal.keys());
        let Some(keys) = keys.unwrap_or(Some(Vec::new())) else {
            return Ok(None);
        };
        for key in keys {
            match filter.take(key) {
                Some(Key::Character('q')) => return Ok(None),
                Some(Key::Up | Key::Character('k')) => at = at.saturating_sub(1),
                Some(Key::Down | Key::Character('j')) if at + 1 < shown.len() => at += 1,
                // Only a row that was drawn under this filter can be meant.
                Some(Key::Enter) if at < shown.len() && filter.text.to_lowercase() == wanted => {
                    return Ok(Some(shown[at].0));
                }
                _ => {}
            }
        }
        chosen = shown.get(at).map(|(pid, _)| *pid);
        if ready == 0 {
            users = look();
        }
    }
}

fn draw(terminal: &Terminal, shown: &[&(u32, String)], at: usize, filter: &Filter) {
    let (columns, rows) = terminal.size();
    let mut lines = vec![Line::Plain(HEADING.into())];
    let first = at.saturating_sub(rows.saturating_sub(3));
    lines.extend(
        shown
            .iter()
            .enumerate()
            .skip(first)
            .map(|(index, (_, row))| {
                let (figures, command) = row
                    .split_at_checked(HEADING.len() - "Command".len())
                    .unwrap_or(("", row));
                let row = figures.to_owned()
                    + &cut_middle(command, columns.saturating_sub(figures.len()).max(16));
                if index == at {
                    Line::Heading(row)
                } else {
                    Line::Plain(row)
                }
            }),
    );
    if shown.is_empty() && filter.text.is_empty() {
        lines.push(Line::Plain(format!("Waiting: {NONE}.")));
    }
    let keys = format!(
        "Up, Down choose   Enter attach   q quit   {}",
        filter.hint()
    );
    terminal.draw(&lines, &[Line::Heading(keys)]);
}

fn row(user: &User) -> String {
    let account = nix::unistd::User::from_uid(Uid::from_raw(user.uid))
        .ok()
        .flatten();
    format!(
        "{:>7}  {:<10}  {:>10}  {:>11}  {}",
        user.pid,
        shortened(
            &account.map_or(user.uid.to_string(), |account| account.name),
            10
        ),
        user.gpu_memory.map_or("-".into(), bytes),
        bytes(user.host_memory),
        printable(&user.command.join(" ")),
    )
}
