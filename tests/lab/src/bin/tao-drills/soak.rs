//! Writes at full speed with short retention, and sees the log, the receipts and memory level off.

use std::time::Duration;

use anyhow::ensure;
use futures_util::future::try_join_all;
use sqlx::{AssertSqlSafe, Connection, Executor, MySqlConnection};
use tao_client::{Client, NewAssoc};
use tao_lab::workshop::{Workshop, database_url, db_flag};
use tao_lab::{Process, free_address};
use tokio::time::{Instant, sleep_until};
use xtask::{Flavour, SqlServer};

use crate::cluster::SCHEMA;
use crate::load::any_user;

const MINUTES: u32 = 20;
const WRITERS: usize = 1024;
/// Each user likes the same few things over and over, so that the graph itself does not grow.
const POSTS: u64 = 5;
const LOG_MINUTES: u64 = 1;
/// The least that a leader accepts.
const RECEIPT_MINUTES: u64 = 10;
/// Rows may outlive their retention by this much, since trimming makes rounds.
const GRACE_SECONDS: i64 = 90;
const MAX_MEMORY_GROWTH: f64 = 1.15;

struct Table {
    rows: i64,
    oldest_seconds: i64,
}

struct Reading {
    log: Table,
    receipts: Table,
    /// Of the leader and of the follower.
    mebibytes: [f64; 2],
}

pub async fn run() -> anyhow::Result<()> {
    let (mysql, workshop) = (SqlServer::start(Some(Flavour::Mysql))?, Workshop::new(SCHEMA)?);
    let flags = [
        &db_flag(mysql.address),
        "--schema=schema.toml",
        &format!("--log-retention={LOG_MINUTES}m"),
        &format!("--receipt-retention={RECEIPT_MINUTES}m"),
    ];
    let leader = workshop.start("tao-leader", free_address()?, &flags).await?;
    let follower = workshop.follower(free_address()?, leader.address).await?;
    let client = Client::connect([follower.address.to_string()]).await?;
    let (client, writes) = (client.timeout(Duration::from_mins(1)), std::cell::Cell::new(0));
    let write = async |_| -> anyhow::Result<()> {
        loop {
            let user = any_user();
            let post = user + rand::random_range(1..=POSTS) * 100_003;
            client
                .assoc_add(NewAssoc::new(user, "likes", post).time(rand::random::<u32>().into()))
                .await?;
            writes.update(|count| count + 1);
        }
    };
    let watch = async {
        let mut dba = MySqlConnection::connect(&database_url(mysql.address)).await?;
        let (started, mut readings) = (Instant::now(), Vec::new());
        for minute in 1..=MINUTES {
            sleep_until(started + Duration::from_mins(minute.into())).await;
            let rate = writes.take() / 60;
            let reading = Reading::take(&mut dba, [&leader, &follower]).await?;
            println!("| Full-speed writes, minute {minute} | {rate} a second; {reading} |");
            readings.push(reading);
            // Or it would fill the disk.
            dba.execute("FLUSH BINARY LOGS; PURGE BINARY LOGS BEFORE NOW()").await?;
        }
        judge(&readings)
    };
    tokio::select! {
        judged = watch => judged,
        failed = try_join_all((0..WRITERS).map(write)) => failed.map(drop),
    }
}

fn judge(readings: &[Reading]) -> anyhow::Result<()> {
    let is_trimmed =
        |table: &Table, minutes: u64| table.oldest_seconds <= 60 * minutes as i64 + GRACE_SECONDS;
    ensure!(
        readings.iter().all(|it| is_trimmed(&it.log, LOG_MINUTES)),
        "trimming the log fell behind"
    );
    ensure!(
        readings.iter().all(|it| is_trimmed(&it.receipts, RECEIPT_MINUTES)),
        "trimming the receipts fell behind"
    );
    let (early, late) = readings.split_at(readings.len() / 2);
    for server in 0..2 {
        let peak =
            |some: &[Reading]| some.iter().map(|it| it.mebibytes[server]).fold(0.0, f64::max);
        ensure!(peak(late) <= MAX_MEMORY_GROWTH * peak(early), "memory has gone on growing");
    }
    Ok(())
}

impl Reading {
    async fn take(
        dba: &mut MySqlConnection,
        [leader, follower]: [&Process; 2],
    ) -> anyhow::Result<Self> {
        let mut measure = async |table: &str, column: &str| {
            let sql =
                format!("SELECT COUNT(*), UNIX_TIMESTAMP() - MIN({column}) DIV 1000 FROM {table}");
            let (rows, oldest_seconds) =
                sqlx::query_as(AssertSqlSafe(sql)).fetch_one(&mut *dba).await?;
            anyhow::Ok(Table { rows, oldest_seconds })
        };
        Ok(Self {
            log: measure("tao_log", "logged_ms").await?,
            receipts: measure("tao_receipts", "saved_ms").await?,
            mebibytes: [leader.resident_bytes()?, follower.resident_bytes()?]
                .map(|it| it / f64::from(1 << 20)),
        })
    }
}

impl std::fmt::Display for Reading {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { log, receipts, mebibytes: [leader, follower] } = self;
        write!(f, "{} log records, up to {} s old; ", log.rows, log.oldest_seconds)?;
        write!(f, "{} receipts, up to {} s old; ", receipts.rows, receipts.oldest_seconds)?;
        write!(f, "leader {leader:.0} MiB, follower {follower:.0} MiB")
    }
}
