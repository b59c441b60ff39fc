//! Stores changes: reads an item, applies them, and writes the result on condition of its version.
//!
//! The changes that wait for one key share a write, so callers of a busy counter do not make each
//! other retry. Even `set` has the condition, or a busy `set` would starve other followers' commands.

use std::collections::HashMap;
use std::collections::hash_map::Entry as Slot;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tao_model::memcached::{self, TYPE_NAME};
use tao_model::{Error, Reason, Result, Version};
use tao_proto::v1;
use tao_proto::v1::obj_add_request::Placement;
use tao_proto::v1::operation::Call;
use tao_proto::v1::outcome::Reply;
use tao_rpc::budget::{Account, Budget};
use tao_rpc::{Backoff, Deadline};
use tokio::sync::oneshot;
use tokio::time::sleep;
use uuid::Uuid;

use super::items::{self, Found};
use super::rules::{Change, Entry, Outcome};
use crate::parts::{Parts, WhenReady};

type Waiting = (Change, oneshot::Sender<Result<Outcome>>);

pub struct Writes {
    parts: WhenReady,
    budget: Arc<Budget>,
    /// A key has a queue for as long as a task is writing its item.
    queues: Mutex<HashMap<Bytes, Vec<Waiting>>>,
}

impl Writes {
    pub fn new(parts: WhenReady, budget: Arc<Budget>) -> Arc<Self> {
        Arc::new(Self { parts, budget, queues: Mutex::default() })
    }

    /// Queues the change at once. The future resolves when the change is durable.
    pub fn change(
        self: &Arc<Self>,
        key: &[u8],
        change: Change,
    ) -> impl Future<Output = Result<Outcome>> + use<> {
        let (sender, outcome) = oneshot::channel();
        match self.queues.lock().entry(Bytes::copy_from_slice(key)) {
            Slot::Occupied(queue) => queue.into_mut().push((change, sender)),
            Slot::Vacant(slot) => {
                tokio::spawn(Arc::clone(self).drain(slot.key().clone()));
                slot.insert(vec![(change, sender)]);
            }
        }
        async { outcome.await.map_err(|_| Error::wrong_reply())? }
    }

    async fn drain(self: Arc<Self>, key: Bytes) {
        let account = self.budget.open(false);
        while let Some(waiting) = self.take(&key) {
            let (changes, senders): (Vec<_>, Vec<_>) = waiting.into_iter().unzip();
            let stored = async { store(self.parts.get()?, &key, &changes, &account).await }.await;
            for (index, sender) in senders.into_iter().enumerate() {
                _ = sender.send(stored.as_ref().map(|it| it[index].clone()).map_err(Error::clone));
            }
        }
    }

    fn take(&self, key: &Bytes) -> Option<Vec<Waiting>> {
        let mut queues = self.queues.lock();
        let waiting = std::mem::take(queues.get_mut(key)?);
        if waiting.is_empty() {
            queues.remove(key);
            return None;
        }
        Some(waiting)
    }
}

fn apply(
    changes: &[Change],
    mut item: Option<Entry>,
    now_ms: i64,
) -> (Vec<Outcome>, Option<Entry>) {
    // Some clients keep a cas value in a float, which holds 53 bits.
    let apply = |change: &Change| change.apply(&mut item, now_ms, rand::random_range(1..1 << 53));
    (changes.iter().map(apply).collect(), item)
}

async fn store(
    parts: &Parts,
    key: &[u8],
    changes: &[Change],
    account: &Account,
) -> Result<Vec<Outcome>> {
    let object =
        ItemObject { parts, key, id: memcached::id_of(key).0, deadline: items::deadline() };
    let (mut is_critical, mut backoff) = (false, Backoff::default());
    loop {
        let (found, _charge) =
            items::find(parts, key, is_critical, (account, object.deadline)).await?;
        let now_ms = items::now_ms();
        let old = found.clone().into_live(now_ms);
        let (outcomes, new) = apply(changes, old.clone(), now_ms);
        let written = match (&found, &new) {
            // No version guards an answer such as NOT_STORED, so it must not come from a stale copy.
            _ if new == old && !is_critical => {
                is_critical = true;
                continue;
            }
            _ if new == old => Ok(()),
            (Found::Item(version, _), Some(new)) => object.update(Some((*version, new))).await,
            (Found::Item(version, _), None) => object.delete(*version).await,
            (Found::Nothing | Found::Other, Some(new)) => object.add(new).await,
            (Found::Nothing | Found::Other, None) => Ok(()),
        };
        let Err(error) = written else { return Ok(outcomes) };
        let is_race =
            matches!(error.reason, Reason::VersionMismatch | Reason::NoObject | Reason::IdTaken);
        let (is_clash, pause) = (is_critical && matches!(found, Found::Other), backoff.pause(None));
        if !is_race || is_clash || !object.deadline.allows(pause) {
            return Err(error);
        }
        sleep(pause).await;
        // A follower that writes the item without a break would win every race. A write without a
        // condition makes that follower lose one, and pause in its turn.
        if error.reason == Reason::VersionMismatch {
            _ = object.update(None).await;
        }
        is_critical = true;
    }
}

/// The writes to the object of one key.
struct ItemObject<'a> {
    parts: &'a Parts,
    key: &'a [u8],
    id: u64,
    deadline: Deadline,
}

impl ItemObject<'_> {
    fn fields(&self, entry: &Entry) -> std::collections::BTreeMap<String, v1::Value> {
        entry
            .with_key(self.key)
            .to_fields()
            .into_iter()
            .map(|(name, it)| (name, it.into()))
            .collect()
    }

    async fn add(&self, entry: &Entry) -> Result<()> {
        self.send(Call::ObjAdd(v1::ObjAddRequest {
            otype: TYPE_NAME.into(),
            fields: self.fields(entry),
            placement: Some(Placement::Id(self.id)),
            request_id: Uuid::new_v4().to_string(),
            ..Default::default()
        }))
        .await
    }

    /// Without a new entry, only the version changes.
    async fn update(&self, new: Option<(Version, &Entry)>) -> Result<()> {
        let request_id = Uuid::new_v4().to_string();
        let mut update =
            v1::ObjUpdateRequest { id: Some(self.id), request_id, ..Default::default() };
        if let Some((version, entry)) = new {
            (update.if_version, update.fields) = (version.0, self.fields(entry));
            let unset =
                memcached::FIELDS.into_iter().filter(|it| !update.fields.contains_key(it.0));
            update.remove = unset.map(|(name, _)| name.into()).collect();
        }
        self.send(Call::ObjUpdate(update)).await
    }

    async fn delete(&self, Version(if_version): Version) -> Result<()> {
        let (id, request_id) = (Some(self.id), Uuid::new_v4().to_string());
        self.send(Call::ObjDelete(v1::ObjDeleteRequest {
            id,
            if_version,
            request_id,
            purge: false,
        }))
        .await
    }

    /// A memcached client cannot safely repeat `incr`, so the retries are made here, with a request id.
    async fn send(&self, call: Call) -> Result<()> {
        let mut backoff = Backoff::default();
        loop {
            let Reply::Error(error) = self.parts.writer.write(call.clone(), self.deadline).await
            else {
                return Ok(());
            };
            let error = Error::from(error);
            let pause = backoff.pause(error.retry_after);
            if !error.reason.is_retryable() || !self.deadline.allows(pause) {
                return Err(error);
            }
            sleep(pause).await;
        }
    }
}
