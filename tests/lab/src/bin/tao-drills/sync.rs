//! Syncs a source of eight tables and a million rows under writes, and kills the sync twice.

use std::cell::{Cell, RefCell};
use std::process::Command;
use std::time::{Duration, SystemTime};

use anyhow::ensure;
use futures_util::TryStreamExt;
use sqlx::{AssertSqlSafe, Executor, MySqlPool};
use tao_client::{Client, Types, Watch};
use tao_lab::workshop::Workshop;
use tao_lab::{Process, free_address};
use tokio::time::{Instant, sleep};
use xtask::{Flavour, SqlServer};

use crate::load::offer;

/// Each table with its rows, its columns, and the values for row `i`.
const TABLES: [(&str, u64, &str, &str); 8] = [
    (
        "users",
        50_000,
        "id INT PRIMARY KEY, name VARCHAR(40), seen_us BIGINT",
        "i, CONCAT('user', i), 0",
    ),
    ("circles", 10_000, "id INT PRIMARY KEY, name VARCHAR(40) UNIQUE", "i, CONCAT('circle', i)"),
    ("tags", 10_000, "id INT PRIMARY KEY, name VARCHAR(40)", "i, CONCAT('tag', i)"),
    (
        "posts",
        80_000,
        "id INT PRIMARY KEY, user_id INT, body TEXT, FOREIGN KEY (user_id) REFERENCES users (id) \
         ON DELETE CASCADE",
        "i, i % 50000, REPEAT('x', 100)",
    ),
    ("follows", 300_000, "users users", "i % 50000, (i * 7 + i DIV 50000) % 50000"),
    ("likes", 400_000, "users posts", "i % 50000, (i % 50000 * 7 + i DIV 50000) % 80000"),
    ("members", 50_000, "users circles", "i, i % 10000"),
    ("taggings", 100_000, "posts tags", "i % 80000, (i + i DIV 80000) % 10000"),
];
const WRITES_PER_SECOND: u64 = 1000;
const FOLLOW: Duration = Duration::from_secs(15);
/// The share of each table that `tao import` loads for comparison.
const IMPORTED: u64 = 5;

fn now_us() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |it| it.as_micros() as i64)
}

struct Site {
    sources: MySqlPool,
    workshop: Workshop,
    client: Client,
    flags: [String; 2],
}

pub async fn run() -> anyhow::Result<()> {
    let (source, database) =
        (SqlServer::start_replicable(1, None)?, SqlServer::start(Some(Flavour::Mysql))?);
    let (workshop, url) = (Workshop::new("")?, format!("{}/shop", source.url()));
    let leader = workshop.leader(free_address()?, database.address).await?;
    let follower = workshop.follower(free_address()?, leader.address).await?;
    let client = Client::connect([follower.address.to_string()]).await?;
    MySqlPool::connect(source.url()).await?.execute("CREATE DATABASE shop").await?;
    let site = Site {
        sources: MySqlPool::connect(&url).await?,
        workshop,
        client,
        flags: [format!("--addr={}", follower.address), format!("--source={url}")],
    };
    site.fill().await?;
    site.tao("sync init --out made", 2).await?;
    let imported = site.import().await?;

    let is_done = Cell::new(false);
    let write = async {
        while !is_done.get() {
            site.write().await?;
        }
        Ok(())
    };
    tokio::try_join!(write, async { site.measure(imported).await.inspect(|()| is_done.set(true)) })
        .map(drop)
}

impl Site {
    async fn tao(&self, line: &str, flags: usize) -> anyhow::Result<String> {
        self.workshop
            .tao(&Vec::from_iter(
                line.split(' ').chain(self.flags[..flags].iter().map(String::as_str)),
            ))
            .await
    }

    async fn fill(&self) -> anyhow::Result<()> {
        for (table, rows, columns, values) in TABLES {
            let columns = match columns.split_once(' ').filter(|_| !columns.contains(',')) {
                Some((a, b)) => format!(
                    "a INT, b INT, PRIMARY KEY (a, b), FOREIGN KEY (a) REFERENCES {a} (id) ON \
                     DELETE CASCADE, FOREIGN KEY (b) REFERENCES {b} (id) ON DELETE CASCADE"
                ),
                None => columns.into(),
            };
            let numbers = format!(
                "WITH RECURSIVE n (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i + 1 < \
                 {rows})"
            );
            self.sources
                .execute(AssertSqlSafe(format!(
                    "SET cte_max_recursion_depth = {rows}; CREATE TABLE {table} ({columns}); \
                     INSERT INTO {table} {numbers} SELECT {values} FROM n"
                )))
                .await?;
        }
        Ok(())
    }

    /// Imports a part of the same graph under types and ids of its own, beside the same writes. Returns the rows a second.
    async fn import(&self) -> anyhow::Result<f64> {
        const BASE: u64 = 1 << 50;
        let (dir, mut rows) = (self.workshop.path(), String::new());
        for (index, (table, len, columns, _)) in (0..).zip(TABLES) {
            for i in 0..len / IMPORTED {
                let (id, other) = (BASE + index * 1_000_000 + i, BASE + i % 50_000);
                let name = if table == "posts" { "x".repeat(100) } else { format!("{table}{i}") };
                if columns.contains(',') {
                    rows += &format!(
                        "{{\"id\":{id},\"otype\":\"{}\",\"name\":\"{name}\"}}\n",
                        if table == "circles" { "named" } else { "plain" }
                    );
                }
                if table == "posts" || !columns.contains(',') {
                    rows += &format!(
                        "{{\"id1\":{other},\"atype\":\"edge\",\"id2\":{}}}\n",
                        BASE + index * 1_000_000 + (i % 50_000 * 7 + i / 50_000) % 80_000
                    );
                }
            }
        }
        let own = "[objects.plain]\n[objects.named.fields]\nname = { type = 'string', unique = \
                   true }\n[assocs.edge]\ninverse = 'back'\n";
        std::fs::write(
            dir.join("all.toml"),
            std::fs::read_to_string(dir.join("made/schema.toml"))? + own,
        )?;
        std::fs::write(dir.join("rows.jsonl"), rows)?;
        self.tao("schema apply all.toml", 1).await?;
        let started = Instant::now();
        tokio::select! {
        imported = self.tao("import graph rows.jsonl", 1) => drop(imported?),
        failed = async { loop { if let Err(error) = self.write().await { break error; } } } => return Err(failed),
        }
        Ok((1_000_000 / IMPORTED) as f64 / started.elapsed().as_secs_f64())
    }

    /// Writes for a second. One write in 500 deletes a post with its likes and tags.
    async fn write(&self) -> anyhow::Result<()> {
        let failure = RefCell::new(None);
        let write = async |number| {
            let (user, post) = (rand::random_range(0..50_000), rand::random_range(0..80_000));
            let sql = match number % 500 {
                0 => format!("DELETE FROM posts WHERE id = {post}"),
                n if n % 2 == 0 => format!("INSERT IGNORE INTO likes VALUES ({user}, {post})"),
                _ => format!("UPDATE users SET seen_us = {} WHERE id = {user}", now_us()),
            };
            if let Err(error) = self.sources.execute(AssertSqlSafe(sql)).await {
                failure.replace(Some(error));
            }
            Ok(())
        };
        offer(WRITES_PER_SECOND, 1, write).await;
        failure.take().map_or(Ok(()), |error| Err(error.into()))
    }

    async fn start(&self) -> anyhow::Result<Process> {
        let (metrics, mut command) =
            (free_address()?, Command::new(self.workshop.binaries.join("tao")));
        command
            .current_dir(self.workshop.path())
            .args(["sync", "run", "made/sync.toml", &format!("--metrics={metrics}")])
            .args(&self.flags);
        Process::start(command, metrics).await
    }

    async fn measure(&self, imported: f64) -> anyhow::Result<()> {
        let (started, mut sync, mut memory) = (Instant::now(), self.start().await?, Vec::new());
        while !self
            .tao("sync status made/sync.toml", 1)
            .await
            .is_ok_and(|it| it.contains("following"))
        {
            ensure!(started.elapsed() < Duration::from_mins(20), "the copy does not end");
            sleep(Duration::from_secs(2)).await;
            memory.push(sync.resident_bytes()? / f64::from(1 << 20));
        }
        let copied = 1e6 / started.elapsed().as_secs_f64();
        println!(
            "| The copy of 1,000,000 rows | {copied:.0} rows a second, against {imported:.0} for \
             `tao import`, or {:.2}x |",
            copied / imported
        );

        let (mut delays, mut outages) = (Vec::new(), Vec::new());
        self.tao("sync status made/sync.toml --wait 10m", 1).await?;
        sleep(Duration::from_secs(3)).await;
        for round in 0..3 {
            delays.extend(self.delays_ms().await?);
            memory.push(sync.resident_bytes()? / f64::from(1 << 20));
            if round < 2 {
                drop(sync);
                sync = self.start().await?;
                outages.extend(self.delays_ms().await?.into_iter().max());
            }
        }
        delays.sort_unstable();
        let (p50, p99) = (delays[delays.len() / 2], delays[delays.len() * 99 / 100]);
        println!(
            "| From a write's start until it can be read | Median {p50} ms and p99 {p99} ms, of \
             {} writes. At most {outages:?} ms after each kill |",
            delays.len()
        );
        let range = |part: &[f64]| {
            format!(
                "{:.0} to {:.0} MiB",
                part.iter().copied().fold(f64::MAX, f64::min),
                part.iter().copied().fold(0.0, f64::max)
            )
        };
        let (first, second) = memory.split_at(memory.len() / 2);
        println!(
            "| The sync's memory | {} in the first half of the copy, and {} after that |",
            range(first),
            range(second)
        );
        let started = Instant::now();
        let verified = self.tao("sync verify made/sync.toml", 2).await?;
        println!(
            "| `tao sync verify` under the writes | It took {} s, and {} |",
            started.elapsed().as_secs(),
            verified.trim()
        );
        Ok(())
    }

    /// How long the updates of users take to reach a watcher. A read sees a change no later than that.
    async fn delays_ms(&self) -> anyhow::Result<Vec<i64>> {
        let (mut changes, mut delays, started) = (
            self.client.watch(Watch::new(Types::all().objects(["users"]))).await?,
            Vec::new(),
            Instant::now(),
        );
        while started.elapsed() < FOLLOW
            && let Some(response) = changes.try_next().await?
        {
            delays.extend(
                response
                    .changes
                    .iter()
                    .filter_map(|it| Some((now_us() - it.fields.get("seen_us")?.as_int()?) / 1000)),
            );
        }
        ensure!(!delays.is_empty(), "no write has arrived");
        Ok(delays)
    }
}
