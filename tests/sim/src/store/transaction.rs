//! An open transaction on a simulated server, and the locks that it holds.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use rand::{random_bool, random_range};
use tao_model::{Catalog, ListKey, Mark};
use tao_store::{Effects, Needs, Result, Rows, Transaction};
use tokio::sync::OwnedMutexGuard;

use super::client::{Client, Load};
use super::server::unavailable;
use super::tables::{Event, Tables};
use crate::net::Path;

/// As the SQL store sets it.
const WAIT_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Open {
    pub client: Client,
    pub boot: u64,
    pub marks: Vec<Mark>,
    pub effects: Effects,
    pub locks: Locks,
    pub _load: Load,
}

/// A server keeps a transaction's locks until it hears that its connection has ended, or until that
/// has been silent for too long.
pub struct Locks {
    pub held: Vec<OwnedMutexGuard<()>>,
    pub forth: Arc<Path>,
}

impl Drop for Locks {
    fn drop(&mut self) {
        let (held, forth) = (std::mem::take(&mut self.held), Arc::clone(&self.forth));
        if !held.is_empty() {
            tokio::spawn(async move {
                _ = tokio::time::timeout(WAIT_TIMEOUT, forth.cross()).await;
                drop(held);
            });
        }
    }
}

impl Open {
    async fn look<T>(&self, look: impl FnOnce(&Tables) -> Result<T>) -> Result<T> {
        self.client.trip(self.boot, async { look(&self.client.server.state().tables) }).await
    }
}

#[async_trait]
impl Transaction for Open {
    fn marks(&self) -> &[Mark] {
        &self.marks
    }

    async fn load(&mut self, _: &Catalog, needs: &Needs) -> Result<Rows> {
        // A single task may need the receipts of two ids: its request's and its attempt's.
        let ids: std::collections::BTreeSet<_> =
            needs.receipts.iter().map(|key| key.request_id).collect();
        self.client.fit(ids.len().div_ceil(2))?;
        self.look(|tables| Ok(tables.load(needs))).await
    }

    async fn length(&mut self, _: &Catalog, list: ListKey) -> Result<u64> {
        self.look(|tables| Ok(tables.entries(list).len() as u64)).await
    }

    async fn commit_id_at(&mut self, Mark { shard, position }: Mark) -> Result<Option<u64>> {
        self.look(|tables| Ok(tables.log.get(&(shard, position)).map(|it| it.commit_id))).await
    }

    async fn apply(&mut self, _: &Catalog, effects: &Effects) -> Result<()> {
        self.effects = effects.clone();
        let server = &self.client.server;
        let insert = async {
            server.check_writable().and_then(|()| server.state().tables.check_unique(effects))
        };
        self.client.trip(self.boot, insert).await
    }

    /// Once sent, a commit goes its way whatever becomes of its sender, and keeps its locks so long.
    async fn commit(self: Box<Self>) -> Result<()> {
        let Self { client, boot, effects, mut locks, _load, .. } = *self;
        client.process.live().await;
        let is_hidden = client.server.state().ailments.hides_commits > 0 && random_bool(0.4);
        let sender = client.clone();
        let commit = tokio::spawn(async move {
            let _held = std::mem::take(&mut locks.held);
            sender.cross(&sender.forth, boot).await?;
            if is_hidden {
                tokio::time::sleep(Duration::from_millis(random_range(0..40))).await;
                if random_bool(0.3) || sender.server.state().boot != boot {
                    return unavailable("it was rolled back");
                }
            }
            sender.server.check_writable()?;
            sender.server.commit(Event::Write(Arc::new(effects)));
            Ok(())
        });
        if is_hidden {
            return unavailable("the connection was lost");
        }
        let result = commit.await.unwrap_or_else(|_| unavailable("the run is over"));
        client.cross(&client.back, boot).await.and(result)
    }
}
