//! The vector ALU.
//!
//! Every instruction takes the same three steps: its sources are gathered, with their modifiers;
//! its function runs on all 64 lanes, active or not; and the active lanes are written back. So a
//! function knows nothing of encodings, and SDWA, DPP and packing work for all of them.

mod cross_lane;
mod divide;
mod float;
mod function;
mod integer;
mod lower;
mod modifier;
mod real;

pub use cross_lane::CrossLaneOp;
use cross_lane::Dpp;
use function::{Arguments, Body, Function, MAX_PARAMETERS, Results};
pub use lower::lower;
pub use modifier::Part;
use modifier::{Incoming, Outgoing, flush_denormals};
pub use real::{max as float_max, min as float_min};
use wavetap_isa::register;

use crate::fault::FaultKind;
use crate::lanes::{LANE_NUMBERS, Lanes, split};
use crate::simd::Simd;
use crate::wave::{Allocation, Source, Type, Wave, mode};

pub struct VectorOp {
    body: Box<dyn Body>,
    parameters: usize,
    operands: Operands,
    /// The second half of a packed instruction.
    high: Option<Box<Operands>>,
    dpp: Option<Box<Dpp>>,
    /// The bits of MODE that bear on this instruction.
    modes: u32,
}

#[derive(Clone, Copy)]
struct Operands {
    inputs: [Input; MAX_PARAMETERS],
    output: Option<Output>,
    /// The scalar pair that takes each lane's flag.
    flag: Option<u8>,
    writes_exec: bool,
}

#[derive(Clone, Copy)]
struct Input {
    from: Source,
    holds: Type,
    modifiers: Incoming,
}

#[derive(Clone, Copy)]
struct Output {
    register: usize,
    holds: Type,
    modifiers: Outgoing,
}

/// Room for values on their way through an instruction.
pub struct Workspace {
    sources: [[Lanes; 2]; MAX_PARAMETERS],
    results: [Results; 2],
}

impl Workspace {
    pub const EMPTY: Workspace = Workspace {
        sources: [[Lanes::ZERO; 2]; MAX_PARAMETERS],
        results: [const {
            Results {
                value: [Lanes::ZERO; 2],
                flag: Lanes::ZERO,
            }
        }; 2],
    };
}

impl VectorOp {
    fn new(
        function: Function,
        operands: Operands,
        high: Option<Operands>,
        dpp: Option<Dpp>,
    ) -> VectorOp {
        let is_float = function
            .parameters
            .iter()
            .chain(&function.value)
            .any(|holds| holds.is_float());
        VectorOp {
            body: function.body,
            parameters: function.parameters.len(),
            operands,
            high: high.map(Box::new),
            dpp: dpp.map(Box::new),
            modes: mode::INDEXING | if is_float { mode::FLOAT } else { 0 },
        }
    }

    #[inline(always)]
    pub fn run(
        &self,
        wave: &mut Wave,
        workspace: &mut Workspace,
        simd: Simd,
    ) -> Result<(), FaultKind> {
        let unusual_modes = (wave.mode ^ mode::IEEE_FLOAT) & self.modes;
        if unusual_modes != 0 {
            return self.run_in_modes(unusual_modes, wave, workspace, simd);
        }
        self.run_with(
            [Some(&self.operands), self.high.as_deref()],
            0,
            wave,
            workspace,
            simd,
        );
        Ok(())
    }

    #[inline(never)]
    fn run_in_modes(
        &self,
        unusual: u32,
        wave: &mut Wave,
        workspace: &mut Workspace,
        simd: Simd,
    ) -> Result<(), FaultKind> {
        let flushing = unusual & (mode::KEEP_SINGLE_INPUTS | mode::KEEP_SINGLE_RESULTS);
        if unusual & mode::FLOAT != flushing {
            return Err(FaultKind::FloatMode {
                mode: wave.mode as u8,
            });
        }
        let mut halves = [Some(self.operands), self.high.as_deref().copied()];
        if unusual & mode::INDEXING != 0 {
            for operands in halves.iter_mut().flatten() {
                operands.displace(wave)?;
            }
        }
        self.run_with(
            [halves[0].as_ref(), halves[1].as_ref()],
            flushing,
            wave,
            workspace,
            simd,
        );
        Ok(())
    }

    /// Both halves of a packed instruction are computed before either is written.
    #[inline(always)]
    fn run_with(
        &self,
        halves: [Option<&Operands>; 2],
        flushing: u32,
        wave: &mut Wave,
        workspace: &mut Workspace,
        simd: Simd,
    ) {
        let mut written = wave.exec();
        for (operands, results) in halves.iter().zip(&mut workspace.results) {
            let Some(operands) = operands.filter(|_| written != 0) else {
                break;
            };
            let mut arguments: Arguments = [[&LANE_NUMBERS; 2]; MAX_PARAMETERS];
            let mut dpp = self.dpp.as_deref();
            let inputs = operands.inputs.iter().take(self.parameters);
            for ((input, argument), rows) in inputs.zip(&mut arguments).zip(&mut workspace.sources)
            {
                let wide = usize::from(input.holds.is_wide());
                let flushes =
                    flushing & mode::KEEP_SINGLE_INPUTS != 0 && input.holds == Type::Single;
                let untouched = input.modifiers == Incoming::NONE
                    && input.holds != Type::Half
                    && dpp.is_none()
                    && !flushes;
                match input.from {
                    Source::Vector(first) if untouched => {
                        *argument = [&wave.vectors[first], &wave.vectors[first + wide]];
                        continue;
                    }
                    _ if input.holds == Type::Lane => continue,
                    _ => input.fetch(wave, rows),
                }
                if !untouched {
                    if let Some(dpp) = dpp.take() {
                        written = dpp.apply(&mut rows[..=wide], written);
                    }
                    input.modifiers.apply(rows, input.holds);
                    if flushes {
                        flush_denormals(&mut rows[0]);
                    }
                }
                *argument = [&rows[0], &rows[1]];
            }
            self.body.run(simd, &arguments, results);
        }
        for (operands, results) in halves.iter().zip(&mut workspace.results) {
            let Some(operands) = operands else { break };
            operands.write(results, written, flushing, wave);
        }
    }
}

impl Input {
    #[inline(always)]
    fn fetch(&self, wave: &Wave, rows: &mut [Lanes; 2]) {
        if let Source::Vector(first) = self.from {
            rows[0] = wave.vectors[first];
            if self.holds.is_wide() {
                rows[1] = wave.vectors[first + 1];
            }
        } else if self.holds == Type::Mask {
            rows[0].expand(wave.uniform(self.from));
        } else {
            let [low, high] = split(wave.uniform(self.from));
            rows[0].fill(low);
            if self.holds.is_wide() {
                rows[1].fill(high);
            }
        }
    }
}

impl Operands {
    #[inline(always)]
    fn write(&self, results: &mut Results, lanes: u64, flushing: u32, wave: &mut Wave) {
        if let Some(Output {
            register,
            holds,
            modifiers,
        }) = self.output
        {
            let rows = &mut results.value;
            modifiers.apply(rows, holds);
            if flushing & mode::KEEP_SINGLE_RESULTS != 0 && holds == Type::Single {
                flush_denormals(&mut rows[0]);
            }
            if modifiers.part != Part::WHOLE {
                modifiers.part.insert(
                    &mut rows[0],
                    modifiers.preserve.then(|| &wave.vectors[register]),
                );
            }
            wave.vectors[register].merge(&rows[0], lanes);
            if holds.is_wide() {
                wave.vectors[register + 1].merge(&rows[1], lanes);
            }
        }
        if let Some(pair) = self.flag {
            let mask = results.flag.mask(|flag| flag != 0) & lanes;
            wave.set_pair(pair, mask);
            if self.writes_exec {
                wave.set_pair(register::EXEC, mask);
            }
        }
    }

    /// GPR indexing: M0 holds a distance, and which vector operands it moves.
    fn displace(&mut self, wave: &Wave) -> Result<(), FaultKind> {
        let m0 = wave.scalar(register::M0) as usize;
        let allocation = Allocation {
            vgprs: wave.vectors.len() as u32,
            accum_offset: 0,
        };
        let moved = |first: usize, holds: Type, which: usize| {
            let distance = if m0 >> (12 + which) & 1 != 0 {
                m0 & 0xff
            } else {
                0
            };
            allocation.check(first + distance, 1 + usize::from(holds.is_wide()))
        };
        for (which, input) in self.inputs.iter_mut().take(3).enumerate() {
            if let Source::Vector(first) = &mut input.from {
                *first = moved(*first, input.holds, which)?;
            }
        }
        if let Some(output) = &mut self.output {
            output.register = moved(output.register, output.holds, 3)?;
        }
        Ok(())
    }
}
