//! Streams the changes of the subscribed shards to one follower.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tao_model::{Cause, Mark, Result, Update, UpdateBody};
use tao_proto::{Encoded, from_status, marks_within, peer};
use tokio::sync::mpsc;
use tonic::{Status, Streaming};

use crate::changelog::Changelog;
use crate::changelog::feed::UPDATE_BYTES;

/// How many shards' updates are looked up at once. Each may be large, so this bounds memory.
const SHARDS_AT_ONCE: usize = 8;

pub struct Subscription {
    pub changelog: Arc<Changelog>,
    pub requests: Streaming<peer::SubscribeRequest>,
    pub messages: mpsc::Sender<Result<Encoded, Status>>,
}

impl Subscription {
    /// Returns when the follower has gone.
    pub async fn run(&mut self) -> Result<()> {
        let (mut sent, mut feed) = (Vec::new(), self.changelog.feed.watch());
        loop {
            let answer = tokio::select! {
                _ = feed.changed() => None,
                request = self.requests.message() => match request.map_err(|status| from_status(&status))? {
                    Some(request) => Some(self.answer(request, &mut sent)?),
                    None => return Ok(()),
                },
            };
            self.send_changes(&mut sent, answer).await?;
        }
    }

    /// The answer is true only after the follower has been sent the changes up to the feed's heads.
    fn answer(
        &self,
        request: peer::SubscribeRequest,
        sent: &mut Vec<Mark>,
    ) -> Result<peer::ProbeAnswer> {
        let (catalog, feed) = (self.changelog.cache.catalog(), &self.changelog.feed);
        if let Some(peer::Marks { marks }) = request.wanted {
            *sent = marks_within(marks, catalog.sharding)?;
            feed.note_seen(sent);
        }
        let in_ms = |age: Option<Duration>| (age?.as_millis() + 1).try_into().ok();
        let ages =
            feed.ages(sent).into_iter().map(|age| in_ms(age).unwrap_or(tao_proto::UNKNOWN_AGE_MS));
        let catalog = (catalog.version > request.catalog_version).then(|| (&**catalog).into());
        Ok(peer::ProbeAnswer { ages_ms: ages.collect(), catalog })
    }

    /// A shard whose log cannot be read is skipped for now, so that it does not delay the others.
    async fn send_changes(
        &mut self,
        sent: &mut [Mark],
        mut answer: Option<peer::ProbeAnswer>,
    ) -> Result<()> {
        let changelog = Arc::clone(&self.changelog);
        let heads = changelog.feed.heads();
        let is_behind = |mark: &Mark| mark.position < heads[mark.shard.index()];
        let (mut updates, mut bytes) = (Vec::new(), 0);
        let mut behind: Vec<_> = sent.iter_mut().filter(|mark| is_behind(mark)).collect();
        while !behind.is_empty() {
            let some = behind.split_off(behind.len().saturating_sub(SHARDS_AT_ONCE));
            let found = join_all(some.iter().map(|mark| changelog.changes_after(**mark))).await;
            for (mark, update) in some.into_iter().zip(found) {
                // A head behind the feed's head means that the database has lost writes.
                let Some(update) = update.ok().filter(|update| !is_behind(&update.head_mark()))
                else {
                    continue;
                };
                mark.position = update.end();
                if is_behind(mark) {
                    behind.push(mark);
                }
                bytes += weight_bytes(&update);
                updates.push((&update).into());
                if bytes >= UPDATE_BYTES {
                    self.send(std::mem::take(&mut updates), None).await?;
                    bytes = 0;
                }
            }
        }
        let ages = answer.iter_mut().flat_map(|answer| &mut answer.ages_ms);
        ages.zip(&*sent)
            .filter(|(_, mark)| is_behind(mark))
            .for_each(|(age, _)| *age = tao_proto::UNKNOWN_AGE_MS);
        if answer.is_some() || !updates.is_empty() {
            self.send(updates, answer).await?;
        }
        Ok(())
    }

    async fn send(
        &mut self,
        updates: Vec<peer::Update>,
        answer: Option<peer::ProbeAnswer>,
    ) -> Result<()> {
        let sent =
            self.messages.send(Ok(Encoded::of(&peer::SubscribeResponse { updates, answer })));
        sent.await.map_err(|_| Cause::Connection.because("the follower has gone"))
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
