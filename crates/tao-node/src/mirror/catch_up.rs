//! Moves a shard forward on demand, without waiting for the change stream.

use std::time::Duration;

use tao_model::{Mark, Reason, Result, Shard, Update};

use super::{Mirror, Source};

const TIMEOUT: Duration = Duration::from_secs(10);

impl<S: Source> Mirror<S> {
    pub fn has_reached(&self, mark: Mark) -> bool {
        self.cache.position(mark.shard) >= mark.position
    }

    /// Brings the shard to the mark. False if the database itself has not got there.
    pub async fn reach(&self, target: Mark) -> Result<bool> {
        if self.has_reached(target) {
            return Ok(true);
        }
        let pull = async {
            let _turn = self.shards[target.shard.index()].pulling.lock().await;
            while !self.has_reached(target) {
                let update =
                    self.source.pull(self.mark(target.shard), Some(target.position)).await?;
                let exists = update.head >= target.position;
                self.apply(&[update]);
                if !exists {
                    return Ok(false);
                }
            }
            Ok(true)
        };
        let timed_out = |_| {
            Err(Reason::Unreachable.because("the latest changes did not arrive in time; retry"))
        };
        tokio::time::timeout(TIMEOUT, pull).await.unwrap_or_else(timed_out)
    }

    /// Brings the shard to a mark that the database is known to have reached.
    pub async fn require(&self, target: Mark) -> Result<()> {
        let exists = self.reach(target).await?;
        exists
            .then_some(())
            .ok_or_else(|| Reason::Unreachable.because("the database has gone back in time; retry"))
    }

    /// Takes in what a write did or saw, so that no later read shows anything older. If someone
    /// else's changes come in between, the shard's next reader waits for them.
    pub fn adopt(&self, updates: &[Update]) {
        self.apply(updates);
        updates.iter().for_each(|update| self.cache.raise_floor(update.head_mark()));
    }

    /// Brings in every change to the shard that was committed before this call.
    pub async fn catch_up(&self, shard: Shard) -> Result<()> {
        let update = self.source.pull(self.mark(shard), None).await?;
        let head = update.head_mark();
        self.apply(&[update]);
        self.require(head).await
    }
}
