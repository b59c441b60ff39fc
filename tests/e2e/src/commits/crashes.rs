//! A coordinator that dies or freezes at each step, and another leader that cleans up after it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use tao_client::{NewAssoc, Reason, WriteResult};
use tao_leader::Clock;

use super::*;
use crate::harness::Role::{Follower, Leader};
use crate::harness::{CommitFault, Hooks, Latch, output_of};

on_every_backend!(
    p9_a_commit_is_finished_or_undone_wherever_its_leader_stops,
    p9_a_crash_never_leaves_two_users_with_one_handle,
    p1_a_retry_gets_the_first_results_even_after_a_crash_and_a_rebalance,
    p1_a_commit_applies_once_whichever_transaction_is_in_doubt,
    p9_a_leader_that_wakes_after_its_abort_was_trimmed_commits_nothing,
    p6_a_stalled_intent_does_not_land_after_a_commit_has_deleted_both_sides,
);

/// Two leaders, each with hooks of its own. The victim gets the writes that are ordered at `NEAR`.
struct Stage {
    tiers: Tiers,
    client: Client,
    victim: usize,
    /// The victim's, for each database.
    hooks: [Arc<Hooks>; 2],
    /// The other leader's.
    other_hooks: [Arc<Hooks>; 2],
}

impl Stage {
    async fn start(backend: Backend, shape: Shape) -> Self {
        let mut tiers = Tiers::plan(backend, shape).await;
        tiers.apply(&tiers.file()).await;
        let victim = usize::from(tiers.ids_of(Leader(1)).take(2).any(|id| id == NEAR));
        tiers.launch(Leader(victim)).await;
        let other = Arc::<Hooks>::default();
        tiers.launch_with(Leader(1 - victim), &other).await;
        let other_hooks = [other.sibling(&tiers.databases[1].url_without_user()), other];
        for follower in 0..2 {
            tiers.launch(Follower(follower)).await;
        }
        tiers.settle().await;
        let (client, hooks) = (tiers.library().await, tiers.hooks.clone());
        client.commit(Commit::new().write(user(NEAR)).write(user(FAR))).await.unwrap();
        wait_until_settled(&tiers).await;
        Self { tiers, client, victim, hooks, other_hooks }
    }

    /// Lets a write that `NEAR`'s database decides run until the victim reaches one of `latch` in
    /// step 0 (prepare), 1 (decide) or 2 (apply).
    async fn stop_at(
        &self,
        step: usize,
        latch: fn(&Hooks) -> &Latch,
        commit: Commit,
    ) -> tokio::task::JoinHandle<tao_client::Result<Vec<WriteResult>>> {
        let ([deciding, other], client) = (&self.hooks, self.client.retry_for(Duration::ZERO));
        let first = [latch(other), latch(deciding), &deciding.begins][step];
        // If the test stalls on the way, recovery must not abort the attempt before its step.
        let stop_recovery = |is_stopped| {
            self.other_hooks.iter().for_each(|it| it.stops_recovery.store(is_stopped, SeqCst))
        };
        stop_recovery(true);
        first.close();
        let call = tokio::spawn(async move { client.commit(commit).await });
        first.reached().await;
        if step == 2 {
            latch(other).close();
            first.open();
            latch(other).reached().await;
        }
        stop_recovery(false);
        call
    }

    fn open_latches(&self) {
        self.hooks.iter().flat_map(|it| [&it.begins, &it.commits]).for_each(Latch::open);
    }

    async fn kill_victim(&mut self) {
        self.tiers.crash(Leader(self.victim));
        self.open_latches();
        self.tiers.settle().await;
    }

    async fn restart_victim(&mut self) {
        self.tiers.launch(Leader(self.victim)).await;
        self.tiers.settle().await;
    }

    /// An id in the second database, other than `FAR`, whose writes go to the other leader.
    fn bystander(&self) -> u64 {
        self.tiers.ids_of(Leader(1 - self.victim)).find(|id| *id > FAR).unwrap()
    }
}

async fn p9_a_commit_is_finished_or_undone_wherever_its_leader_stops(backend: Backend) {
    let (mut stage, mut moved) = (Stage::start(backend, shape(2)).await, 0);
    for (step, is_killed) in [(0, true), (1, true), (2, true), (1, false), (2, false)] {
        let call = stage.stop_at(step, |it| &it.begins, transfer(NEAR, FAR)).await;
        if is_killed {
            stage.kill_victim().await;
        }
        stage.client.obj_add(user(stage.bystander()).replace()).await.unwrap();
        wait_until_settled(&stage.tiers).await;
        moved += i64::from(step == 2);
        assert_eq!(coins(&stage.client, [NEAR, FAR]).await, [-moved, moved], "step {step}");
        stage.open_latches();
        // A leader that wakes tries an aborted write again, and applies a finished one no second time.
        assert_eq!(call.await.unwrap().is_err(), is_killed);
        moved += i64::from(step == 1 && !is_killed);
        assert_eq!(coins(&stage.client, [NEAR, FAR]).await, [-moved, moved], "after step {step}");
        if is_killed {
            stage.restart_victim().await;
        }
        wait_until_settled(&stage.tiers).await;
    }
}

async fn p9_a_crash_never_leaves_two_users_with_one_handle(backend: Backend) {
    let mut stage = Stage::start(backend, shape(2)).await;
    for step in 0..3 {
        let handle = format!("mink {step}");
        let rename = |id| Patch::new().set("handle", handle.as_str()).of(id);
        let sign_up = Commit::new()
            .write(user(NEAR).replace())
            .write(user(1024 * (step + 1) + 1).set("handle", handle.as_str()));
        let call = stage.stop_at(step as usize, |it| &it.commits, sign_up).await;
        stage.kill_victim().await;
        assert_eq!(call.await.unwrap().unwrap_err().reason, Reason::Unreachable);
        let second = stage.client.write(rename(FAR)).await.map_err(|it| it.reason).err();
        assert_eq!(second, (step == 2).then_some(Reason::NotUnique));
        let holder = stage
            .client
            .critical()
            .obj_lookup("user", "handle", handle.as_str())
            .await
            .unwrap()
            .unwrap();
        assert_eq!(holder.id == FAR, step < 2);
        stage.restart_victim().await;
        wait_until_settled(&stage.tiers).await;
    }
}

async fn p1_a_retry_gets_the_first_results_even_after_a_crash_and_a_rebalance(backend: Backend) {
    let mut stage = Stage::start(backend, shape(2)).await;
    let commit = transfer(NEAR, FAR)
        .write(user(2))
        .write(user(701))
        .request_id(&crate::harness::calls::uuid());
    let call = stage.stop_at(2, |it| &it.begins, commit.clone()).await;
    stage.kill_victim().await;
    assert!(call.await.unwrap().is_err());
    let (first, client) =
        (stage.client.commit(commit.clone()).await.unwrap(), stage.client.clone());
    let version = client.obj_get(701).await.unwrap().unwrap().version;
    assert!(matches!(first[3], WriteResult::AddedObject(added) if added.version == version));
    wait_until_settled(&stage.tiers).await;
    assert_eq!(client.commit(commit.clone()).await.unwrap(), first);

    // The deciding shard moves, along with the locks and decision of a commit that is half done.
    stage.restart_victim().await;
    stage.tiers.crash(Leader(1 - stage.victim));
    stage.hooks.iter().for_each(|it| it.stops_recovery.store(true, SeqCst));
    let half_done = stage.stop_at(2, |it| &it.begins, transfer(NEAR, FAR)).await;
    stage.kill_victim().await;
    assert!(half_done.await.unwrap().is_err());
    let home = &stage.tiers.databases[0];
    let file = stage
        .tiers
        .file()
        .replace("'0-3'", "'0, 2, 3, 700'")
        .replace("'4-1023'", "'1, 4-699, 701-1023'");
    output_of(&[
        "tao",
        "cluster",
        "rebalance",
        &home.write_file("wanted.toml", &file),
        &format!("--db={}", home.url),
    ])
    .await;
    assert_eq!((home.rows_in("tao_locks").await, home.rows_in("tao_decisions").await), (1, 0));
    stage.hooks.iter().for_each(|it| it.stops_recovery.store(false, SeqCst));
    stage.restart_victim().await;
    wait_until_settled(&stage.tiers).await;
    assert_eq!(client.commit(commit).await.unwrap(), first);
    assert_eq!(coins(&client, [NEAR, FAR]).await, [-2, 2]);
}

async fn p1_a_commit_applies_once_whichever_transaction_is_in_doubt(backend: Backend) {
    let stage = Stage::start(backend, shape(2)).await;
    let faults = [CommitFault::LoseReply, CommitFault::LoseRequest];
    for (step, fault) in (0..3).flat_map(|step| faults.map(|fault| (step, fault))) {
        let call = stage.stop_at(step, |it| &it.commits, transfer(NEAR, FAR)).await;
        *stage.hooks[usize::from(step != 1)].next_commit.lock() = Some(fault);
        stage.open_latches();
        call.await.unwrap().unwrap();
    }
    assert_eq!(coins(&stage.client, [NEAR, FAR]).await, [-6, 6]);
}

async fn p9_a_leader_that_wakes_after_its_abort_was_trimmed_commits_nothing(backend: Backend) {
    let (mut shape, ahead_us) = (shape(2), Arc::new(AtomicU64::new(0)));
    let jump = Arc::clone(&ahead_us);
    shape.options.clock =
        Clock(Arc::new(move || Clock::default().unix_us() + ahead_us.load(SeqCst)));
    let stage = Stage::start(backend, shape).await;
    let call = stage.stop_at(1, |it| &it.begins, transfer(NEAR, FAR)).await;
    wait_until_settled(&stage.tiers).await;
    jump.store(20 * 60_000_000, SeqCst);
    stage.tiers.databases[0].sql("DELETE FROM tao_receipts").await;
    stage.open_latches();
    assert!(call.await.unwrap().unwrap_err().message.contains("over a minute"));
    assert_eq!(coins(&stage.client, [NEAR, FAR]).await, [0, 0]);
}

async fn p6_a_stalled_intent_does_not_land_after_a_commit_has_deleted_both_sides(backend: Backend) {
    let stage = Stage::start(backend, shape(2)).await;
    let (idol, client) = (stage.bystander(), &stage.client);
    stage.hooks[1].begins.close();
    let unfollow = async {
        stage.hooks[1].begins.reached().await;
        // The far side's database decides, so it deletes that side directly.
        let commit = Commit::new()
            .write(user(idol))
            .write(tao_client::DeleteAssoc::new(NEAR, "follows", idol));
        assert_eq!(client.commit(commit).await.unwrap()[1], WriteResult::DeletedAssoc(true));
        stage.open_latches();
    };
    tokio::join!(client.assoc_add(NewAssoc::new(NEAR, "follows", idol)), unfollow).0.unwrap();
    for (id1, atype) in [(NEAR, "follows"), (idol, "followed_by")] {
        assert_eq!(client.critical().assoc_count(id1, atype).await, Ok(0));
    }
}
