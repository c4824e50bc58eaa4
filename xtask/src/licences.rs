//! The licences of the crates that we depend on: an audit, and their texts for a distribution.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use wavetap_devkit::say;

use crate::cargo::cargo;

/// Permissive ones, which ask for no more than a notice.
#[rustfmt::skip]
const ALLOWED: &[&str] = &[
    "0BSD", "Apache-2.0", "Apache-2.0 WITH LLVM-exception", "BSD-2-Clause", "BSD-3-Clause", "BSL-1.0",
    "CC0-1.0", "ISC", "MIT", "MIT-0", "Unicode-3.0", "Unlicense", "Zlib",
];

fn dependencies() -> Result<Vec<Value>> {
    let mut metadata =
        cargo("metadata --locked --format-version=1 --filter-platform=x86_64-unknown-linux-gnu");
    let output = metadata.output()?;
    ensure!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let mut metadata: Value = serde_json::from_slice(&output.stdout)?;
    let mut packages: Vec<Value> = serde_json::from_value(metadata["packages"].take())?;
    packages.retain(|package| !package["source"].is_null());
    Ok(packages)
}

fn heading(package: &Value) -> String {
    let field = |name| package[name].as_str().unwrap_or("no licence");
    format!(
        "{} {} ({})",
        field("name"),
        field("version"),
        field("license")
    )
}

pub fn audit() -> Result<()> {
    let packages = dependencies()?;
    say(format_args!(
        "checking the licences of {} crates",
        packages.len()
    ));
    let refused = packages
        .iter()
        .filter(|it| !it["license"].as_str().is_some_and(allows));
    let refused = Vec::from_iter(refused.map(heading));
    ensure!(
        refused.is_empty(),
        "these have no permissive licence that we know: {}\n\
         help: use another crate, or read the licence and add it in xtask/src/licences.rs",
        refused.join(", ")
    );
    Ok(())
}

/// Every dependency, with the licence files that it ships.
pub fn notices() -> Result<String> {
    let mut text = String::from("wavetap is built with these crates.\n");
    for package in dependencies()? {
        text += &format!("\n======== {}\n", heading(&package));
        let manifest = Path::new(package["manifest_path"].as_str().context("no manifest")?);
        let entries = fs::read_dir(manifest.with_file_name(""))?.flatten();
        let mut files = Vec::from_iter(entries.map(|entry| entry.path()));
        files.sort();
        for file in files.iter().filter(|file| file.is_file()) {
            let name = file
                .file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .to_uppercase();
            if ["LICEN", "COPYING", "COPYRIGHT", "NOTICE"]
                .iter()
                .any(|it| name.starts_with(it))
            {
                text += &format!("\n{}", String::from_utf8_lossy(&fs::read(file)?));
            }
        }
    }
    Ok(text)
}

/// Whether an SPDX expression can be met with allowed licences. Older crates write OR as `/`.
fn allows(expression: &str) -> bool {
    let mut rest = expression.replace('/', " OR ");
    // From the innermost brackets outward, each stands for a licence that is allowed or not.
    while let Some((start, end)) = rest
        .find(')')
        .and_then(|end| Some((rest[..end].rfind('(')?, end)))
    {
        let stand_in = if allows(&rest[start + 1..end]) {
            ALLOWED[0]
        } else {
            "refused"
        };
        rest.replace_range(start..=end, stand_in);
    }
    (rest.split(" OR ")).any(|choice| {
        choice
            .split(" AND ")
            .all(|name| ALLOWED.contains(&name.trim()))
    })
}

#[test]
fn an_expression_is_allowed_if_permissive_licences_meet_it() {
    for (expression, allowed) in [
        ("MIT/Apache-2.0", true),
        ("GPL-2.0 OR MIT", true),
        ("(MIT OR GPL-2.0) AND Unicode-3.0", true),
        ("(MIT OR Apache-2.0) AND CDDL-1.0", false),
        ("MIT AND (GPL-2.0 OR (MIT AND LGPL-2.1))", false),
        ("MIT WITH something", false),
        ("", false),
    ] {
        assert_eq!(allows(expression), allowed, "{expression}");
    }
}
