//! The primary of each database, and reads from them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use futures_util::future::{join_all, try_join_all};
use tao_model::layout::{CopyPlan, DatabasePlan};
use tao_model::{
    Answer, Assoc, AssocKey, Attempt, Catalog, Change, Item, ListKey, Lockable, Locks, Mark,
    Position, Query, Reading, Shard, UpdateBody,
};
use tao_store::{Store, StoreError, Tally, within};

const TIMEOUT: Duration = Duration::from_secs(10);
/// The time limit for reading all pages of one shard.
const SCAN_TIMEOUT: Duration = Duration::from_mins(10);
const READ_BATCH: usize = 128;

pub type Heads = BTreeMap<Shard, Position>;

pub struct Primaries {
    pub catalog: Catalog,
    /// In the layout's order.
    stores: Vec<Arc<dyn Store>>,
}

pub async fn in_time<T>(work: impl Future<Output = tao_store::Result<T>>) -> tao_store::Result<T> {
    within(TIMEOUT, work).await
}

impl Primaries {
    /// `home` is any copy of the catalog's database.
    pub async fn find(home: Arc<dyn Store>) -> anyhow::Result<Self> {
        let catalog = in_time(home.catalog(None)).await?.context("the database has no catalog")?;
        let plans = catalog.layout.databases.iter();
        let stores = try_join_all(plans.map(|plan| primary_of(&*home, plan))).await?;
        Ok(Self { catalog, stores: if stores.is_empty() { vec![home] } else { stores } })
    }

    pub(crate) fn of(&self, shard: Shard) -> &dyn Store {
        &*self.stores[self.catalog.layout.database_of(shard)]
    }

    /// Raises every database to the newest feature level. After a failure, it can be run again.
    pub async fn finalize(&self) -> anyhow::Result<()> {
        let layout = &self.catalog.layout;
        let name = |index: usize| layout.databases.get(index).map_or("", |plan| plan.name.as_str());
        // The features come on with the catalog's database, so older leaders must be out of the others.
        let mut stores = Vec::from_iter(self.stores.iter().enumerate());
        stores.sort_by_key(|(index, _)| name(*index) == layout.catalog_database);
        for (index, store) in stores {
            store.finalize().await.map_err(|error| {
                anyhow!(
                    "cannot finalize {}: {}; run this again",
                    ["database", name(index)].join(" ").trim_end(),
                    error.cause()
                )
            })?;
        }
        Ok(())
    }

    /// What the commits that are under way have locked, with each one's attempt.
    pub(crate) async fn locks(&self) -> anyhow::Result<BTreeSet<(Lockable, Attempt)>> {
        let mut all = BTreeSet::new();
        for store in &self.stores {
            for (_, Locks { owner, held }) in in_time(store.unfinished()).await?.locks {
                all.extend(held.into_keys().map(|what| (what, owner.attempt)));
            }
        }
        Ok(all)
    }

    pub(crate) async fn heads(&self) -> anyhow::Result<Heads> {
        let mut heads = Heads::new();
        for (index, store) in self.stores.iter().enumerate() {
            let found = in_time(store.heads()).await?.into_iter();
            let own = found.filter(|head| self.catalog.layout.database_of(head.shard) == index);
            heads.extend(own.map(|update| (update.shard, update.head)));
        }
        Ok(heads)
    }

    pub(crate) async fn items(&self, shard: Shard) -> anyhow::Result<BTreeSet<Item>> {
        Ok(within(SCAN_TIMEOUT, self.of(shard).items(shard)).await?)
    }

    pub(crate) async fn tallies(
        &self,
        lists: &[ListKey],
    ) -> anyhow::Result<BTreeMap<ListKey, Tally>> {
        let database_of =
            |list: &ListKey| self.catalog.layout.database_of(self.catalog.shard(list.id1));
        let mut tallies = BTreeMap::new();
        for (index, store) in self.stores.iter().enumerate() {
            let own: Vec<_> =
                lists.iter().copied().filter(|list| database_of(list) == index).collect();
            let mut rest = &own[..];
            while !rest.is_empty() {
                let batch = &rest[..rest.len().min(READ_BATCH)];
                let found = in_time(store.tallies(&self.catalog, batch)).await?;
                rest = &rest[found.len()..];
                tallies.extend(batch.iter().copied().zip(found));
            }
        }
        Ok(tallies)
    }

    /// Answers in order. A query whose rows cannot be read gets the cause instead.
    pub async fn read(&self, queries: &[Query]) -> anyhow::Result<Vec<Result<Reading, String>>> {
        let shard_of = |index: &usize| self.catalog.shard(queries[*index].item().id());
        let database_of = |index: &usize| self.catalog.layout.database_of(shard_of(index));
        let mut order: Vec<_> = (0..queries.len()).collect();
        order.sort_by_key(database_of);
        let by_database = order.chunk_by(|a, b| database_of(a) == database_of(b));
        let mut batches: Vec<_> = by_database.flat_map(|all| all.chunks(READ_BATCH)).collect();
        let mut answers = BTreeMap::new();
        while let Some(batch) = batches.pop() {
            let asked: Vec<_> = batch.iter().map(|index| queries[*index].clone()).collect();
            match in_time(self.of(shard_of(&batch[0])).read(&self.catalog, &asked)).await {
                Ok(readings) => answers.extend(batch.iter().zip(readings.into_iter().map(Ok))),
                Err(error) if !error.is_about_content() => return Err(error.into()),
                Err(error) if batch.len() == 1 => _ = answers.insert(&batch[0], Err(error.cause())),
                Err(_) => batches.extend(batch.chunks(batch.len() / 2)),
            }
        }
        Ok(answers.into_values().collect())
    }

    /// As [`Self::read`], for single associations.
    pub(crate) async fn entries(
        &self,
        keys: &[AssocKey],
    ) -> anyhow::Result<Vec<Result<(Option<Assoc>, Position), String>>> {
        let queries: Vec<_> =
            keys.iter().map(|key| Query::any_time(key.list, &[key.id2])).collect();
        let entry = |reading: Reading| match reading.answer {
            Answer::Page { mut assocs, .. } => (assocs.pop(), reading.position),
            _ => (None, reading.position),
        };
        Ok(self.read(&queries).await?.into_iter().map(|found| found.map(entry)).collect())
    }

    /// The changes from `after` up to `until`, or `None` if the log cannot supply them all.
    pub(crate) async fn changes(
        &self,
        mut after: Mark,
        until: Position,
    ) -> anyhow::Result<Option<Vec<(Position, Change)>>> {
        let mut found = Vec::new();
        while after.position < until {
            let update = in_time(self.of(after.shard).tail(&[after])).await?.pop();
            let Some(UpdateBody::Changes { changes, .. }) = update.map(|update| update.body) else {
                return Ok(None);
            };
            if changes.is_empty() {
                return Ok(None);
            }
            for change in changes {
                after.position = after.position.plus(1);
                found.extend((after.position <= until).then_some((after.position, change)));
            }
        }
        Ok(Some(found))
    }
}

async fn primary_of(home: &dyn Store, plan: &DatabasePlan) -> anyhow::Result<Arc<dyn Store>> {
    let look = async |copy: &CopyPlan| {
        let store = home.sibling(&copy.url)?;
        Ok::<_, StoreError>((in_time(store.replication_status()).await?, store))
    };
    let copies = join_all(plan.copies.iter().map(look)).await;
    let newest = copies.iter().flatten().map(|(status, _)| status.term).max();
    // Until a leader has used a database, its record names no server.
    let primary = copies.iter().flatten().find(|(it, _)| {
        Some(it.term) == newest
            && !it.is_read_only
            && (it.is_primary_on_record || it.term.number == 0)
    });
    primary.map(|(_, store)| Arc::clone(store)).ok_or_else(|| {
        let error = copies.iter().find_map(|copy| copy.as_ref().err());
        let cause = error.map_or("no copy is writable".into(), StoreError::cause);
        anyhow!("cannot reach the primary of database {}: {cause}", plan.name)
    })
}
