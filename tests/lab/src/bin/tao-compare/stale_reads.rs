//! Finds reads that miss an acknowledged write, in the same way for every server.
//!
//! The checker applies each write to a model. It judges a read only if the read has one right
//! answer: its item has been written, no write to the item was in flight during the read, and the
//! item's writes took effect in a known order.

use std::collections::{BTreeMap, HashMap, HashSet};

use tao_bench::{Connection, Dataset, Digest, Done, Op, payload};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Item {
    Object(u64),
    List(u64),
}

/// An operation's item and, if it is a write, the id2 that it changes. An object's is 0.
pub fn item_of(op: Op) -> (Item, Option<u64>) {
    match op {
        Op::ObjGet { id } => (Item::Object(id), None),
        Op::Range { id1, .. }
        | Op::TimeRange { id1, .. }
        | Op::Get { id1, .. }
        | Op::Count { id1 } => (Item::List(id1), None),
        Op::ObjAdd { id, .. } | Op::ObjUpdate { id, .. } | Op::ObjDelete { id } => {
            (Item::Object(id), Some(0))
        }
        Op::Add(edge) => (Item::List(edge.id1), Some(edge.id2)),
        Op::Delete { id1, id2 } | Op::ChangeType { id1, id2 } => (Item::List(id1), Some(id2)),
    }
}

/// The answer to a read of a list, given each entry's id2, time and payload, newest first.
pub fn digest_of_list<P: AsRef<[u8]>>(
    op: Op,
    count: u64,
    entries: impl Iterator<Item = (u64, i64, P)>,
) -> Digest {
    let (only, low, limit) = match op {
        Op::Range { limit, .. } => (None, i64::MIN, limit),
        Op::TimeRange { low, limit, .. } => (None, low, limit),
        Op::Get { id2, .. } => (Some(id2), i64::MIN, 1),
        _ => return Digest::default().number(count),
    };
    let entries = entries.take_while(|(_, time, _)| *time >= low);
    let wanted =
        entries.filter(|(id2, ..)| only.is_none_or(|only| only == *id2)).take(limit as usize);
    wanted
        .fold(Digest::default(), |digest, (id2, time, data)| digest.edge(id2, time, data.as_ref()))
}

/// An item that has been written. An object is modelled as a list with one entry.
#[derive(Default)]
struct Written {
    /// The size of each entry's payload, by time and id2.
    entries: BTreeMap<(i64, u64), usize>,
    times: HashMap<u64, i64>,
    writes_sent: u64,
    /// The id2 of each write in flight.
    in_flight: Vec<u64>,
    /// The id2s whose last write overlapped another.
    unordered: HashSet<u64>,
}

impl Written {
    fn set(&mut self, id2: u64, state: Option<(i64, usize)>) {
        self.times.remove(&id2).map(|time| self.entries.remove(&(time, id2)));
        if let Some((time, bytes)) = state {
            self.times.insert(id2, time);
            self.entries.insert((time, id2), bytes);
        }
    }

    fn answer(&self, op: Op) -> Digest {
        if let Op::ObjGet { id } = op {
            return self
                .entries
                .values()
                .fold(Digest::default(), |it, bytes| it.payload(&payload(id, *bytes)));
        }
        let entries = self
            .entries
            .iter()
            .rev()
            .map(|(&(time, id2), bytes)| (id2, time, payload(id2, *bytes)));
        digest_of_list(op, self.entries.len() as u64, entries)
    }
}

enum Sent {
    Write { id2: u64 },
    Read { right: Digest, writes_sent: u64 },
}

/// A connection whose reads are checked. The server must start with exactly the dataset.
pub struct Checked<C> {
    pub inner: C,
    pub judged_reads: u64,
    pub stale_reads: u64,
    dataset: Dataset,
    written: HashMap<Item, Written>,
    sent: HashMap<u64, (Item, Sent)>,
}

impl<C> Checked<C> {
    pub fn new(inner: C, dataset: Dataset) -> Self {
        Self {
            inner,
            judged_reads: 0,
            stale_reads: 0,
            dataset,
            written: HashMap::new(),
            sent: HashMap::new(),
        }
    }

    fn note_write(&mut self, op: Op, item: Item, id2: u64) {
        let dataset = self.dataset;
        let written = self.written.entry(item).or_insert_with(|| {
            let mut written = Written::default();
            if let Item::List(id1) = item
                && let node = id1 - dataset.id(0)
                && node < dataset.nodes
            {
                dataset
                    .edges(node)
                    .for_each(|it| written.set(it.id2, Some((it.time, it.payload_bytes))));
            }
            written
        });
        written.set(
            id2,
            match op {
                Op::Add(edge) => Some((edge.time, edge.payload_bytes)),
                Op::ObjAdd { payload_bytes, .. } | Op::ObjUpdate { payload_bytes, .. } => {
                    Some((0, payload_bytes))
                }
                _ => None,
            },
        );
        _ = if written.in_flight.contains(&id2) {
            written.unordered.insert(id2)
        } else {
            written.unordered.remove(&id2)
        };
        written.in_flight.push(id2);
        written.writes_sent += 1;
    }
}

impl<C: Connection> Connection for Checked<C> {
    fn send(&mut self, first_tag: u64, ops: &[Op]) -> anyhow::Result<()> {
        for (tag, &op) in (first_tag..).zip(ops) {
            let (item, id2) = item_of(op);
            if let Some(id2) = id2 {
                self.note_write(op, item, id2);
                self.sent.insert(tag, (item, Sent::Write { id2 }));
            } else if let Some(written) = self.written.get(&item)
                && written.in_flight.is_empty()
                && written.unordered.is_empty()
            {
                let (right, writes_sent) = (written.answer(op), written.writes_sent);
                self.sent.insert(tag, (item, Sent::Read { right, writes_sent }));
            }
        }
        self.inner.send(first_tag, ops)
    }

    async fn receive(&mut self) -> anyhow::Result<Vec<Done>> {
        let answers = self.inner.receive().await?;
        for done in &answers {
            let Some((item, sent)) = self.sent.remove(&done.tag) else { continue };
            let written = self.written.entry(item).or_default();
            match sent {
                Sent::Write { id2 } => {
                    let index = written.in_flight.iter().position(|other| *other == id2);
                    index.map(|index| written.in_flight.swap_remove(index));
                }
                Sent::Read { right, writes_sent } if writes_sent == written.writes_sent => {
                    self.judged_reads += 1;
                    self.stale_reads += u64::from(done.answer != Ok(right));
                }
                Sent::Read { .. } => {}
            }
        }
        Ok(answers)
    }
}

#[cfg(test)]
mod tests {
    use tao_bench::Shape;

    use super::*;

    /// Answers every operation with a payload of the size that the test has set.
    struct Scripted(Vec<Done>, usize);

    impl Connection for Scripted {
        fn send(&mut self, first_tag: u64, ops: &[Op]) -> anyhow::Result<()> {
            let answer = Digest::default().payload(&payload(1, self.1));
            self.0.extend((first_tag..).zip(ops).map(|(tag, _)| Done { tag, answer: Ok(answer) }));
            Ok(())
        }

        async fn receive(&mut self) -> anyhow::Result<Vec<Done>> {
            Ok(std::mem::take(&mut self.0))
        }
    }

    #[tokio::test]
    async fn only_a_read_with_one_right_answer_is_judged() {
        let mut checked =
            Checked::new(Scripted(Vec::new(), 0), Dataset { shape: Shape::Tao, nodes: 2 });
        let (read, write) =
            (Op::ObjGet { id: 1 }, |payload_bytes| Op::ObjUpdate { id: 1, payload_bytes });
        for (ops, answered_bytes, expected) in [
            (&[write(5), read][..], 9, (0, 0)),
            (&[read], 5, (1, 0)),
            (&[read], 9, (2, 1)),
            (&[read, write(6), write(7)], 9, (2, 1)),
            (&[read], 6, (2, 1)),
            (&[write(8)], 0, (2, 1)),
            (&[read], 7, (3, 2)),
        ] {
            checked.inner.1 = answered_bytes;
            checked.send(0, ops).unwrap();
            checked.receive().await.unwrap();
            assert_eq!((checked.judged_reads, checked.stale_reads), expected, "{ops:?}");
        }
    }
}
