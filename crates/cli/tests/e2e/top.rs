//! `wavetap top`, in tmux and off a terminal.

use std::process::Command;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use tempfile::TempDir;
use wavetap_devkit::{Child, run, system_program};

use crate::flight::snapshot;
use crate::job::*;

/// A server of its own with one window, which ends with this value.
struct Tmux(TempDir);

impl Tmux {
    /// When `top` has ended, the window shows its status, and whether the terminal is as it was.
    fn top(arguments: &str) -> Self {
        let tmux = Self(tempfile::tempdir().unwrap());
        let script = format!(
            "a=$(stty -g); \"$0\" top --interval 100ms {arguments}; s=$?; \
             [ \"$a\" = \"$(stty -g)\" ] && echo \"restored, status $s\"; read line"
        );
        let (folder, wavetap) = (
            tmux.0.path().to_str().unwrap(),
            env!("CARGO_BIN_EXE_wavetap"),
        );
        tmux.run(&[
            "new-session",
            "-d",
            "-x",
            "100",
            "-y",
            "30",
            "-c",
            folder,
            "sh",
            "-c",
            &script,
            wavetap,
        ]);
        tmux
    }

    fn command(&self) -> Command {
        let mut tmux = Command::new(system_program("tmux", "tmux"));
        tmux.args(["-u", "-f", "/dev/null", "-S"])
            .arg(self.0.path().join("socket"))
            .env_remove("TMUX");
        tmux
    }

    fn run(&self, arguments: &[&str]) -> String {
        run(self.command().args(arguments)).assert_success().stdout
    }

    fn press(&self, keys: &str) {
        self.run(&["send-keys", keys]);
    }

    /// Gives the screen's lines with single blanks between their words.
    #[track_caller]
    fn until(&self, mut holds: impl FnMut(&[String]) -> bool) -> Vec<String> {
        let deadline = Instant::now() + Duration::from_secs(60);
        loop {
            let screen = self.run(&["capture-pane", "-p"]);
            let lines = screen
                .lines()
                .map(|line| Vec::from_iter(line.split_whitespace()).join(" "));
            let lines = Vec::from_iter(lines);
            if holds(&lines) {
                return lines;
            }
            assert!(Instant::now() < deadline, "the screen stayed at:\n{screen}");
            std::thread::sleep(Duration::from_millis(30));
        }
    }

    #[track_caller]
    fn shows(&self, text: &str) -> Vec<String> {
        self.until(|lines| lines.iter().any(|line| line.contains(text)))
    }
}

impl Drop for Tmux {
    fn drop(&mut self) {
        let _ = self.command().arg("kill-server").output();
    }
}

/// The first word and the last column of each of the kernels' rows.
fn kernels(lines: &[String]) -> Vec<String> {
    let rows = lines
        .iter()
        .skip_while(|line| !line.starts_with("Kernel"))
        .skip(1);
    let row = |line: &String| {
        let (name, calls) = (
            line.split(['(', '<', ' ']).next()?,
            line.rsplit(' ').next()?,
        );
        Some(format!("{name} {calls}")).filter(|_| !line.is_empty())
    };
    rows.map_while(row).collect()
}

#[test]
fn a_process_is_picked_watched_sorted_filtered_saved_and_left() {
    if !can_attach() {
        return;
    }
    let token = format!("picked-by-{}-only", std::process::id());
    let mut program = Program::start(sim(workload()).args([&token, "\x1b[2J"]));
    let (tmux, pid) = (Tmux::top("--keep-last 1h"), program.pid);
    tmux.shows("Enter attach");
    tmux.press(&format!("/{token}"));
    tmux.press("Enter");
    // Other tests' programs are listed too, and must not be chosen.
    let list = tmux.shows(&format!("/ filter: {token}"));
    assert!(
        list[1].starts_with(&format!("{pid} ")) && list[2].is_empty(),
        "{list:#?}"
    );
    assert!(list[1].ends_with(r"\u{1b}[2J"), "{list:#?}");
    tmux.press("Enter");
    tmux.shows("No kernel or copy has finished yet.");

    program.run("launch 1200");
    program.run("spin");
    tmux.shows("for kernel spin(");
    tmux.until(|lines| kernels(lines) == ["count 1,200"]);
    program.run("release");
    program.run("copy 1000000 1");
    tmux.shows("host to device 0 B/s, device to host 0 B/s");
    let screen = tmux.shows("% busy");
    assert!(
        screen[0].starts_with(&format!("wavetap top pid {pid} ")),
        "{screen:#?}"
    );
    for (order, expected) in [
        ("calls", ["count 1,200", "spin 1"]),
        ("mean", ["spin 1", "count 1,200"]),
    ] {
        tmux.press("s");
        tmux.until(|lines| lines[29].contains(order) && kernels(lines) == expected);
    }
    tmux.press("/SPIN");
    tmux.until(|lines| kernels(lines) == ["spin 1"] && !lines.concat().contains("hipLaunchKernel"));
    tmux.press("Escape");
    tmux.shows("hipLaunchKernel");
    tmux.run(&["resize-window", "-x", "10", "-y", "3"]);
    tmux.until(|lines| lines.len() == 3 && lines[2].starts_with("q quit"));
    tmux.run(&["resize-window", "-x", "100", "-y", "30"]);

    tmux.press("w");
    let screen = tmux.shows("-snapshot-1.wavetap");
    let name = screen
        .iter()
        .find_map(|line| line.strip_prefix("wrote "))
        .unwrap();
    let saved = snapshot(&tmux.0.path().join(name));
    assert_eq!((saved.dispatches.len(), saved.copies.len()), (1201, 2));
    tmux.until(|lines| {
        program.run("launch 1");
        lines[1].contains(|bar| ('▁'..='█').contains(&bar))
    });
    tmux.press("q");
    let last = tmux.shows("restored, status 0");
    let written = last
        .iter()
        .filter_map(|line| line.strip_prefix("wavetap: wrote "));
    assert_eq!(Vec::from_iter(written), [name], "{last:#?}");

    let again = Attachment::to(pid, &[]);
    program.run("launch 3");
    assert_eq!(again.detach().dispatches.len(), 3);
    program.pass();
}

#[test]
fn ctrl_z_gives_the_terminal_back_and_the_program_goes_on() {
    if !can_attach() {
        return;
    }
    let mut program = Program::start(sim(workload()));
    let tmux = Tmux::top(&program.pid.to_string());
    tmux.shows("No kernel or copy has finished yet.");
    let ask = |what| tmux.run(&["display-message", "-p", what]).trim().to_owned();
    let shell = ask("#{pane_pid}");
    let children = std::fs::read_to_string(format!("/proc/{shell}/task/{shell}/children"));
    let top = children.unwrap().trim().parse().unwrap();

    tmux.press("C-z");
    until("top has stopped", || state(top) == 'T');
    until("the shell's screen is back", || {
        ask("#{alternate_on} #{cursor_flag}") == "0 1"
    });
    program.run("launch 40");
    signal(top, Signal::SIGCONT);
    tmux.until(|lines| kernels(lines) == ["count 40"]);
    assert_eq!(ask("#{alternate_on} #{cursor_flag}"), "1 0");
    tmux.press("q");
    tmux.shows("restored, status 0");
    program.pass();
}

#[test]
fn a_refusal_is_readable_on_a_restored_terminal() {
    let screen = Tmux::top("2147483647").shows("restored, status 1");
    assert!(screen[0].contains("2147483647"), "{screen:#?}");
}

#[test]
fn off_a_terminal_it_lists_processes_and_prints_lines_that_add_up() {
    let mut program = Program::start(sim(workload()));
    let pid = program.pid.to_string();
    let list = run(wavetap().arg("top")).assert_success();
    assert!(
        list.stdout
            .lines()
            .any(|line| line.split_whitespace().next() == Some(&pid))
    );
    assert_eq!(
        run(wavetap().args(["top", "-n", "1"])).status.code(),
        Some(2)
    );
    if !can_attach() {
        return;
    }
    let top = || {
        let mut command = wavetap();
        command.args(["top", &pid, "--interval", "50ms"]);
        command
    };
    let twice = run(top().args(["-n", "2"])).assert_success();
    assert_eq!(twice.stdout.matches("s Memory ").count(), 2);

    let folder = tempfile::tempdir().unwrap();
    let mut top = Child::spawn(top().args(["--filter", "COUNT", "-d"]).arg(folder.path()));
    top.wait_for_line("Memory");
    program.run("launch 900");
    signal(top.pid(), Signal::SIGUSR1);
    top.wait_for_line("-snapshot-1.wavetap");
    program.pass();
    let finished = top.wait().assert_success();
    let calls = finished
        .stdout
        .lines()
        .filter_map(|line| line.split_once("s Kernel  "));
    let calls = calls.map(|(_, rest)| rest.split(' ').next().unwrap().parse::<u64>().unwrap());
    assert_eq!(calls.sum::<u64>(), 900);
    assert!(!finished.stdout.contains(['\x1b']) && !finished.stdout.contains("s Call "));
}
