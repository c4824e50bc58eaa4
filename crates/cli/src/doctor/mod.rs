//! `wavetap doctor`: whether this machine can record, attach and export, and what to do if not.

mod hsa;
mod probes;
pub mod subject;
mod trial;

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};
use serde_json::json;
use wavetap_capture::printable;
use wavetap_embed::Library;
use wavetap_recorder::{Targets, descendants_with_runtime};

use self::trial::Trial;

const NODES: &str = "/sys/class/kfd/kfd/topology/nodes";
const SYSTEM_LIBRARIES: [&str; 4] = [
    "/opt/rocm/lib",
    "/usr/lib/x86_64-linux-gnu",
    "/usr/lib64",
    "/usr/lib",
];
const CAP_SYS_PTRACE: u32 = 19;

#[derive(clap::Args, Default)]
pub struct Args {
    /// Say whether this process can be attached to, without touching it
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i64::from(i32::MAX)))]
    pub pid: Option<u32>,

    /// Record a built-in kernel on every GPU, launched and attached, and check the outcome
    #[arg(long, conflicts_with = "pid")]
    pub self_test: bool,

    /// How to print the findings
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    pub format: Format,
}

#[derive(clap::ValueEnum, Clone, Copy, Default)]
pub enum Format {
    #[default]
    Text,
    Json,
}

/// What was found, and then the remedy after `\nhelp: `.
enum Finding {
    Ok(String),
    /// Some commands or formats will not work.
    Warning(String),
    /// No program can be recorded on a GPU.
    Failed(String),
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let (yama, status) = (
        read("/proc/sys/kernel/yama/ptrace_scope"),
        read("/proc/self/status"),
    );
    let mut findings = match args.pid {
        Some(pid) => process(pid),
        None => machine(),
    };
    findings.extend([
        ("attach", attach(&yama, &status)),
        ("output", writable(".".as_ref(), "name another with -d")),
        ("temporary", writable(&std::env::temp_dir(), "set TMPDIR")),
        ("otf2", otf2()),
    ]);
    findings.extend(container(&status).map(|finding| ("container", finding)));
    findings.push(("system", system()));
    if args.pid.is_none() {
        let is_fit = !findings.iter().any(|it| matches!(it.1, Finding::Failed(_)));
        findings.extend(trials(find_runtime().filter(|_| is_fit), args.self_test));
    }
    let failed = findings.iter().any(|it| matches!(it.1, Finding::Failed(_)));
    let (mut text, mut checks) = (String::new(), Vec::new());
    for (name, finding) in &findings {
        let (status, message) = match finding {
            Finding::Ok(message) => ("ok", message),
            Finding::Warning(message) => ("warning", message),
            Finding::Failed(message) => ("failed", message),
        };
        let (detail, help) = message.split_once("\nhelp: ").unzip();
        let detail = detail.unwrap_or(message);
        checks.push(json!({"name": name, "status": status, "detail": detail, "help": help}));
        text += &format!("{status:9}{name:11}{}\n", printable(detail));
        text.extend(help.map(|help| format!("{:20}help: {}\n", "", printable(help))));
    }
    if let Format::Json = args.format {
        let version = env!("CARGO_PKG_VERSION");
        text = format!(
            "{:#}\n",
            json!({"version": version, "ok": !failed, "checks": checks})
        );
    }
    let _ = io::stdout().write_all(text.as_bytes());
    Ok(ExitCode::from(u8::from(failed)))
}

type Findings = Vec<(&'static str, Finding)>;

fn machine() -> Findings {
    vec![
        ("driver", driver()),
        ("gpus", gpus()),
        ("runtime", runtime()),
        ("agent", agent()),
    ]
}

/// It has its own devices and its own ROCm, perhaps in a container, so ours do not matter.
fn process(pid: u32) -> Findings {
    if let Err(error) = Targets::open(&[pid], true) {
        return vec![("process", Finding::Failed(error.to_string()))];
    }
    let user = descendants_with_runtime(pid).into_iter().next();
    let libraries = |pid| {
        let maps = fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
        let maps = String::from_utf8_lossy(&maps);
        let paths = maps
            .lines()
            .filter_map(|line| Some(&line[line.find('/')?..]));
        let rocm = paths
            .filter(|path| path.contains("/libhsa-runtime64") || path.contains("/libamdhip64"));
        Vec::from_iter(std::collections::BTreeSet::from_iter(rocm)).join(", ")
    };
    let found = match (libraries(pid), user) {
        (own, _) if !own.is_empty() => Finding::Ok(own),
        (_, Some(user)) => Finding::Ok(format!("its descendant {user} has {}", libraries(user))),
        (_, None) => Finding::Warning(
            "neither it nor a descendant has loaded ROCm\nhelp: check the pid; a recording would begin when one does".into(),
        ),
    };
    vec![
        ("process", Finding::Ok(format!("{pid} can be attached to"))),
        ("libraries", found),
    ]
}

/// `runtime` is `None` if nothing can run here.
fn trials(runtime: Option<PathBuf>, self_test: bool) -> Findings {
    let trial = runtime.map(|runtime| Trial::new(&runtime));
    let untested = |error: &anyhow::Error| {
        let cause = format!("{error:#}").replace("\nhelp: ", "; ");
        Finding::Warning(format!(
            "not checked: {cause}\nhelp: if your programs use another ROCm, name it in ROCM_PATH"
        ))
    };
    let mut findings = Findings::from_iter(trial.iter().map(|trial| match trial {
        Ok(trial) => (
            "tables",
            trial.tables().unwrap_or_else(|error| untested(&error)),
        ),
        Err(error) => ("tables", untested(error)),
    }));
    match trial {
        _ if !self_test => {}
        Some(Ok(trial)) => match trial.alone() {
            alone @ Finding::Ok(_) => findings.extend([
                ("kernel", alone),
                ("launched", trial.launched()),
                ("attached", trial.attached()),
("probes", trial.probed()),
            ]),
            failure => findings.push(("kernel", failure)),
        },
        Some(Err(error)) => findings.push(("self-test", Finding::Failed(format!("{error:#}\nhelp: set TMPDIR")))),
        None => findings.push(("self-test", Finding::Failed(
            "it cannot run without a GPU, the HSA runtime and the agent\nhelp: see the lines above".into(),
        ))),
    }
    findings
}

/// What a bug report needs besides.
fn system() -> Finding {
    let read = |path| fs::read_to_string(path).map(|text| text.trim().to_owned());
    let mut text = format!("wavetap {}", env!("CARGO_PKG_VERSION"));
    text.extend(read("/proc/sys/kernel/osrelease").map(|release| format!(", Linux {release}")));
    text.extend(read("/sys/module/amdgpu/version").map(|version| format!(", amdgpu {version}")));
    let release = read("/etc/os-release").unwrap_or_default();
    let name = release
        .lines()
        .find_map(|line| line.strip_prefix("PRETTY_NAME="));
    text.extend(name.map(|name| format!(", {}", name.trim_matches('"'))));
    Finding::Ok(text)
}

fn container(status: &str) -> Option<Finding> {
    let marks = [
        "/.dockerenv",
        "/run/.containerenv",
        "/.singularity.d",
        "/var/run/secrets/kubernetes.io",
    ];
    marks.iter().find(|mark| Path::new(mark).exists())?;
    Some(match may_trace_any(status) {
        true => Finding::Ok("it has CAP_SYS_PTRACE".into()),
        false => Finding::Warning(
            "it lacks CAP_SYS_PTRACE, so an attach from inside may be refused\nhelp: attach from the host, or give it --cap-add SYS_PTRACE; in Kubernetes use `kubectl debug --profile=general --target`".into(),
        ),
    })
}

fn may_trace_any(status: &str) -> bool {
    let capabilities = status.lines().find_map(|line| line.strip_prefix("CapEff:"));
    let capabilities = capabilities.and_then(|bits| u64::from_str_radix(bits.trim(), 16).ok());
    capabilities.is_some_and(|bits| bits >> CAP_SYS_PTRACE & 1 != 0)
}

fn open_device(path: &str) -> io::Result<()> {
    fs::File::options()
        .read(true)
        .write(true)
        .open(path)
        .map(drop)
}

fn driver() -> Finding {
    match open_device("/dev/kfd") {
        Ok(()) => Finding::Ok("/dev/kfd opens".into()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Finding::Failed(
            "/dev/kfd is missing\nhelp: load amdgpu; in a container, pass in /dev/kfd and /dev/dri; with no GPU, put `wavetap sim` in front".into(),
        ),
        Err(error) => Finding::Failed(format!(
            "/dev/kfd: {error}\nhelp: join the group that owns it, usually `render`, and log in again"
        )),
    }
}

/// A container often lists every GPU of its host, and can open only its own.
fn gpus() -> Finding {
    let (mut usable, mut closed) = (Vec::new(), Vec::new());
    let nodes = fs::read_dir(NODES).into_iter().flatten().flatten();
    let nodes = nodes.filter_map(|node| node.file_name().to_str()?.parse::<u32>().ok());
    for node in std::collections::BTreeSet::from_iter(nodes) {
        let text = fs::read_to_string(format!("{NODES}/{node}/properties")).unwrap_or_default();
        let property = |name: &str| {
            let mut pairs = text.lines().filter_map(|line| line.split_once(' '));
            let found = pairs.find(|&(key, _)| key == name);
            found
                .and_then(|(_, value)| value.parse::<u64>().ok())
                .unwrap_or(0)
        };
        if property("simd_count") == 0 {
            continue;
        }
        let version = property("gfx_target_version");
        let (major, minor, step) = (version / 10_000, version / 100 % 100, version % 100);
        let simulated = if property("simulated") == 0 {
            ""
        } else {
            " (simulated)"
        };
        let device = format!("/dev/dri/renderD{}", property("drm_render_minor"));
        match open_device(&device) {
            Ok(()) => usable.push(format!(
                "node {node} is gfx{major}{minor:x}{step:x}{simulated}"
            )),
            Err(error) => closed.push(format!("{device}: {error}")),
        }
    }
    match (usable.is_empty(), closed.first()) {
        (false, None) => Finding::Ok(usable.join(", ")),
        (false, Some(_)) => Finding::Ok(format!(
            "{}; {} more cannot be opened",
            usable.join(", "),
            closed.len()
        )),
        (true, Some(cause)) => Finding::Failed(format!(
            "no GPU can be opened ({cause})\nhelp: join the group that owns it, usually `render`; in a container, pass in /dev/dri"
        )),
        (true, None) => Finding::Failed(
            "the driver lists no GPU\nhelp: look for amdgpu's messages in `dmesg`".into(),
        ),
    }
}

fn find_runtime() -> Option<PathBuf> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    let named = variable("LD_LIBRARY_PATH").unwrap_or_default();
    let mut folders = std::env::split_paths(&named)
        .chain(variable("ROCM_PATH").map(|root| Path::new(&root).join("lib")))
        .chain(SYSTEM_LIBRARIES.map(PathBuf::from));
    folders.find_map(|folder| folder.join("libhsa-runtime64.so.1").canonicalize().ok())
}

/// Only a warning, since a program may bring its own, as PyTorch's wheels do.
fn runtime() -> Finding {
    match find_runtime() {
        Some(path) => Finding::Ok(path.display().to_string()),
        None => Finding::Warning(
            "there is no libhsa-runtime64.so.1 in the usual places\nhelp: set ROCM_PATH, unless the program brings its own ROCm".into(),
        ),
    }
}

fn agent() -> Finding {
    match Library::Agent.unpack() {
        Ok(path) => Finding::Ok(path.display().to_string()),
        Err(error) => Finding::Failed(error.to_string()),
    }
}

/// `status` is this process's, from procfs.
fn attach(yama: &str, status: &str) -> Finding {
    match (yama.trim().parse().unwrap_or(0), may_trace_any(status)) {
        (3.., _) => Finding::Warning(
            "Yama's ptrace_scope is 3, which forbids attaching until a reboot\nhelp: launch programs with `wavetap record`".into(),
        ),
        (_, true) => Finding::Ok("to any user's process".into()),
        (0, false) => Finding::Ok("to this user's processes".into()),
        (scope, false) => Finding::Warning(format!(
            "Yama's ptrace_scope is {scope}, which forbids attaching\nhelp: attach with sudo, or run `sudo sysctl kernel.yama.ptrace_scope=0`"
        )),
    }
}

fn writable(folder: &Path, remedy: &str) -> Finding {
    let folder = std::path::absolute(folder).unwrap_or(folder.into());
    match access(&folder, AccessFlags::W_OK | AccessFlags::X_OK).map_err(Errno::desc) {
        Ok(()) => Finding::Ok(format!("{} can be written", folder.display())),
        Err(cause) => Finding::Warning(format!("{}: {cause}\nhelp: {remedy}", folder.display())),
    }
}

fn otf2() -> Finding {
    match wavetap_capture::Format::Otf2.check() {
        Ok(()) => Finding::Ok("its library loads".into()),
        Err(error) => Finding::Warning(error.to_string()),
    }
}

#[test]
fn attaching_depends_on_yama_and_on_the_capability() {
    let allows = |yama, bits: u64| {
        matches!(
            attach(yama, &format!("CapEff:\t{bits:016x}\n")),
            Finding::Ok(_)
        )
    };
    let scopes = ["", "0\n", "1\n", "2\n", "3\n"];
    assert_eq!(
        scopes.map(|yama| allows(yama, 0x7ffff)),
        [true, true, false, false, false]
    );
    assert_eq!(
        scopes.map(|yama| allows(yama, 0x80000)),
        [true, true, true, true, false]
    );
}
