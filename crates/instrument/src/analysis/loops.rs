//! Which blocks a wave may run twice, which is exact, and how often, which is a guess.

use std::collections::BTreeMap;

use super::{Flow, Program};

const TRIPS: f32 = 8.0;
const MAX_DEPTH: i32 = 8;

pub fn mark(program: &mut Program) {
    let count = program.blocks.len();
    let (mut edges, mut callees) = (Vec::with_capacity(count), Vec::new());
    for (index, block) in program.blocks.iter().enumerate() {
        edges.push(match program.last(index).flow {
            Flow::IndirectJump => program.guesses.clone(),
            Flow::IndirectCall | Flow::Call(_) => {
                callees.extend(
                    block
                        .target
                        .as_ref()
                        .map_or(&program.guesses[..], std::slice::from_ref),
                );
                Vec::from_iter(block.next)
            }
            _ => block.successors().collect(),
        });
    }
    let mut is_called = vec![false; count];
    spread(&edges, callees, |block| {
        !std::mem::replace(&mut is_called[block], true)
    });
    // A return outside any callee may use an old link again.
    let is_wild =
        (0..count).any(|block| program.last(block).flow == Flow::Return && !is_called[block]);

    let component = components(&edges);
    let (mut is_cyclic, mut latches) = (vec![false; count], BTreeMap::new());
    for (from, targets) in edges.iter().enumerate() {
        for &to in targets
            .iter()
            .filter(|to| component[**to] == component[from])
        {
            is_cyclic[from] = true;
            if to <= from {
                latches.insert(to, from);
            }
        }
    }
    let mut steps = vec![0; count + 1];
    for (header, latch) in latches {
        steps[header] += 1;
        steps[latch + 1] -= 1;
    }

    let (mut shares, mut depth) = (vec![0f32; count], 0);
    shares[program.roots[program.roots.len() - 1]] = 1.0;
    for (index, block) in program.blocks.iter_mut().enumerate() {
        depth += steps[index];
        let share = if shares[index] == 0.0 {
            0.25
        } else {
            shares[index].min(1.0)
        };
        let forward = || edges[index].iter().filter(|to| **to > index);
        let part = share / forward().count() as f32;
        forward().for_each(|to| shares[*to] += part);
        block.repeats = is_cyclic[index] || is_called[index] || is_wild;
        let depth = depth * i32::from(is_cyclic[index]) + i32::from(is_called[index]);
        block.frequency = share * TRIPS.powi(depth.min(MAX_DEPTH));
    }
}

/// Visits what the `waiting` nodes lead to, as long as `enter` says that a node is new.
fn spread(edges: &[Vec<usize>], mut waiting: Vec<usize>, mut enter: impl FnMut(usize) -> bool) {
    while let Some(node) = waiting.pop() {
        if enter(node) {
            waiting.extend(&edges[node]);
        }
    }
}

/// A name for each node's strongly connected component, by Kosaraju's two searches.
fn components(edges: &[Vec<usize>]) -> Vec<Option<usize>> {
    let (mut finished, mut seen) = (Vec::new(), vec![false; edges.len()]);
    let mut path = vec![];
    for start in 0..edges.len() {
        if !std::mem::replace(&mut seen[start], true) {
            path.push((start, edges[start].iter()));
        }
        while let Some((node, rest)) = path.last_mut() {
            match rest.find(|to| !seen[**to]) {
                Some(&to) => {
                    seen[to] = true;
                    path.push((to, edges[to].iter()));
                }
                None => {
                    finished.push(*node);
                    path.pop();
                }
            }
        }
    }
    let mut reversed = vec![Vec::new(); edges.len()];
    for (from, targets) in edges.iter().enumerate() {
        targets.iter().for_each(|to| reversed[*to].push(from));
    }
    let mut component = vec![None; edges.len()];
    for start in finished.into_iter().rev() {
        spread(&reversed, vec![start], |node| {
            let is_new = component[node].is_none();
            component[node].get_or_insert(start);
            is_new
        });
    }
    component
}
