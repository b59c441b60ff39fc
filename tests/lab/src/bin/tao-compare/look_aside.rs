//! The stack that tao replaces: Valkey as a look-aside cache over plain MySQL tables.
//!
//! An object is one string. So is a list: its count, and then its newest entries. Every read is
//! therefore one pipelined `GET`, or `GETRANGE` for a count, and the client picks what it needs.
//! Empty lists are cached too. All the misses that gather while one fill runs go into the next, as
//! one statement for objects and one for lists. A write commits in MySQL, deletes its key, and is
//! acknowledged once the key is gone.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

use anyhow::Context;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use sqlx::{AssertSqlSafe, MySqlConnection, Row, query};
use tao_bench::{Connection, Digest, Done, Op};

use crate::mysql::{PlainMySql, RANGE};
use crate::resp::{Resp, key};
use crate::stale_reads::{Item, digest_of_list, item_of};

/// The most entries that a cached list has, which is the largest limit of any workload.
const LIST_LEN: u64 = 6000;
const MAX_FILL: usize = 256;

type Reads = Vec<(u64, Op)>;
type Filled = (MySqlConnection, BTreeMap<Item, Reads>, anyhow::Result<BTreeMap<Item, Vec<u8>>>);

enum Expected {
    Read(u64, Op),
    Stored,
    Deleted(Done),
}

pub struct LookAside {
    pub resp: Resp,
    pub mysql: PlainMySql,
    pub reads: u64,
    pub misses: u64,
    expected: VecDeque<Expected>,
    missed: BTreeMap<Item, Reads>,
    /// The connection for fills, unless a fill is using it.
    filler: Option<MySqlConnection>,
    filling: FuturesUnordered<LocalBoxFuture<'static, Filled>>,
    /// The operations that MySQL is running, by tag.
    in_mysql: BTreeMap<u64, Op>,
}

fn key_of(item: Item) -> Vec<u8> {
    match item {
        Item::Object(id) => key('o', id),
        Item::List(id1) => key('l', id1),
    }
}

impl LookAside {
    pub async fn new(resp: Resp, mysql: PlainMySql) -> anyhow::Result<Self> {
        let (filler, (expected, missed, filling, in_mysql)) =
            (Some(mysql.connect_again().await?), Default::default());
        Ok(Self { resp, mysql, reads: 0, misses: 0, expected, missed, filler, filling, in_mysql })
    }

    fn start_fill(&mut self) {
        let Some(mut connection) = self.filler.take_if(|_| !self.missed.is_empty()) else { return };
        let batch: BTreeMap<_, _> =
            std::iter::from_fn(|| self.missed.pop_first()).take(MAX_FILL).collect();
        self.filling.push(
            async move {
                let values = fetch(&mut connection, batch.keys().copied().collect()).await;
                (connection, batch, values)
            }
            .boxed_local(),
        );
    }

    /// Sends a write, or a read that its list's cached entries cannot answer.
    fn send_to_mysql(&mut self, tag: u64, op: Op) -> anyhow::Result<()> {
        self.in_mysql.insert(tag, op);
        self.mysql.send(tag, &[op])
    }
}

impl Connection for LookAside {
    fn send(&mut self, first_tag: u64, ops: &[Op]) -> anyhow::Result<()> {
        for (tag, &op) in (first_tag..).zip(ops) {
            match (op, item_of(op)) {
                (_, (_, Some(_))) => {
                    self.send_to_mysql(tag, op)?;
                    continue;
                }
                (Op::Count { .. }, (item, _)) => {
                    self.resp.command(&[b"GETRANGE", &key_of(item), b"0", b"7"])
                }
                (_, (item, _)) => self.resp.command(&[b"GET", &key_of(item)]),
            }
            self.expected.push_back(Expected::Read(tag, op));
            self.reads += 1;
        }
        Ok(())
    }

    async fn receive(&mut self) -> anyhow::Result<Vec<Done>> {
        let mut done = Vec::new();
        while done.is_empty() {
            self.start_fill();
            let mut answers = Vec::new();
            tokio::select! {
                exchanged = self.resp.exchange() => {
                    exchanged?;
                    self.resp.take_replies(|reader| {
                        if let Expected::Read(tag, op) = *self.expected.front()? {
                            // `GETRANGE` answers with an empty string for a key that is missing.
                            match reader.string()?.filter(|it| !it.is_empty() || matches!(op, Op::ObjGet { .. })) {
                                Some(value) => answers.push((tag, op, answer(op, value))),
                                None => {
                                    self.missed.entry(item_of(op).0).or_default().push((tag, op));
                                    self.misses += 1;
                                }
                            }
                        } else {
                            reader.line()?;
                        }
                        if let Expected::Deleted(write) = self.expected.pop_front()? {
                            done.push(write);
                        }
                        Some(())
                    })?;
                }
                Some((connection, batch, values)) = self.filling.next() => {
                    let values = values?;
                    self.filler = Some(connection);
                    for (item, reads) in batch {
                        let value = values.get(&item).context("a workload reads only objects that exist")?;
                        self.resp.command(&[b"SET", &key_of(item), value]);
                        self.expected.push_back(Expected::Stored);
                        answers.extend(reads.into_iter().map(|(tag, op)| (tag, op, answer(op, value))));
                    }
                }
                ended = self.mysql.receive(), if !self.in_mysql.is_empty() => for ended in ended? {
                    match self.in_mysql.remove(&ended.tag).map(item_of) {
                        Some((item, Some(_))) => {
                            self.resp.command(&[b"DEL", &key_of(item)]);
                            self.expected.push_back(Expected::Deleted(ended));
                        }
                        _ => done.push(ended),
                    }
                }
            }
            for (tag, op, answer) in answers {
                match answer {
                    Some(digest) => done.push(Done { tag, answer: Ok(digest) }),
                    None => self.send_to_mysql(tag, op)?,
                }
            }
        }
        Ok(done)
    }
}

/// `None` if the answer may lie beyond a list's cached entries.
fn answer(op: Op, value: &[u8]) -> Option<Digest> {
    if let Op::ObjGet { .. } = op {
        return Some(Digest::default().payload(value));
    }
    let (count, mut rest) = value.split_first_chunk()?;
    let count = u64::from_le_bytes(*count);
    let entries = std::iter::from_fn(|| {
        let ((id2, time), len) = (rest.split_off(..16)?.split_at(8), *rest.split_off_first()?);
        let (id2, time) =
            (u64::from_le_bytes(*id2.first_chunk()?), i64::from_le_bytes(*time.first_chunk()?));
        Some((id2, time, rest.split_off(..len.into())?))
    });
    let digest = digest_of_list(op, count, entries);
    let may_be_beyond =
        matches!(op, Op::Get { .. }) && count > LIST_LEN && digest == Digest::default();
    (!may_be_beyond).then_some(digest)
}

/// Reads the values of some items from MySQL.
async fn fetch(
    connection: &mut MySqlConnection,
    items: Vec<Item>,
) -> anyhow::Result<BTreeMap<Item, Vec<u8>>> {
    let (mut ids, mut id1s, mut values) = (Vec::new(), Vec::new(), BTreeMap::new());
    items.into_iter().for_each(|item| match item {
        Item::Object(id) => ids.push(id),
        Item::List(id1) => id1s.push(id1),
    });
    for row in select(connection, "SELECT id, data FROM objects WHERE id", &ids).await? {
        values.insert(Item::Object(row.get(0)), row.get(1));
    }
    let sql = format!(
        "SELECT e.id2, e.time, e.data, c.id1, c.count FROM counts c LEFT JOIN edges e FORCE INDEX (by_time) \
         ON e.id1 = IF(c.count <= {LIST_LEN}, c.id1, NULL) WHERE c.id1"
    );
    let mut lists: BTreeMap<_, _> = id1s.iter().map(|id1| (*id1, (0, Vec::new()))).collect();
    for row in select(connection, &sql, &id1s).await? {
        let (count, rows) = lists.entry(row.get(3)).or_default();
        *count = row.get::<u64, _>(4);
        rows.extend(row.get::<Option<u64>, _>(0).map(|_| row));
    }
    for (id1, (count, mut rows)) in lists {
        if count > LIST_LEN {
            rows = query(RANGE)
                .bind(id1)
                .bind(i64::MIN)
                .bind(LIST_LEN)
                .fetch_all(&mut *connection)
                .await?;
        }
        rows.sort_by_cached_key(|row| Reverse((row.get::<i64, _>(1), row.get::<u64, _>(0))));
        let mut value = count.to_le_bytes().to_vec();
        for row in rows {
            let data: &[u8] = row.get(2);
            value.extend(
                row.get::<u64, _>(0)
                    .to_le_bytes()
                    .into_iter()
                    .chain(row.get::<i64, _>(1).to_le_bytes()),
            );
            value.push(data.len() as u8);
            value.extend_from_slice(data);
        }
        values.insert(Item::List(id1), value);
    }
    Ok(values)
}

/// The list of ids is padded to a multiple of eight, so that a few prepared statements suffice.
async fn select(
    connection: &mut MySqlConnection,
    sql: &str,
    ids: &[u64],
) -> sqlx::Result<Vec<sqlx::mysql::MySqlRow>> {
    let Some(last) = ids.last() else { return Ok(Vec::new()) };
    let size = ids.len().next_multiple_of(8);
    let statement = query(AssertSqlSafe(format!("{sql} IN ({})", vec!["?"; size].join(","))));
    let padded = ids.iter().chain(std::iter::repeat(last)).take(size);
    padded.fold(statement, |statement, id| statement.bind(id)).fetch_all(connection).await
}
