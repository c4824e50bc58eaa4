//! One Parquet file of integers and text, with a zstd page for each column of each row group.
//!
//! That is the part of the format that every reader has. It is small enough to write here, and a
//! crate with all the rest would be compiled twice into every build.

use std::fs::{self, File};
use std::io::{self, Write};
use std::mem::take;
use std::path::PathBuf;

use foldhash::HashMap;
use wavetap_trace::put_varint;

use super::thrift::Struct;

const MAGIC: &[u8] = b"PAR1";
// The numbers of parquet.thrift's enums.
const INT64: usize = 2;
const BYTE_ARRAY: usize = 6;
const OPTIONAL: usize = 1;
const UTF8: usize = 0;
const ZSTD: usize = 6;
const PLAIN: u8 = 0;
const RLE: u8 = 3;
const RLE_DICTIONARY: u8 = 8;
const DATA_PAGE: usize = 0;
const DICTIONARY_PAGE: usize = 2;
/// The bits of an index into a dictionary. The unused ones compress away.
const INDEX_BITS: u8 = 24;

#[derive(Clone, Copy)]
pub enum Value<'a> {
    Null,
    Number(u64),
    Text(&'a str),
}

pub struct Table {
    pub path: PathBuf,
    /// Where it grows, under a name that readers of the data set pass over.
    draft: PathBuf,
    columns: Vec<Column>,
    groups: Vec<Struct>,
    open_rows: usize,
    rows: u64,
    length: u64,
    /// About how much memory the open row group takes.
    pub buffered: usize,
}

#[derive(Default)]
struct Column {
    name: &'static str,
    is_text: bool,
    /// A bit for each row.
    present: Vec<u8>,
    /// The numbers, or the indexes of the texts.
    values: Vec<u8>,
    dictionary: Vec<u8>,
    indexes: HashMap<Box<str>, u32>,
}

impl Table {
    /// `columns` are names with blanks between them. One that ends in `$` holds text.
    pub fn create(path: PathBuf, columns: &'static str) -> io::Result<Self> {
        path.parent().map(fs::create_dir_all).transpose()?;
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let draft = path.with_file_name(format!(".{name}.draft"));
        fs::write(&draft, MAGIC)?;
        let column = |name: &'static str| Column {
            name: name.trim_end_matches('$'),
            is_text: name.ends_with('$'),
            ..Column::default()
        };
        Ok(Self {
            path,
            draft,
            columns: columns.split_whitespace().map(column).collect(),
            groups: Vec::new(),
            open_rows: 0,
            rows: 0,
            length: MAGIC.len() as u64,
            buffered: 0,
        })
    }

    pub fn add<'a>(&mut self, row: impl IntoIterator<Item = Value<'a>>) {
        let bit = self.open_rows % 8;
        for (column, value) in self.columns.iter_mut().zip(row) {
            if bit == 0 {
                column.present.push(0);
            }
            match value {
                Value::Null => continue,
                Value::Number(number) => column.values.extend(number.to_le_bytes()),
                Value::Text(text) => {
                    let index = column.indexes.get(text).copied().unwrap_or_else(|| {
                        let index = column.indexes.len() as u32;
                        column.indexes.insert(text.into(), index);
                        column.dictionary.extend((text.len() as u32).to_le_bytes());
                        column.dictionary.extend(text.as_bytes());
                        self.buffered += 2 * text.len() + 48;
                        index
                    });
                    column.values.extend(&index.to_le_bytes()[..3]);
                }
            }
            column.present[self.open_rows / 8] |= 1 << bit;
            self.buffered += 8;
        }
        self.open_rows += 1;
    }

    /// Ends the row group. The file is open only meanwhile, since a job has thousands.
    pub fn flush(&mut self) -> io::Result<()> {
        let rows = take(&mut self.open_rows);
        if rows == 0 {
            return Ok(());
        }
        let (mut bytes, mut chunks, mut whole) = (Vec::new(), Vec::new(), 0);
        for column in &mut self.columns {
            let (chunk, size) = column.write(rows, self.length, &mut bytes)?;
            chunks.push(chunk);
            whole += size;
        }
        let group = Struct::default().children(1, chunks);
        self.groups.push(group.i64(2, whole).i64(3, rows as u64));
        (self.rows, self.buffered) = (self.rows + rows as u64, 0);
        self.append(&bytes)
    }

    pub fn finish(&mut self) -> io::Result<()> {
        self.flush()?;
        let root = Struct::default()
            .text(4, "schema")
            .i32(5, self.columns.len());
        let leaves = self.columns.iter().map(|column| {
            let leaf = Struct::default().i32(1, column.kind());
            let leaf = leaf.i32(3, OPTIONAL).text(4, column.name);
            if column.is_text {
                leaf.i32(6, UTF8)
            } else {
                leaf
            }
        });
        let mut footer = (Struct::default().i32(1, 1))
            .children(2, [root].into_iter().chain(leaves).collect())
            .i64(3, self.rows)
            .children(4, take(&mut self.groups))
            .text(
                6,
                concat!("wavetap version ", env!("CARGO_PKG_VERSION"), " (build 0)"),
            )
            .finish();
        footer.extend((footer.len() as u32).to_le_bytes());
        footer.extend(MAGIC);
        self.append(&footer)?;
        fs::rename(&self.draft, &self.path)
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.length += bytes.len() as u64;
        File::options()
            .append(true)
            .open(&self.draft)?
            .write_all(bytes)
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.draft);
    }
}

impl Column {
    fn kind(&self) -> usize {
        if self.is_text { BYTE_ARRAY } else { INT64 }
    }

    /// Adds its pages to `out`, which will lie at `base`. Gives their description and plain size.
    fn write(&mut self, rows: usize, base: u64, out: &mut Vec<u8>) -> io::Result<(Struct, u64)> {
        let (start, mut plain) = (base + out.len() as u64, 0);
        let mut page = |out: &mut Vec<u8>, kind, field, header: Struct, body: &[u8]| {
            let packed = zstd::bulk::compress(body, 1)?;
            let sizes = Struct::default().i32(1, kind).i32(2, body.len());
            let header = sizes.i32(3, packed.len()).child(field, header).finish();
            plain += (header.len() + body.len()) as u64;
            out.extend(header.into_iter().chain(packed));
            io::Result::Ok(())
        };
        let levels = bit_packed(take(&mut self.present), 1);
        let mut body = [&(levels.len() as u32).to_le_bytes()[..], &levels].concat();
        let entries = take(&mut self.indexes).len();
        let encoding = if entries > 0 { RLE_DICTIONARY } else { PLAIN };
        if entries > 0 {
            let header = Struct::default().i32(1, entries).i32(2, PLAIN.into());
            page(out, DICTIONARY_PAGE, 7, header, &take(&mut self.dictionary))?;
            body.push(INDEX_BITS);
            body.extend(bit_packed(take(&mut self.values), INDEX_BITS));
        } else {
            body.extend(take(&mut self.values));
        }
        let data = base + out.len() as u64;
        let header = Struct::default().i32(1, rows).i32(2, encoding.into());
        let header = header.i32(3, RLE.into()).i32(4, RLE.into());
        page(out, DATA_PAGE, 5, header, &body)?;

        let encodings = &[PLAIN, RLE, RLE_DICTIONARY][..2 + usize::from(entries > 0)];
        let mut about = (Struct::default().i32(1, self.kind()))
            .i32_list(2, encodings)
            .text_list(3, self.name)
            .i32(4, ZSTD)
            .i64(5, rows as u64)
            .i64(6, plain)
            .i64(7, base + out.len() as u64 - start)
            .i64(9, data);
        if entries > 0 {
            about = about.i64(11, start);
        }
        Ok((Struct::default().i64(2, 0).child(3, about), plain))
    }
}

/// One bit-packed run of the hybrid encoding. A run is of whole groups of eight values.
fn bit_packed(mut packed: Vec<u8>, bits: u8) -> Vec<u8> {
    let groups = packed.len().div_ceil(bits.into());
    packed.resize(groups * usize::from(bits), 0);
    let mut run = Vec::new();
    put_varint(&mut run, (groups as u64) << 1 | 1);
    run.extend(packed);
    run
}
