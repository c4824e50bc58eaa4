//! `wavetap instrument`: the rewriting that `--probe` does, on a file.

use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Serialize;
use wavetap_capture::grammar::read_probe;
use wavetap_instrument::{Footprint, LaunchPlan, Probe, Refusal, Rewriter, Storage};
use wavetap_isa::Embedded;

use crate::inspect::input::{Input, Pattern, demangled};
use crate::summary::table::Table;
use crate::summary::text::{count, printable, shortened};

const NAME_WIDTH: usize = 64;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("result").required(true).args(["output", "dry_run"]))]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// blocks, memory, waves, waves:trace=FIRST-LAST[,steps=N], or the code object of your own probe
    #[arg(long, value_name = "NAME")]
    probe: String,
    /// Write the result here: a code object, or offload bundles if there are several
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    /// Only say what would be instrumented
    #[arg(long)]
    dry_run: bool,
    /// Print JSON, with whole names
    #[arg(long)]
    json: bool,
}

#[derive(Default, Serialize)]
struct Outcome {
    probe: String,
    kernels: usize,
    instrumented: usize,
    refused: Vec<Named<Refusal>>,
    twins: Vec<Named<Summary>>,
    unknown_targets: Vec<String>,
}

#[derive(Serialize)]
struct Named<T> {
    name: String,
    symbol: String,
    target: String,
    #[serde(flatten)]
    facts: T,
}

#[derive(Serialize)]
struct Summary {
    sites: usize,
    skipped_sites: usize,
    unresolved_transfers: usize,
    before: Footprint,
    after: Footprint,
    storage: Storage,
    launch: LaunchPlan,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (probe, pattern) = (read_probe(&args.probe)?, args.input.pattern());
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    if let Some(output) = args.output.as_deref().and_then(identity) {
        let own = matches!(probe, Probe::Custom(_)).then(|| Path::new(&args.probe));
        let mut inputs = own.into_iter().chain([&*args.input.file]);
        ensure!(
            !inputs.any(|input| identity(input) == Some(output)),
            "the result would replace an input\nhelp: give -o another name"
        );
    }

    if let Some(output) = args
        .output
        .as_deref()
        .filter(|path| holds_something_else(path))
    {
        bail!("will not replace {output:?}, which is not GPU code\nhelp: give -o another name");
    }

    let (mut outcome, mut objects) = (
        Outcome {
            probe: probe.to_string(),
            ..Outcome::default()
        },
        Vec::new(),
    );
    let unknown = args.input.each(|embedded| {
        let bytes = outcome.add(embedded, &probe, &pattern)?;
        if args.output.is_some() {
            objects.push(Embedded {
                id: embedded.id.clone(),
                bytes: bytes.into(),
            });
        }
        Ok(())
    })?;
    pattern.check(outcome.kernels)?;
    outcome.unknown_targets = Vec::from_iter(unknown);
    if let Some(output) = args.output.as_ref().filter(|_| outcome.instrumented != 0) {
        let bytes = match &objects[..] {
            [only] => only.bytes.clone(),
            _ => wavetap_isa::bundle(&objects).into(),
        };
        write(output, &bytes).map_err(|error| {
            anyhow!(
                "cannot write {output:?}: {}\nhelp: name a file in a folder that you can write in",
                error.kind()
            )
        })?;
    }

    let text = if args.json {
        serde_json::to_string(&outcome)? + "\n"
    } else {
        outcome.text()
    };
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            return Err(error).context("cannot print");
        }
        _ => {}
    }
    if args.output.is_some() && outcome.instrumented == 0 {
        bail!("no kernel was instrumented, so nothing was written");
    }
    Ok(ExitCode::SUCCESS)
}

/// Whether it is a file with anything but a code object or a bundle in it.
fn holds_something_else(path: &Path) -> bool {
    const AMDGPU: [u8; 2] = [224, 0];
    let mut start = Vec::new();
    if path.is_file()
        && let Ok(file) = std::fs::File::open(path)
    {
        let _ = file.take(20).read_to_end(&mut start);
    }
    !(start.is_empty()
        || start.starts_with(b"__CLANG_OFFLOAD")
        || start.starts_with(b"\x7fELF") && start.ends_with(&AMDGPU))
}

/// A file appears whole or not at all. A pipe or a device is written to as it is.
fn write(path: &Path, bytes: &[u8]) -> io::Result<()> {
    if path.metadata().is_ok_and(|file| !file.is_file()) {
        return std::fs::write(path, bytes);
    }
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let mut builder = tempfile::Builder::new();
    let mut file = builder
        .permissions(PermissionsExt::from_mode(0o666))
        .tempfile_in(path.parent().unwrap_or(&path))?;
    file.write_all(bytes)?;
    file.persist(path)
        .map(drop)
        .map_err(|failure| failure.error)
}

impl Outcome {
    /// Gives the rewritten code object.
    fn add(&mut self, embedded: &Embedded, probe: &Probe, pattern: &Pattern) -> Result<Vec<u8>> {
        fn named<T>(symbol: String, embedded: &Embedded, facts: T) -> Named<T> {
            Named {
                name: demangled(&symbol),
                symbol,
                target: embedded.id.clone(),
                facts,
            }
        }
        let is_chosen = |symbol: &str| pattern.matches(symbol, &demangled(symbol));
        let appended = Rewriter::new(&embedded.bytes)?.appended(probe, is_chosen)?;
        let manifest = appended.manifest;
        self.kernels += manifest.twins.len() + manifest.refused.len();
        self.instrumented += manifest.twins.len();
        self.refused.extend(
            manifest
                .refused
                .into_iter()
                .map(|one| named(one.kernel, embedded, one.refusal)),
        );
        for twin in manifest.twins {
            let summary = Summary {
                sites: twin.sites.len(),
                skipped_sites: twin.skipped_sites.len(),
                unresolved_transfers: twin.unresolved_transfers.len(),
                before: twin.before,
                after: twin.after,
                storage: twin.storage,
                launch: twin.launch,
            };
            self.twins.push(named(twin.kernel, embedded, summary));
        }
        Ok(appended.bytes)
    }

    fn text(&self) -> String {
        let mut table = Table::new([
            "Kernel",
            "Target",
            "Sites",
            "Skipped",
            "Indirect",
            "SGPRs",
            "VGPRs",
            "Waves/SIMD",
        ]);
        for Named {
            name,
            target,
            facts,
            ..
        } in &self.twins
        {
            let change = |part: fn(Footprint) -> u32| match [facts.before, facts.after].map(part) {
                [before, after] if before == after => before.to_string(),
                [before, after] => format!("{before} to {after}"),
            };
            table.add([
                shortened(name, NAME_WIDTH),
                printable(target).to_string(),
                count(facts.sites as u64),
                count(facts.skipped_sites as u64),
                count(facts.unresolved_transfers as u64),
                change(|footprint| footprint.sgprs),
                change(|footprint| footprint.vgprs),
                change(|footprint| footprint.waves_per_simd),
            ]);
        }
        let mut text = if self.twins.is_empty() {
            String::new()
        } else {
            table.render() + "\n"
        };
        for Named {
            name,
            target,
            facts,
            ..
        } in &self.refused
        {
            let (name, target) = (shortened(name, NAME_WIDTH), printable(target));
            text += &format!(
                "Refused {name} for {target} ({}): {}\n",
                facts.reason.code(),
                printable(&facts.text)
            );
        }
        if !self.unknown_targets.is_empty() {
            text += &format!(
                "Left out the code for GPUs that wavetap does not know: {}\n",
                self.unknown_targets.join(", ")
            );
        }
        let [instrumented, kernels] =
            [self.instrumented, self.kernels].map(|number| count(number as u64));
        text + &format!(
            "Kernels instrumented with {}: {instrumented} of {kernels}\n",
            printable(&self.probe)
        )
    }
}
