//! The agent's tables of HIP, HSA and RCCL functions.
//!
//! One agent serves every ROCm release, so a table is the union of several releases' headers. No
//! one machine has them all, so the check compares a table with the headers that are installed.

mod headers;
mod table;

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use wavetap_devkit::{Toolchain, debian_package, say, workspace_root};

use headers::{Api, Headers};
use table::Table;

fn table_file(api: Api) -> &'static str {
    match api {
        Api::Hip => "crates/agent/src/api/hip.rs",
        Api::Hsa => "crates/agent/src/api/hsa.rs",
        Api::Rccl => "crates/agent/src/api/rccl.rs",
    }
}

pub fn generate(includes: &[PathBuf]) -> Result<()> {
    for include in includes {
        let known = Api::ALL.iter().any(|api| api.is_in(include));
        ensure!(
            known,
            "{} holds none of hip/, hsa/ and rccl/",
            include.display()
        );
    }
    let mut tables = Vec::new();
    // A table whose headers are in none of the folders is left as it is.
    for api in Api::ALL
        .into_iter()
        .filter(|api| includes.iter().any(|include| api.is_in(include)))
    {
        let includes = includes.iter().filter(|include| api.is_in(include));
        let releases = includes.map(|include| Headers::read(api, include));
        tables.push((api, Table::merge(api, releases.collect::<Result<_>>()?)?));
    }
    for (api, table) in tables {
        fs::write(workspace_root().join(table_file(api)), table.to_string())?;
        say(format_args!(
            "wrote {} functions to {}",
            table.len(),
            table_file(api)
        ));
    }
    Ok(())
}

pub fn check() -> Result<()> {
    let mut includes = Toolchain::get().include_dirs();
    includes.push(debian_package("trixie", "librccl-dev").join("usr/include"));
    for api in Api::ALL {
        let file = table_file(api);
        let check = || {
            let table = Table::parse(api, &fs::read_to_string(workspace_root().join(file))?)?;
            let include = includes.iter().find(|include| api.is_in(include));
            let headers = Headers::read(api, include.context("the toolchain has no headers")?)?;
            let agreed = table.check(&headers)?;
            say(format_args!(
                "{file}: {agreed} rows agree with {api} {}",
                headers.version
            ));
            anyhow::Ok(())
        };
        check().map_err(|error| {
            anyhow::anyhow!("{file}: {error:#}\nhelp: regenerate it, as docs/development.md says")
        })?;
    }
    Ok(())
}
