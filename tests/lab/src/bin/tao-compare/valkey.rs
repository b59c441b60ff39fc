//! Valkey as the peer, laid out so that every read is one command.
//!
//! An object is a string. A list is a sorted set, scored by time, whose members are id2 and the
//! payload. Where edges have payloads, a hash repeats them by id2 for point lookups. The client
//! reads replies in place, so that its own cost does not count against Valkey.

use std::collections::VecDeque;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, bail, ensure};
use tao_bench::{Connection, Dataset, Digest, Done, Op, Pace, Shape, drive, payload};
use tao_lab::Process;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::cores::start_server;

pub struct Valkey {
    pub process: Process,
    stream: TcpStream,
    outgoing: Vec<u8>,
    incoming: Vec<u8>,
    /// The operation that each command on its way belongs to. `None` for all but its last.
    expected: VecDeque<Option<(u64, Op)>>,
    has_payloads: bool,
}

impl Valkey {
    pub async fn start(program: &Path) -> anyhow::Result<Self> {
        let args = |address: std::net::SocketAddr| {
            ["--bind", "127.0.0.1", "--save", "", "--port", &address.port().to_string()]
                .map(String::from)
                .into()
        };
        let process = start_server(program, args).await?;
        let stream = TcpStream::connect(process.address).await?;
        stream.set_nodelay(true)?;
        let (outgoing, incoming, expected) = Default::default();
        Ok(Self { process, stream, outgoing, incoming, expected, has_payloads: false })
    }

    pub async fn load(
        &mut self,
        dataset: Dataset,
        writes: impl Iterator<Item = Op>,
    ) -> anyhow::Result<()> {
        self.has_payloads = !matches!(dataset.shape, Shape::Lists { .. });
        drive(self, writes, Pace::flat_out(64, 256), |_| false).await?.flawless().map(drop)
    }

    fn command(&mut self, words: &[&[u8]]) {
        _ = write!(self.outgoing, "*{}\r\n", words.len());
        for word in words {
            _ = write!(self.outgoing, "${}\r\n", word.len());
            self.outgoing.extend_from_slice(word);
            self.outgoing.extend_from_slice(b"\r\n");
        }
    }

    fn encode(&mut self, op: Op) -> anyhow::Result<()> {
        let key = |kind: char, id: u64| format!("{kind}{id}").into_bytes();
        let text = |number: &dyn ToString| number.to_string().into_bytes();
        match op {
            Op::ObjGet { id } => self.command(&[b"GET", &key('o', id)]),
            Op::Count { id1 } => self.command(&[b"ZCARD", &key('l', id1)]),
            Op::Get { id1, id2 } => self.command(&[b"HGET", &key('h', id1), &text(&id2)]),
            Op::Range { id1, limit } => self.command(&[
                b"ZREVRANGE",
                &key('l', id1),
                b"0",
                &text(&(limit - 1)),
                b"WITHSCORES",
            ]),
            Op::TimeRange { id1, low, limit } => {
                let (list, low, limit) = (key('l', id1), text(&low), text(&limit));
                self.command(&[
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
                self.command(&[b"SET", &key('o', id), &payload(id, payload_bytes)])
            }
            Op::Add(edge) => {
                let (id2, time, payload) =
                    (text(&edge.id2), text(&edge.time), payload(edge.id2, edge.payload_bytes));
                if self.has_payloads {
                    self.command(&[
                        b"HSET",
                        &key('h', edge.id1),
                        &id2,
                        &[&time[..], &payload].concat(),
                    ]);
                    self.expected.push_back(None);
                }
                self.command(&[b"ZADD", &key('l', edge.id1), &time, &[id2, payload].concat()]);
            }
            _ => bail!("{op:?} is not part of any comparison"),
        }
        Ok(())
    }

    fn take_replies(&mut self) -> anyhow::Result<Vec<Done>> {
        let (mut rest, mut done) = (self.incoming.as_slice(), Vec::new());
        while let Some(expected) = self.expected.front() {
            if rest.starts_with(b"-") {
                bail!("Valkey answered {}", String::from_utf8_lossy(rest));
            }
            let mut reader = Reader(rest);
            let Some(digest) = reader.reply(expected.map(|(_, op)| op)) else { break };
            done.extend(expected.map(|(tag, _)| Done { tag, answer: Ok(digest) }));
            self.expected.pop_front();
            rest = reader.0;
        }
        self.incoming.drain(..self.incoming.len() - rest.len());
        Ok(done)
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
        loop {
            let (mut reader, mut writer) = self.stream.split();
            self.incoming.reserve(1 << 16);
            tokio::select! {
                biased;
                written = writer.write(&self.outgoing), if !self.outgoing.is_empty() => drop(self.outgoing.drain(..written?)),
                read = reader.read_buf(&mut self.incoming) => {
                    ensure!(read.context("cannot read from Valkey")? > 0, "Valkey has closed the connection");
                    let done = self.take_replies()?;
                    if !done.is_empty() {
                        return Ok(done);
                    }
                }
            }
        }
    }
}

/// Reads RESP2. `None` means that the reply has not arrived in full.
struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn reply(&mut self, op: Option<Op>) -> Option<Digest> {
        let empty = Digest::default();
        Some(match op {
            Some(Op::ObjGet { .. }) => {
                self.string()?.map_or(empty, |payload| empty.payload(payload))
            }
            Some(Op::Count { .. }) => empty.number(number(self.line()?).0),
            Some(Op::Get { id2, .. }) => self
                .string()?
                .map(number)
                .map_or(empty, |(time, payload)| empty.edge(id2, time.cast_signed(), payload)),
            Some(Op::Range { .. } | Op::TimeRange { .. }) => {
                let mut digest = empty;
                for _ in 0..number(self.line()?).0 / 2 {
                    let ((id2, payload), (time, _)) =
                        (number(self.string()??), number(self.string()??));
                    digest = digest.edge(id2, time.cast_signed(), payload);
                }
                digest
            }
            _ => self.line().map(|_| empty)?,
        })
    }

    /// Without its type byte.
    fn line(&mut self) -> Option<&'a [u8]> {
        let end = self.0.iter().position(|byte| *byte == b'\n')?;
        self.0.split_off(..=end)?.get(1..end - 1)
    }

    fn string(&mut self) -> Option<Option<&'a [u8]>> {
        match self.line()? {
            b"-1" => Some(None),
            len => {
                let len = number(len).0 as usize;
                Some(self.0.split_off(..len + 2)?.get(..len))
            }
        }
    }
}

/// The leading digits, and the rest. Payloads are letters.
fn number(text: &[u8]) -> (u64, &[u8]) {
    let (digits, rest) =
        text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count());
    (digits.iter().fold(0, |sum, digit| sum * 10 + u64::from(digit - b'0')), rest)
}
