//! Valkey as the peer, laid out so that every read is one command.
//!
//! An object is a string. A list is a sorted set, scored by time, whose members are id2 and the
//! payload. Where edges have payloads, a hash repeats them by id2 for point lookups.

use std::collections::VecDeque;

use anyhow::bail;
use tao_bench::{Connection, Dataset, Digest, Done, Op, Pace, Shape, drive, payload};

use crate::resp::{Reader, Resp, key, number};

pub struct Valkey {
    pub resp: Resp,
    /// The operation that each command on its way belongs to. `None` for all but its last.
    expected: VecDeque<Option<(u64, Op)>>,
    has_payloads: bool,
}

impl Valkey {
    pub fn new(resp: Resp) -> Self {
        Self { resp, expected: VecDeque::new(), has_payloads: false }
    }

    pub async fn load(
        &mut self,
        dataset: Dataset,
        writes: impl Iterator<Item = Op>,
    ) -> anyhow::Result<()> {
        self.has_payloads = matches!(dataset.shape, Shape::Tao | Shape::LinkBench);
        drive(self, writes, Pace::flat_out(64, 256), |_| false).await?.flawless().map(drop)
    }

    fn encode(&mut self, op: Op) -> anyhow::Result<()> {
        let text = |number: &dyn ToString| number.to_string().into_bytes();
        match op {
            Op::ObjGet { id } => self.resp.command(&[b"GET", &key('o', id)]),
            Op::Count { id1 } => self.resp.command(&[b"ZCARD", &key('l', id1)]),
            Op::Get { id1, id2 } if self.has_payloads => {
                self.resp.command(&[b"HGET", &key('h', id1), &text(&id2)]);
            }
            Op::Get { id1, id2 } => self.resp.command(&[b"ZSCORE", &key('l', id1), &text(&id2)]),
            Op::Range { id1, limit } => self.resp.command(&[
                b"ZREVRANGE",
                &key('l', id1),
                b"0",
                &text(&(limit - 1)),
                b"WITHSCORES",
            ]),
            Op::TimeRange { id1, low, limit } => {
                let (list, low, limit) = (key('l', id1), text(&low), text(&limit));
                self.resp.command(&[
                    b"ZREVRANGEBYSCORE",
                    &list,
                    b"+inf",
                    &low,
                    b"WITHSCORES",
                    b"LIMIT",
                    b"0",
                    &limit,
                ]);
            }
            Op::ObjAdd { id, payload_bytes } => {
                self.resp.command(&[b"SET", &key('o', id), &payload(id, payload_bytes)])
            }
            Op::Add(edge) => {
                let (id2, time, payload) =
                    (text(&edge.id2), text(&edge.time), payload(edge.id2, edge.payload_bytes));
                if self.has_payloads {
                    self.resp.command(&[
                        b"HSET",
                        &key('h', edge.id1),
                        &id2,
                        &[&time[..], &payload].concat(),
                    ]);
                    self.expected.push_back(None);
                }
                self.resp.command(&[b"ZADD", &key('l', edge.id1), &time, &[id2, payload].concat()]);
            }
            _ => bail!("{op:?} is not part of any comparison"),
        }
        Ok(())
    }
}

impl Connection for Valkey {
    fn send(&mut self, first_tag: u64, ops: &[Op]) -> anyhow::Result<()> {
        for (tag, op) in (first_tag..).zip(ops) {
            self.encode(*op)?;
            self.expected.push_back(Some((tag, *op)));
        }
        Ok(())
    }

    async fn receive(&mut self) -> anyhow::Result<Vec<Done>> {
        let mut done = Vec::new();
        while done.is_empty() {
            self.resp.exchange().await?;
            self.resp.take_replies(|reader| {
                let expected = *self.expected.front()?;
                let digest = digest(reader, expected.map(|(_, op)| op))?;
                done.extend(expected.map(|(tag, _)| Done { tag, answer: Ok(digest) }));
                self.expected.pop_front().map(drop)
            })?;
        }
        Ok(done)
    }
}

fn digest(reader: &mut Reader<'_>, op: Option<Op>) -> Option<Digest> {
    let empty = Digest::default();
    Some(match op {
        Some(Op::ObjGet { .. }) => reader.string()?.map_or(empty, |payload| empty.payload(payload)),
        Some(Op::Count { .. }) => empty.number(number(reader.line()?).0),
        Some(Op::Get { id2, .. }) => reader
            .string()?
            .map(number)
            .map_or(empty, |(time, payload)| empty.edge(id2, time.cast_signed(), payload)),
        Some(Op::Range { .. } | Op::TimeRange { .. }) => {
            let mut digest = empty;
            for _ in 0..number(reader.line()?).0 / 2 {
                let ((id2, payload), (time, _)) =
                    (number(reader.string()??), number(reader.string()??));
                digest = digest.edge(id2, time.cast_signed(), payload);
            }
            digest
        }
        _ => reader.line().map(|_| empty)?,
    })
}
