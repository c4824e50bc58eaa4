//! Chooses what to count, and where.
//!
//! Waves flow through blocks. Lanes flow through *runs*, which are the parts of a block between its
//! writes of EXEC, and none take the way of a branch on which EXEC is 0. A taken branch has no place
//! for a counter, so its ends are tied.

use std::ops::Range;

use wavetap_isa::Registers;

use super::flow::{Graph, Node, Solution, WORLD};
use super::{Run, masks};
use crate::analysis::{Flow, Program};
use crate::refusal::{Reason, Refusal};

/// A counter in a loop takes more instructions than one that is written once.
const REPEATING: f32 = 2.0;
/// So does saving SCC.
const AWKWARD: f32 = 2.0;
/// The entry's counter needs no zeroing, and few waves skip the body of a kernel.
const ENTRY: f32 = 0.3;

#[derive(Clone, Copy)]
pub struct Place {
    pub index: usize,
    /// Whether it is on the way from that op to the next, and not before it.
    pub is_after: bool,
    pub repeats: bool,
    /// Whether every wave passes it.
    pub is_certain: bool,
    pub frequency: f32,
}

/// A graph, with the place where each edge could be counted.
struct Network<'a> {
    program: &'a Program,
    graph: Graph,
    places: Vec<Option<Place>>,
    /// The node at the start of each block.
    starts: Vec<Node>,
}

pub struct Counting {
    pub solution: Solution,
    /// For each counted edge.
    pub places: Vec<Place>,
}

/// Gives the runs, and how to count waves and lanes.
pub fn plan(program: &Program) -> Result<(Vec<Run>, [Counting; 2]), Refusal> {
    let (mut waves, mut lanes) = (Network::new(program), Network::new(program));
    let restores = masks::restores(program);
    let mut saves: std::collections::HashMap<usize, Node> = restores
        .values()
        .map(|save| (*save, lanes.graph.node()))
        .collect();
    let mut runs = Vec::new();
    for (number, block) in program.blocks.iter().enumerate() {
        let (end, block_edge) = waves.through(waves.starts[number], number, block.ops.clone());
        let fall = waves.leave(end, number, [true, true]);

        let (mut node, mut first) = (lanes.starts[number], block.ops.start);
        for index in block.ops.clone() {
            let (op, is_last) = (&program.ops[index], index + 1 == block.ops.end);
            if !is_last && !op.writes_exec() {
                continue;
            }
            let (end, edge) = lanes.through(node, number, first..index + 1);
            runs.push(Run {
                address: program.ops[first].address,
                sizes: (program.ops[first..=index].iter())
                    .map(|op| op.instruction.size() as u8)
                    .collect(),
                waves: block_edge as u32,
                lanes: edge as u32,
                fall: fall.filter(|_| is_last).map(|edge| edge as u32),
                is_end: op.flow == Flow::End,
            });
            (node, first) = (end, index + 1);
            if op.writes_exec() {
                lanes
                    .graph
                    .tie(end, saves.get(&index).copied().unwrap_or(WORLD));
                node = restores
                    .get(&index)
                    .and_then(|save| saves.remove(save))
                    .unwrap_or(WORLD);
            }
        }
        let ways = match program.last(number).name() {
            "s_cbranch_execz" => [true, false],
            "s_cbranch_execnz" => [false, true],
            _ => [true, true],
        };
        lanes.leave(node, number, ways);
    }
    Ok((runs, [waves.solve()?, lanes.solve()?]))
}

impl<'a> Network<'a> {
    fn new(program: &'a Program) -> Network<'a> {
        let mut graph = Graph::new();
        let starts: Vec<Node> = (program.blocks.iter())
            .map(|block| {
                if block.is_landing {
                    WORLD
                } else {
                    graph.node()
                }
            })
            .collect();
        program
            .roots
            .iter()
            .for_each(|root| graph.tie(starts[*root], WORLD));
        Network {
            program,
            graph,
            places: Vec::new(),
            starts,
        }
    }

    /// Adds the edge through some of a block's ops, and gives its end and its number.
    fn through(&mut self, from: Node, block: usize, ops: Range<usize>) -> (Node, usize) {
        let points = &self.program.points;
        let mut usable = ops.filter(|index| !points[*index].is_indexing);
        let easy = usable
            .clone()
            .find(|index| !points[*index].live.meets(Registers::SCC));
        let place = easy
            .or_else(|| usable.next())
            .map(|index| self.place(block, index, false));
        let to = self.graph.node();
        (to, self.edge(from, to, place))
    }

    /// Leads a block's end to what may follow: the next block and the target, where `ways` allows.
    /// Gives the edge of a conditional branch that is not taken.
    fn leave(&mut self, end: Node, number: usize, [falls, jumps]: [bool; 2]) -> Option<usize> {
        let (block, last) = (&self.program.blocks[number], self.program.last(number));
        match (last.flow, block.next, block.target) {
            (Flow::Branch(_), Some(next), Some(target)) => {
                if jumps {
                    self.graph.tie(end, self.starts[target]);
                }
                let is_usable = !self.program.points[block.ops.end].is_indexing;
                let place = is_usable.then(|| self.place(number, block.ops.end - 1, true));
                return falls.then(|| self.edge(end, self.starts[next], place));
            }
            (Flow::Next, Some(to), _) | (Flow::Jump(_), _, Some(to)) => {
                self.graph.tie(end, self.starts[to])
            }
            _ => self.graph.tie(end, WORLD),
        }
        None
    }

    fn place(&self, number: usize, index: usize, is_after: bool) -> Place {
        let blocks = &self.program.blocks;
        let (mut repeats, mut frequency) = (blocks[number].repeats, blocks[number].frequency);
        if is_after {
            repeats &= blocks[number + 1].repeats;
            // A little more than the next block's, which has more places to choose from.
            frequency = frequency.min(blocks[number + 1].frequency * 1.01);
        }
        let is_certain = !is_after && self.program.roots == [number];
        Place {
            index,
            is_after,
            repeats,
            is_certain,
            frequency,
        }
    }

    fn edge(&mut self, from: Node, to: Node, place: Option<Place>) -> usize {
        let cost = place.map_or(f32::INFINITY, |place| {
            let keeps_scc = self.program.points[place.index + usize::from(place.is_after)]
                .live
                .meets(Registers::SCC);
            let factors = [
                (place.repeats, REPEATING),
                (keeps_scc, AWKWARD),
                (place.is_certain, ENTRY),
            ];
            (factors.iter().filter(|(applies, _)| *applies))
                .fold(place.frequency, |cost, (_, factor)| cost * factor)
        });
        self.places.push(place);
        self.graph.edge(from, to, cost)
    }

    fn solve(self) -> Result<Counting, Refusal> {
        let solution = self.graph.solve();
        let places: Option<_> = solution
            .counted
            .iter()
            .map(|edge| self.places[*edge as usize])
            .collect();
        let places = places.ok_or_else(|| {
            Reason::IndirectRegisters
                .because("it branches or changes EXEC while GPR indexing is on")
        })?;
        Ok(Counting { solution, places })
    }
}
