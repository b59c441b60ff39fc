//! What a DBA does to the databases while they serve. Each returns false if one of its servers is in
//! the hands of another fault.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::ensure;
use rand::random_range;
use sqlx::{AssertSqlSafe, Connection, Executor, MySqlConnection, Row};
use tao_check::pick;
use tao_lab::workshop::database_url;
use tokio::time::{sleep, timeout};
use xtask::SqlServer;

use crate::SHARDS;
use crate::cluster::REGIONS;
use crate::faults::{Faults, a_while};

/// With this, a promotion's steps are spread over about [`PROMOTION_MS`].
const SLOW_ROUND_TRIP: Duration = Duration::from_millis(10);
const PROMOTION_MS: u64 = 1500;

#[derive(Clone, Copy)]
pub enum Chore {
    LockRows,
    SwitchOver,
    Promote,
}

pub const CHORES: [Chore; 3] = [Chore::LockRows, Chore::SwitchOver, Chore::Promote];

async fn connect(server: SocketAddr) -> anyhow::Result<MySqlConnection> {
    Ok(MySqlConnection::connect(&database_url(server)).await?)
}

impl Faults<'_> {
    pub async fn do_chore(&self, chore: Chore) -> anyhow::Result<bool> {
        match chore {
            Chore::LockRows => self.lock_rows().await,
            Chore::SwitchOver => self.switch_over().await,
            Chore::Promote => self.promote().await,
        }
    }

    async fn lock_rows(&self) -> anyhow::Result<bool> {
        let shard = pick(&SHARDS).index();
        let primary = self.cluster.primaries()[shard / 512];
        let Some(server) = primary.server.take() else { return Ok(false) };
        let table = pick(&["tao_objects", "tao_assocs", "tao_counts", "tao_shards"]);
        let lock = format!(
            "BEGIN; SELECT 1 FROM {table} WHERE shard = {shard} LIMIT 2 FOR UPDATE SKIP LOCKED"
        );
        let mut session = connect(server.address).await?;
        session.execute(AssertSqlSafe(lock)).await?;
        self.recorder.note(format!("rows of shard {shard} in {table} are locked"));
        a_while().await;
        session.close().await?;
        self.recorder.note("the rows are free");
        primary.server.replace(Some(server));
        Ok(true)
    }

    /// The standby of `a` takes its primary's address. The old primary keeps its connections.
    async fn switch_over(&self) -> anyhow::Result<bool> {
        let primary = self.cluster.primaries()[0];
        let Some(mut server) = primary.server.take() else { return Ok(false) };
        let standby = self.cluster.standby.borrow().address;
        let (mut old, mut new) = (connect(server.address).await?, connect(standby).await?);
        self.recorder.note("a switch-over of a begins");
        old.execute("SET GLOBAL super_read_only = ON").await?;
        let executed = old.fetch_one("SELECT @@gtid_executed").await?;
        let wait = sqlx::query_scalar("SELECT WAIT_FOR_EXECUTED_GTID_SET(?, 60)");
        let is_late: i64 =
            wait.bind(executed.try_get_unchecked::<&str, _>(0)?).fetch_one(&mut new).await?;
        ensure!(is_late == 0, "the standby did not catch up");
        new.execute("STOP REPLICA; RESET REPLICA ALL; SET GLOBAL read_only = OFF").await?;
        old.execute(AssertSqlSafe(SqlServer::replication_from(standby))).await?;

        primary.wire.redirect(standby);
        primary.address.set(standby);
        let feed = &self.cluster.long_wires[0];
        feed.redirect(standby);
        feed.cut();
        std::mem::swap(&mut server, &mut self.cluster.standby.borrow_mut());
        self.recorder.note("the switch-over has ended");
        // Time for the leaders to find out by themselves, before a crash cuts their connections.
        a_while().await;
        primary.server.replace(Some(server));
        Ok(true)
    }

    /// Moves the primary of `b`. The command is killed a few times, and may then be sent the other way.
    async fn promote(&self) -> anyhow::Result<bool> {
        let [west, east] = [2, 3].map(|at| &self.cluster.databases[at]);
        let copies = [east, west];
        if copies.iter().any(|copy| copy.server.borrow().is_none()) {
            return Ok(false);
        }
        let servers = copies.map(|copy| copy.server.take());
        copies.iter().for_each(|copy| copy.wire.set_round_trip(SLOW_ROUND_TRIP));
        let (mut to, mut kills) = (usize::from(west.is_replica.get()), random_range(1..=3));
        loop {
            let life = match kills {
                0 => Duration::MAX,
                _ => Duration::from_millis(random_range(0..PROMOTION_MS)),
            };
            self.recorder.note(format!("a promotion of b to {} begins", REGIONS[to]));
            let ended = timeout(life, self.cluster.promote_b(REGIONS[to])).await;
            match &ended {
                Ok(Ok(report)) if !report.contains("note:") => break,
                Ok(Ok(report)) => self.recorder.note(report.trim().to_owned()),
                Ok(Err(error)) => self.recorder.note(format!("the promotion has failed: {error}")),
                Err(_) => {
                    self.recorder.note(format!("the promotion is killed after {life:?}"));
                    self.killed_promotions.update(|count| count + 1);
                    kills -= 1;
                    to ^= usize::from(rand::random_bool(0.2));
                }
            }
            sleep(Duration::from_millis(random_range(0..500))).await;
        }
        self.recorder.note(format!("the primary of b is in {}", REGIONS[to]));
        for (region, (copy, server)) in copies.into_iter().zip(servers).enumerate() {
            copy.wire.set_round_trip(Duration::ZERO);
            copy.is_replica.set(region != to);
            copy.server.replace(server);
        }
        Ok(true)
    }
}
