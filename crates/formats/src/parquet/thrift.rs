//! Writes Thrift's compact protocol, in which Parquet has its page headers and its footer.

use wavetap_trace::put_varint;

const I32: u8 = 5;
const I64: u8 = 6;
const BINARY: u8 = 8;
const LIST: u8 = 9;
const STRUCT: u8 = 12;

/// A structure. Fields must come in order of their ids, at most 15 apart.
#[derive(Default)]
pub struct Struct {
    bytes: Vec<u8>,
    last: u8,
}

impl Struct {
    pub fn i32(self, id: u8, value: usize) -> Self {
        self.field(id, I32).varint(2 * value as u64)
    }

    pub fn i64(self, id: u8, value: u64) -> Self {
        self.field(id, I64).varint(2 * value)
    }

    pub fn text(self, id: u8, text: &str) -> Self {
        self.field(id, BINARY)
            .varint(text.len() as u64)
            .raw(text.as_bytes())
    }

    pub fn child(self, id: u8, child: Struct) -> Self {
        self.field(id, STRUCT).raw(&child.finish())
    }

    pub fn i32_list(self, id: u8, values: &[u8]) -> Self {
        let list = self.list(id, I32, values.len());
        values
            .iter()
            .fold(list, |list, &value| list.varint(2 * u64::from(value)))
    }

    pub fn text_list(self, id: u8, only: &str) -> Self {
        self.list(id, BINARY, 1)
            .varint(only.len() as u64)
            .raw(only.as_bytes())
    }

    pub fn children(self, id: u8, children: Vec<Struct>) -> Self {
        let list = self.list(id, STRUCT, children.len());
        children
            .into_iter()
            .fold(list, |list, child| list.raw(&child.finish()))
    }

    pub fn finish(self) -> Vec<u8> {
        self.raw(&[0]).bytes
    }

    fn field(mut self, id: u8, kind: u8) -> Self {
        let step = id - std::mem::replace(&mut self.last, id);
        self.raw(&[step << 4 | kind])
    }

    fn list(self, id: u8, kind: u8, length: usize) -> Self {
        let list = self.field(id, LIST);
        match length {
            ..15 => list.raw(&[(length as u8) << 4 | kind]),
            _ => list.raw(&[0xf0 | kind]).varint(length as u64),
        }
    }

    fn varint(mut self, value: u64) -> Self {
        put_varint(&mut self.bytes, value);
        self
    }

    fn raw(mut self, bytes: &[u8]) -> Self {
        self.bytes.extend_from_slice(bytes);
        self
    }
}
