//! `wavetap inspect`: the kernels in a file, what they need of a GPU, and their instructions.

pub mod input;
mod listing;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use wavetap_isa::{
    CodeObject, Embedded, Kernel, KernelMetadata, Limit, Metadata, Occupancy, Resources,
    SourceLines,
};

use self::input::{Input, Pattern, demangled};
use self::listing::{Row, SourceFiles};
use crate::summary::table::Table;
use crate::summary::text::{count, printable, shortened};

const NAME_WIDTH: usize = 64;
/// HIP's limit for a kernel that states none.
const DEFAULT_WORKGROUP_SIZE: u32 = 1024;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// Show the kernels' instructions, with their source lines if compiled with -g
    #[arg(short, long)]
    disassemble: bool,
    /// Compute occupancy for workgroups of N work-items [default: the most that each kernel allows]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1024))]
    workgroup_size: Option<u32>,
    /// Compute occupancy as if each launch asked for this much LDS beyond the kernel's own
    #[arg(long, value_name = "BYTES", default_value_t = 0)]
    dynamic_lds: u32,
    /// Print JSON, with whole names
    #[arg(long)]
    json: bool,
}

/// One kernel of one code object.
struct Found<'a> {
    kernel: &'a Kernel<'a>,
    name: String,
    note: Option<&'a KernelMetadata>,
    resources: Resources,
    occupancy: Occupancy,
    code_bytes: u64,
    rows: Vec<Row>,
}

/// What has been printed, or is held for the end.
struct Output {
    kernels: usize,
    files: SourceFiles,
    /// By target, in order of appearance.
    tables: Vec<(String, Table<10>)>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    match inspect(&args) {
        // Whoever reads has seen enough, as `head` does.
        Err(error)
            if error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe) => {}
        result => result?,
    }
    Ok(ExitCode::SUCCESS)
}

fn inspect(args: &Args) -> Result<()> {
    let pattern = args.input.pattern();
    let mut output = Output {
        kernels: 0,
        files: SourceFiles::default(),
        tables: Vec::new(),
    };
    let unknown = args
        .input
        .each(|embedded| output.code_object(args, &pattern, embedded))?;
    pattern.check(output.kernels)?;
    if args.json {
        let start = if output.kernels == 0 { JSON_START } else { "" };
        return print(&format!(
            "{start}\n],\"unknown_targets\":{}}}\n",
            json!(unknown)
        ));
    }
    let tables = output
        .tables
        .iter()
        .map(|(id, table)| format!("{}\n{}", printable(id), table.render()));
    let mut blocks = Vec::from_iter(tables);
    if output.kernels == 0 {
        blocks.push("There are no kernels.\n".into());
    }
    if !unknown.is_empty() {
        let ids = Vec::from_iter(unknown).join(", ");
        blocks.push(format!(
            "There is also code for GPUs that wavetap does not know: {ids}\n"
        ));
    }
    print(&blocks.join("\n"))
}

fn print(text: &str) -> Result<()> {
    io::stdout()
        .write_all(text.as_bytes())
        .context("cannot print")
}

const JSON_START: &str = "{\"kernels\":[";

impl Output {
    fn code_object(&mut self, args: &Args, pattern: &Pattern, embedded: &Embedded) -> Result<()> {
        let object = CodeObject::parse(&embedded.bytes)?;
        let (metadata, functions) = (Metadata::parse(&embedded.bytes)?, object.functions());
        let lines = SourceLines::parse(&embedded.bytes);
        let mut kernels = Vec::from_iter(&object.kernels);
        kernels.sort_by_key(|kernel| kernel.entry());
        for kernel in kernels {
            let name = demangled(kernel.name);
            if !pattern.matches(kernel.name, &name) {
                continue;
            }
            let index =
                functions.binary_search_by_key(&kernel.entry(), |function| function.code.start);
            let code = index.map_or(0..0, |index| functions[index].code.clone());
            let note = metadata.kernel(kernel.name);
            let resources = resources(args, kernel, note);
            let found = Found {
                kernel,
                name,
                note,
                resources,
                occupancy: Occupancy::of(object.target, resources),
                code_bytes: code.end - code.start,
                rows: match args.disassemble {
                    true => listing::rows(&object, lines.as_ref(), code),
                    false => Vec::new(),
                },
            };
            if args.json {
                let before = if self.kernels == 0 { JSON_START } else { "," };
                print(&format!(
                    "{before}\n{}",
                    found.json(&embedded.id, object.version)
                ))?;
            } else if args.disassemble {
                let (name, id) = (printable(&found.name), printable(&embedded.id));
                print(&format!(
                    "{name} for {id}\n{}\n",
                    listing::render(&found.rows, &mut self.files)
                ))?;
            } else {
                self.table(&embedded.id).add(found.cells());
            }
            self.kernels += 1;
        }
        Ok(())
    }

    fn table(&mut self, id: &str) -> &mut Table<10> {
        let index = self
            .tables
            .iter()
            .position(|(known, _)| known == id)
            .unwrap_or_else(|| {
                let headings = [
                    "Kernel",
                    "VGPRs",
                    "AGPRs",
                    "SGPRs",
                    "LDS",
                    "Scratch",
                    "Code",
                    "Workgroup",
                    "Waves/SIMD",
                    "Limited by",
                ];
                self.tables.push((id.to_owned(), Table::new(headings)));
                self.tables.len() - 1
            });
        &mut self.tables[index].1
    }
}

fn resources(args: &Args, kernel: &Kernel, note: Option<&KernelMetadata>) -> Resources {
    let descriptor = kernel.descriptor;
    let largest = note
        .map(|note| note.max_workgroup_size)
        .filter(|size| *size != 0);
    // The descriptor rounds up to eights, and the step in occupancy lies within one of them.
    let sgprs = note
        .map(|note| note.sgprs)
        .filter(|sgprs| sgprs.div_ceil(8) == descriptor.sgprs() / 8);
    Resources {
        vgprs: descriptor.vgprs(),
        sgprs: sgprs.unwrap_or(descriptor.sgprs()),
        lds_bytes: descriptor
            .group_segment_size
            .saturating_add(args.dynamic_lds),
        workgroup_size: args
            .workgroup_size
            .or(largest)
            .unwrap_or(DEFAULT_WORKGROUP_SIZE),
    }
}

impl Found<'_> {
    /// The ordinary and the accumulating registers that are allocated.
    fn vector_registers(&self) -> (u32, u32) {
        let (total, offset) = (self.resources.vgprs, self.kernel.descriptor.accum_offset());
        match self.note {
            // Rounding leaves up to four above the offset.
            Some(note) if note.agprs == 0 && total <= offset + 4 => (total, 0),
            _ => (offset.min(total), total.saturating_sub(offset)),
        }
    }

    fn cells(&self) -> [String; 10] {
        let (descriptor, (vgprs, agprs)) = (self.kernel.descriptor, self.vector_registers());
        let more = if descriptor.has_dynamic_stack() {
            "+"
        } else {
            ""
        };
        [
            shortened(&self.name, NAME_WIDTH),
            vgprs.to_string(),
            agprs.to_string(),
            self.resources.sgprs.to_string(),
            count(descriptor.group_segment_size.into()),
            count(descriptor.private_segment_size.into()) + more,
            count(self.code_bytes),
            self.resources.workgroup_size.to_string(),
            self.occupancy.waves_per_simd.to_string(),
            self.occupancy.limit.map_or("-", Limit::name).to_owned(),
        ]
    }

    fn json(&self, id: &str, version: u8) -> Value {
        let (descriptor, (vgprs, agprs)) = (self.kernel.descriptor, self.vector_registers());
        let mut value = json!({
            "name": self.name, "symbol": self.kernel.name, "target": id, "code_object_version": version,
            "vgprs": vgprs, "agprs": agprs, "sgprs": self.resources.sgprs,
            "spilled_vgprs": self.note.map(|note| note.spilled_vgprs),
            "spilled_sgprs": self.note.map(|note| note.spilled_sgprs),
            "lds_bytes": descriptor.group_segment_size, "scratch_bytes": descriptor.private_segment_size,
            "dynamic_stack": descriptor.has_dynamic_stack(), "code_bytes": self.code_bytes,
            "workgroup_size": self.resources.workgroup_size,
            "waves_per_simd": self.occupancy.waves_per_simd,
            "limited_by": self.occupancy.limit.map(Limit::name),
        });
        if !self.rows.is_empty() {
            let instruction = |row: &Row| {
                let [line, innermost] = match &row.source {
                    Some(source) => {
                        [&source.own, &source.innermost].map(|line| json!(line.to_string()))
                    }
                    None => [Value::Null, Value::Null],
                };
                json!({ "address": row.address, "text": row.text, "line": line, "innermost_line": innermost })
            };
            value["instructions"] = self.rows.iter().map(instruction).collect();
        }
        value
    }
}
