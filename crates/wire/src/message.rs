//! The messages in a ring. Each is a [`Header`], a fixed body, and for some a text.
//!
//! A *stamp* is a reading of the channel's [`Clock`](crate::Clock). A *handle* is the runtime's own
//! name for an object; the recorder turns handles into small numbers.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::{Corrupt, Words};

/// A longer text is cut to this many bytes, so that any message fits in a ring.
pub const TEXT_LIMIT: usize = 256 << 10;

/// The first word of a message: kind (8 bits), length in words (16), function (16), thread id (24).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header(pub u64);

impl Header {
    /// The function of a message that comes from no call.
    pub const NO_FUNCTION: u16 = u16::MAX;

    #[inline(always)]
    pub const fn new(kind: u8, words: usize, function: u16, tid: u32) -> Self {
        Self(kind as u64 | (words as u64) << 8 | (function as u64) << 24 | (tid as u64) << 40)
    }

    pub const fn kind(self) -> u8 {
        self.0 as u8
    }

    pub const fn function(self) -> u16 {
        (self.0 >> 24) as u16
    }

    pub const fn tid(self) -> u32 {
        (self.0 >> 40) as u32
    }

    const fn words(self) -> usize {
        (self.0 >> 8) as u16 as usize
    }
}

/// The fixed part of one kind of message.
pub trait Body: Sized + FromBytes + IntoBytes + Immutable + KnownLayout {
    const KIND: u8;
    /// With the header.
    const WORDS: usize = 1 + size_of::<Self>() / 8;

    /// A message with no text. `N` is [`Body::WORDS`].
    #[inline(always)]
    fn encode<const N: usize>(&self, function: u16, tid: u32) -> [u64; N] {
        const { assert!(N == Self::WORDS) };
        let mut words = [0; N];
        words[0] = Header::new(Self::KIND, N, function, tid).0;
        words[1..].as_mut_bytes().copy_from_slice(self.as_bytes());
        words
    }

    /// A message with a text, which may be empty.
    fn encode_with(&self, text: &[u8]) -> Vec<u64> {
        let text = &text[..text.len().min(TEXT_LIMIT)];
        let mut words = vec![0; Self::WORDS + text.len().div_ceil(8)];
        words[0] = Header::new(Self::KIND, words.len(), Header::NO_FUNCTION, 0).0;
        words[1..Self::WORDS]
            .as_mut_bytes()
            .copy_from_slice(self.as_bytes());
        words[Self::WORDS..].as_mut_bytes()[..text.len()].copy_from_slice(text);
        words
    }
}

macro_rules! bodies {
    ($($(#[$doc:meta])* $kind:literal $name:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty,)* })*) => {$(
        $(#[$doc])*
        #[repr(C, align(8))]
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
        pub struct $name { $($(#[$field_doc])* pub $field: $type,)* }

        impl Body for $name {
            const KIND: u8 = $kind;
        }
    )*};
}

bodies! {
    /// A finished call that ran inside no other.
    1 Call { correlation: u64, start: u64, end: u64, }

    /// A finished call that ran inside another.
    2 InnerCall { call: Call, ancestor: u64, }

    /// A kernel was handed to a queue. A [`Completion`] follows, unless it never finishes.
    3 Dispatch {
        work: Work,
        kernel_object: u64,
        queue: u64,
        grid: [u32; 3],
        workgroup: [u32; 3],
        lds: u32,
        scratch: u32,
    }

    /// A copy was started. An agent handle of 0 means host memory.
    4 MemoryCopy { work: Work, source: u64, destination: u64, bytes: u64, }

    /// The same for a copy or a fill.
    38 EngineCopy { work: Work, transfer: Transfer, }

    /// The end of a [`Dispatch`] or [`MemoryCopy`]. Times are 0 if unknown, and otherwise
    /// nanoseconds of `CLOCK_BOOTTIME` outside any time namespace, as the GPU driver reports them.
    5 Completion { id: u64, agent: u64, start: u64, end: u64, }

    /// The runtime refused the work that was announced under this id.
    6 Refusal { id: u64, }

    /// The text is the thread's name.
    7 Thread { tid: u64, }

    /// `source` is the function's one bit of [`Sources`](crate::Sources). The text is its name, and
    /// then a line for each parameter: its type in the agent's tables, its name and its C type,
    /// separated by tabs.
    8 Function { id: u32, source: u32, }

    /// The text is five fields separated by NUL: name, vendor, product, model, and `key value` lines.
    9 Agent { handle: u64, is_gpu: u32, node: u32, }

    /// The text is the symbol. From `stamp` on, `kernel_object` means this kernel.
    10 Kernel {
        stamp: u64,
        kernel_object: u64,
        agent: u64,
        vector_registers: u32,
        accumulation_registers: u32,
        scalar_registers: u32,
        lds: u32,
        scratch: u32,
        argument_bytes: u32,
        argument_alignment: u64,
        entry_offset: i64,
    }

    /// From `stamp` on, the handle may name another stream or graph.
    11 StreamEnd { stamp: u64, stream: u64, }

    /// The text is something that the user should be told.
    12 Note { stamp: u64, }

    /// Asks for the kernel with the `probe`th probe in it. The [answer](crate::probe::Answer) has `serial`.
    56 ProbeQuestion { serial: u64, kernel_object: u64, probe: u64, }

    /// The bytes from `offset` on, of a kernel's code object or a dispatch's log. They follow as values.
    57 Part { what: u64, subject: u64, offset: u64, total: u64, }

    /// This dispatch runs a rewritten kernel. It comes before the dispatch's [`Completion`].
    58 Probing { id: u64, twin: u64, ticks_per_second: u64, }

    /// The text is the name that the program gave to something. `what` is a [`Named`].
    40 Name { what: u64, handle: u64, stamp: u64, }

    /// Sent only to rename kernels, and also during a pause. The thread pushed a range, whose name is
    /// the text, at `index` in its stack; or it popped the one at `index`, and has `left` open.
    41 RangeName { index: u32, left: u32, }

    /// The text is the path of a file of host code. `role` is a [`Role`](crate::stack::Role).
    48 Module { id: u32, role: u32, fingerprint: u64, }

    /// The text is a function's name, a NUL, and its file.
    49 PythonFrame { id: u32, line: u32, }

    /// That many `native` [places](crate::stack::Place) follow, and then the ids of Python frames,
    /// both from the innermost.
    50 Stack { id: u32, native: u32, is_cut: u64, }

    /// The stack of the call that the thread has just begun.
    51 CallStack { correlation: u64, stack: u64, }

    /// A finished call. The values that its function's signature describes follow.
    13 CallWithValues { inner: InnerCall, }

    /// `shape` is a [`Shape`]. That many `values` follow, and then the name as text.
    14 SpanStart { correlation: u64, ancestor: u64, stamp: u64, shape: u32, values: u32, }

    15 SpanEnd { correlation: u64, stamp: u64, }

    /// A [`Dispatch`] that copies or fills memory. It is a record itself only if `as_kernel` is not 0.
    32 KernelCopy { dispatch: Dispatch, transfer: Transfer, as_kernel: u64, }

    /// A copy or fill that was done when its call returned, at the stamp `end`.
    33 HostCopy { work: Work, transfer: Transfer, end: u64, }

    /// `operation` is a [`MemoryOperation`]. `place` is an address, a handle of virtual memory, or
    /// for scratch a queue. `agent` and `bytes` are 0 if unknown.
    34 Allocation { work: Work, end: u64, agent: u64, bytes: u64, place: u64, operation: u32, flags: u32, }

    /// The text is its URI. It comes before its kernels.
    35 CodeObject { stamp: u64, executable: u64, agent: u64, base: u64, size: u64, delta: i64, }

    /// The end of an executable's code objects.
    36 Unload { stamp: u64, executable: u64, }

    /// HIP's number for the GPU at this PCI address. `location` holds bus, device and function.
    37 Device { number: u64, domain: u32, location: u32, }
}

impl ProbeQuestion {
    /// In place of a probe: asks which launches take one.
    pub const LAUNCHES: u64 = u64::MAX;
}

impl Part {
    pub const CODE: u64 = 0;
    pub const LOG: u64 = 1;
}

impl Unload {
    /// The executable that stands for all, when the runtime shuts down.
    pub const EVERYTHING: u64 = 0;
}

/// What a copy or a fill moves. An agent handle of 0 means host memory.
#[repr(C, align(8))]
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
pub struct Transfer {
    pub source: u64,
    pub destination: u64,
    pub bytes: u64,
    pub is_fill: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryOperation {
    Allocate,
    Free,
    VirtualAllocate,
    VirtualFree,
    ScratchAllocate,
    ScratchFree,
    ScratchReclaim,
}

/// What dispatches and copies have in common. The header names the thread and the call.
#[repr(C, align(8))]
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
pub struct Work {
    /// Dispatches count from 1, and copies from [`Work::FIRST_COPY`].
    pub id: u64,
    pub correlation: u64,
    pub stream: u64,
    pub stamp: u64,
    /// The innermost open span.
    pub span: u64,
    /// The handle of the graph that the call replays, or 0.
    pub graph: u64,
    /// Its place among the work that the call has submitted, from 1.
    pub ordinal: u64,
    /// The id of its [`Stack`], or 0.
    pub stack: u64,
}

impl Work {
    pub const FIRST_COPY: u64 = 1 << 63;
    /// The stream handle that means a different stream on each thread.
    pub const THREAD_STREAM: u64 = 2;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// It may overlap others, and may end on another thread.
    Free,
    Nested,
    /// No [`SpanEnd`] follows.
    Instant,
}

impl RangeName {
    /// The value of `left` for a push.
    pub const PUSH: u32 = u32::MAX;
    pub const DEPTH_LIMIT: usize = 128;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Named {
    /// The one that sent the message.
    Thread,
    Stream,
    Agent,
    /// A GPU, by HIP's number for it.
    Device,
}

/// A message with values and a text, which is written to a ring without first being copied together.
pub struct Long<'a, const N: usize> {
    fixed: [u64; N],
    values: &'a [u64],
    text: &'a [u8],
}

impl<'a, const N: usize> Long<'a, N> {
    /// `fixed` comes from [`Body::encode`]. There are at most a few dozen `values`.
    #[inline(always)]
    pub fn new(fixed: [u64; N], values: &'a [u64], text: &'a [u8]) -> Self {
        let mut message = Self {
            fixed,
            values,
            text: &text[..text.len().min(TEXT_LIMIT)],
        };
        let header = Header(fixed[0]);
        message.fixed[0] = Header::new(
            header.kind(),
            message.count(),
            header.function(),
            header.tid(),
        )
        .0;
        message
    }
}

impl<const N: usize> Words for Long<'_, N> {
    #[inline(always)]
    fn count(&self) -> usize {
        N + self.values.len() + self.text.len().div_ceil(8)
    }

    #[inline(always)]
    fn parts(&self, mut take: impl FnMut(&[u64])) {
        take(&self.fixed);
        take(self.values);
        for bytes in self.text.chunks(8) {
            let mut word = [0; 8];
            word[..bytes.len()].copy_from_slice(bytes);
            take(&[u64::from_ne_bytes(word)]);
        }
    }
}

/// One message, not yet checked against its kind.
#[derive(Clone, Copy)]
pub struct Message<'a> {
    pub header: Header,
    rest: &'a [u64],
}

impl<'a> Message<'a> {
    /// Splits the first message off `words`, or gives `None` at their end.
    #[inline]
    pub fn next(words: &mut &'a [u64]) -> Result<Option<Self>, Corrupt> {
        let Some(&first) = words.first() else {
            return Ok(None);
        };
        let header = Header(first);
        let rest = words.get(1..header.words()).ok_or(Corrupt)?;
        *words = &words[header.words()..];
        Ok(Some(Self { header, rest }))
    }

    #[inline]
    pub fn body<T: Body>(&self) -> Result<T, Corrupt> {
        T::read_from_prefix(self.rest.as_bytes())
            .map(|(body, _)| body)
            .map_err(|_| Corrupt)
    }

    /// The body and the text after it, less any NUL bytes at its end.
    pub fn body_and_text<T: Body>(&self) -> Result<(T, &'a [u8]), Corrupt> {
        let (body, text) = T::read_from_prefix(self.rest.as_bytes()).map_err(|_| Corrupt)?;
        Ok((body, trim(text)))
    }

    /// The body and all the bytes after it, with the zeros that fill the last word.
    pub fn body_and_bytes<T: Body>(&self) -> Result<(T, &'a [u8]), Corrupt> {
        T::read_from_prefix(self.rest.as_bytes()).map_err(|_| Corrupt)
    }

    /// The body and all the words after it.
    pub fn body_and_values<T: Body>(&self) -> Result<(T, &'a [u64]), Corrupt> {
        Ok((self.body()?, &self.rest[T::WORDS - 1..]))
    }
}

/// The text that `words` hold.
pub fn text(words: &[u64]) -> &[u8] {
    trim(words.as_bytes())
}

fn trim(text: &[u8]) -> &[u8] {
    &text[..text
        .iter()
        .rposition(|&byte| byte != 0)
        .map_or(0, |last| last + 1)]
}

const _: () = assert!(Call::WORDS == 4, "a call is 32 bytes");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_read_back() {
        let call = Call {
            correlation: 7,
            start: 8,
            end: u64::MAX,
        };
        let mut words = call.encode::<4>(513, 4_194_304).to_vec();
        words.extend(Thread { tid: 9 }.encode_with(b"nine bytes"));
        let mut rest = &words[..];

        let first = Message::next(&mut rest).unwrap().unwrap();
        let header = first.header;
        assert_eq!(
            (header.kind(), header.function(), header.tid()),
            (Call::KIND, 513, 4_194_304)
        );
        assert_eq!(first.body(), Ok(call));
        assert_eq!(first.body::<Dispatch>(), Err(Corrupt));
        let second = Message::next(&mut rest).unwrap().unwrap();
        assert_eq!(
            second.body_and_text(),
            Ok((Thread { tid: 9 }, &b"nine bytes"[..]))
        );
        assert!(Message::next(&mut rest).unwrap().is_none());
    }

    #[test]
    fn a_length_of_zero_or_past_the_end_is_corrupt() {
        for length in [0, 3] {
            let words = [Header::new(Call::KIND, length, 0, 0).0, 0];
            assert!(Message::next(&mut &words[..]).is_err());
        }
    }

    #[test]
    fn a_huge_text_is_cut() {
        let words = Note::default().encode_with(&vec![b'x'; 4 * TEXT_LIMIT]);
        let message = Message::next(&mut &words[..]).unwrap().unwrap();
        assert_eq!(message.body_and_text::<Note>().unwrap().1.len(), TEXT_LIMIT);
    }
}
