//! Faults of leaders, followers and SQL servers, and moves of primaries.

use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use rand::random_bool;
use tao_admin::audit::Primaries;
use tao_check::Excuse;
use tokio::time::timeout;

use super::{Faults, a_while, pause};
use crate::plan::{address, one_of};
use crate::store::{Ailments, Server, Succession};

/// For what a replaced primary has confirmed to grow older than any bound, and its answers to land.
const AFTERMATH: Duration = Duration::from_secs(4);

/// Longer than any fault that could keep its leaders from hearing of the new one.
const FENCING: Duration = Duration::from_secs(20);

impl Faults<'_> {
    pub(super) async fn crash(&self, role: &str) -> anyhow::Result<()> {
        let hosts: Vec<_> =
            self.cluster.running().into_iter().filter(|it| it.contains(role)).collect();
        if hosts.is_empty() {
            return Ok(());
        }
        let (host, began) = (one_of(&hosts), self.recorder.now());
        self.recorder.note(format!("{host} crashes"));
        self.cluster.kill(&host);
        a_while().await;
        self.cluster.launch(&host).await?;
        self.recorder.note(format!("{host} is ready"));
        if role == "follower" {
            self.excuse_failure(&host, began);
            self.recorder.excuse(began..self.recorder.now(), Excuse::Restart(address(&host)?));
        }
        Ok(())
    }

    fn some_server(&self) -> Arc<Server> {
        one_of(&self.cluster.fleet.databases.concat())
    }

    pub(super) async fn crash_database(&self) {
        let server = self.some_server();
        let fault = async {
            server.crash();
            a_while().await;
            server.change(|state| state.ailments.is_down -= 1);
        };
        self.during(format!("{} is down", server.host), fault).await;
    }

    pub(super) async fn ail(&self, what: &str, ailment: fn(&mut Ailments) -> &mut u32) {
        let server = self.some_server();
        let fault = async {
            server.change(|state| *ailment(&mut state.ailments) += 1);
            pause(4000).await;
            server.change(|state| *ailment(&mut state.ailments) -= 1);
        };
        self.during(format!("{} {what}", server.host), fault).await;
    }

    /// As `tao cache invalidate`, which fails harmlessly while a primary is away.
    pub(super) async fn invalidate(&self) -> anyhow::Result<()> {
        let Ok(primaries) = Primaries::find(self.cluster.home()?).await else { return Ok(()) };
        let item = self.workload.spare_item();
        if random_bool(0.5) {
            self.recorder.note(format!("{item:?} is invalidated"));
            _ = primaries.invalidate(item, self.cluster.clock().unix_ms()).await;
        } else {
            self.recorder.note(format!("the shard of {} is dropped", item.id()));
            _ = primaries.drop_shard(primaries.catalog.shard(item.id())).await;
        }
        Ok(())
    }

    /// The primary and the replica of some database, unless that has no replica.
    fn some_copies(&self) -> Option<[Arc<Server>; 2]> {
        let mut copies: [_; 2] = one_of(&self.cluster.fleet.databases).try_into().ok()?;
        copies.sort_by_key(|server| server.state().is_read_only);
        Some(copies)
    }

    /// The steps of `tao cluster promote`.
    pub(super) async fn promote(&self) -> anyhow::Result<()> {
        let Some([old, heir]) = self.some_copies() else { return Ok(()) };
        self.recorder.note(format!("{} is shut, for {} to take over", old.host, heir.host));
        old.change(|state| state.is_read_only = true);
        let written = old.state().binlog.len();
        let caught_up = heir.until(|state| state.is_up() && state.binlog.len() == written);
        if timeout(Duration::from_secs(2), caught_up).await.is_err() {
            self.recorder.note(format!("{} is open again", old.host));
            old.change(|state| state.is_read_only = false);
            return Ok(());
        }
        self.cluster.fleet.stop_following(&heir);
        self.open(&heir, Succession::Lossless).await;
        pause(300).await;
        self.cluster.fleet.follow(&old, &heir);
        Ok(())
    }

    async fn open(&self, heir: &Server, how: Succession) {
        // A transaction from its last term may still hold a lock.
        while heir.succeed(how, self.cluster.clock().unix_us()).await.is_err() {}
        pause(100).await;
        heir.change(|state| state.is_read_only = false);
        self.recorder.note(format!("{} is the primary", heir.host));
    }

    /// Once in a run, and only where the log reaches far enough back for pairs to be reconciled.
    pub(super) async fn force_promotion(&self) -> anyhow::Result<()> {
        let fleet = &self.cluster.fleet;
        let may = !self.cluster.plan.borrow().trims_log && fleet.chronicle.forks.lock().is_empty();
        let Some([old, heir]) = self.some_copies().filter(|_| may) else { return Ok(()) };
        self.recorder.note(format!("{} stops replicating for good", heir.host));
        fleet.stop_following(&heir);
        pause(800).await;
        self.recorder.note(format!("{} is lost", old.host));
        old.crash();
        pause(1000).await;
        let term = heir.replication_status().term;
        if random_bool(0.6) {
            self.open(&heir, Succession::Forked).await;
        } else {
            self.recorder.note(format!("another tool opens {}", heir.host));
            heir.change(|state| state.is_read_only = false);
            heir.until(|state| state.tables.term > term || state.is_read_only).await;
            // It never got the record of its own replacement, and so looked like a replaced primary.
            if heir.state().is_read_only {
                self.open(&heir, Succession::Forked).await;
            }
        }
        pause(1500).await;
        if random_bool(0.5) {
            self.bring_back(&old).await?;
        }
        self.recorder.note(format!("{} is replaced by a fresh copy", old.host));
        old.change(|state| {
            let fresh = heir.state();
            (state.tables, state.binlog) = (fresh.tables.clone(), fresh.binlog.clone());
            state.ailments.is_down -= 1;
        });
        fleet.follow(&old, &heir);
        Ok(())
    }

    /// A lost primary returns as it was, until its leaders shut it or it is lost again.
    async fn bring_back(&self, old: &Server) -> anyhow::Result<()> {
        let limit = one_of(&[Duration::from_millis(300), FENCING]);
        let fault = async {
            old.change(|state| state.ailments.is_down -= 1);
            _ = timeout(limit, old.until(|state| state.is_read_only)).await;
            pause(500).await;
            old.crash();
        };
        let began = self.during(format!("{} is back as it was", old.host), fault).await;
        ensure!(
            limit < FENCING || old.check_writable().is_err(),
            "P5 is broken: a replaced primary is never shut"
        );
        for shard in old.state().tables.positions.keys() {
            self.recorder
                .excuse(began..self.recorder.now() + AFTERMATH, Excuse::TwoPrimaries(*shard));
        }
        Ok(())
    }
}
