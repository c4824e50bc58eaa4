//! The registers of one site, and the code that takes them and gives them back.

mod choose;

use wavetap_isa::{Operand, RegisterSet, Registers, ToolSpan};

use super::Writer;
use super::code::{Code, EXEC, k, s, s2, v};
use super::registers::Cell;
use crate::analysis::Point;
use crate::refusal::{Reason, Refusal};
use crate::safeguard::Safeguard;

/// What a site's code does with registers.
#[derive(Clone, Copy, Default)]
pub struct Need {
    pub scalars: u8,
    pub vectors: u8,
    /// Its use of the log's address and the probe's kept scalars.
    pub kept: Use,
    /// The kept vector that it uses, and how.
    pub tally: Option<(usize, Use)>,
    pub writes_scc: bool,
    pub writes_exec: bool,
    /// The guest's registers that it reads, and those that it changes on the guest's behalf.
    pub reads: RegisterSet,
    pub adjusts: RegisterSet,
    /// Whether the wave ends after it, so that nothing need be given back.
    pub is_final: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Use {
    #[default]
    None,
    Read,
    Update,
    Initialize,
}

/// The numbers of a site's registers.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Names {
    /// The first of its temporaries, aligned for any tuple.
    pub s: u8,
    pub v: u8,
    /// The pair with the log's address, which the probe's kept scalars follow.
    pub log: u8,
    /// The pair with the guest's EXEC, if the site writes EXEC.
    pub exec: u8,
    pub tally: u8,
}

pub struct Frame {
    pub names: Names,
    need: Need,
    span: ToolSpan,
    saved_scc: Option<u8>,
    /// The guest's scalars, and the VGPR whose lanes hold them.
    saved: Option<(Registers, u8)>,
    /// The VGPR whose lanes hold the kept scalars.
    kept_lanes: Option<u8>,
    parked: Vec<(u8, Cell)>,
    /// The kept vectors that have been brought into VGPRs.
    fetched: Vec<(u8, Cell, Use)>,
    is_scc_live: bool,
}

impl Use {
    fn loads(self) -> bool {
        matches!(self, Use::Read | Use::Update)
    }

    fn stores(self) -> bool {
        matches!(self, Use::Update | Use::Initialize)
    }
}

impl Writer<'_> {
    /// Writes a whole site.
    pub fn site(
        &mut self,
        point: &Point,
        need: Need,
        body: impl FnOnce(&mut Self, Names),
    ) -> Result<(), Refusal> {
        let frame = self.open(point, need)?;
        body(self, frame.names);
        self.close(&frame);
        Ok(())
    }

    pub fn open(&mut self, point: &Point, need: Need) -> Result<Frame, Refusal> {
        if point.is_indexing {
            return Err(Reason::IndirectRegisters
                .because("the probe would have to run while GPR indexing is on"));
        }
        let (frame, taken) = self.choose(point, need)?;
        self.code.begin(frame.span.clone());
        if !((taken | need.reads) & point.pending).is_empty() {
            self.code.wait(Safeguard::WaitForGuestLoads);
        }
        let (parked, fetched) = (
            frame.parked.iter().copied(),
            frame.fetched.iter().filter(|(.., how)| how.loads()),
        );
        self.move_vectors(
            &frame,
            parked.collect(),
            fetched
                .map(|(register, cell, _)| (*register, *cell))
                .collect(),
        );
        let (code, names) = (&mut self.code, frame.names);
        if let Some((saved, lanes)) = frame.saved {
            code.fill_lanes(lanes, &Vec::from_iter(saved.each().map(|one| s(one.first))));
        }
        if let Some(scc) = frame.saved_scc {
            code.op("s_cselect_b32", &[s(scc), k(1), k(0)]);
        }
        if let Some(lanes) = frame.kept_lanes.filter(|_| need.kept.loads()) {
            for lane in 0..self.kept_count {
                code.op("v_readlane_b32", &[s(names.log + lane), v(lanes), k(lane)]);
            }
        }
        if need.writes_exec && !need.is_final {
            code.op("s_mov_b64", &[s2(names.exec), EXEC]);
        }
        Ok(frame)
    }

    /// A site with several ways out closes its frame on each.
    pub fn close(&mut self, frame: &Frame) {
        let (code, names, need) = (&mut self.code, frame.names, frame.need);
        if need.is_final {
            return;
        }
        code.begin(frame.span.clone());
        if need.writes_exec {
            code.guard(Safeguard::RestoreExec, "s_mov_b64", &[EXEC, s2(names.exec)]);
        }
        if let Some(lanes) = frame
            .kept_lanes
            .filter(|_| need.kept.stores() && code.has(Safeguard::StoreKeptScalars))
        {
            code.fill_lanes(
                lanes,
                &Vec::from_iter((0..self.kept_count).map(|lane| s(names.log + lane))),
            );
        }
        if let Some(scc) = frame.saved_scc {
            code.guard(Safeguard::RestoreScc, "s_cmp_lg_u32", &[s(scc), k(0)]);
        }
        if let Some((saved, lanes)) = frame.saved {
            for (one, lane) in saved.each().zip(0..) {
                code.guard(
                    Safeguard::RestoreScalars,
                    "v_readlane_b32",
                    &[s(one.first), v(lanes), k(lane)],
                );
            }
        }
        let changed = frame
            .fetched
            .iter()
            .filter(|(.., how)| how.stores() && code.has(Safeguard::StoreKeptVectors));
        let changed = changed
            .map(|(register, cell, _)| (*register, *cell))
            .collect();
        let parked = frame
            .parked
            .iter()
            .copied()
            .filter(|_| code.has(Safeguard::RestoreVectors))
            .collect();
        self.move_vectors(frame, changed, parked);
    }

    /// Stores some VGPRs in cells and loads others, in all lanes.
    ///
    /// No SGPR may be free to save anything in. So EXEC is inverted twice, and a live SCC is kept in
    /// the choice between two copies of the code.
    fn move_vectors(&mut self, frame: &Frame, stores: Vec<(u8, Cell)>, loads: Vec<(u8, Cell)>) {
        if stores.is_empty() && loads.is_empty() {
            return;
        }
        let code = &mut self.code;
        let both_halves = |code: &mut Code| {
            move_active_lanes(code, &stores, &loads);
            code.op("s_not_b64", &[EXEC, EXEC]);
            move_active_lanes(code, &stores, &loads);
            code.guard(
                Safeguard::RestoreExecAfterParking,
                "s_not_b64",
                &[EXEC, EXEC],
            );
        };
        if !frame.is_scc_live {
            return both_halves(code);
        }
        let [was_set, done] = [code.label(), code.label()];
        code.branch("s_cbranch_scc1", was_set);
        both_halves(code);
        code.guard(
            Safeguard::RestoreSccAfterParking,
            "s_cmp_lg_u32",
            &[k(0), k(0)],
        );
        code.branch("s_branch", done);
        code.bind(was_set);
        both_halves(code);
        code.guard(
            Safeguard::RestoreSccAfterParking,
            "s_cmp_eq_u32",
            &[k(0), k(0)],
        );
        code.bind(done);
    }
}

fn move_active_lanes(code: &mut Code, stores: &[(u8, Cell)], loads: &[(u8, Cell)]) {
    for &(register, cell) in stores {
        match cell {
            Cell::Accumulator(number) => {
                code.op("v_accvgpr_write_b32", &[Operand::a(number, 1), v(register)])
            }
            Cell::Scratch(offset) => code.memory(
                "scratch_store_dword",
                &[Operand::Off, v(register), Operand::Off],
                offset as i32,
            ),
        }
    }
    let uses_scratch = loads
        .iter()
        .any(|(_, cell)| matches!(cell, Cell::Scratch(_)));
    if uses_scratch {
        code.guard(Safeguard::BreakClause, "s_nop", &[Operand::Immediate(0)]);
    }
    for &(register, cell) in loads {
        match cell {
            Cell::Accumulator(number) => {
                code.op("v_accvgpr_read_b32", &[v(register), Operand::a(number, 1)])
            }
            Cell::Scratch(offset) => code.memory(
                "scratch_load_dword",
                &[v(register), Operand::Off, Operand::Off],
                offset as i32,
            ),
        }
    }
    if uses_scratch {
        code.wait(Safeguard::WaitForScratch);
    }
}
