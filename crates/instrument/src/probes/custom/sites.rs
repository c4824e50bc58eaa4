//! Where a user's probe runs in one kernel, and the code that calls it there.

use std::collections::HashMap;

use wavetap_isa::{Operand, Registers};

use super::Build;
use super::declaration::{Place, Value, matches};
use crate::analysis::{Flow, Point, Program};
use crate::emit::code::{EXEC, k, s, s2, v};
use crate::emit::{Demand, Names, Need, Use, Writer};
use crate::launch::LogSize;
use crate::manifest::Site;
use crate::probes::access::Access;
use crate::probes::routines::Routines;
use crate::probes::{Layout, Space, Tool, header};
use crate::refusal::Refusal;
use crate::safeguard::Safeguard;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum When {
    Entry,
    Before(usize),
    After(usize),
}

pub struct Sites<'a> {
    build: &'a Build,
    sites: Vec<Site>,
    skipped: Vec<Site>,
    /// Each site's number and hook.
    at: HashMap<When, Vec<(usize, usize)>>,
    routines: Routines<(usize, Names)>,
}

impl<'a> Sites<'a> {
    pub(super) fn new(build: &'a Build, program: &Program) -> Sites<'a> {
        let mut all = Sites {
            build,
            sites: Vec::new(),
            skipped: Vec::new(),
            at: HashMap::new(),
            routines: Routines::default(),
        };
        let entry = program.blocks[program.roots[0]].ops.start;
        let indices = program.blocks.iter().flat_map(|block| {
            block
                .ops
                .clone()
                .map(|index| (index, index == block.ops.start))
        });
        for (index, starts_block) in indices {
            let op = &program.ops[index];
            for (number, (hook, _)) in build.hooks.iter().enumerate() {
                let when = match &hook.place {
                    Place::Entry if index == entry => When::Entry,
                    Place::Blocks if starts_block => When::Before(index),
                    Place::Exit if op.flow == Flow::End => When::Before(index),
                    Place::Before(pattern) if matches(pattern, op.name()) => When::Before(index),
                    Place::After(pattern) if matches(pattern, op.name()) => When::After(index),
                    _ => continue,
                };
                let has_address =
                    || Access::of(&op.instruction).is_some_and(|access| access.can_be_located());
                let can_run = match when {
                    When::Entry => true,
                    When::Before(_) => {
                        !program.points[index].is_indexing
                            && (!hook.values.contains(&Value::Address) || has_address())
                    }
                    When::After(_) => {
                        op.flow == Flow::Next
                            && op.continues
                            && !program.points[index + 1].is_indexing
                    }
                };
                let site = Site {
                    address: op.address,
                    what: hook.function.clone(),
                };
                if can_run {
                    all.at
                        .entry(when)
                        .or_default()
                        .push((all.sites.len(), number));
                    all.sites.push(site);
                } else {
                    all.skipped.push(site);
                }
            }
        }
        all
    }

    fn run(&mut self, writer: &mut Writer, when: When, point: &Point) -> Result<(), Refusal> {
        for (site, hook) in self.at.get(&when).cloned().unwrap_or_default() {
            let access = match when {
                When::Before(index)
                    if self.build.hooks[hook].0.values.contains(&Value::Address) =>
                {
                    Access::of(&writer.program.ops[index].instruction)
                }
                _ => None,
            };
            self.call(writer, point, site, hook, access)?;
        }
        Ok(())
    }

    fn call(
        &mut self,
        writer: &mut Writer,
        point: &Point,
        site: usize,
        number: usize,
        access: Option<Access>,
    ) -> Result<(), Refusal> {
        let (hook, function) = &self.build.hooks[number];
        // The arguments are worked out in the function's own scalars, and in the vectors after theirs.
        let (saved_vcc, located) = (
            function.scalars().max(Access::SCALARS),
            hook.dwords().next_multiple_of(2),
        );
        let mut reads = access.map(|access| access.reads()).unwrap_or_default();
        if function.writes_vcc {
            reads.insert(Registers::VCC);
        }
        let need = Need {
            scalars: saved_vcc + 2 * u8::from(function.writes_vcc),
            vectors: function
                .vectors
                .max(access.map_or(0, |_| located + Access::VECTORS)),
            kept: Use::Read,
            writes_scc: true,
            writes_exec: true,
            reads,
            ..Need::default()
        };
        let address = self.sites[site].address;
        writer.site(point, need, |Writer { code, .. }, names| {
            let (skip, located) = (code.label(), names.v.saturating_add(located));
            match hook.once_per_wave {
                true => code.op("s_mov_b64", &[EXEC, k(1)]),
                // Compilers take for granted that a function has an active lane.
                false => code.branch("s_cbranch_execz", skip),
            }
            if let Some(access) = access {
                access.locate(code, names.s, located);
                if access.is_buffer {
                    for half in [located, located + 1] {
                        code.op("v_cndmask_b32", &[v(half), k(0), v(half), s2(names.s)]);
                    }
                }
            }
            let [low, high, bytes] = [0, 1, 2].map(|index| s(names.s + index));
            let uses = |values: &[Value]| values.iter().any(|value| hook.values.contains(value));
            if uses(&[Value::Log, Value::LogLow, Value::LogHigh]) {
                code.op("s_add_u32", &[low, s(names.log), k(header::BYTES)]);
                code.op("s_addc_u32", &[high, s(names.log + 1), k(0)]);
            }
            if uses(&[Value::LogBytes]) {
                code.op("s_sub_u32", &[bytes, s(names.log + 2), k(header::BYTES)]);
            }
            let is_wide =
                access.is_some_and(|access| matches!(access.space, Space::Global | Space::Flat));
            let dwords = hook.values.iter().flat_map(|value| match value {
                Value::Constant(value) => vec![k(*value)],
                Value::Log => vec![low, high],
                Value::LogLow => vec![low],
                Value::LogHigh => vec![high],
                Value::LogBytes => vec![bytes],
                Value::Site => vec![k(site as u32)],
                Value::Pc => vec![k(address as u32), k((address >> 32) as u32)],
                Value::Exec => vec![s(names.exec), s(names.exec + 1)],
                Value::Address => vec![v(located), if is_wide { v(located + 1) } else { k(0) }],
            });
            for (dword, index) in dwords.zip(0..) {
                code.op("v_mov_b32", &[v(names.v + index), dword]);
            }
            if function.writes_vcc {
                code.op("s_mov_b64", &[s2(names.s + saved_vcc), Operand::VCC]);
            }
            self.routines
                .call(code, function.link(names), (number, names));
            if function.writes_vcc {
                code.guard(
                    Safeguard::RestoreVcc,
                    "s_mov_b64",
                    &[Operand::VCC, s2(names.s + saved_vcc)],
                );
            }
            code.bind(skip);
        })
    }
}

impl Tool for Sites<'_> {
    fn demand(&self) -> Demand {
        let wants_log_bytes = self
            .build
            .hooks
            .iter()
            .any(|(hook, _)| hook.values.contains(&Value::LogBytes));
        Demand {
            scalars: wants_log_bytes.into(),
            wants_log_bytes,
            ..Demand::default()
        }
    }

    fn enter(&mut self, writer: &mut Writer, point: &Point) -> Result<(), Refusal> {
        writer.count(point, header::WAVES_IN, false)?;
        self.run(writer, When::Entry, point)
    }

    fn before(
        &mut self,
        writer: &mut Writer,
        index: usize,
        _: Option<usize>,
    ) -> Result<(), Refusal> {
        self.run(writer, When::Before(index), &writer.program.points[index])
    }

    fn after(&mut self, writer: &mut Writer, index: usize) -> Result<(), Refusal> {
        self.run(
            writer,
            When::After(index),
            &writer.program.points[index + 1],
        )
    }

    fn leave(&mut self, writer: &mut Writer, index: usize) -> Result<(), Refusal> {
        writer.count(&writer.program.points[index], header::WAVES_OUT, true)
    }

    fn finish(self: Box<Self>, writer: &mut Writer) -> (Layout, LogSize) {
        (writer.sites, writer.skipped_sites) = (self.sites, self.skipped);
        let hooks = &self.build.hooks;
        self.routines
            .write(&mut writer.code, |code, (hook, names), callers| {
                hooks[hook].1.write(code, names, callers)
            });
        (Layout::Custom, self.build.log)
    }
}
