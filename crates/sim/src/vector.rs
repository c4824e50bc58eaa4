//! The vector ALU.
//!
//! Every instruction takes the same three steps: its sources are gathered, with their modifiers;
//! its function runs on all 64 lanes, active or not; and the active lanes are written back. So a
//! function knows nothing of encodings, and SDWA, DPP and packing work for all of them.

mod convert;
mod cross_lane;
mod divide;
mod float;
mod function;
mod integer;
mod lower;
mod modes;
mod modifier;
mod packing;
pub mod rare;
mod real;
mod saturating;

pub use cross_lane::CrossLaneOp;
use cross_lane::Dpp;
use function::{Arguments, Body, Function, MAX_PARAMETERS, Results};
pub use lower::lower;
use modes::Unusual;
pub use modes::flush_denormals;
pub use modifier::Part;
use modifier::{Incoming, Outgoing};
pub use real::{max as float_max, min as float_min};
use wavetap_isa::register;

use crate::fault::FaultKind;
use crate::lanes::{LANE_NUMBERS, Lanes, split};
use crate::simd::Simd;
use crate::wave::{Allocation, Source, Type, Wave, mode};

pub struct VectorOp {
    body: Box<dyn Body>,
    parameters: usize,
    /// Its function's.
    name: &'static str,
    operands: Operands,
    /// The second half of a packed instruction.
    high: Option<Box<Operands>>,
    dpp: Option<Box<Dpp>>,
    /// The bits of MODE that bear on this instruction.
    modes: u32,
    /// Whether it has no modifier of any kind. Most have none, and take a shorter path.
    plain: bool,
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

/// One run of an op, with what the wave's modes make of it.
struct Pass<'a> {
    op: &'a VectorOp,
    halves: [Option<&'a Operands>; 2],
    body: &'a dyn Body,
    unusual: Unusual,
    simd: Simd,
}

impl VectorOp {
    fn new(
        function: Function,
        operands: Operands,
        high: Option<Operands>,
        dpp: Option<Dpp>,
    ) -> VectorOp {
        let clamps = operands.output.is_some_and(|output| output.modifiers.clamp);
        VectorOp {
            plain: dpp.is_none() && operands.is_plain() && high.iter().all(Operands::is_plain),
            modes: mode::INDEXING | modes::bearing_on(&function, clamps),
            name: function.name,
            body: function.body,
            parameters: function.parameters.len(),
            operands,
            high: high.map(Box::new),
            dpp: dpp.map(Box::new),
        }
    }

    #[inline(always)]
    pub fn run(
        &self,
        wave: &mut Wave,
        workspace: &mut Workspace,
        simd: Simd,
    ) -> Result<(), FaultKind> {
        let unusual_modes = (wave.mode ^ mode::USUAL) & self.modes;
        if !self.plain || unusual_modes != 0 {
            return self.run_modified(unusual_modes, wave, workspace, simd);
        }
        let halves = [Some(&self.operands), self.high.as_deref()];
        Pass {
            op: self,
            halves,
            body: &*self.body,
            unusual: Unusual::NONE,
            simd,
        }
        .run::<true>(wave, workspace);
        Ok(())
    }

    #[inline(never)]
    fn run_modified(
        &self,
        unusual_modes: u32,
        wave: &mut Wave,
        workspace: &mut Workspace,
        simd: Simd,
    ) -> Result<(), FaultKind> {
        let unusual = Unusual(unusual_modes);
        let directed = unusual
            .has(mode::ROUNDING)
            .then(|| unusual.directed(self.name))
            .flatten();
        let mut halves = [Some(&self.operands), self.high.as_deref()];
        let mut displaced;
        if unusual_modes & mode::INDEXING != 0 {
            displaced = halves.map(Option::<&Operands>::copied);
            for operands in displaced.iter_mut().flatten() {
                operands.displace(wave)?;
            }
            halves = displaced.each_ref().map(Option::as_ref);
        }
        let pass = Pass {
            op: self,
            halves,
            body: directed
                .as_ref()
                .map_or(&*self.body, |function| &*function.body),
            unusual,
            simd,
        };
        simd.run(
            &pass,
            &mut (wave, workspace),
            #[inline(always)]
            |pass, (wave, workspace)| pass.run::<false>(wave, workspace),
        );
        Ok(())
    }
}

impl Pass<'_> {
    /// Both halves of a packed instruction are computed before either is written.
    #[inline(always)]
    fn run<const PLAIN: bool>(&self, wave: &mut Wave, workspace: &mut Workspace) {
        let [Some(low), high] = self.halves else {
            return;
        };
        let [low_results, high_results] = &mut workspace.results;
        let written = self.compute::<PLAIN>(low, wave, &mut workspace.sources, low_results);
        if let Some(high) = high {
            self.compute::<PLAIN>(high, wave, &mut workspace.sources, high_results);
            high.write::<PLAIN>(high_results, written, self.unusual, wave);
        }
        low.write::<PLAIN>(low_results, written, self.unusual, wave);
    }

    /// Gives the lanes to write.
    #[inline(always)]
    fn compute<const PLAIN: bool>(
        &self,
        operands: &Operands,
        wave: &Wave,
        sources: &mut [[Lanes; 2]; MAX_PARAMETERS],
        results: &mut Results,
    ) -> u64 {
        let mut written = wave.exec();
        let mut arguments: Arguments = [[&LANE_NUMBERS; 2]; MAX_PARAMETERS];
        let mut dpp = self.op.dpp.as_deref();
        for (index, rows) in sources.iter_mut().enumerate() {
            if index == self.op.parameters {
                break;
            }
            let input = &operands.inputs[index];
            let wide = usize::from(input.holds.is_wide());
            let flushes = self.unusual.flushes_input(input.holds);
            let untouched = PLAIN || input.is_plain() && dpp.is_none() && !flushes;
            match input.from {
                Source::Vector(first) if untouched => {
                    arguments[index] = [&wave.vectors[first], &wave.vectors[first + wide]];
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
                    modes::flush_source(rows, input.holds);
                }
            }
            arguments[index] = [&rows[0], &rows[1]];
        }
        self.body.run(self.simd, &arguments, results);
        written
    }
}

impl Input {
    #[inline(always)]
    fn is_plain(&self) -> bool {
        self.modifiers == Incoming::NONE && self.holds != Type::Half
    }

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
    fn is_plain(&self) -> bool {
        let plain_output =
            |output: Output| output.modifiers.is_none() && output.holds != Type::Half;
        self.inputs.iter().all(Input::is_plain) && self.output.is_none_or(plain_output)
    }

    #[inline(always)]
    fn write<const PLAIN: bool>(
        &self,
        results: &mut Results,
        lanes: u64,
        unusual: Unusual,
        wave: &mut Wave,
    ) {
        if let Some(Output {
            register,
            holds,
            ref modifiers,
        }) = self.output
        {
            let rows = &mut results.value;
            if !PLAIN {
                modifiers.apply(rows, holds, &wave.vectors[register], unusual);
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
