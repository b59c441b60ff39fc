//! The faults. Each is a future that breaks something, waits, and heals it again; so several
//! overlap, and once all have ended the cluster is whole.
//!
//! A run has only some kinds, since with all of them at once most would hide the others.

mod layout;
mod network;
mod servers;

use std::cell::Cell;
use std::time::Duration;

use futures_util::future::try_join_all;
use rand::{random_bool, random_range};
use strum::VariantArray;
use tao_check::{Excuse, Recorder, Workload};
use tokio::time::sleep;

use crate::cluster::Cluster;
use crate::net::region_of;
use crate::plan::one_of;

/// For links to come up again once their paths or servers have.
const RECOVERY: Duration = Duration::from_millis(2500);

#[derive(Clone, Copy, Debug, PartialEq, VariantArray)]
pub enum Kind {
    Delay,
    Block,
    Isolate,
    Partition,
    BreakStreams,
    LoseReplies,
    CrashLeader,
    CrashFollower,
    CrashDatabase,
    DropConnections,
    HideCommits,
    Cramp,
    DelayReads,
    StopReplication,
    ClockJump,
    ChangeLayout,
    Promote,
    ForcePromotion,
    Invalidate,
    HotShard,
}

pub struct Faults<'a> {
    pub cluster: &'a Cluster,
    pub recorder: &'a Recorder,
    pub workload: &'a Workload<'a>,
    /// An operator does one thing at a time.
    pub is_operator_busy: Cell<bool>,
}

pub fn draw_kinds() -> Vec<Kind> {
    let share = one_of(&[0.1, 0.25, 0.5]);
    Kind::VARIANTS
        .iter()
        .copied()
        .filter(|_| random_bool(share))
        .chain([one_of(Kind::VARIANTS)])
        .collect()
}

async fn pause(max_ms: u64) {
    sleep(Duration::from_millis(random_range(0..=max_ms))).await;
}

/// As long as a fault lasts: a blink, less than any time-out, or more than most.
async fn a_while() {
    pause(one_of(&[100, 800, 3500])).await;
}

impl Faults<'_> {
    /// Starts faults during `duration`, and returns once all have healed.
    pub async fn run(&self, kinds: &[Kind], duration: Duration) -> anyhow::Result<()> {
        let faults = (0..random_range(3..16)).map(async |_| {
            pause(duration.as_millis() as u64).await;
            self.inject(one_of(kinds)).await
        });
        try_join_all(faults).await?;
        self.recorder.note("all faults have healed");
        Ok(())
    }

    async fn inject(&self, kind: Kind) -> anyhow::Result<()> {
        match kind {
            Kind::Delay => self.delay().await,
            Kind::Block => self.block(vec![self.some_path()]).await,
            Kind::Isolate => self.isolate().await,
            Kind::Partition => self.partition().await,
            Kind::BreakStreams => self.break_streams(false).await,
            Kind::LoseReplies => self.break_streams(true).await,
            Kind::CrashLeader => self.crash("leader").await?,
            Kind::CrashFollower => self.crash("follower").await?,
            Kind::CrashDatabase => self.crash_database().await,
            Kind::DropConnections => {
                self.ail("drops connections", |it| &mut it.drops_connections).await
            }
            Kind::HideCommits => {
                self.ail("hides its commits' outcomes", |it| &mut it.hides_commits).await
            }
            Kind::Cramp => self.ail("has no room for batches", |it| &mut it.is_cramped).await,
            Kind::DelayReads => self.ail("is slow to read", |it| &mut it.delays_reads).await,
            Kind::StopReplication => {
                self.ail("stops replicating", |it| &mut it.stops_replicating).await
            }
            Kind::ClockJump => {
                self.cluster.running().iter().for_each(|it| self.cluster.set_clock(it))
            }
            Kind::HotShard => self.workload.hammer(Duration::from_secs(2)).await,
            Kind::Invalidate => self.invalidate().await?,
            Kind::ChangeLayout => self.as_operator(self.change_layout()).await?,
            Kind::Promote => self.as_operator(self.promote()).await?,
            Kind::ForcePromotion => self.as_operator(self.force_promotion()).await?,
        }
        Ok(())
    }

    async fn as_operator(
        &self,
        work: impl Future<Output = anyhow::Result<()>>,
    ) -> anyhow::Result<()> {
        if !self.is_operator_busy.replace(true) {
            work.await?;
            self.is_operator_busy.set(false);
        }
        Ok(())
    }

    /// Notes a fault, waits for it to heal, and returns when it began.
    async fn during(&self, what: String, fault: impl Future<Output = ()>) -> Duration {
        let began = self.recorder.now();
        self.recorder.note(&what);
        fault.await;
        self.recorder.note(format!("no longer: {what}"));
        began
    }

    /// A follower may have been taken for down, by its own tier or by one that it backs up.
    fn excuse_failure(&self, host: &str, began: Duration) {
        let tier = region_of(host).into();
        self.recorder.excuse(began..self.recorder.now() + RECOVERY, Excuse::Failure(tier));
    }
}
