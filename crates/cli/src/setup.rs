//! `wavetap setup`: writes what tools build against, links named as AMD's commands, and the manual.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, anyhow, bail};
use clap::CommandFactory;
use clap_complete::Shell;
use wavetap_embed::Library;

use crate::summary::text::printable;
use crate::{compat, say};

#[derive(clap::Args)]
pub struct Args {
    /// The folder to write bin/, include/, lib/ and share/ in, which is created if it is missing
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

/// A library `libNAME.so.VERSION`, with its headers and its pkg-config file.
struct Package {
    name: &'static str,
    version: u32,
    description: &'static str,
    library: Library,
    headers: &'static [(&'static str, &'static str)],
}

macro_rules! header {
    ($crate_folder:literal, $path:literal) => {
        (
            $path,
            include_str!(concat!("../../", $crate_folder, "/include/", $path)),
        )
    };
}

const PACKAGES: &[Package] = &[
    Package {
        name: "rocprofiler-sdk-rocattach",
        version: 1,
        description: "wavetap's implementation of ROCAttach",
        library: Library::RocAttach,
        headers: &[header!(
            "rocattach",
            "rocprofiler-sdk-rocattach/rocattach.h"
        )],
    },
    Package {
        name: "wavetap",
        version: 1,
        description: "Attach to or launch a GPU program, and receive its records",
        library: Library::RocAttach,
        headers: &[
            header!("rocattach", "wavetap/wavetap.h"),
            header!("rocattach", "wavetap/tool.h"),
            ("wavetap/probe.h", wavetap_instrument::PROBE_HEADER),
        ],
    },
    Package {
        name: "rocprofiler-sdk-roctx",
        version: 1,
        description: "wavetap's implementation of ROCTx",
        library: Library::Roctx,
        headers: &[header!("roctx", "rocprofiler-sdk-roctx/roctx.h")],
    },
    Package {
        name: "roctx64",
        version: 4,
        description: "wavetap's implementation of ROCTx, under its older name",
        library: Library::Roctx,
        headers: &[header!("roctx", "roctracer/roctx.h")],
    },
];

/// Lists what an earlier run wrote, which are the only files that a later one may replace.
const MANIFEST: &str = "lib/wavetap-setup.txt";

enum Content {
    File(Vec<u8>),
    Link(PathBuf),
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let root = std::path::absolute(&args.folder).context("cannot find that folder")?;
    // A pkg-config file and a linker's rpath both give meanings to these.
    let prefix = root
        .to_str()
        .filter(|text| !text.contains(|c: char| c.is_whitespace() || "$#\\\"':,".contains(c)));
    let prefix = prefix.with_context(|| format!("a compiler's flags cannot hold the path {root:?}\nhelp: name a folder with no blank, quote or any of $ # \\ : , in its path"))?;
    let entries = entries(prefix)?;

    let earlier = fs::read_to_string(root.join(MANIFEST)).unwrap_or_default();
    for (name, _) in &entries {
        let path = root.join(name);
        if path.symlink_metadata().is_ok() && !earlier.lines().any(|line| line == name) {
            bail!(
                "{path:?} exists, and wavetap did not write it\nhelp: name a folder of its own, and not ROCm's"
            );
        }
    }
    let names: String = entries
        .iter()
        .map(|(name, _)| format!("{name}\n"))
        .collect();
    for (name, content) in [(MANIFEST.into(), Content::File(names.into()))]
        .iter()
        .chain(&entries)
    {
        let path = root.join(name);
        replace(&path, content).map_err(|error| {
            anyhow!("cannot write {path:?}: {error}\nhelp: name a folder that you can write in")
        })?;
    }
    let shown = printable(prefix);
    say(&format!(
        "Wrote bin/, include/, lib/ and share/ in {shown}. To use them:\n  export PATH={shown}/bin:$PATH\n  export PKG_CONFIG_PATH={shown}/lib/pkgconfig\n"
    ));
    Ok(ExitCode::SUCCESS)
}

fn entries(prefix: &str) -> anyhow::Result<Vec<(String, Content)>> {
    let wavetap = std::env::current_exe().context("cannot find wavetap's own path")?;
    let links = compat::COMMANDS.iter().map(|command| {
        (
            format!("bin/{}", command.name),
            Content::Link(wavetap.clone()),
        )
    });
    let mut entries: Vec<_> = links.collect();
    entries.extend(manual()?);
    for Package {
        name,
        version,
        description,
        library,
        headers,
    } in PACKAGES
    {
        let soname = format!("lib{name}.so.{version}");
        let flags = format!(
            "prefix={prefix}\nlibdir=${{prefix}}/lib\n\nName: {name}\nDescription: {description}\nVersion: {}\n\
             Cflags: -I${{prefix}}/include\nLibs: -L${{libdir}} -Wl,-rpath,${{libdir}} -l{name}\n",
            env!("CARGO_PKG_VERSION")
        );
        entries.extend([
            (
                format!("lib/{soname}"),
                Content::File(renamed(*library, &soname)?),
            ),
            (format!("lib/lib{name}.so"), Content::Link(soname.into())),
            (
                format!("lib/pkgconfig/{name}.pc"),
                Content::File(flags.into()),
            ),
        ]);
        entries.extend(headers.iter().map(|(path, text)| {
            (
                format!("include/{path}"),
                Content::File(text.as_bytes().into()),
            )
        }));
    }
    Ok(entries)
}

/// Completions and man pages, where bash and `man` look for those of a `bin` on the `PATH`.
fn manual() -> io::Result<Vec<(String, Content)>> {
    let mut wavetap = crate::Cli::command().disable_help_subcommand(true);
    let mut entries = Vec::new();
    for (shell, path) in [
        (Shell::Bash, "bash-completion/completions/wavetap"),
        (Shell::Fish, "fish/vendor_completions.d/wavetap.fish"),
        (Shell::Zsh, "zsh/site-functions/_wavetap"),
    ] {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut wavetap, "wavetap", &mut script);
        entries.push((format!("share/{path}"), Content::File(script)));
    }
    for command in wavetap.get_subcommands().chain([&wavetap]) {
        let (page, mut text) = (clap_mangen::Man::new(command.clone()), Vec::new());
        page.render(&mut text)?;
        entries.push((
            format!("share/man/man1/{}", page.get_filename()),
            Content::File(text),
        ));
    }
    Ok(entries)
}

/// The library under another soname, which must be no longer than its own.
///
/// A link would not do. Programs would record the first name, and could then load AMD's library of that name.
fn renamed(library: Library, soname: &str) -> anyhow::Result<Vec<u8>> {
    let (mut bytes, old) = (
        library.bytes().to_vec(),
        format!("{}\0", library.file_name()),
    );
    // The table of dynamic strings comes before any other text.
    let start = bytes
        .windows(old.len())
        .position(|window| window == old.as_bytes());
    let place = &mut bytes[start.context("the carried library lacks its soname")?..][..old.len()];
    place[..=soname.len()].copy_from_slice(format!("{soname}\0").as_bytes());
    Ok(bytes)
}

/// Renames into place, since a running tool may have the old library mapped.
fn replace(path: &Path, content: &Content) -> io::Result<()> {
    path.parent().map(fs::create_dir_all).transpose()?;
    let draft = path.with_added_extension(format!("{}.new", std::process::id()));
    let written = match content {
        Content::File(bytes) => {
            fs::File::create_new(&draft).and_then(|mut file| file.write_all(bytes))
        }
        Content::Link(target) => symlink(target, &draft),
    };
    written
        .and_then(|()| fs::rename(&draft, path))
        .inspect_err(|_| drop(fs::remove_file(&draft)))
}
