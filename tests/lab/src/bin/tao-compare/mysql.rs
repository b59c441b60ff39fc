//! Plain MySQL as the peer: prepared statements on connections of its own, with no pool in between.
//! A write of several rows is a stored procedure, so that every operation is one round trip.

use std::collections::VecDeque;

use anyhow::{Context, bail};
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use sqlx::mysql::MySqlRow;
use sqlx::{AssertSqlSafe, Connection as _, Executor, MySqlConnection, QueryBuilder, Row, query};
use tao_bench::{Connection, Dataset, Digest, Done, Op, payload};

/// The range index covers the payload, so that a range is one index scan.
const TABLES: &str = "
    CREATE TABLE objects (id BIGINT UNSIGNED PRIMARY KEY, data BLOB NOT NULL);
    CREATE TABLE edges (id1 BIGINT UNSIGNED, id2 BIGINT UNSIGNED, time BIGINT NOT NULL,
        data VARBINARY(255) NOT NULL, PRIMARY KEY (id1, id2), KEY by_time (id1, time, id2, data));
    CREATE TABLE counts (id1 BIGINT UNSIGNED PRIMARY KEY, count BIGINT UNSIGNED NOT NULL);
    CREATE TABLE other_edges LIKE edges;
    CREATE TABLE log (position BIGINT UNSIGNED AUTO_INCREMENT PRIMARY KEY, record VARBINARY(255) NOT NULL);
    CREATE PROCEDURE add_edge(a BIGINT UNSIGNED, b BIGINT UNSIGNED, t BIGINT, d VARBINARY(255), is_logged BOOL)
    BEGIN
        START TRANSACTION;
        INSERT INTO edges VALUES (a, b, t, d) ON DUPLICATE KEY UPDATE time = t, data = d;
        IF ROW_COUNT() = 1 THEN INSERT INTO counts VALUES (a, 1) ON DUPLICATE KEY UPDATE count = count + 1; END IF;
        IF is_logged THEN INSERT INTO log (record) VALUES (CONCAT_WS(' ', a, b, t)); END IF;
        COMMIT;
    END;
    CREATE PROCEDURE delete_edge(a BIGINT UNSIGNED, b BIGINT UNSIGNED, is_moved BOOL)
    BEGIN
        START TRANSACTION;
        IF is_moved THEN REPLACE INTO other_edges SELECT * FROM edges WHERE id1 = a AND id2 = b; END IF;
        DELETE FROM edges WHERE id1 = a AND id2 = b;
        IF ROW_COUNT() = 1 THEN UPDATE counts SET count = count - 1 WHERE id1 = a; END IF;
        COMMIT;
    END";

pub const RANGE: &str = "SELECT id2, time, data FROM edges FORCE INDEX (by_time) \
                         WHERE id1 = ? AND time >= ? ORDER BY time DESC, id2 DESC LIMIT ?";

pub struct PlainMySql {
    url: String,
    /// Whether an added edge also gets a row in a log of changes, as it does in tao.
    pub is_logged: bool,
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
        let (url, (idle, waiting, running)) = (format!("{server}/{database}"), Default::default());
        let mut mysql = Self { url, is_logged: false, idle, waiting, running };
        for _ in 0..connections {
            mysql.idle.push(mysql.connect_again().await?);
        }
        Ok(mysql)
    }

    /// One more connection. READ COMMITTED avoids gap locks, and the deadlocks that they cause.
    pub async fn connect_again(&self) -> anyhow::Result<MySqlConnection> {
        let mut connection = MySqlConnection::connect(&self.url).await?;
        connection.execute("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED").await?;
        Ok(connection)
    }

    pub async fn trim_log(&mut self) -> anyhow::Result<()> {
        self.idle.first_mut().context("no connection")?.execute("DELETE FROM log").await?;
        Ok(())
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
            let is_logged = self.is_logged;
            let run = async move {
                let mut answer = run(&mut connection, op, is_logged).await;
                // Writes to one edge can deadlock, and an application would retry them.
                while answer.as_ref().is_err_and(is_deadlock) {
                    answer = run(&mut connection, op, is_logged).await;
                }
                let answer = answer.map_err(|error| error.to_string());
                (connection, Done { tag, answer })
            };
            self.running.push(run.boxed_local());
        }
        let (connection, done) = self.running.next().await.context("nothing was sent")?;
        self.idle.push(connection);
        Ok(vec![done])
    }
}

fn is_deadlock(error: &sqlx::Error) -> bool {
    error.as_database_error().and_then(|error| error.code()).is_some_and(|code| code == "40001")
}

async fn run(connection: &mut MySqlConnection, op: Op, is_logged: bool) -> sqlx::Result<Digest> {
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
        Op::Add(edge) => {
            let call =
                query("CALL add_edge(?, ?, ?, ?, ?)").bind(edge.id1).bind(edge.id2).bind(edge.time);
            call.bind(payload(edge.id2, edge.payload_bytes)).bind(is_logged)
        }
        Op::Delete { id1, id2 } => query("CALL delete_edge(?, ?, FALSE)").bind(id1).bind(id2),
        Op::ChangeType { id1, id2 } => query("CALL delete_edge(?, ?, TRUE)").bind(id1).bind(id2),
        Op::ObjAdd { id, payload_bytes } => {
            query("INSERT INTO objects VALUES (?, ?)").bind(id).bind(payload(id, payload_bytes))
        }
        Op::ObjUpdate { id, payload_bytes } => query("UPDATE objects SET data = ? WHERE id = ?")
            .bind(payload(id, payload_bytes))
            .bind(id),
        Op::ObjDelete { id } => query("DELETE FROM objects WHERE id = ?").bind(id),
    };
    let fold = |digest: Digest, row: &MySqlRow| digest.edge(row.get(0), row.get(1), row.get(2));
    Ok(edges.fetch_all(connection).await?.iter().fold(empty, fold))
}
