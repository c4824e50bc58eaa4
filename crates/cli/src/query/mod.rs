//! `wavetap query`: SQL over rocpd's views, on any traces.

mod printer;

use std::ffi::OsString;
use std::io::{self, BufWriter, IsTerminal, Read, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, anyhow, bail, ensure};
use wavetap_capture::{outputs, printable};
use wavetap_formats::rocpd::query::{QueryError, Store};
use wavetap_formats::{ExportOptions, KernelNames, Source};

use self::printer::{Format, Printer};
use crate::{export, say};

const SQL_LIMIT: u64 = 1 << 20;
const EXAMPLE: &str =
    "help: for example, wavetap query app.wavetap 'SELECT * FROM top_kernels LIMIT 10'";

#[derive(clap::Args)]
#[command(
    override_usage = "wavetap query [OPTIONS] <TRACE>... <SQL>\n       wavetap query --schema"
)]
pub struct Args {
    /// Traces of wavetap, rocprofv3 or rocprof, or folders of them, and last a SELECT (`-` reads it from stdin)
    #[arg(value_name = "TRACE... SQL", required_unless_present = "schema")]
    words: Vec<OsString>,

    /// How to print the rows
    #[arg(short, long, value_enum, default_value_t, ignore_case = true)]
    format: Format,

    /// In a table, cut the middle out of longer text; 0 cuts nothing [default: 60]
    #[arg(short, long, value_name = "CHARACTERS")]
    width: Option<u16>,

    /// Name kernels by their symbols
    #[arg(short = 'M', long)]
    mangled_kernels: bool,

    /// Name kernels by the bare function name. It overrides -M
    #[arg(short = 'T', long)]
    truncate_kernels: bool,

    /// List the views and their columns
    #[arg(long, exclusive = true)]
    schema: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut store = Store::new()?;
    let mut stdout = BufWriter::new(io::stdout().lock());
    let Some((sql, traces)) = args.words.split_last() else {
        let views = store.views()?;
        let mut lines = views
            .iter()
            .map(|(name, columns)| format!("{name}: {}\n", columns.join(", ")));
        return ended(
            lines
                .try_for_each(|line| stdout.write_all(line.as_bytes()))
                .and_then(|()| stdout.flush()),
        );
    };
    if Path::new(sql).exists() && sql != "-" {
        bail!("the last word, {sql:?}, is a file and not SQL\n{EXAMPLE}");
    }
    ensure!(
        !traces.is_empty(),
        "there is no trace before the SQL\n{EXAMPLE}"
    );
    if let Some(word) = traces
        .iter()
        .find(|word| word.eq_ignore_ascii_case("select"))
    {
        bail!("{word:?} is taken for a trace, since the SQL is not one word\n{EXAMPLE}");
    }
    ensure!(
        args.width.is_none() || args.format == Format::Table,
        "--width is for a table; CSV and JSON always have the whole text\nhelp: leave it out"
    );
    let sql = read_sql(sql)?;
    let columns = store.columns(&sql).map_err(tamed)?;

    let mut options = ExportOptions::default();
    options.kernel_names = match (args.truncate_kernels, args.mangled_kernels) {
        (true, _) => KernelNames::Truncated,
        (false, true) => KernelNames::Mangled,
        (false, false) => KernelNames::Demangled,
    };
    load(&mut store, traces, &options)?;

    let width = args.width.unwrap_or(60).into();
    let mut printer = Printer::new(
        stdout,
        args.format,
        columns,
        width,
        io::stdout().is_terminal(),
    );
    let mut printed = Ok(());
    let ran = store.run(&sql, |row| {
        printed = printer.add(row);
        printed.is_ok()
    });
    ran.map_err(tamed)?;
    ended(printed.and_then(|()| printer.finish()))
}

/// Says on stderr, once each, what a reader of the results must know.
fn load(store: &mut Store, traces: &[OsString], options: &ExportOptions) -> anyhow::Result<()> {
    let mut told = std::collections::BTreeSet::new();
    let mut tell = |text: String| {
        let lines = Vec::from_iter(text.lines().map(printable)).join("\n");
        if told.insert(text) {
            say(&format!("wavetap: note: {lines}\n"));
        }
    };
    for trace in traces {
        let passed = Source::open_each(trace.as_ref(), |path, source| {
            outputs::caveats(source.summary())
                .into_iter()
                .for_each(&mut tell);
            for warning in source.warnings() {
                tell(format!("{}: {warning}", path.display()));
            }
            export::warn_of_missing_symbols(&source, options);
            store.add(&source, path, options)
        })?;
        if passed > 0 {
            tell(format!(
                "only one format is read from the folder {trace:?}, which leaves out other files ({passed}); the table `traces` names those that were read"
            ));
        }
    }
    Ok(())
}

fn read_sql(word: &OsString) -> anyhow::Result<String> {
    let mut bytes = word.as_encoded_bytes().to_vec();
    if word == "-" {
        bytes.clear();
        let mut input = io::stdin().take(SQL_LIMIT + 1);
        input
            .read_to_end(&mut bytes)
            .context("cannot read the SQL")?;
    }
    ensure!(
        bytes.len() as u64 <= SQL_LIMIT,
        "the SQL is over 1 MiB, which is the limit\nhelp: check what is piped in"
    );
    let text = String::from_utf8(bytes)
        .ok()
        .filter(|text| !text.contains('\0'));
    let text = text.context("the SQL is not UTF-8 text\nhelp: save it as UTF-8")?;
    let text = text.trim_start_matches('\u{feff}').trim();
    ensure!(!text.is_empty(), "the SQL is empty\n{EXAMPLE}");
    Ok(text.into())
}

/// SQLite's messages may quote a name from a trace.
fn tamed(error: QueryError) -> anyhow::Error {
    match error {
        QueryError::Sql { cause, help } => anyhow!(QueryError::Sql {
            cause: printable(&cause),
            help
        }),
        other => other.into(),
    }
}

fn ended(printed: io::Result<()>) -> anyhow::Result<ExitCode> {
    match printed {
        // Whoever reads has seen enough, as `head` does.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(error).context("cannot print the rows")
        }
        _ => Ok(ExitCode::SUCCESS),
    }
}
