//! The waves of probed dispatches, on a row for each compute unit, and the blocks that chosen waves ran.

use std::io;
use std::path::Path;

use wavetap_trace::{AgentId, Dispatch, KernelId, ProbeResult, ProcessKey, Timing};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::canvas::Begin;
use super::{Row, Timeline};
use crate::sorter::Sorter;

/// The kinds of row. Each is followed by the agent, and by the compute unit or the wave.
const UNIT: u32 = 16;
const TRACED_WAVE: u32 = 17;

/// A wave or a step, as plain data that can be sorted on disk.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Slice {
    start: u64,
    end: u64,
    dispatch: u64,
    /// A wave's workgroup, SIMD and lanes. A step's address, end and mask.
    details: [u64; 5],
    row: [u32; 3],
    process: u32,
    kernel: u32,
    probed: u32,
}

type Order = fn(&Slice) -> (u32, [u32; 3], u64, u64);

pub struct Waves<'a>(Sorter<'a, Slice, Order>);

impl<'a> Waves<'a> {
    pub fn new(folder: &'a Path) -> Self {
        Self(Sorter::new(folder, |slice: &Slice| {
            (slice.process, slice.row, slice.start, slice.end)
        }))
    }

    /// The first wave is drawn at the start of its dispatch.
    pub fn add(&mut self, dispatch: &Dispatch, result: &ProbeResult) -> io::Result<()> {
        let origin = match dispatch.timing {
            Timing::Timed { start, .. } => start,
            _ => dispatch.origin.submitted,
        };
        let slice = |kind, place: u64, [start, end]: [u64; 2], details| Slice {
            start: origin.saturating_add(start),
            end: origin.saturating_add(end.max(start)),
            dispatch: dispatch.id,
            details,
            row: [kind, dispatch.agent.0, place as u32],
            process: result.process.0,
            kernel: dispatch.kernel.0,
            probed: result.kernel,
        };
        for wave in &result.waves {
            let unit = wave.die << 16 | (wave.shader_engine & 0xff) << 8 | wave.compute_unit & 0xff;
            self.0.push(slice(
                UNIT,
                unit,
                [wave.start, wave.end],
                [wave.x, wave.y, wave.z, wave.simd, wave.lanes],
            ))?;
        }
        for (index, step) in result.steps.iter().enumerate() {
            let next = result
                .steps
                .get(index + 1)
                .filter(|next| next.wave == step.wave);
            let last = || {
                result
                    .waves
                    .get(step.wave as usize)
                    .map_or(0, |wave| wave.end)
            };
            let times = [step.time, next.map_or_else(last, |next| next.time)];
            self.0.push(slice(
                TRACED_WAVE,
                step.wave,
                times,
                [step.address, step.end, step.mask, 0, 0],
            ))?;
        }
        Ok(())
    }

    pub(super) fn draw(self, timeline: &mut Timeline) -> io::Result<()> {
        let (mut slices, mut row, view) = (self.0.finish()?, Row::default(), timeline.view);
        while let Some(slice) = slices.next()? {
            let (process, [kind, agent, place]) = (ProcessKey(slice.process), slice.row);
            let track = row.place(
                timeline,
                (process, slice.row),
                slice.start..slice.end,
                false,
                || {
                    let (_, agent) = view.agent_index(process, AgentId(agent));
                    match kind {
                        UNIT => format!(
                            "WAVES Agent [{agent}] XCC {} SE {} CU {}",
                            place >> 16,
                            place >> 8 & 0xff,
                            place & 0xff
                        ),
                        _ => format!("BLOCKS Agent [{agent}] WAVE {place}"),
                    }
                },
            )?;
            let canvas = timeline.canvas.number("dispatch_id", slice.dispatch);
            let (category, name) = if kind == UNIT {
                let [x, y, z, simd, lanes] = slice.details;
                canvas
                    .text("workgroup", &format!("{x}, {y}, {z}"))
                    .number("simd", simd)
                    .number("lanes", lanes);
                ("wave", view.kernel_name(process, KernelId(slice.kernel)))
            } else {
                let [address, end, mask, ..] = slice.details;
                let kernel = view.definitions.probed_kernel(process, slice.probed);
                let block = kernel.map_or(&[][..], |kernel| kernel.block(address, end));
                let code = Vec::from_iter(block.iter().map(|instruction| &*instruction.text));
                canvas
                    .text("exec", &format!("{mask:#018x}"))
                    .text("instructions", &code.join("\n"));
                let source = block
                    .iter()
                    .find_map(|instruction| kernel?.source_of(instruction));
                let source = source.map(|(file, line)| {
                    format!(" {}:{line}", file.rsplit('/').next().unwrap_or(file))
                });
                (
                    "block",
                    format!("{address:#x}{}", source.unwrap_or_default()).into(),
                )
            };
            canvas.begin(Begin {
                track,
                time: slice.start,
                end: slice.end,
                category,
                name: &name,
                arrows_out: 0..0,
                arrow_in: 0,
            })?;
            canvas.end(track, slice.end)?;
        }
        Ok(())
    }
}
