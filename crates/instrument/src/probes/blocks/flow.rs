//! Counts on every edge of a graph, from counters on few.
//!
//! What flows into a node flows out of it. So the edges of a spanning tree need no counters: at a
//! leaf, the one unknown edge makes up the balance. The tree takes the edges that cost most to count.
//! The node `WORLD` is where flow starts and ends, and its balance is never used.

use serde::{Deserialize, Serialize};

pub type Node = usize;
pub const WORLD: Node = 0;

pub struct Graph {
    /// A forest of the nodes that have been tied into one.
    parents: Vec<Node>,
    edges: Vec<(Node, Node, f32)>,
}

/// How to get each edge's count.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Solution {
    edges: Vec<[u32; 2]>,
    /// The edges with counters, in order.
    pub counted: Vec<u32>,
    /// Each other edge, with the node at which it is the last unknown.
    derived: Vec<[u32; 2]>,
}

impl Graph {
    pub fn new() -> Graph {
        Graph {
            parents: vec![WORLD],
            edges: Vec::new(),
        }
    }

    pub fn node(&mut self) -> Node {
        self.parents.push(self.parents.len());
        self.parents.len() - 1
    }

    /// For flow between two nodes that nobody counts or asks for.
    pub fn tie(&mut self, a: Node, b: Node) {
        join(&mut self.parents, a, b);
    }

    pub fn edge(&mut self, from: Node, to: Node, cost: f32) -> usize {
        self.edges.push((from, to, cost));
        self.edges.len() - 1
    }

    pub fn solve(mut self) -> Solution {
        let ends = self
            .edges
            .iter()
            .map(|(from, to, _)| [*from, *to].map(|node| root(&mut self.parents, node)));
        let ends: Vec<[Node; 2]> = ends.collect();
        let mut order = Vec::from_iter(0..ends.len());
        order.sort_by(|a, b| self.edges[*b].2.total_cmp(&self.edges[*a].2));

        // The exclusive or of a node's edges in the tree is the edge itself once only one is left.
        let (mut counted, mut tree) = (Vec::new(), vec![(0, 0); self.parents.len()]);
        for edge in order {
            if join(&mut self.parents, ends[edge][0], ends[edge][1]) {
                ends[edge]
                    .iter()
                    .for_each(|node| tree[*node] = (tree[*node].0 + 1, tree[*node].1 ^ edge));
            } else {
                counted.push(edge as u32);
            }
        }
        counted.sort_unstable();
        let (mut derived, mut leaves) = (Vec::new(), Vec::from_iter(0..tree.len()));
        while let Some(leaf) = leaves.pop() {
            if let (1, edge) = tree[leaf]
                && leaf != WORLD
            {
                derived.push([edge as u32, leaf as u32]);
                for node in ends[edge] {
                    tree[node] = (tree[node].0 - 1, tree[node].1 ^ edge);
                    leaves.push(node);
                }
            }
        }
        Solution {
            edges: ends
                .iter()
                .map(|ends| ends.map(|node| node as u32))
                .collect(),
            counted,
            derived,
        }
    }
}

impl Solution {
    /// From the counts of [`Solution::counted`].
    pub fn counts(&self, measured: &[u64]) -> Option<Vec<u64>> {
        let mut counts = vec![0; self.edges.len()];
        let mut inflow = std::collections::HashMap::<u32, u64>::new();
        let known = (self.counted.iter().zip(measured)).map(|(edge, count)| (*edge, *count, None));
        let unknown = self
            .derived
            .iter()
            .map(|[edge, leaf]| (*edge, 0, Some(*leaf)));
        for (edge, count, leaf) in known.chain(unknown) {
            let [from, to] = *self.edges.get(edge as usize)?;
            let surplus = |leaf| inflow.get(&leaf).copied().unwrap_or(0);
            let count = match leaf {
                Some(leaf) if leaf == from => surplus(leaf),
                Some(leaf) => surplus(leaf).wrapping_neg(),
                None => count,
            };
            counts[edge as usize] = count;
            for (node, amount) in [(to, count), (from, count.wrapping_neg())] {
                let balance = inflow.entry(node).or_default();
                *balance = balance.wrapping_add(amount);
            }
        }
        Some(counts)
    }
}

fn root(parents: &mut [Node], mut node: Node) -> Node {
    while parents[node] != node {
        parents[node] = parents[parents[node]];
        node = parents[node];
    }
    node
}

/// Says whether they were apart. The lower number stays, so `WORLD` does.
fn join(parents: &mut [Node], a: Node, b: Node) -> bool {
    let (a, b) = (root(parents, a), root(parents, b));
    parents[a.max(b)] = a.min(b);
    a != b
}
