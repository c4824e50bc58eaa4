//! Compiles one source file, with the result cached by content.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::install::{find_or_install, output_of};
use crate::or_panic;
use crate::paths::{digest, fill_once, target_dir, workspace_root};

/// Builds a C program, or a C++ one from a `.cpp` file. It is named after its source.
pub fn c_program(source: impl AsRef<Path>, flags: &[&str]) -> PathBuf {
    or_panic(Build::host(source.as_ref()).and_then(|build| build.flags(flags).named("", "")))
}

/// Builds `libNAME.so` from `NAME.c` or `NAME.cpp`.
pub fn c_library(source: impl AsRef<Path>, flags: &[&str]) -> PathBuf {
    or_panic(Build::host(source.as_ref()).and_then(|build| {
        let build = build.flags(["-shared", "-fPIC"]).flags(flags);
        build.named("lib", ".so")
    }))
}

/// One run of a compiler.
pub(crate) struct Build {
    compiler: PathBuf,
    source: PathBuf,
    /// Given to `-x`. Without it, the file's extension decides.
    language: Option<&'static str>,
    flags: Vec<String>,
    /// Stands for the inputs that the command line does not show, such as system headers.
    environment: String,
}

impl Build {
    pub fn new(compiler: PathBuf, source: &Path, language: Option<&'static str>) -> Self {
        Self {
            compiler,
            source: workspace_root().join(source),
            language,
            flags: vec!["-O2".into()],
            environment: String::new(),
        }
    }

    pub fn host(source: &Path) -> Result<Self> {
        let compiler = match source.extension() {
            Some(extension) if extension == "cpp" => find_or_install("c++", "g++")?,
            _ => find_or_install("cc", "gcc")?,
        };
        Ok(Self::new(compiler, source, None).flags(["-g", "-Wall", "-pthread"]))
    }

    pub fn flags(mut self, flags: impl IntoIterator<Item: ToString>) -> Self {
        let flags = flags.into_iter().map(|flag| flag.to_string());
        self.flags.extend(flags);
        self
    }

    pub fn environment(mut self, environment: String) -> Self {
        self.environment = environment;
        self
    }

    /// Compiles if need be. The output's name is the source's stem between `prefix` and `suffix`.
    pub fn named(self, prefix: &str, suffix: &str) -> Result<PathBuf> {
        let stem = self.source.file_stem().unwrap_or_default().display();
        let name = format!("{prefix}{stem}{suffix}");
        let dir = format!("devkit/{name}-{}", self.key()?);
        let dir = target_dir().join(dir);
        let output = dir.join(&name);
        fill_once(&dir, &name, || {
            fs::create_dir_all(&dir)?;
            let mut command = Command::new(&self.compiler);
            match self.language {
                Some(language) => command.args(["-x", language]).arg(&self.source),
                None => command.arg(&self.source),
            };
            command.args(["-x", "none"]).args(&self.flags);
            if self.language.is_some() {
                // Clang would warn that no input follows `-x none`.
                command.arg("-Wno-unused-command-line-argument");
            }
            output_of(command.arg("-o").arg(&output).current_dir(workspace_root())).map(drop)
        })?;
        Ok(output)
    }

    fn key(&self) -> Result<String> {
        let compiler = self.compiler.metadata().and_then(|meta| meta.modified());
        let compiler = compiler.with_context(|| format!("no {}", self.compiler.display()))?;
        let mut inputs = BTreeMap::new();
        self.read_with_includes(&self.source, &mut inputs)?;
        // A flag can name an input too: an object, a library, or the header after `-include`.
        for file in self.flags.iter().map(|flag| workspace_root().join(flag)) {
            if file.is_file() {
                self.read_with_includes(&file, &mut inputs)?;
            }
        }
        let contents: Vec<_> = inputs.into_values().collect();
        let command = (&self.compiler, self.language, &self.flags);
        Ok(digest((command, compiler, &self.environment, contents)))
    }

    /// Follows includes that lie beside the including file or in a `-IDIR` folder.
    fn read_with_includes(&self, file: &Path, seen: &mut BTreeMap<PathBuf, Vec<u8>>) -> Result<()> {
        let context = || format!("cannot read {}", file.display());
        let file = file.canonicalize().with_context(context)?;
        if seen.contains_key(&file) {
            return Ok(());
        }
        let bytes = fs::read(&file).with_context(context)?;
        let text = String::from_utf8_lossy(&bytes).into_owned();
        seen.insert(file.clone(), bytes);
        for name in text.lines().filter_map(included_name) {
            let searched = self.flags.iter().filter_map(|flag| flag.strip_prefix("-I"));
            let searched = searched.map(|dir| workspace_root().join(dir).join(name));
            let mut places = std::iter::once(file.with_file_name("").join(name)).chain(searched);
            if let Some(header) = places.find(|place| place.is_file()) {
                self.read_with_includes(&header, seen)?;
            }
        }
        Ok(())
    }
}

fn included_name(line: &str) -> Option<&str> {
    let directive = line.trim_start().strip_prefix('#')?.trim_start();
    let operand = directive.strip_prefix("include")?;
    operand.split(['"', '<', '>']).nth(1)
}
