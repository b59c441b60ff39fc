//! Plain MySQL as the peer: prepared statements on connections of its own, with no pool in between.

use std::collections::VecDeque;

use anyhow::{Context, bail};
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use sqlx::mysql::MySqlRow;
use sqlx::{AssertSqlSafe, Connection as _, Executor, MySqlConnection, QueryBuilder, Row, query};
use tao_bench::{Connection, Dataset, Digest, Done, Edge, Op, payload};

/// The range index covers the payload, so that a range is one index scan.
const TABLES: &str = "
    CREATE TABLE objects (id BIGINT UNSIGNED PRIMARY KEY, data BLOB NOT NULL);
    CREATE TABLE edges (id1 BIGINT UNSIGNED, id2 BIGINT UNSIGNED, time BIGINT NOT NULL,
        data VARBINARY(255) NOT NULL, PRIMARY KEY (id1, id2), KEY by_time (id1, time, id2, data));
    CREATE TABLE counts (id1 BIGINT UNSIGNED PRIMARY KEY, count BIGINT UNSIGNED NOT NULL);
    CREATE TABLE log (position BIGINT UNSIGNED AUTO_INCREMENT PRIMARY KEY, record VARBINARY(255) NOT NULL)";

pub struct PlainMySql {
    idle: Vec<MySqlConnection>,
    waiting: VecDeque<(u64, Op)>,
    running: FuturesUnordered<LocalBoxFuture<'static, (MySqlConnection, Done)>>,
}

impl PlainMySql {
    /// Creates `database` anew.
    pub async fn connect(server: &str, database: &str, connections: usize) -> anyhow::Result<Self> {
        let create = format!(
            "DROP DATABASE IF EXISTS {database}; CREATE DATABASE {database}; USE {database}; {TABLES}"
        );
        MySqlConnection::connect(server).await?.execute(AssertSqlSafe(create)).await?;
        let mut idle = Vec::new();
        for _ in 0..connections {
            idle.push(MySqlConnection::connect(&format!("{server}/{database}")).await?);
        }
        Ok(Self { idle, waiting: VecDeque::new(), running: FuturesUnordered::new() })
    }

    pub async fn load(&mut self, dataset: Dataset) -> anyhow::Result<()> {
        let connection = self.idle.first_mut().context("no connection")?;
        let (mut objects, mut edges) = (Vec::new(), Vec::new());
        for op in dataset.writes() {
            match op {
                Op::ObjAdd { id, payload_bytes } => objects.push((id, payload_bytes)),
                Op::Add(edge) => edges.push(edge),
                _ => bail!("a dataset only adds"),
            }
        }
        for batch in objects.chunks(2000) {
            let mut insert = QueryBuilder::new("INSERT INTO objects ");
            insert.push_values(batch, |mut row, (id, bytes)| {
                _ = row.push_bind(id).push_bind(payload(*id, *bytes))
            });
            insert.build().execute(&mut *connection).await?;
        }
        for batch in edges.chunks(5000) {
            let mut insert = QueryBuilder::new("INSERT INTO edges ");
            insert.push_values(batch, |mut row, edge| {
                row.push_bind(edge.id1)
                    .push_bind(edge.id2)
                    .push_bind(edge.time)
                    .push_bind(payload(edge.id2, edge.payload_bytes));
            });
            insert.build().execute(&mut *connection).await?;
        }
        connection.execute("REPLACE INTO counts SELECT id1, COUNT(*) FROM edges GROUP BY id1; ANALYZE TABLE edges").await?;
        Ok(())
    }
}

impl Connection for PlainMySql {
    fn send(&mut self, first_tag: u64, ops: &[Op]) -> anyhow::Result<()> {
        self.waiting.extend((first_tag..).zip(ops.iter().copied()));
        Ok(())
    }

    async fn receive(&mut self) -> anyhow::Result<Vec<Done>> {
        while !self.waiting.is_empty()
            && let Some(mut connection) = self.idle.pop()
            && let Some((tag, op)) = self.waiting.pop_front()
        {
            let run = async move {
                let answer = run(&mut connection, op).await.map_err(|error| error.to_string());
                (connection, Done { tag, answer })
            };
            self.running.push(run.boxed_local());
        }
        let (connection, done) = self.running.next().await.context("nothing was sent")?;
        self.idle.push(connection);
        Ok(vec![done])
    }
}

async fn run(connection: &mut MySqlConnection, op: Op) -> anyhow::Result<Digest> {
    const RANGE: &str = "SELECT id2, time, data FROM edges FORCE INDEX (by_time) \
                         WHERE id1 = ? AND time >= ? ORDER BY time DESC, id2 DESC LIMIT ?";
    let empty = Digest::default();
    let edges = match op {
        Op::Range { id1, limit } => query(RANGE).bind(id1).bind(i64::MIN).bind(limit),
        Op::TimeRange { id1, low, limit } => query(RANGE).bind(id1).bind(low).bind(limit),
        Op::Get { id1, id2 } => {
            query("SELECT id2, time, data FROM edges WHERE id1 = ? AND id2 = ?").bind(id1).bind(id2)
        }
        Op::ObjGet { id } => {
            let rows = query("SELECT data FROM objects WHERE id = ?")
                .bind(id)
                .fetch_all(connection)
                .await?;
            return Ok(rows.first().map_or(empty, |row| empty.payload(row.get(0))));
        }
        Op::Count { id1 } => {
            let rows = query("SELECT count FROM counts WHERE id1 = ?")
                .bind(id1)
                .fetch_all(connection)
                .await?;
            return Ok(empty.number(rows.first().map_or(0, |row| row.get(0))));
        }
        Op::Add(edge) => return add(connection, edge).await.map(|()| empty),
        _ => bail!("{op:?} is not part of any comparison"),
    };
    let fold = |digest: Digest, row: &MySqlRow| digest.edge(row.get(0), row.get(1), row.get(2));
    Ok(edges.fetch_all(connection).await?.iter().fold(empty, fold))
}

/// One transaction for the edge, its count and a log row. It trusts that the edge is new.
async fn add(connection: &mut MySqlConnection, edge: Edge) -> anyhow::Result<()> {
    let record = [edge.id1, edge.id2, edge.time.cast_unsigned()].map(u64::to_le_bytes).concat();
    let statements = [
        query("INSERT INTO edges VALUES (?, ?, ?, '')")
            .bind(edge.id1)
            .bind(edge.id2)
            .bind(edge.time),
        query("INSERT INTO counts VALUES (?, 1) ON DUPLICATE KEY UPDATE count = count + 1")
            .bind(edge.id1),
        query("INSERT INTO log (record) VALUES (?)").bind(record),
    ];
    connection.execute("BEGIN").await?;
    for statement in statements {
        statement.execute(&mut *connection).await?;
    }
    connection.execute("COMMIT").await?;
    Ok(())
}
