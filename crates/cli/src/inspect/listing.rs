//! A function's instructions, each run of them under its source line.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::ops::Range;

use wavetap_isa::{CodeObject, Instruction, Line, Source, SourceLines};

use crate::summary::text::{printable, shortened};

const MAX_SOURCE_BYTES: u64 = 16 << 20;
const SOURCE_WIDTH: usize = 120;

pub struct Row {
    pub address: u64,
    pub text: String,
    /// Where it branches to.
    pub target: Option<u64>,
    pub source: Option<Source>,
}

/// The lines of the source files that could be read.
#[derive(Default)]
pub struct SourceFiles(HashMap<String, Vec<String>>);

/// A word that is no instruction becomes `.long`. The padding after the last instruction is left out.
pub fn rows(object: &CodeObject, lines: Option<&SourceLines>, code: Range<u64>) -> Vec<Row> {
    let (mut rows, mut address) = (Vec::new(), code.start);
    let mut bytes = &object.bytes_at(address)[..(code.end - address) as usize];
    while let Some(word) = bytes.first_chunk() {
        let (text, target, size) = match Instruction::decode(bytes, object.target) {
            Ok(one) => (one.to_string(), one.branch_target(address), one.size()),
            Err(_) => (
                format!(".long {:#010x}", u32::from_le_bytes(*word)),
                None,
                4,
            ),
        };
        let source = lines.and_then(|lines| lines.at(address));
        rows.push(Row {
            address,
            text,
            target,
            source,
        });
        (address, bytes) = (address + size as u64, &bytes[size..]);
    }
    while rows.pop_if(|row| row.text == "s_nop 0").is_some() {}
    rows
}

pub fn render(rows: &[Row], files: &mut SourceFiles) -> String {
    let targets: BTreeSet<u64> = rows.iter().filter_map(|row| row.target).collect();
    let (mut text, mut shown) = (String::new(), None);
    for row in rows {
        if let Some(source) = row
            .source
            .as_ref()
            .filter(|source| shown != Some(&source.own))
        {
            let name = source.own.to_string();
            let name = printable(name.rsplit('/').next().unwrap_or_default());
            text += format!("; {name}  {}", files.text(&source.own)).trim_end();
            text.push('\n');
            shown = Some(&source.own);
        }
        let mark = if targets.contains(&row.address) {
            '>'
        } else {
            ' '
        };
        let target = row.target.map(|target| format!("  ; to {target:x}"));
        text += &format!(
            "{mark}{:8x}  {}{}\n",
            row.address,
            row.text,
            target.unwrap_or_default()
        );
    }
    text
}

impl SourceFiles {
    fn text(&mut self, line: &Line) -> String {
        let lines = self.0.entry(line.file.clone()).or_insert_with(|| {
            // Debug information can name anything, and a device or a pipe might never end.
            let fits =
                |file: fs::Metadata| file.is_file() && (1..=MAX_SOURCE_BYTES).contains(&file.len());
            let bytes = fs::metadata(&line.file)
                .is_ok_and(fits)
                .then(|| fs::read(&line.file));
            let bytes = bytes.and_then(Result::ok).unwrap_or_default();
            let text = String::from_utf8_lossy(&bytes);
            text.trim_start_matches('\u{feff}')
                .lines()
                .map(|line| line.trim().replace('\t', " "))
                .collect()
        });
        let text = lines.get(line.number as usize - 1);
        text.map(|text| shortened(text, SOURCE_WIDTH))
            .unwrap_or_default()
    }
}
