//! Streams one follower the changes that it lacks.

use std::sync::Arc;

use futures_util::future::try_join_all;
use tao_model::{Mark, Position, Reason, Result, Shard, Update, UpdateBody};
use tao_node::Mirror;
use tao_proto::{Encoded, from_status, peer};
use tokio::sync::mpsc;
use tokio::time::Instant;
use tonic::{Status, Streaming};

use crate::database::Database;
use crate::feed::UPDATE_BYTES;
use crate::tailer;

/// How many shards' updates are looked up at once. Each may be large, so this bounds memory.
const SHARDS_AT_ONCE: usize = 8;

pub struct Subscription {
    pub mirror: Arc<Mirror<Database>>,
    pub probes: Streaming<peer::SubscribeRequest>,
    pub messages: mpsc::Sender<Result<Encoded, Status>>,
}

impl Subscription {
    /// Returns when the follower has gone.
    pub async fn run(&mut self) -> Result<()> {
        let Some(first) = self.next_probe().await? else { return Ok(()) };
        let mut probed_at = Some(Instant::now());
        let mut catalog = self.mirror.source().catalog.subscribe();
        let mut sent = self.admit(first.marks).await?;
        let mut feed = self.mirror.source().feed.watch();
        // The follower opens its exchange on this message, so any new epoch has begun by then.
        self.send(Vec::new(), false).await?;
        loop {
            if catalog.borrow_and_update().version != first.catalog_version {
                return Err(Reason::Unreachable.because("the schema has changed"));
            }
            let complete_until = *feed.borrow_and_update();
            let is_answered = probed_at.take_if(|at| *at <= complete_until).is_some();
            self.send_changes(&mut sent, is_answered).await?;
            tokio::select! {
                _ = feed.changed() => {}
                _ = catalog.changed() => {}
                probe = self.next_probe() => match probe? {
                    Some(_) => probed_at = Some(Instant::now()),
                    None => return Ok(()),
                },
            }
        }
    }

    async fn next_probe(&mut self) -> Result<Option<peer::SubscribeRequest>> {
        self.probes.message().await.map_err(|status| from_status(&status))
    }

    /// The follower's positions. If it has seen changes that the database no longer has, history
    /// has forked.
    async fn admit(&mut self, marks: Vec<peer::Mark>) -> Result<Vec<Mark>> {
        let sharding = self.mirror.catalog().sharding;
        let marks =
            marks.into_iter().map(|mark| mark.within(sharding)).collect::<Result<Vec<_>>>()?;
        if try_join_all(marks.iter().map(|mark| self.mirror.reach(*mark))).await?.contains(&false) {
            tailer::start_epoch(&self.mirror).await?;
        }
        Ok(marks)
    }

    /// Brings the follower to where the feed stands now.
    async fn send_changes(&mut self, sent: &mut [Mark], is_answered: bool) -> Result<()> {
        let mirror = Arc::clone(&self.mirror);
        let heads = mirror.source().feed.heads();
        let head_of = |shard: Shard| -> Position { heads[shard.index()] };
        let (mut updates, mut bytes) = (Vec::new(), 0);
        let mut behind: Vec<_> =
            sent.iter_mut().filter(|mark| mark.position < head_of(mark.shard)).collect();
        while !behind.is_empty() {
            let some = behind.split_off(behind.len().saturating_sub(SHARDS_AT_ONCE));
            let found =
                try_join_all(some.iter().map(|mark| mirror.source().changes_after(**mark))).await?;
            for (mark, update) in some.into_iter().zip(found) {
                if update.head < head_of(mark.shard) {
                    return Err(Reason::Unreachable.because("the database has gone back in time"));
                }
                mark.position = update.end();
                if mark.position < head_of(mark.shard) {
                    behind.push(mark);
                }
                bytes += weight_bytes(&update);
                updates.push((&update).into());
                if bytes >= UPDATE_BYTES {
                    self.send(std::mem::take(&mut updates), false).await?;
                    bytes = 0;
                }
            }
        }
        if is_answered || !updates.is_empty() {
            self.send(updates, is_answered).await?;
        }
        Ok(())
    }

    async fn send(&mut self, updates: Vec<peer::Update>, probe_answered: bool) -> Result<()> {
        let message = Encoded::of(&peer::SubscribeResponse { updates, probe_answered });
        self.messages
            .send(Ok(message))
            .await
            .map_err(|_| Reason::Unreachable.because("the follower has gone"))
    }
}

fn weight_bytes(update: &Update) -> usize {
    match &update.body {
        UpdateBody::Changes { changes, .. } => {
            changes.iter().map(|change| change.weight_bytes()).sum()
        }
        UpdateBody::Reset { gaps } => size_of_val(gaps.as_slice()),
    }
}
