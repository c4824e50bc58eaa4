//! The code objects in a file that the user names.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use regex_lite::Regex;
use wavetap_isa::{Container, ContainerError, Embedded, Target};

use crate::summary::text::printable;

const MAX_FILE_BYTES: u64 = 8 << 30;

#[derive(clap::Args)]
pub struct Input {
    /// A HIP program or library, an offload bundle, or a code object
    pub file: PathBuf,
    /// Only the code for this GPU, such as gfx942 or gfx90a:xnack-
    #[arg(long, value_name = "ID", value_parser = target_id)]
    target: Option<String>,
    /// Only the kernels that have this name, or whose name or symbol matches this regular expression
    #[arg(short, long, value_name = "PATTERN")]
    pub kernel: Option<String>,
}

/// Chooses kernels for `--kernel`.
pub struct Pattern<'a> {
    text: Option<&'a str>,
    /// A demangled name need not be a valid expression.
    regex: Option<Regex>,
}

impl Input {
    /// Visits each code object for the chosen GPUs, and gives the ids of those for unknown ones.
    pub fn each(&self, mut visit: impl FnMut(&Embedded) -> Result<()>) -> Result<BTreeSet<String>> {
        let name = printable(&self.file.to_string_lossy()).to_string();
        let reading = || format!("cannot read {name}");
        let bytes = read(&self.file).with_context(reading)?;
        let (mut others, mut unknown, mut visited) = (BTreeSet::new(), BTreeSet::new(), false);
        for object in Container::parse(&bytes)
            .with_context(reading)?
            .code_objects()
        {
            let object = object.with_context(reading)?;
            let id = printable(&object.id).to_string();
            let chosen = self.target.as_ref().is_none_or(|id| object.matches(id));
            if !chosen {
                others.insert(id);
            } else if object.target().is_none() {
                unknown.insert(id);
            } else {
                visit(&object).with_context(|| format!("in the code for {id} in {name}"))?;
                visited = true;
            }
        }
        if !visited {
            let wanted = self
                .target
                .clone()
                .unwrap_or(Target::ALL.map(Target::name).join(", "));
            let present = Vec::from_iter(others.into_iter().chain(unknown)).join(", ");
            bail!(
                "{name} has no code for {wanted}; it has code for: {present}\n\
                 help: choose another --target, or compile with --offload-arch"
            );
        }
        Ok(unknown)
    }

    pub fn pattern(&self) -> Pattern<'_> {
        let text = self.kernel.as_deref();
        Pattern {
            text,
            regex: text.and_then(|text| Regex::new(text).ok()),
        }
    }
}

impl Pattern<'_> {
    pub fn matches(&self, symbol: &str, name: &str) -> bool {
        let matches = |text: &str| {
            self.regex
                .as_ref()
                .is_some_and(|regex| regex.is_match(text))
        };
        self.text
            .is_none_or(|text| text == name || matches(name) || matches(symbol))
    }

    /// Fails if a pattern was given and chose nothing.
    pub fn check(&self, matched: usize) -> Result<()> {
        match self.text {
            Some(text) if matched == 0 => bail!(
                "no kernel matches '{}'{}\nhelp: `wavetap inspect FILE` lists the kernels",
                printable(text),
                if self.regex.is_none() {
                    ", which is not a valid regular expression"
                } else {
                    ""
                }
            ),
            _ => Ok(()),
        }
    }
}

pub fn demangled(symbol: &str) -> String {
    let symbol = symbol.to_owned();
    wavetap_trace::Kernel {
        symbol,
        ..Default::default()
    }
    .name()
}

/// Looks at the start first, so that a large file of another kind is refused at once.
pub fn read(path: &Path) -> Result<Vec<u8>> {
    let (file, mut bytes) = (File::open(path)?, Vec::new());
    (&file).take(64).read_to_end(&mut bytes)?;
    ensure!(Container::recognizes(&bytes), ContainerError::UnknownFormat);
    let fits = |size: u64| {
        ensure!(
            size <= MAX_FILE_BYTES,
            "it is larger than {} GiB",
            MAX_FILE_BYTES >> 30
        );
        Ok(())
    };
    fits(file.metadata()?.len())?;
    file.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
    fits(bytes.len() as u64).map(|()| bytes)
}

fn target_id(text: &str) -> Result<String> {
    let id = text.trim().to_lowercase();
    let mut parts = id.split(':');
    parts.next().unwrap_or_default().parse::<Target>()?;
    let known = |feature| ["xnack+", "xnack-", "sramecc+", "sramecc-"].contains(&feature);
    ensure!(
        parts.all(known),
        "a feature is xnack or sramecc, followed by + or -"
    );
    Ok(id)
}
