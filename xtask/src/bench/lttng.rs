//! An LTTng session daemon of the benchmarks' own, and its traces.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use wavetap_devkit::{Child, run, system_packages};

const SIGTERM: i32 = 15;

pub struct Lttng {
    home: TempDir,
    daemon: Option<Child>,
}

impl Lttng {
    pub fn start() -> Result<Self> {
        system_packages(&["lttng-tools", "liblttng-ust-dev", "babeltrace2"]);
        let home = tempfile::tempdir()?;
        let pid_file = home.path().join("pid");
        let mut lttng = Self { home, daemon: None };
        let mut daemon = lttng.at_home(Command::new("lttng-sessiond"));
        daemon.args(["--no-kernel", "--pidfile"]).arg(&pid_file);
        lttng.daemon = Some(Child::spawn(daemon));
        // It writes the file once it holds the lock that keeps out a second daemon.
        let deadline = Instant::now() + Duration::from_secs(5);
        while !pid_file.exists() || lttng.control("list").is_err() {
            ensure!(
                Instant::now() < deadline,
                "its daemon did not start; root can have only one, so run as another user"
            );
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(lttng)
    }

    /// Makes a command use this daemon, and wait for room rather than drop events.
    pub fn at_home(&self, mut command: Command) -> Command {
        command.env("LTTNG_HOME", self.home.path());
        command.env("LTTNG_UST_ALLOW_BLOCKING", "1");
        command
    }

    pub fn begin(&self, folder: &Path) -> Result<()> {
        self.control(&format!("create bench --output={}", folder.display()))?;
        self.control("enable-channel -u --subbuf-size=1M --blocking-timeout=inf calls")?;
        self.control("enable-event -u -c calls bench:*")?;
        self.control("start")
    }

    pub fn end(&self) -> Result<()> {
        self.control("destroy bench")
    }

    fn control(&self, words: &str) -> Result<()> {
        let mut command = self.at_home(Command::new("lttng"));
        let finished = run(command.arg("--no-sessiond").args(words.split(' ')));
        ensure!(
            finished.status.success(),
            "lttng {words}: {}",
            finished.stderr
        );
        Ok(())
    }
}

impl Drop for Lttng {
    fn drop(&mut self) {
        if let Some(mut daemon) = self.daemon.take() {
            daemon.signal(SIGTERM);
            daemon.wait();
        }
    }
}

pub fn count_events(folder: &Path) -> Result<u64> {
    let mut count = Command::new("babeltrace2");
    count
        .arg(folder)
        .args(["-c", "sink.utils.counter", "-p", "step=+0"]);
    let counts = run(count).assert_success().stdout;
    let line = counts.lines().find(|line| line.contains(" Event message"));
    let number = line.and_then(|line| line.split_whitespace().next());
    Ok(number.context("babeltrace2 counted no events")?.parse()?)
}
