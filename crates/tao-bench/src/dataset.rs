//! Graphs that are a pure function of their shape and size, so that every server gets the same one.

use tao_model::scramble;

use crate::{Edge, Op};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// Odd nodes have empty lists. 64% of even nodes have one edge; the rest form a long tail.
    Tao,
    /// `Tao`, except that no edge has fields.
    TaoBare,
    /// LinkBench's out-degrees and payloads.
    LinkBench,
    /// Lists of one length, with no fields and no objects.
    Lists { len: u32 },
    /// Objects of one size, with no lists.
    Objects { bytes: u16 },
}

#[derive(Clone, Copy, Debug)]
pub struct Dataset {
    pub shape: Shape,
    pub nodes: u64,
}

/// A fraction in [0, 1) that depends only on its arguments.
fn chance(a: u64, b: u64) -> f64 {
    (scramble(scramble(a) ^ b) >> 11) as f64 / (1_u64 << 53) as f64
}

/// Samples a Pareto distribution whose minimum is `least`.
fn long_tail(chance: f64, least: f64, exponent: f64) -> u64 {
    (least / (1.0 - chance).powf(1.0 / exponent)) as u64
}

impl Dataset {
    /// Keeps node numbers below the range that [`Self::spare_id`] uses.
    pub const MAX_NODES: u64 = 1 << 30;
    /// Every edge of a dataset is older than this, in Unix milliseconds.
    pub const NEWEST_MS: i64 = 1_700_000_000_000;

    /// A node's id. It is as wide as an allocated id, and each shape has its own range.
    pub fn id(self, node: u64) -> u64 {
        let range = match self.shape {
            Shape::Tao | Shape::TaoBare => 0,
            Shape::LinkBench => 1,
            Shape::Lists { len } => 2 + u64::from(len.ilog2()),
            Shape::Objects { bytes } => 34 + u64::from(bytes.max(1).ilog2()),
        };
        (1 << 51) + (range << 44) + node
    }

    /// An id that no node has.
    pub fn spare_id(self, random: u64) -> u64 {
        self.id((1 << 43) | (random >> 21))
    }

    /// The object that is added last, to show that the whole dataset is there.
    pub fn marker_id(self) -> u64 {
        self.id((1 << 42) | self.nodes)
    }

    pub fn degree(self, node: u64) -> u64 {
        let (class, tail) = (chance(node, 1), chance(node, 2));
        match self.shape {
            Shape::Lists { len } => len.into(),
            Shape::Objects { .. } => 0,
            Shape::Tao | Shape::TaoBare if node % 2 == 1 => 0,
            Shape::Tao | Shape::TaoBare if class < 0.64 => 1,
            Shape::Tao | Shape::TaoBare => long_tail(tail, 2.0, 1.2).min(6000),
            Shape::LinkBench if class < 0.453 => 0,
            Shape::LinkBench if class < 0.775 => 1,
            Shape::LinkBench if class < 0.983 => 2 + (tail * tail * 9.0) as u64,
            Shape::LinkBench => long_tail(tail, 11.0, 1.1).min(961_963),
        }
    }

    /// A node's edge at `index`, oldest first. A list's times are distinct and span about a year.
    pub fn edge(self, node: u64, index: u64) -> Edge {
        let degree = self.degree(node).max(1);
        let age_ms =
            degree.saturating_sub(index) * (30_000_000_000 / degree) + scramble(node) % 1000;
        let id2 = self.id(scramble(node).wrapping_add(index * 0x9e37_79b1) % Self::MAX_NODES);
        Edge {
            id1: self.id(node),
            id2,
            time: Self::NEWEST_MS - age_ms.cast_signed(),
            payload_bytes: self.edge_bytes(id2),
        }
    }

    pub fn edge_bytes(self, seed: u64) -> usize {
        let size = chance(seed, 3);
        match self.shape {
            Shape::Tao if chance(seed, 4) >= 0.395 => 1 + (size * 195.0) as usize,
            Shape::LinkBench => (size * 17.0) as usize,
            _ => 0,
        }
    }

    /// Exponential, with a mean of 673 bytes for `tao` and a median of 128 for LinkBench.
    pub fn object_bytes(self, seed: u64) -> usize {
        let mean = match self.shape {
            Shape::Objects { bytes } => return bytes.into(),
            Shape::LinkBench => 128.0 / std::f64::consts::LN_2,
            Shape::Tao | Shape::TaoBare | Shape::Lists { .. } => 673.0,
        };
        (-mean * (1.0 - chance(seed, 5)).ln()) as usize
    }

    pub fn edges(self, node: u64) -> impl Iterator<Item = Edge> {
        (0..self.degree(node)).map(move |index| self.edge(node, index))
    }

    /// The reads after which a follower holds the whole graph.
    pub fn scan(self) -> impl Iterator<Item = Op> {
        let ids = (0..self.nodes).map(move |node| self.id(node));
        ids.flat_map(|id| [Op::ObjGet { id }, Op::Range { id1: id, limit: 6000 }])
    }

    /// The writes that create the graph.
    pub fn writes(self) -> impl Iterator<Item = Op> {
        (0..self.nodes).flat_map(move |node| self.writes_of(node))
    }

    /// The writes that create a node's object and list.
    pub fn writes_of(self, node: u64) -> impl Iterator<Item = Op> {
        let object = Op::ObjAdd { id: self.id(node), payload_bytes: self.object_bytes(node) };
        let has_object = !matches!(self.shape, Shape::Lists { .. });
        has_object.then_some(object).into_iter().chain(self.edges(node).map(Op::Add))
    }
}
