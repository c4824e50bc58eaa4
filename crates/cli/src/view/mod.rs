//! `wavetap view`: hands a whole trace to Perfetto's UI, from a server on the loopback address.

mod server;

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, anyhow};
use wavetap_capture::{outputs, printable};
use wavetap_formats::{ExportOptions, Source, pftrace};

use self::server::Offer;
use crate::say;

/// The one port on the browser's machine that the UI's content security policy lets it fetch from.
const UI_PORT: u16 = 9001;

#[derive(clap::Args)]
pub struct Args {
    /// A trace of wavetap, rocprofv3 or rocprof, or a folder of ranks
    trace: PathBuf,

    /// The port to listen on, or 0 for any. The browser must reach it as its own 9001 [default: 9001; over ssh, any if that is taken]
    #[arg(long)]
    port: Option<u16>,

    /// Where Perfetto's UI is. Only pages of that site may read the trace
    #[arg(long, value_name = "URL", default_value = "https://ui.perfetto.dev", value_parser = parse_ui)]
    ui: String,

    /// Print the link, and do not open it
    #[arg(long)]
    no_browser: bool,

    /// Have a track for each hardware queue, and not for each stream
    #[arg(long)]
    group_by_queue: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    let is_remote = is_set("SSH_CONNECTION");
    let listener = listen(args.port, is_remote)?;
    let port = listener.local_addr()?.port();
    let offer = Offer {
        file: timeline(&args)?,
        path: format!("/{}/{}.pftrace", secret()?, plain_name(&args.trace)),
        origin: origin(&args.ui).into(),
    };

    let link = format!(
        "{}/#!/?url=http://127.0.0.1:{UI_PORT}{}",
        args.ui, offer.path
    );
    let megabytes = (offer.file.metadata()?.len() as f64 / 1e5).ceil() / 10.0;
    say(&format!(
        "Serving {megabytes:.1} MB on 127.0.0.1:{port} until Ctrl-C.\n"
    ));
    if megabytes > 1000.0 {
        say(
            "A browser may lack the memory for so much. Perfetto's trace_processor takes `wavetap export -f pftrace` whole.\n",
        );
    }
    say(&format!(
        "If the browser is on another machine, first run there:\n  ssh -N -L {UI_PORT}:127.0.0.1:{port} {}\n",
        printable(&ssh_destination())
    ));
    if port != UI_PORT && !is_remote {
        say(&format!(
            "The UI fetches only from port {UI_PORT}, so a browser here needs that forwarding too.\n"
        ));
    }
    say("Open this link, and allow the page to reach the local network if the browser asks:\n");
    let _ = writeln!(io::stdout(), "{link}");

    let has_screen = is_set("DISPLAY") || is_set("WAYLAND_DISPLAY");
    if has_screen && !is_remote && !args.no_browser && port == UI_PORT {
        let mut opener = Command::new("xdg-open");
        opener
            .arg(link)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        // Without it there is still the link.
        std::thread::spawn(move || opener.status());
    }
    server::serve(&listener, &offer)
}

fn listen(port: Option<u16>, is_remote: bool) -> anyhow::Result<TcpListener> {
    let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    let wanted = port.unwrap_or(UI_PORT);
    match bind(wanted) {
        // Another user of the machine may have it, and ssh forwards to any port.
        Err(error) if error.kind() == ErrorKind::AddrInUse && port.is_none() && is_remote => bind(0),
        bound => bound,
    }
    .map_err(|error| {
        anyhow!(
            "cannot listen on 127.0.0.1:{wanted}: {error}\n\
             help: end the `wavetap view` or trace_processor that has the port; over ssh, any port will do: give --port 0"
        )
    })
}

/// In a file without a name, so that nothing is left however the server ends.
fn timeline(args: &Args) -> anyhow::Result<File> {
    let source = Source::open(&args.trace)?;
    let warnings = source.warnings().iter().map(ToString::to_string);
    for note in outputs::caveats(source.summary())
        .into_iter()
        .chain(warnings)
    {
        let lines = Vec::from_iter(note.lines().map(printable));
        say(&format!("wavetap: note: {}\n", lines.join("\n")));
    }
    let mut options = ExportOptions::default();
    options.group_by_queue = args.group_by_queue;
    let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
    let folder = tempfile::Builder::new().permissions(private).tempdir().map_err(|error| {
        anyhow!("cannot make a temporary folder: {error}\nhelp: set TMPDIR to a folder that you can write to")
    })?;
    Ok(File::open(pftrace::write(
        &source,
        folder.path(),
        "view",
        &options,
    )?)?)
}

/// Every user of the machine can reach its loopback address, so the path must not be guessed.
fn secret() -> anyhow::Result<String> {
    let mut bytes = [0; 16];
    File::open("/dev/urandom")
        .and_then(|mut random| random.read_exact(&mut bytes))
        .context("cannot read /dev/urandom")?;
    Ok(format!("{:032x}", u128::from_le_bytes(bytes)))
}

/// What the UI calls the trace. It needs no escape in a URL.
fn plain_name(trace: &Path) -> String {
    let name = trace
        .file_stem()
        .unwrap_or("trace".as_ref())
        .to_string_lossy();
    name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_")
}

fn ssh_destination() -> String {
    let host = nix::unistd::gethostname().unwrap_or_else(|_| "HOST".into());
    let user = std::env::var("USER").map(|user| user + "@");
    format!("{}{}", user.unwrap_or_default(), host.display())
}

/// Gives it without a final slash, and with its origin as a browser spells it.
fn parse_ui(url: &str) -> Result<String, &'static str> {
    let url = url.trim_end_matches('/');
    let site = origin(url).to_ascii_lowercase();
    let is_plain = |c: char| c.is_ascii_graphic() && !"#?@".contains(c);
    let usual_port = match site.split_once("://").filter(|_| url.chars().all(is_plain)) {
        Some(("https", _)) => ":443",
        Some(("http", _)) => ":80",
        _ => {
            return Err(
                "it is not the address of a site\nhelp: give one such as https://ui.perfetto.dev",
            );
        }
    };
    Ok(site.strip_suffix(usual_port).unwrap_or(&site).to_owned() + &url[site.len()..])
}

/// The scheme, host and port.
fn origin(url: &str) -> &str {
    &url[..url
        .match_indices('/')
        .nth(2)
        .map_or(url.len(), |(end, _)| end)]
}
