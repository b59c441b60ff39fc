//! Repairs rows and drops cached copies. Like a leader's write, a repair locks the shard and goes
//! through its log, so every cache in every region applies it in order with other writes.

use std::collections::BTreeSet;

use anyhow::anyhow;
use tao_model::{
    Assoc, AssocChange, AssocKey, Catalog, Change, Id, Item, ListKey, Lockable, Mark, Object,
    ObjectState, Otype, Shard, UniqueValue, Version,
};
use tao_store::{Effects, Needs, StoreError, Transaction};

use super::primaries::in_time;
use super::selection::Pair;
use super::{Fault, Finding, Primaries};

const RENEWED_AT_ONCE: usize = 256;
/// A transaction may read 4 MiB, and one more object may take 1 MiB.
const RENEWED_BYTES: usize = 2 << 20;

impl Primaries {
    /// Makes every cache drop an item. An object gets a new version, and a list is counted afresh.
    pub async fn invalidate(&self, item: Item, now_ms: i64) -> anyhow::Result<()> {
        let mut edit = self.edit(self.catalog.shard(item.id()), now_ms).await?;
        match item {
            Item::Object(id) => _ = edit.renew(id).await?,
            Item::List(list) => _ = edit.recount(list).await?,
        }
        edit.commit().await
    }

    /// Does for all of a shard what [`Self::invalidate`] does for an item.
    pub async fn invalidate_shard(&self, shard: Shard, now_ms: i64) -> anyhow::Result<()> {
        let (mut ids, mut lists, items) = (Vec::new(), Vec::new(), self.items(shard).await?);
        for item in items.into_iter().filter(|item| self.catalog.shard(item.id()) == shard) {
            match item {
                Item::Object(id) => ids.push(id),
                Item::List(list) => lists.push(list),
            }
        }
        for (list, tally) in self.tallies(&lists).await? {
            if tally.count != tally.length {
                self.invalidate(Item::List(list), now_ms).await?;
            }
        }
        while !ids.is_empty() {
            let (mut edit, mut bytes) = (self.edit(shard, now_ms).await?, 0);
            while bytes < RENEWED_BYTES
                && edit.effects.log.len() < RENEWED_AT_ONCE
                && let Some(id) = ids.pop()
            {
                bytes += edit.renew(id).await?;
            }
            edit.commit().await?;
        }
        self.drop_shard(shard).await
    }

    /// Makes every cache drop a shard, and changes no row.
    pub async fn drop_shard(&self, shard: Shard) -> anyhow::Result<()> {
        let mut edit = self.edit(shard, 0).await?;
        edit.effects.holes.push(edit.next());
        edit.commit().await
    }

    pub async fn repair(&self, findings: &[Finding], now_ms: i64) -> anyhow::Result<()> {
        let mut items = BTreeSet::new();
        for Finding { item, fault } in findings {
            match fault {
                Fault::Unpaired { key, .. } => {
                    let Some(pair) = Pair::of(*key, &self.catalog.schema) else { continue };
                    self.pair_up(pair, now_ms).await?;
                    // Recount the home list too, since the edit by hand may have been there.
                    items.insert(Item::List(pair.home.list));
                }
                Fault::Differs(_) | Fault::Miscounted(_) => _ = items.insert(*item),
                Fault::Unreadable(_) => {
                    if let Item::Object(id) = item {
                        self.delete_if_orphan(*id, now_ms).await?;
                    }
                }
                Fault::Unclaimed { claim, .. } | Fault::StaleClaim(claim) => {
                    self.reclaim(*claim, item.id(), now_ms).await?
                }
                // A repair cannot hurry a cache or a commit, and the other faults need a person's choice.
                Fault::Behind(_)
                | Fault::Locked
                | Fault::Misplaced(_)
                | Fault::SharedValue { .. } => {}
            }
        }
        for item in items {
            self.invalidate(item, now_ms).await?;
        }
        Ok(())
    }

    /// Deletes an object whose row in its type's table is gone, since it has no fields left and no
    /// API call can read or delete it. Any other unreadable object is left to an operator.
    async fn delete_if_orphan(&self, id: Id, now_ms: i64) -> anyhow::Result<()> {
        let mut edit = self.edit(self.catalog.shard(id), now_ms).await?;
        let needs = Needs { objects: [id].into(), ..Needs::default() };
        match in_time(edit.transaction.load(edit.catalog, &needs)).await {
            Err(StoreError::Orphan { otype, .. }) => {
                edit.effects.objects.insert(id, None);
                edit.log(Change::Object { id, otype, state: ObjectState::Deleted, commit: None });
                edit.commit().await
            }
            Err(error) if !error.is_about_content() => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// Makes the far side equal to the home side. The home side is read under the far shard's lock,
    /// so the inverse of any later write is applied after this repair.
    async fn pair_up(&self, Pair { home, far }: Pair, now_ms: i64) -> anyhow::Result<()> {
        let mut edit = self.edit(self.catalog.shard(far.list.id1), now_ms).await?;
        if self.is_any_locked(&[Lockable::Assoc(home)]).await? {
            return Ok(());
        }
        // Recount first, so that caches drop the list instead of patching a wrong copy.
        let length = edit.recount(far.list).await?;
        let (home, _) = self.entries(&[home]).await?.remove(0).map_err(|cause| anyhow!(cause))?;
        edit.set(far, home.map(|home| Assoc { id2: far.id2, ..home }), length).await?;
        edit.commit().await
    }

    /// Makes a claim agree with an object. A write that changes the object's value needs the claim's
    /// shard, so the object cannot change in that respect while the shard is locked.
    async fn reclaim(&self, claim: AssocKey, id: Id, now_ms: i64) -> anyhow::Result<()> {
        let mut edit = self.edit(self.catalog.shard(claim.list.id1), now_ms).await?;
        let named = self.entries(&[claim]).await?.remove(0).ok().and_then(|(found, _)| found);
        let holder = named.map_or(id, |it| UniqueValue::holder(it.time));
        if self
            .is_any_locked(&[
                Lockable::Assoc(claim),
                Lockable::Object(id),
                Lockable::Object(holder),
            ])
            .await?
        {
            return Ok(());
        }
        let (time, fields) = UniqueValue::claim_state(id);
        let new = match self.mismatches(&[(claim, id)]).await?.remove(0).map(|it| it.fault) {
            Some(Fault::Unclaimed { .. }) => Some(Assoc { id2: claim.id2, time, fields }),
            Some(Fault::StaleClaim(_)) => None,
            _ => return Ok(()),
        };
        let length = edit.recount(claim.list).await?;
        edit.set(claim, new, length).await?;
        edit.commit().await
    }

    /// Rows that a commit has locked may differ only because the commit is not finished.
    async fn is_any_locked(&self, items: &[Lockable]) -> anyhow::Result<bool> {
        Ok(self.locks().await?.iter().any(|(what, _)| items.contains(what)))
    }

    async fn edit(&self, shard: Shard, now_ms: i64) -> anyhow::Result<Edit<'_>> {
        let transaction = in_time(self.of(shard).begin(&[shard].into())).await?;
        let effects = Effects { commit_id: rand::random(), now_ms, ..Effects::default() };
        Ok(Edit { catalog: &self.catalog, transaction, effects })
    }
}

/// A transaction on one shard.
struct Edit<'a> {
    catalog: &'a Catalog,
    transaction: Box<dyn Transaction>,
    effects: Effects,
}

impl Edit<'_> {
    fn next(&self) -> Mark {
        let locked = self.transaction.marks()[0];
        Mark { position: locked.position.plus(self.effects.log.len() + 1), ..locked }
    }

    fn log(&mut self, change: Change) {
        self.effects.log.push((self.next(), change));
    }

    /// Invalidates an object and gives it a new version, so that a client's old copy is not
    /// reported as current. Returns the size of the object's fields.
    async fn renew(&mut self, id: Id) -> anyhow::Result<usize> {
        let needs = Needs { objects: [id].into(), ..Needs::default() };
        let found = in_time(self.transaction.load(self.catalog, &needs)).await?.objects.remove(&id);
        let (otype, version) =
            (found.as_ref().map_or(Otype(0), |it| it.otype), Version(self.next().position.0));
        let bytes = found.as_ref().map_or(0, |object| object.fields.len());
        self.effects.objects.extend(found.map(|object| (id, Some(Object { version, ..object }))));
        self.log(Change::Object { id, otype, state: ObjectState::Invalidated, commit: None });
        Ok(bytes)
    }

    async fn recount(&mut self, list: ListKey) -> anyhow::Result<u64> {
        let count = in_time(self.transaction.length(self.catalog, list)).await?;
        self.log(Change::Recounted { list, count });
        Ok(count)
    }

    async fn set(&mut self, key: AssocKey, new: Option<Assoc>, length: u64) -> anyhow::Result<()> {
        let needs = Needs { assocs: [key].into(), ..Needs::default() };
        let old = in_time(self.transaction.load(self.catalog, &needs)).await?.assocs.remove(&key);
        if old != new {
            let count = (length + u64::from(new.is_some())).saturating_sub(old.is_some().into());
            let old_time = old.map(|old| old.time);
            self.log(Change::Assoc(AssocChange { key, old_time, new, count, commit: None }));
        }
        Ok(())
    }

    async fn commit(mut self) -> anyhow::Result<()> {
        in_time(self.transaction.apply(self.catalog, &self.effects)).await?;
        Ok(in_time(self.transaction.commit()).await?)
    }
}
