//! How to get from a frame to its caller's, as a module's `.eh_frame` says.

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, EndianSlice, LittleEndian, Operation,
    RegisterRule, UnwindContext, UnwindExpression, UnwindSection, X86_64,
};

type Section<'a> = EndianSlice<'a, LittleEndian>;

/// Compilers address a frame by `rsp` or `rbp` at a call, so no other register is followed.
///
/// From the lowest bit: the [`Kind`] (3 bits), [`Rule::saved_rbp`] (13), [`Rule::hint`] (16) and the offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule(pub u64);

/// Where the caller's `rsp` is. The return address is just beneath it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// At `rsp + offset`.
    FromRsp,
    /// At `rbp + offset`.
    FromRbp,
    /// Stored at `rbp + offset`, in a frame that GCC has realigned. `rbp` points at the caller's.
    Realigned,
    /// In the context that the kernel saved for a signal handler.
    Signal,
    /// The code has no tables, but may keep a frame pointer.
    Guess,
    Outermost,
    Unknown,
}

impl Rule {
    pub const fn of(kind: Kind) -> Self {
        Self(kind as u64)
    }

    /// `saved_rbp` is a multiple of 8.
    pub const fn new(kind: Kind, offset: i32, saved_rbp: i16) -> Self {
        Self((offset as u64) << 32 | (saved_rbp & !7) as u16 as u64 | kind as u64)
    }

    #[inline(always)]
    pub fn kind(self) -> Kind {
        match self.0 & 7 {
            0 => Kind::FromRsp,
            1 => Kind::FromRbp,
            2 => Kind::Realigned,
            3 => Kind::Signal,
            4 => Kind::Guess,
            5 => Kind::Outermost,
            _ => Kind::Unknown,
        }
    }

    #[inline(always)]
    pub fn offset(self) -> i64 {
        self.0 as i64 >> 32
    }

    /// Where the caller's `rbp` is, from the caller's `rsp`. 0 if it is still in the register.
    #[inline(always)]
    pub fn saved_rbp(self) -> i64 {
        (self.0 as i16 & !7).into()
    }

    /// Where in the table the rule of this frame's first known caller is, or 0.
    #[inline(always)]
    pub fn hint(self) -> u16 {
        (self.0 >> 16) as u16
    }

    /// For a rule that has none.
    pub fn with_hint(self, hint: u16) -> Self {
        Self(self.0 | u64::from(hint) << 16)
    }

    /// The rule for the instruction at `address`. `index` is the loaded `.eh_frame_hdr`, and
    /// `memory_from` gives the module's memory from an address to the end of its segment.
    pub fn read<'a>(
        index: &'a [u8],
        memory_from: impl Fn(u64) -> Option<&'a [u8]>,
        address: u64,
    ) -> Option<Self> {
        let bases = BaseAddresses::default().set_eh_frame_hdr(index.as_ptr() as u64);
        let index = EhFrameHdr::new(index, LittleEndian).parse(&bases, 8).ok()?;
        let start = index.eh_frame_ptr().direct().ok()?;
        let frames = EhFrame::new(memory_from(start)?, LittleEndian);
        let bases = bases.set_eh_frame(start);
        let entry = (index.table()?)
            .fde_for_address(&frames, &bases, address, EhFrame::cie_from_offset)
            .ok()?;
        if entry.is_signal_trampoline() {
            return Some(Self::of(Kind::Signal));
        }
        let mut context = UnwindContext::new();
        let row = entry
            .unwind_info_for_address(&frames, &bases, &mut context, address)
            .ok()?;
        let rule = || {
            match row.register(X86_64::RA) {
                Some(RegisterRule::Offset(-8)) => {}
                None | Some(RegisterRule::Undefined) => return Some(Self::of(Kind::Outermost)),
                Some(_) => return None,
            }
            let (kind, offset) = match *row.cfa() {
                CfaRule::RegisterAndOffset { register, offset } => match register {
                    X86_64::RSP => (Kind::FromRsp, offset),
                    X86_64::RBP => (Kind::FromRbp, offset),
                    _ => return None,
                },
                CfaRule::Expression(expression) => {
                    let offset = stored_from_rbp(expression, &frames, entry.cie().encoding())?;
                    (Kind::Realigned, offset)
                }
            };
            let saved_rbp = match row.register(X86_64::RBP) {
                Some(RegisterRule::Offset(offset)) => offset.try_into().ok()?,
                _ => 0,
            };
            Some(Self::new(kind, offset.try_into().ok()?, saved_rbp))
        };
        Some(rule().unwrap_or(Self::of(Kind::Unknown)))
    }
}

/// The offset, if the expression is `*(rbp + offset)`.
fn stored_from_rbp(
    expression: UnwindExpression<usize>,
    frames: &EhFrame<Section<'_>>,
    encoding: gimli::Encoding,
) -> Option<i64> {
    let mut operations = expression.get(frames).ok()?.operations(encoding);
    match [(); 3].map(|()| operations.next()) {
        [
            Ok(Some(Operation::RegisterOffset {
                register: X86_64::RBP,
                offset,
                ..
            })),
            Ok(Some(Operation::Deref { .. })),
            Ok(None),
        ] => Some(offset),
        _ => None,
    }
}
