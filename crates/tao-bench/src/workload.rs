//! The two mixes: TAO's production traffic (Bronson et al., USENIX ATC 2013, sections 7 and 8) and
//! LinkBench's (Armstrong et al., SIGMOD 2013), which is what reaches the database behind a cache.

use std::collections::VecDeque;

use rand::distr::Distribution;
use rand::distr::weighted::WeightedIndex;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rand_distr::Zipf;

use crate::{Dataset, Edge, Op, Shape};

/// How many of its own objects and edges a workload remembers, to delete them later.
const REMEMBERED: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mix {
    Tao,
    /// `Tao` without its 0.2% of writes.
    TaoReads,
    LinkBench,
    /// Nothing but new edges, as in an import.
    Writes,
}

#[derive(Clone, Copy)]
enum Kind {
    Range,
    TimeRange,
    Get,
    Count,
    ObjGet,
    Add,
    Update,
    Delete,
    ChangeType,
    ObjAdd,
    ObjUpdate,
    ObjDelete,
}

use Kind::*;

const TAO_READS: [(Kind, f64); 5] =
    [(Range, 40.9), (ObjGet, 28.9), (Get, 15.7), (Count, 11.7), (TimeRange, 2.8)];
/// These sum to 100.9 as published.
const TAO_WRITES: [(Kind, f64); 6] = [
    (Add, 52.5),
    (ObjUpdate, 20.7),
    (ObjAdd, 16.5),
    (Delete, 8.3),
    (ObjDelete, 2.0),
    (ChangeType, 0.9),
];
const LINKBENCH: [(Kind, f64); 10] = [
    (Range, 50.7),
    (ObjGet, 12.9),
    (Add, 9.0),
    (Update, 8.0),
    (ObjUpdate, 7.4),
    (Count, 4.9),
    (Delete, 3.0),
    (ObjAdd, 2.6),
    (ObjDelete, 1.0),
    (Get, 0.5),
];

impl Mix {
    pub fn shape(self) -> Shape {
        if self == Self::LinkBench { Shape::LinkBench } else { Shape::Tao }
    }

    fn shares(self) -> Vec<(Kind, f64)> {
        let writes = TAO_WRITES.map(|(kind, share)| (kind, share / 100.9 * 0.2 / 0.998));
        match self {
            Self::Tao => [&TAO_READS[..], &writes].concat(),
            Self::TaoReads => TAO_READS.into(),
            Self::LinkBench => LINKBENCH.into(),
            Self::Writes => vec![(Add, 1.0)],
        }
    }
}

/// An endless stream of operations.
pub struct Workload {
    dataset: Dataset,
    kinds: Vec<Kind>,
    shares: WeightedIndex<f64>,
    /// LinkBench's Zipf exponents. The TAO paper gives none, so both mixes use these.
    edge_reads: Zipf<f64>,
    edge_writes: Zipf<f64>,
    object_reads: Zipf<f64>,
    object_writes: Zipf<f64>,
    added_objects: VecDeque<u64>,
    added_edges: VecDeque<(u64, u64)>,
    clock_ms: i64,
    rng: SmallRng,
}

impl Workload {
    /// `nodes` must be at least 2.
    pub fn new(mix: Mix, nodes: u64, seed: u64) -> anyhow::Result<Self> {
        let (kinds, shares): (_, Vec<_>) = mix.shares().into_iter().unzip();
        let zipf = |exponent| Zipf::new(nodes as f64, exponent);
        Ok(Self {
            dataset: Dataset { shape: mix.shape(), nodes },
            kinds,
            shares: WeightedIndex::new(shares)?,
            edge_reads: zipf(0.8)?,
            edge_writes: zipf(0.74)?,
            object_reads: zipf(0.625)?,
            object_writes: zipf(0.61)?,
            added_objects: VecDeque::new(),
            added_edges: VecDeque::new(),
            clock_ms: Dataset::NEWEST_MS,
            rng: SmallRng::seed_from_u64(seed),
        })
    }

    fn node(&mut self, popularity: Zipf<f64>) -> u64 {
        popularity.sample(&mut self.rng) as u64 - 1
    }

    /// A node whose list, in the `tao` graph, has entries with the given probability.
    fn list(&mut self, popularity: Zipf<f64>, non_empty: f64) -> u64 {
        let node = self.node(popularity);
        match self.dataset.shape {
            Shape::Tao => node & !1 | u64::from(!self.rng.random_bool(non_empty)),
            _ => node,
        }
    }

    fn edge_of(&mut self, node: u64) -> Edge {
        self.dataset.edge(node, self.rng.random_range(0..self.dataset.degree(node).max(1)))
    }

    fn limit(&mut self) -> u32 {
        match (self.dataset.shape, self.rng.random::<f64>()) {
            (Shape::Tao, ..0.12) => 1,
            (Shape::Tao, ..0.164) => 10,
            (Shape::Tao, _) => 1000,
            _ => 6000,
        }
    }

    fn written_edge(&mut self, is_new: bool) -> Edge {
        let (node, random) = (self.list(self.edge_writes, 1.0), self.rng.random());
        self.clock_ms += 1;
        let edge = Edge {
            time: self.clock_ms,
            payload_bytes: self.dataset.edge_bytes(random),
            ..self.edge_of(node)
        };
        if !is_new {
            return edge;
        }
        let id2 = self.dataset.spare_id(random);
        remember(&mut self.added_edges, (edge.id1, id2));
        Edge { id2, ..edge }
    }
}

fn remember<T>(added: &mut VecDeque<T>, item: T) {
    added.truncate(REMEMBERED - 1);
    added.push_front(item);
}

impl Iterator for Workload {
    type Item = Op;

    fn next(&mut self) -> Option<Op> {
        let (dataset, random) = (self.dataset, self.rng.random());
        // Deletes remove only what this run added, so that the graph keeps its shape.
        let absent = dataset.spare_id(random);
        Some(match self.kinds[self.shares.sample(&mut self.rng)] {
            Range => {
                Op::Range { id1: dataset.id(self.list(self.edge_reads, 0.31)), limit: self.limit() }
            }
            Count => Op::Count { id1: dataset.id(self.list(self.edge_reads, 0.55)) },
            Get => {
                let node = self.list(self.edge_reads, 0.5);
                let edge = self.edge_of(node);
                Op::Get {
                    id1: edge.id1,
                    id2: if self.rng.random_bool(0.196 / 0.5) { edge.id2 } else { absent },
                }
            }
            TimeRange => {
                let node = self.list(self.edge_reads, 0.5);
                let low = if self.rng.random_bool(0.019 / 0.5) {
                    self.edge_of(node).time
                } else {
                    self.clock_ms + 1
                };
                Op::TimeRange { id1: dataset.id(node), low, limit: self.limit() }
            }
            ObjGet => Op::ObjGet { id: dataset.id(self.node(self.object_reads)) },
            Add => Op::Add(self.written_edge(true)),
            Update => Op::Add(self.written_edge(false)),
            kind @ (Delete | ChangeType) => {
                let (id1, id2) = self.added_edges.pop_back().unwrap_or((absent, absent));
                if let Delete = kind {
                    Op::Delete { id1, id2 }
                } else {
                    Op::ChangeType { id1, id2 }
                }
            }
            ObjAdd => {
                remember(&mut self.added_objects, absent);
                Op::ObjAdd { id: absent, payload_bytes: dataset.object_bytes(random) }
            }
            ObjUpdate => Op::ObjUpdate {
                id: dataset.id(self.node(self.object_writes)),
                // An update without a payload would keep the old one.
                payload_bytes: dataset.object_bytes(random).max(1),
            },
            ObjDelete => Op::ObjDelete { id: self.added_objects.pop_back().unwrap_or(absent) },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_share<T>(
        items: impl Iterator<Item = T>,
        expected: f64,
        is_counted: impl Fn(&T) -> bool,
    ) {
        let flags: Vec<_> = items.map(|item| is_counted(&item)).collect();
        let share = flags.iter().filter(|flag| **flag).count() as f64 / flags.len() as f64;
        assert!((share / expected - 1.0).abs() < 0.15, "{share} instead of {expected}");
    }

    #[test]
    fn the_tao_mix_has_the_published_shares() {
        let dataset = Dataset { shape: Shape::Tao, nodes: 10_000 };
        let ops: Vec<_> =
            Workload::new(Mix::Tao, dataset.nodes, 1).unwrap().take(200_000).collect();
        let edges = |id1| dataset.edges(id1 - dataset.id(0));
        assert_share(ops.iter(), 0.002 * 0.525, |op| matches!(op, Op::Add(_)));
        assert_share(
            ops.iter(),
            0.409 * 0.31,
            |op| matches!(op, Op::Range { id1, .. } if edges(*id1).next().is_some()),
        );
        assert_share(
            ops.iter(),
            0.157 * 0.196,
            |op| matches!(op, Op::Get { id1, id2 } if edges(*id1).any(|e| e.id2 == *id2)),
        );
        assert_share((0..10_000).step_by(2), 0.64, |node| dataset.degree(*node) == 1);
        assert_share((0..10_000).flat_map(|node| dataset.edges(node)), 0.395, |edge| {
            edge.payload_bytes == 0
        });
    }

    #[test]
    fn the_linkbench_mix_has_the_published_shares() {
        let dataset = Dataset { shape: Shape::LinkBench, nodes: 20_000 };
        let ops = Workload::new(Mix::LinkBench, dataset.nodes, 1).unwrap().take(20_000);
        assert_share(ops, 0.17, |op| matches!(op, Op::Add(_)));
        assert_share(0..dataset.nodes, 0.453, |node| dataset.degree(*node) == 0);
        assert_share(0..dataset.nodes, 0.017, |node| dataset.degree(*node) > 10);
    }
}
