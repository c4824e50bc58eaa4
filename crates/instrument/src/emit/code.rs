//! A twin's code before it has addresses, and the words to write the tool's part of it.

use wavetap_isa::{Draft, EncodeError, Field, Instruction, Operand, Target, ToolSpan};

use crate::analysis::Op;
use crate::safeguard::Safeguard;

pub const EXEC: Operand = Operand::EXEC;

pub const fn s(number: u8) -> Operand {
    Operand::s(number, 1)
}

pub const fn s2(first: u8) -> Operand {
    Operand::s(first, 2)
}

pub const fn v(number: u8) -> Operand {
    Operand::v(number, 1)
}

pub const fn v2(first: u8) -> Operand {
    Operand::v(first, 2)
}

pub fn k(value: impl Into<i64>) -> Operand {
    Operand::constant(value.into() as i32)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Label(pub usize);

pub struct Item {
    pub body: Body,
    pub owner: Owner,
    /// The wait states to put before it.
    pub padding: u8,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    /// It is, or stands for, the op of this index.
    Guest(usize),
    /// An index into [`Code::spans`].
    Tool(usize),
}

pub enum Body {
    Label(Label),
    /// Code that the rewriter does not see, or does not follow, may lead here.
    Landing,
    Plain(Instruction),
    /// A branch or `s_call_b64`.
    Branch(Instruction, Label),
    /// From a routine of the tool's, to any of these.
    Return(Instruction, Vec<Label>),
    /// Turns the pair's value from the address of `anchor` into the guest's `address`. It writes SCC.
    Rebase {
        pair: u8,
        anchor: Label,
        address: u64,
    },
    /// Padding that never runs, up to this offset.
    Origin(u32),
}

pub struct Code {
    pub target: Target,
    pub items: Vec<Item>,
    pub labels: usize,
    /// Without their ranges. The first promises to change nothing.
    pub spans: Vec<ToolSpan>,
    /// The first instruction that could not be encoded.
    pub error: Option<EncodeError>,
    span: usize,
    omitted: Option<Safeguard>,
}

impl Code {
    /// The first `labels` labels are the caller's to give out.
    pub fn new(target: Target, labels: usize, omitted: Option<Safeguard>) -> Code {
        Code {
            target,
            items: Vec::new(),
            labels,
            spans: vec![ToolSpan::default()],
            error: None,
            span: 0,
            omitted,
        }
    }

    pub fn has(&self, safeguard: Safeguard) -> bool {
        self.omitted != Some(safeguard)
    }

    /// What follows belongs to this span.
    pub fn begin(&mut self, span: ToolSpan) {
        self.span = match span == self.spans[0] {
            true => 0,
            false => {
                self.spans.push(span);
                self.spans.len() - 1
            }
        };
    }

    pub fn push(&mut self, body: Body) {
        self.items.push(Item {
            body,
            owner: Owner::Tool(self.span),
            padding: 0,
        });
    }

    /// Hands the last item to the guest.
    pub fn for_guest(&mut self, op: usize) {
        if let Some(item) = self.items.last_mut() {
            item.owner = Owner::Guest(op);
        }
        self.span = 0;
    }

    pub fn copy(&mut self, index: usize, op: &Op) {
        self.push(Body::Plain(op.instruction));
        self.for_guest(index);
    }

    pub fn label(&mut self) -> Label {
        self.labels += 1;
        Label(self.labels - 1)
    }

    pub fn bind(&mut self, label: Label) {
        self.push(Body::Label(label));
    }

    pub fn here(&mut self) -> Label {
        let label = self.label();
        self.bind(label);
        label
    }

    pub fn encode(&mut self, draft: &Draft, body: impl FnOnce(Instruction) -> Body) {
        match draft.encode() {
            Ok(instruction) => self.push(body(instruction)),
            Err(error) => drop(self.error.get_or_insert(error)),
        }
    }

    pub fn op(&mut self, mnemonic: &str, operands: &[Operand]) {
        self.encode(&Draft::new(self.target, mnemonic, operands), Body::Plain);
    }

    pub fn guard(&mut self, safeguard: Safeguard, mnemonic: &str, operands: &[Operand]) {
        if self.has(safeguard) {
            self.op(mnemonic, operands);
        }
    }

    /// Waits for every load, the guest's too.
    pub fn wait(&mut self, safeguard: Safeguard) {
        self.guard(safeguard, "s_waitcnt", &[Operand::Immediate(0)]);
    }

    pub fn branch(&mut self, mnemonic: &str, to: Label) {
        let draft = Draft::new(self.target, mnemonic, &[Operand::Immediate(0)]);
        self.encode(&draft, |instruction| Body::Branch(instruction, to));
    }

    pub fn call(&mut self, link: Operand, to: Label) {
        let draft = Draft::new(self.target, "s_call_b64", &[link, Operand::Immediate(0)]);
        self.encode(&draft, |instruction| Body::Branch(instruction, to));
    }

    pub fn ret(&mut self, link: u8, callers: &[Label]) {
        let draft = Draft::new(self.target, "s_setpc_b64", &[s2(link)]);
        self.encode(&draft, |instruction| {
            Body::Return(instruction, callers.to_vec())
        });
    }

    pub fn memory(&mut self, mnemonic: &str, operands: &[Operand], offset: i32) {
        self.encode(
            &Draft::new(self.target, mnemonic, operands).offset(offset),
            Body::Plain,
        );
    }

    /// Its scope is the system, so that the log may be in any memory. With a result, it has four operands.
    pub fn atomic(&mut self, mnemonic: &str, operands: &[Operand], offset: i32) {
        let mut draft = Draft::new(self.target, mnemonic, operands).offset(offset);
        if operands.len() == 4 {
            draft = draft.with(Field::Glc, 1);
        }
        if self.target != Target::Gfx90a {
            draft = draft.with(Field::Scc, 1);
        }
        self.encode(&draft, Body::Plain);
    }

    /// Turns on the first `lanes` lanes alone, and gives each `stride` times its number.
    pub fn spread(&mut self, lanes: u32, register: u8, stride: u32) {
        match lanes {
            ..=31 => self.op("s_mov_b64", &[EXEC, k((1u32 << lanes) - 1)]),
            32..=63 => self.op("s_bfm_b64", &[EXEC, k(lanes), k(0)]),
            _ => self.op("s_mov_b64", &[EXEC, k(-1)]),
        }
        self.op("v_mbcnt_lo_u32_b32", &[v(register), k(-1), k(0)]);
        if lanes > 32 {
            self.op("v_mbcnt_hi_u32_b32", &[v(register), k(-1), v(register)]);
        }
        self.op(
            "v_lshlrev_b32",
            &[v(register), k(stride.ilog2()), v(register)],
        );
    }

    pub fn lane_number(&mut self, register: u8) {
        self.op("v_mbcnt_lo_u32_b32", &[v(register), k(-1), k(0)]);
        self.op("v_mbcnt_hi_u32_b32", &[v(register), k(-1), v(register)]);
    }

    /// Puts each value in the lane of its index.
    pub fn fill_lanes(&mut self, register: u8, values: &[Operand]) {
        for (value, lane) in values.iter().zip(0..) {
            self.op("v_writelane_b32", &[v(register), *value, k(lane)]);
        }
    }
}
