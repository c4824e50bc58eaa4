//! Exports of a real trace of calls, against babeltrace2 printing as many and sqlite3 importing the same rows.

use std::fs::File;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use wavetap_devkit::{run as run_to_end, system_program, target_dir};

use super::export::usage;
use super::traced::{Tracer, Tracers, files, trace_in};
use super::{Bench, Spread};

/// About a million calls.
const COMMAND: &str = "calls 28";
const MAX_ROUNDS: u32 = 3;
const TABLES: [&str; 2] = ["rocpd_event", "rocpd_region"];

pub fn run(bench: &Bench) -> Result<()> {
    let tracers = Tracers::new(bench);
    let record = |tracer, command| {
        let mut run = tracers.start(tracer, false)?;
        run.ask(command)?;
        Ok::<_, anyhow::Error>((run.calls, run.finish()?))
    };
    let (calls, ours) = record(Tracer::Record("--hip-runtime-trace"), COMMAND)?;
    ensure!(
        tracers.has(Tracer::Lttng),
        "babeltrace2 needs a trace of LTTng's"
    );
    let (_, theirs) = record(Tracer::Lttng, COMMAND)?;
    let export = |format: &str| {
        let folder = tempfile::tempdir_in(target_dir())?;
        let mut command = Command::new(&bench.wavetap);
        command
            .arg("export")
            .arg(trace_in(ours.path()))
            .args(["-f", format]);
        Ok::<_, anyhow::Error>((usage(&command, folder.path())?.seconds, folder))
    };
    let (_, database) = export("rocpd")?;
    let script = import_script(database.path())?;

    let rounds = (0..bench.rounds.min(MAX_ROUNDS)).map(|_| {
        let folder = tempfile::tempdir_in(target_dir())?;
        let mut print = Command::new("babeltrace2");
        print.arg(theirs.path()).args(["-w", "printed"]);
        let mut import = Command::new("sqlite3");
        import.arg("imported.db").args(&script);
        // LTTng has two events for each call.
        let printed = usage(&print, folder.path())?.seconds / 2.0;
        let imported = usage(&import, folder.path())?.seconds;
        Ok([
            (export("csv")?.0, printed),
            (export("pftrace")?.0, printed),
            (export("rocpd")?.0, imported),
        ])
    });
    let rounds = rounds.collect::<Result<Vec<_>>>()?;
    println!("\nExports of {calls} calls, in CPU seconds");
    println!(
        "{:26}{:>22}{:>22}{:>22}",
        "", "wavetap", "The peer", "Times as fast"
    );
    let names = ["csv, babeltrace2", "pftrace, babeltrace2", "rocpd, sqlite3"];
    for (index, name) in names.into_iter().enumerate() {
        let spread =
            |of: fn((f64, f64)) -> f64| Spread::of(rounds.iter().map(|round| of(round[index])));
        let [ours, theirs, ratio] = [
            spread(|pair| pair.0),
            spread(|pair| pair.1),
            spread(|pair| pair.1 / pair.0),
        ];
        println!("{name:26}{ours:22.2}{theirs:22.2}{ratio:22.1}");
    }
    Ok(())
}

/// Writes the tables of the database in `folder` as CSV, and gives the commands that import them
/// into the same tables, with no journal, as an export has none.
fn import_script(folder: &Path) -> Result<Vec<String>> {
    let sqlite = system_program("sqlite3", "sqlite3");
    let mut found = files(folder)?.into_iter();
    let database = found
        .find(|file| file.extension() == Some("db".as_ref()))
        .context("no database")?;
    let mut script = vec!["PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF".to_owned()];
    for table in TABLES {
        let query = format!(
            "SELECT name, sql FROM sqlite_schema WHERE type = 'table' AND name LIKE '{table}%'"
        );
        let answer = run_to_end(Command::new(&sqlite).arg(&database).arg(query)).assert_success();
        let (name, definition) = answer.stdout.split_once('|').context("no table")?;
        let rows = folder.join(table);
        let mut dump = Command::new(&sqlite);
        dump.arg("-csv")
            .arg(&database)
            .arg(format!("SELECT * FROM {name}"));
        ensure!(
            dump.stdout(File::create(&rows)?).status()?.success(),
            "sqlite3 failed"
        );
        script.extend([
            definition.into(),
            format!(".import --csv '{}' {name}", rows.display()),
        ]);
    }
    Ok(script)
}
