//! rocpd databases.
//!
//! Each process has its own tables, whose names end in its GUID. A merged database has several such
//! sets, or one set whose `guid` columns tell the processes apart. Ids are unique only within a GUID.

mod database;
mod definitions;
mod events;

use std::collections::{BTreeMap, BTreeSet};

use self::database::{Database, Table};
use self::definitions::Ids;
use super::error::{Problem, WHAT_IS_READ, quoted};
use super::input::Input;
use super::sink::Sink;

/// The newest version of the schema that is known.
const NEWEST: [u32; 3] = [3, 0, 4];

/// The tables that are read, and those that only describe others.
const KNOWN: &str = "metadata string info_node info_process info_thread info_agent info_queue \
    info_stream info_pmc info_code_object info_kernel_symbol track event arg region sample \
    kernel_dispatch memory_copy memory_allocate";
const LEFT_OUT: [(&str, &str); 3] = [
    ("pmc_event", "counter values"),
    ("graph_launch", "graph launches"),
    ("hip_event", "HIP event records"),
];

/// The tables that share a suffix.
struct Set<'a> {
    database: &'a Database,
    tables: BTreeMap<&'static str, Table>,
    missing: Table,
}

impl Set<'_> {
    fn table(&self, name: &str) -> &Table {
        self.tables.get(name).unwrap_or(&self.missing)
    }
}

pub fn read(input: &Input, sink: &mut Sink) -> Result<(), Problem> {
    let database = Database::open(input.location(), input.size()?)?;
    let mut unread = database.table_names()?;
    let suffixes = unread
        .iter()
        .filter_map(|name| name.strip_prefix("rocpd_info_process"));
    let suffixes: Vec<_> = suffixes.map(str::to_owned).collect();
    if suffixes.is_empty() {
        return Err(refusal(&unread));
    }
    // It has a suffix in some versions, and none in others.
    for name in Vec::from_iter(unread.extract_if(.., |name| name.starts_with("rocpd_metadata"))) {
        check_version(&database, &database.table(&name)?, sink)?;
    }
    for suffix in suffixes {
        let mut take = |name| unread.take(&format!("rocpd_{name}{suffix}"));
        let mut set = Set {
            database: &database,
            tables: BTreeMap::new(),
            missing: Table::default(),
        };
        for name in KNOWN.split(' ') {
            if let Some(full) = take(name) {
                set.tables.insert(name, database.table(&full)?);
            }
        }
        for (name, what) in LEFT_OUT {
            if let Some(full) = take(name) {
                sink.leave_out(what, database.count(&full)?);
            }
        }
        let mut ids = Ids::read(&set, sink)?;
        events::read(&set, &mut ids, sink)?;
    }
    for name in unread.iter().filter(|name| !name.starts_with("sqlite_")) {
        sink.leave_out(
            &format!("rows of table {}", quoted(name)),
            database.count(name)?,
        );
    }
    Ok(())
}

fn check_version(database: &Database, metadata: &Table, sink: &mut Sink) -> Result<(), Problem> {
    database.select(metadata, &[], "tag value", |row| {
        if row.text("tag")? != "schema_version" {
            return Ok(());
        }
        let text = row.text("value")?;
        let mut parts = text.split('.').map(|part| part.trim().parse().unwrap_or(0));
        let version = NEWEST.map(|_| parts.next().unwrap_or(0));
        let found = format!("the rocpd schema is version {}", quoted(&text));
        if version[0] != NEWEST[0] {
            let help = "wavetap reads version 3; use a newer wavetap, or `rocpd convert -f csv`";
            return Err(Problem::invalid(found, help));
        }
        if version > NEWEST {
            sink.note(
                found + ", which is newer than this wavetap, so columns that it added are not read",
            );
        }
        Ok(())
    })
}

fn refusal(tables: &BTreeSet<String>) -> Problem {
    let has = |names: &[&str]| names.iter().any(|&name| tables.contains(name));
    if has(&["KERN", "HIP", "HSA", "OPS"]) {
        let help = "name the results.json that rocprof wrote beside it";
        Problem::not_a_trace(
            "it is the first rocprof's database, which is not rocpd",
            help,
        )
    } else if has(&["rocpd_api", "rocpd_op"]) {
        Problem::not_a_trace(
            "it is an .rpd database, whose tables are not rocprofv3's",
            WHAT_IS_READ,
        )
    } else {
        Problem::not_a_trace(
            "it is an SQLite database without rocpd's tables",
            WHAT_IS_READ,
        )
    }
}
