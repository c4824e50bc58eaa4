//! The code objects that a process has sent, parsed once and kept while there is room.

use std::collections::VecDeque;

use wavetap_instrument::Rewriter;
use wavetap_isa::SourceLines;

/// Beyond this the least recently used go. The process sends one again if it is needed.
const KEPT_BYTES: usize = 128 << 20;

pub struct Parsed<'a> {
    pub rewriter: Result<Rewriter<'a>, wavetap_instrument::Error>,
    pub lines: Option<SourceLines<'a>>,
}

self_cell::self_cell! {
    pub struct Code {
        owner: Vec<u8>,
        #[not_covariant]
        dependent: Parsed,
    }
}

/// By the trace's id for each, the most recently used last.
#[derive(Default)]
pub struct Library(VecDeque<(u32, Code)>);

impl Library {
    pub fn add(&mut self, id: u32, mut bytes: Vec<u8>) {
        super::sections::restore(&mut bytes);
        let size = |kept: &VecDeque<(u32, Code)>| {
            kept.iter()
                .map(|(_, code)| code.borrow_owner().len())
                .sum::<usize>()
        };
        while size(&self.0) + bytes.len() > KEPT_BYTES && self.0.pop_front().is_some() {}
        let code = Code::new(bytes, |bytes| Parsed {
            rewriter: Rewriter::new(bytes),
            lines: SourceLines::parse(bytes),
        });
        self.0.push_back((id, code));
    }

    pub fn get(&mut self, id: u32) -> Option<&Code> {
        let found = self
            .0
            .remove(self.0.iter().rposition(|&(known, _)| known == id)?)?;
        self.0.push_back(found);
        self.0.back().map(|(_, code)| code)
    }
}
