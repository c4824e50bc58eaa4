//! Where each field lies in an instruction's bits.
//!
//! The generator of the opcode table compiles this file too, so it names nothing else in the crate.

/// A way of packing an instruction. One operation may have several.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[rustfmt::skip]
pub enum Encoding {
    Sop1, Sopc, Sopp, Sopk, Sop2, Smem,
    Vop1Sdwa, Vop1Dpp, Vop1, VopcSdwa, Vopc, Vop2Sdwa, Vop2Dpp, Vop2,
    MfmaScale, Vop3p, Mfma, Vop3, Vop3b,
    Ds, Flat, Scratch, Global, Mubuf, Mtbuf, Mimg,
}

/// A named run of bits. The same name means the same thing in every encoding that has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[rustfmt::skip]
pub enum Field {
    // Operands.
    Dst, Sdst, Src0, Src1, Src2, Imm, Address, Data, Data1, Saddr, Base, Resource, Sampler, Soffset,
    Scale0, Scale1,
    // Modifiers of one source, and bits that choose a register file.
    Neg0, Neg1, Neg2, Abs0, Abs1, Abs2, Sext0, Sext1, Sext2,
    Scalar0, Scalar1, ExplicitSdst, Acc, Acc0, Acc1,
    // Modifiers of the vector ALU.
    Clamp, Omod, OpSel, OpSelHi, OpSelHi2, NegLo, NegHi, Cbsz, Abid, Blgp,
    Table0, Table3, Table6, FetchInactive,
    DstSel, DstUnused, Src0Sel, Src1Sel, DppControl, RowMask, BankMask, BoundControl,
    // Modifiers of memory instructions. From gfx942 on, Glc, Slc and Scc are spelled sc0, nt and sc1.
    Offset, Glc, Slc, Scc, Lds, Gds, Idxen, Offen, Format, HasImm, HasSoffset, HasAddress,
    Dmask, Unorm, A16, Lwe, Da, D16,
}

/// A run of bits, counted from bit 0 of the first dword.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub low: u8,
    pub width: u8,
}

impl Span {
    pub const fn mask(self) -> u128 {
        ((1 << self.width) - 1) << self.low
    }

    pub const fn get(self, bits: u128) -> u32 {
        ((bits & self.mask()) >> self.low) as u32
    }

    pub const fn set(self, bits: u128, value: u32) -> u128 {
        bits & !self.mask() | (value as u128) << self.low & self.mask()
    }
}

/// The bits of one [`Encoding`].
#[derive(Debug)]
pub struct Layout {
    pub encoding: Encoding,
    /// An instruction has this encoding if `first_dword & mask == prefix`.
    pub prefix: u32,
    pub mask: u32,
    pub opcode: Span,
    /// The opcodes from here on spell the prefixes of other encodings.
    pub opcode_limit: u16,
    /// The size without a literal.
    pub bytes: u8,
    pub operands: &'static [(Field, Span)],
    /// In the order in which LLVM prints them. Two may share bits: an opcode accepts one of them.
    pub modifiers: &'static [(Field, Span)],
    /// Both lists, by field.
    spans: [Option<Span>; FIELDS],
}

const FIELDS: usize = Field::D16 as usize + 1;

impl Encoding {
    pub fn layout(self) -> &'static Layout {
        &LAYOUTS[self as usize]
    }
}

impl Layout {
    pub fn span(&self, field: Field) -> Option<Span> {
        self.spans[field as usize]
    }
}

const fn index(
    mut spans: [Option<Span>; FIELDS],
    mut fields: &[(Field, Span)],
) -> [Option<Span>; FIELDS] {
    while let [(field, span), rest @ ..] = fields {
        spans[*field as usize] = Some(*span);
        fields = rest;
    }
    spans
}

macro_rules! layouts {
    ($($encoding:ident $bytes:literal, $prefix:literal / $mask:literal, $low:literal : $width:literal < $limit:literal,
       $operands:tt $modifiers:tt;)*) => {
        /// In the order of [`Encoding`], which puts a longer prefix before a shorter one.
        pub static LAYOUTS: &[Layout] = &[$(Layout {
            encoding: Encoding::$encoding,
            prefix: $prefix,
            mask: $mask,
            opcode: Span { low: $low, width: $width },
            opcode_limit: $limit,
            bytes: $bytes,
            operands: layouts!(@fields $operands),
            modifiers: layouts!(@fields $modifiers),
            spans: index(index([None; FIELDS], layouts!(@fields $operands)), layouts!(@fields $modifiers)),
        }),*];
    };
    (@fields [$($field:ident $low:literal : $width:literal),*]) => {
        &[$((Field::$field, Span { low: $low, width: $width })),*]
    };
}

// Encoding and bytes, prefix / mask, opcode < limit, [operands] [modifiers]. A span is low:width.
layouts! {
    Sop1 4, 0xbe80_0000 / 0xff80_0000, 8:8 < 256, [Dst 16:7, Src0 0:8] [];
    Sopc 4, 0xbf00_0000 / 0xff80_0000, 16:7 < 128, [Src0 0:8, Src1 8:8] [];
    Sopp 4, 0xbf80_0000 / 0xff80_0000, 16:7 < 128, [Imm 0:16] [];
    Sopk 4, 0xb000_0000 / 0xf000_0000, 23:5 < 29, [Dst 16:7, Imm 0:16] [];
    Sop2 4, 0x8000_0000 / 0xc000_0000, 23:7 < 96, [Dst 16:7, Src0 0:8, Src1 8:8] [];
    Smem 8, 0xc000_0000 / 0xfc00_0000, 18:8 < 256, [Data 6:7, Base 0:6, Imm 32:21]
        [HasImm 17:1, HasSoffset 14:1, Soffset 57:7, Glc 16:1];

    Vop1Sdwa 8, 0x7e00_00f9 / 0xfe00_01ff, 9:8 < 256, [Dst 17:8, Src0 32:8]
        [Sext0 51:1, Neg0 52:1, Abs0 53:1, Scalar0 55:1,
         Clamp 45:1, Omod 46:2, DstSel 40:3, DstUnused 43:2, Src0Sel 48:3];
    Vop1Dpp 8, 0x7e00_00fa / 0xfe00_01ff, 9:8 < 256, [Dst 17:8, Src0 32:8]
        [Neg0 52:1, Abs0 53:1, DppControl 40:9, RowMask 60:4, BankMask 56:4, BoundControl 51:1];
    Vop1 4, 0x7e00_0000 / 0xfe00_0000, 9:8 < 256, [Dst 17:8, Src0 0:9] [];
    VopcSdwa 8, 0x7c00_00f9 / 0xfe00_01ff, 17:8 < 256, [Sdst 40:7, Src0 32:8, Src1 9:8]
        [Sext0 51:1, Neg0 52:1, Abs0 53:1, Scalar0 55:1, Sext1 59:1, Neg1 60:1, Abs1 61:1, Scalar1 63:1,
         ExplicitSdst 47:1, Src0Sel 48:3, Src1Sel 56:3];
    Vopc 4, 0x7c00_0000 / 0xfe00_0000, 17:8 < 256, [Src0 0:9, Src1 9:8] [];
    Vop2Sdwa 8, 0x0000_00f9 / 0x8000_01ff, 25:6 < 62, [Dst 17:8, Src0 32:8, Src1 9:8]
        [Sext0 51:1, Neg0 52:1, Abs0 53:1, Scalar0 55:1, Sext1 59:1, Neg1 60:1, Abs1 61:1, Scalar1 63:1,
         Clamp 45:1, Omod 46:2, DstSel 40:3, DstUnused 43:2, Src0Sel 48:3, Src1Sel 56:3];
    Vop2Dpp 8, 0x0000_00fa / 0x8000_01ff, 25:6 < 62, [Dst 17:8, Src0 32:8, Src1 9:8]
        [Neg0 52:1, Abs0 53:1, Neg1 54:1, Sext1 54:1, Abs1 55:1,
         DppControl 40:9, RowMask 60:4, BankMask 56:4, BoundControl 51:1];
    Vop2 4, 0x0000_0000 / 0x8000_0000, 25:6 < 62, [Dst 17:8, Src0 0:9, Src1 9:8] [];

    // `v_mfma_ld_scale_b32` and the product that it scales, which hardware issues as one.
    MfmaScale 16, 0xd3ac_0000 / 0xffff_0000, 80:7 < 128,
        [Dst 64:8, Src0 96:9, Src1 105:9, Src2 114:9, Scale0 32:9, Scale1 41:9]
        [Acc 79:1, Acc0 123:1, Acc1 124:1, OpSel 11:2, OpSelHi 59:2, Cbsz 72:3, Blgp 125:3];
    Vop3p 8, 0xd380_0000 / 0xff80_0000, 16:7 < 128, [Dst 0:8, Src0 32:9, Src1 41:9, Src2 50:9]
        [Neg0 61:1, Neg1 62:1, Neg2 63:1, Abs0 8:1, Abs1 9:1, Abs2 10:1,
         OpSel 11:3, OpSelHi 59:2, OpSelHi2 14:1, NegLo 61:3, NegHi 8:3, Clamp 15:1];
    Mfma 8, 0xd380_0000 / 0xff80_0000, 16:7 < 128, [Dst 0:8, Src0 32:9, Src1 41:9, Src2 50:9]
        [Acc 15:1, Acc0 59:1, Acc1 60:1, Cbsz 8:3, Abid 11:4, Blgp 61:3];
    Vop3 8, 0xd000_0000 / 0xfc00_0000, 16:10 < 896, [Dst 0:8, Src0 32:9, Src1 41:9, Src2 50:9]
        [Neg0 61:1, Neg1 62:1, Neg2 63:1, Sext0 61:1, Sext1 62:1, Sext2 63:1, Abs0 8:1, Abs1 9:1, Abs2 10:1,
         Table0 61:3, Table3 8:3, Table6 59:2, OpSel 11:4, BoundControl 12:1, FetchInactive 11:1,
         Clamp 15:1, Omod 59:2];
    Vop3b 8, 0xd000_0000 / 0xfc00_0000, 16:10 < 896, [Dst 0:8, Sdst 8:7, Src0 32:9, Src1 41:9, Src2 50:9]
        [Neg0 61:1, Neg1 62:1, Neg2 63:1, Clamp 15:1, Omod 59:2];

    Ds 8, 0xd800_0000 / 0xfc00_0000, 17:8 < 256, [Dst 56:8, Address 32:8, Data 40:8, Data1 48:8]
        [Acc 25:1, Offset 0:16, Gds 16:1];
    Flat 8, 0xdc00_0000 / 0xfc00_c000, 18:7 < 128, [Dst 56:8, Address 32:8, Data 40:8]
        [Acc 55:1, Offset 0:13, Glc 16:1, Slc 17:1, Scc 25:1];
    Scratch 8, 0xdc00_4000 / 0xfc00_c000, 18:7 < 128, [Dst 56:8, Address 32:8, Data 40:8, Saddr 48:7]
        [Acc 55:1, HasAddress 13:1, Offset 0:13, Glc 16:1, Slc 17:1, Scc 25:1, Lds 13:1];
    Global 8, 0xdc00_8000 / 0xfc00_c000, 18:7 < 128, [Dst 56:8, Address 32:8, Data 40:8, Saddr 48:7]
        [Acc 55:1, Offset 0:13, Glc 16:1, Slc 17:1, Scc 25:1, Lds 13:1];
    Mubuf 8, 0xe000_0000 / 0xfc00_0000, 18:7 < 128, [Data 40:8, Address 32:8, Resource 48:5, Soffset 56:8]
        [Acc 55:1, Idxen 13:1, Offen 12:1, Offset 0:12, Glc 14:1, Slc 17:1, Scc 15:1, Lds 16:1];
    Mtbuf 8, 0xe800_0000 / 0xfc00_0000, 15:4 < 16, [Data 40:8, Address 32:8, Resource 48:5, Soffset 56:8]
        [Acc 55:1, Format 19:7, Idxen 13:1, Offen 12:1, Offset 0:12, Glc 14:1, Slc 54:1, Scc 53:1];
    Mimg 8, 0xf000_0000 / 0xfc00_0000, 18:7 < 128, [Data 40:8, Address 32:8, Resource 48:5, Sampler 53:5]
        [Acc 16:1, Dmask 8:4, Unorm 12:1, Glc 13:1, Slc 25:1, Scc 7:1, A16 15:1, Lwe 17:1, Da 14:1, D16 63:1];
}
