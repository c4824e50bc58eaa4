//! The entry stubs, and the copy of the guest's instructions.
//!
//! The copy computes the guest's own addresses, so data and stored function pointers stay right
//! without being understood. Only a jump is steered into the copy, and one that cannot be lands in
//! the intact guest.

use wavetap_isa::{
    Field, File, KernelDescriptor, Operand, RegisterSet, Registers, ToolSpan, UserSgpr, WrapperTail,
};

use super::code::{Body, EXEC, Label, k, s, s2, v};
use super::registers::{Kept, launch_sgprs};
use super::{Binding, Need, Use, Writer};
use crate::analysis::{Flow, Point};
use crate::probes::{Tool, header};
use crate::refusal::{Reason, Refusal};
use crate::safeguard::Safeguard;

impl Writer<'_> {
    pub(super) fn kernel(&mut self, tool: &mut dyn Tool, tail_offset: u32) -> Result<(), Refusal> {
        let program = self.program;
        // Firmware that preloads arguments starts 256 bytes in. The other start leads to a stub at the end.
        let (start, others) = program
            .roots
            .split_last()
            .map_or((0, &[][..]), |(start, others)| (*start, others));
        let far_stub = self.code.label();
        if !others.is_empty() {
            self.code.begin(ToolSpan {
                is_stub: true,
                ..ToolSpan::default()
            });
            self.code.branch("s_branch", far_stub);
            self.code
                .push(Body::Origin(KernelDescriptor::PRELOAD_ENTRY as u32));
        }
        self.stub(tool, tail_offset)?;
        for block in (start..program.blocks.len()).chain(0..start) {
            self.block(tool, block)?;
            if block + 1 == start && program.blocks[block].next.is_some() {
                self.code.branch("s_branch", Label(start));
            }
        }
        for root in others {
            self.code.bind(far_stub);
            self.stub(tool, tail_offset)?;
            self.code.branch("s_branch", Label(*root));
        }
        Ok(())
    }

    /// Only the descriptor leads here: a branch to the entry goes to the label that follows.
    fn stub(&mut self, tool: &mut dyn Tool, tail_offset: u32) -> Result<(), Refusal> {
        let before =
            (self.descriptor.user_sgprs()).take_while(|sgpr| *sgpr != UserSgpr::KernargPointer);
        let pointer = before.map(UserSgpr::dwords).sum::<u32>() as u8;
        let launched = launch_sgprs(self.descriptor, self.code.target) as u8;
        let point = Point {
            live: RegisterSet::from_iter([File::Scalar.run(0, launched), File::Vector.run(0, 1)]),
            ..Point::default()
        };
        // The guest's pointer and the log's are neighbours, so one load can fetch both.
        let quad = match self.kept {
            Kept::Scalars(log) if log % 4 == 2 && log - 2 >= launched => Some(log - 2),
            _ => None,
        };
        let need = Need {
            scalars: if quad.is_some() { 0 } else { 2 },
            kept: Use::Initialize,
            reads: File::Scalar.run(pointer, 2).into(),
            ..Need::default()
        };
        let field = |offset: u32| Operand::Immediate((tail_offset + offset) as i32);
        let demand = tool.demand();
        self.in_stub = true;
        self.site(&point, need, |Writer { code, .. }, names| {
            let own = quad.unwrap_or(names.s);
            if quad.is_some() {
                code.op(
                    "s_load_dwordx4",
                    &[
                        Operand::s(own, 4),
                        s2(pointer),
                        field(WrapperTail::GUEST_KERNARG),
                    ],
                );
            } else {
                code.op(
                    "s_load_dwordx2",
                    &[s2(own), s2(pointer), field(WrapperTail::GUEST_KERNARG)],
                );
                code.op(
                    "s_load_dwordx2",
                    &[s2(names.log), s2(pointer), field(WrapperTail::LOG)],
                );
            }
            let (mut next, end) = (names.log + 2, names.log + 2 + demand.scalars);
            if demand.wants_log_bytes {
                code.op(
                    "s_load_dword",
                    &[s(next), s2(pointer), field(WrapperTail::LOG_BYTES)],
                );
                next += 1;
            }
            // The probe's other scalars start as zeros.
            while next < end {
                let fits = |count: &u8| next % 4 == 0 && next + count <= end;
                if let Some(count) = [16, 8, 4].into_iter().find(fits) {
                    let zeros = Operand::Immediate((tail_offset - demand.zero_bytes()) as i32);
                    code.op(
                        &format!("s_load_dwordx{count}"),
                        &[Operand::s(next, count), s2(pointer), zeros],
                    );
                    next += count;
                    continue;
                }
                let is_pair = next % 2 == 0 && next + 1 < end;
                code.op(
                    if is_pair { "s_mov_b64" } else { "s_mov_b32" },
                    &[Operand::s(next, 1 + u8::from(is_pair)), k(0)],
                );
                next += 1 + u8::from(is_pair);
            }
            code.wait(Safeguard::WaitForWrapper);
            code.guard(
                Safeguard::RestoreKernargPointer,
                "s_mov_b64",
                &[s2(pointer), s2(own)],
            );
        })?;
        tool.enter(self, &point)?;
        self.in_stub = false;
        Ok(())
    }

    fn block(&mut self, tool: &mut dyn Tool, number: usize) -> Result<(), Refusal> {
        let (program, block) = (self.program, &self.program.blocks[number]);
        self.code.bind(Label(number));
        if block.is_landing {
            self.code.push(Body::Landing);
        }
        for index in block.ops.clone() {
            let op = &program.ops[index];
            tool.before(self, index, (index == block.ops.start).then_some(number))?;
            match (op.flow, block.target.map(Label)) {
                (Flow::End, _) => {
                    tool.leave(self, index)?;
                    self.code.copy(index, op);
                }
                (Flow::Branch(_), Some(target)) => {
                    self.code.push(Body::Branch(op.instruction, target));
                    self.code.for_guest(index);
                }
                (Flow::Jump(_) | Flow::Call(_), Some(target)) => self.transfer(index, target),
                (Flow::IndirectJump | Flow::IndirectCall, _) => {
                    self.steer(index, block.next.map(Label))?
                }
                _ if op.name() == "s_getpc_b64" => self.program_counter(index)?,
                _ => self.code.copy(index, op),
            }
            if op.continues && !op.is_call() {
                tool.after(self, index)?;
            } else if !op.continues && (op.is_call() || op.flow == Flow::Next) {
                self.code.op("s_endpgm", &[Operand::Immediate(0)]);
            }
        }
        Ok(())
    }

    /// A direct jump or call in the op's place. A callee's link points into the copy, so its return needs no change.
    fn transfer(&mut self, index: usize, target: Label) {
        let op = &self.program.ops[index];
        match op.instruction.operand(Field::Dst) {
            Some(link) => self.code.call(link, target),
            None => self.code.branch("s_branch", target),
        }
        self.code.for_guest(index);
    }

    fn program_counter(&mut self, index: usize) -> Result<(), Refusal> {
        let op = &self.program.ops[index];
        let pair = pair(op.instruction.operand(Field::Dst))?;
        self.code.copy(index, op);
        let anchor = self.code.here();
        if !self.code.has(Safeguard::RestoreProgramCounter) {
            return Ok(());
        }
        let need = Need {
            writes_scc: matches!(self.binding, Binding::Relative),
            adjusts: op.writes,
            ..Need::default()
        };
        self.site(&self.program.points[index + 1], need, |writer, _| {
            writer.guest_address(pair, anchor, op.end());
            if op.writes.meets(Registers::VCC) {
                // A write to a half leaves VCCZ stale.
                writer.code.op("s_mov_b64", &[Operand::VCC, Operand::VCC]);
            }
        })
    }

    /// Gives a pair, which holds the address of `anchor`, an address in the guest's code object.
    fn guest_address(&mut self, pair: u8, anchor: Label, address: u64) {
        match self.binding {
            Binding::Relative => self.code.push(Body::Rebase {
                pair,
                anchor,
                address,
            }),
            Binding::Absolute(base) => {
                let address = base.wrapping_add(address);
                self.code.op("s_mov_b32", &[s(pair), k(address as u32)]);
                self.code
                    .op("s_mov_b32", &[s(pair + 1), k((address >> 32) as u32)]);
            }
        }
    }

    /// Compares an indirect target with each guess, so a wrong guess costs nothing but coverage.
    fn steer(&mut self, index: usize, next: Option<Label>) -> Result<(), Refusal> {
        let program = self.program;
        let (op, point) = (&program.ops[index], &program.points[index]);
        let (mut hits, mut frame) = (Vec::new(), None);
        if let Ok(target) = pair(op.instruction.operand(Field::Src0))
            && !program.guesses.is_empty()
        {
            let opened = self.open(
                point,
                Need {
                    scalars: 2,
                    writes_scc: true,
                    reads: op.reads,
                    ..Need::default()
                },
            )?;
            let (low, high) = (opened.names.s, opened.names.s + 1);
            self.code.op("s_getpc_b64", &[s2(low)]);
            let anchor = self.code.here();
            self.guest_address(low, anchor, 0);
            let code = &mut self.code;
            code.op("s_sub_u32", &[s(low), s(target), s(low)]);
            code.op("s_subb_u32", &[s(high), s(target + 1), s(high)]);
            code.op("s_cmp_eq_u32", &[s(high), k(0)]);
            code.op("s_cselect_b32", &[s(low), s(low), k(-1)]);
            for guess in &program.guesses {
                let hit = code.label();
                code.op(
                    "s_cmp_eq_u32",
                    &[s(low), k(program.first(*guess).address as u32)],
                );
                code.branch("s_cbranch_scc1", hit);
                hits.push((hit, Label(*guess)));
            }
            self.close(&opened);
            frame = Some(opened);
        }
        self.count(point, header::UNCOVERED, false)?;
        self.code.copy(index, op);
        for (hit, guess) in hits {
            match next {
                Some(next) => self.code.branch("s_branch", next),
                None if op.is_call() => self.code.op("s_endpgm", &[Operand::Immediate(0)]),
                None => {}
            }
            self.code.bind(hit);
            frame.iter().for_each(|frame| self.close(frame));
            self.transfer(index, guess);
        }
        Ok(())
    }

    /// Adds 1 to a dword of the log's header.
    pub fn count(&mut self, point: &Point, offset: u32, is_final: bool) -> Result<(), Refusal> {
        let need = Need {
            vectors: 1,
            kept: Use::Read,
            writes_exec: true,
            is_final,
            ..Need::default()
        };
        self.site(point, need, |Writer { code, .. }, names| {
            // The 1 is both the amount and a part of the address.
            code.op("s_mov_b64", &[EXEC, k(1)]);
            code.op("v_mov_b32", &[v(names.v), k(1)]);
            code.atomic(
                "global_atomic_add",
                &[v(names.v), v(names.v), s2(names.log)],
                offset as i32 - 1,
            );
        })
    }
}

fn pair(operand: Option<Operand>) -> Result<u8, Refusal> {
    match operand {
        Some(Operand::Scalar { first, dwords: 2 }) => Ok(first),
        _ => Err(Reason::UnsupportedInstruction
            .because("it keeps a code address outside the scalar registers")),
    }
}
