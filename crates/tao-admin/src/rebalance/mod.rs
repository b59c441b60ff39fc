//! Moves shards between databases while the cluster serves, a batch at a time. A
//! [transfer](transfer) copies and compares their [rows](rows), and a [handover](handover) switches
//! databases.
//!
//! A rebalance keeps no state of its own. It reads each shard's location from the databases, so a
//! new run first finishes or undoes whatever an earlier run left incomplete.

mod handover;
mod notes;
mod receipts;
mod recovery;
mod rows;
mod tables;
mod transfer;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tao_model::layout::{DatabasePlan, LayoutError};
use tao_model::{Catalog, Layout, Shard};
use tokio::time::{Instant, sleep};

use self::notes::Note;
use self::receipts::Receipts;
use self::recovery::{Traces, Verdict};
use self::tables::Tables;
use self::transfer::Transfer;
use crate::apply::{fault, find_catalog_database, store_layout};
use tao_store::sql::log::{self, Positions};
use tao_store::sql::pool::{Exclusive, Pools};
use tao_store::sql::{SqlStore, catalog, membership};
use tao_store::{Result, StoreError};

/// Shards per handover. Smaller batches make more layout versions; larger ones pause writes longer.
const BATCH_SHARDS: usize = 16;
const LOCK_ATTEMPTS: u32 = 20;
/// The pause after a failed attempt to lock, so that the blocked writes can finish before the next.
const LOCK_PAUSE: Duration = Duration::from_secs(1);
const REPLICA_TIMEOUT: Duration = Duration::from_mins(1);

pub struct Rebalance<'a> {
    catalog_store: &'a SqlStore,
    wanted: Layout,
    /// The databases, in the order of `wanted.databases`.
    members: Vec<Pools>,
    exclusive: Exclusive,
}

/// Shards that move between two databases. `from` and `to` index the wanted file's databases.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Move {
    pub from: usize,
    pub to: usize,
    pub shards: Vec<Shard>,
}

/// A move whose rows have been copied and compared.
pub struct CopiedMove<'a> {
    transfer: Transfer<'a>,
    batch: &'a Move,
    schema_version: u64,
    pub rows: u64,
}

impl Move {
    pub fn batches(&self) -> impl Iterator<Item = Self> {
        self.shards.chunks(BATCH_SHARDS).map(|shards| Self { shards: shards.into(), ..*self })
    }
}

fn moves(catalog: &Catalog, wanted: &Layout, holder_of: impl Fn(Shard) -> usize) -> Vec<Move> {
    let mut routes = BTreeMap::<_, Vec<_>>::new();
    for shard in catalog.sharding.shards() {
        routes.entry((holder_of(shard), wanted.database_of(shard))).or_default().push(shard);
    }
    let moving = routes.into_iter().filter(|((from, to), _)| from != to);
    moving.map(|((from, to), shards)| Move { from, to, shards }).collect()
}

/// For each database in force, its index in the wanted file, which must list them all.
fn listed(catalog_store: &SqlStore, catalog: &Catalog, wanted: &Layout) -> Result<Vec<usize>> {
    let index_of = |plan: &DatabasePlan| {
        wanted.databases.iter().position(|it| it.name == plan.name).ok_or_else(|| {
            let remedy = "keep it in the file with shards = \"\" until they have left";
            LayoutError(format!("database {} is missing; {remedy}", plan.name))
        })
    };
    Ok(match catalog.layout.databases.as_slice() {
        [] => {
            let has_catalog = |plan: &DatabasePlan| {
                catalog_store
                    .sibling_url(&plan.first().url)
                    .is_ok_and(|url| url.to_string() == catalog_store.url.to_string())
            };
            let unlisted = || {
                LayoutError(format!(
                    "no database is {}, which holds the catalog; list it",
                    catalog_store.url
                ))
            };
            vec![wanted.databases.iter().position(has_catalog).ok_or_else(unlisted)?]
        }
        plans => plans.iter().map(index_of).collect::<Result<_, _>>()?,
    })
}

impl<'a> Rebalance<'a> {
    /// What would move, going by the layout in force. It changes nothing.
    pub async fn preview(catalog_store: &SqlStore, wanted: &Layout) -> Result<Vec<Move>> {
        let catalog = catalog_store.require_catalog().await?;
        let holders = listed(catalog_store, &catalog, wanted)?;
        Ok(moves(&catalog, wanted, |shard| holders[catalog.layout.database_of(shard)]))
    }

    /// Enrols the file's databases. Only one rebalance can be open at a time.
    pub async fn open(catalog_store: &'a SqlStore, wanted: Layout) -> Result<Self> {
        let exclusive = catalog_store.pools.exclusive(&catalog_store.url).await?;
        let catalog = catalog_store.require_catalog().await?;
        let mut connection = catalog_store.pools.setup().await?;
        let own_id = membership::enroll(&mut connection, &catalog).await?;
        connection.finish_setup().await?;
        find_catalog_database(catalog_store, &wanted, own_id).await?;
        let in_force = listed(catalog_store, &catalog, &wanted)?;
        let (mut members, mut ids) = (Vec::new(), BTreeSet::new());
        for (index, plan) in wanted.databases.iter().enumerate() {
            let enroll = async {
                let pools = Pools::open(&catalog_store.sibling_url(&plan.first().url)?).await?;
                let mut connection = pools.setup().await?;
                if connection.is_read_only().await? {
                    return Err(StoreError::Refused(
                        "it is read-only; give the primary's URL as url".into(),
                    ));
                }
                // Refuse an empty replacement database: stale copies would look like the newest.
                if in_force.contains(&index) {
                    membership::verify(&mut connection, &catalog).await?;
                }
                if !ids.insert(membership::enroll(&mut connection, &catalog).await?) {
                    return Err(StoreError::Refused("it is in the file twice".into()));
                }
                connection.finish_setup().await.map(|()| pools)
            };
            members.push(enroll.await.map_err(|error| fault(plan, &error))?);
        }
        Ok(Self { catalog_store, wanted, members, exclusive })
    }

    /// Finishes or undoes interrupted handovers, and applies the file with the shards where they
    /// are now. Returns the moves that remain.
    pub async fn recover(&self, now_us: u64) -> Result<Vec<Move>> {
        let catalog = self.catalog_store.require_catalog().await?;
        let named = listed(self.catalog_store, &catalog, &self.wanted)?;
        let traces = Traces {
            held: self.survey(None).await?,
            departures: self.survey(Some(Note::Departure)).await?,
            arrivals: self.survey(Some(Note::Arrival)).await?,
        };
        let mut holders = Vec::new();
        for shard in catalog.sharding.shards() {
            let named = named[catalog.layout.database_of(shard)];
            holders.push(match traces.verdict(shard, named) {
                Verdict::Held(index) => index,
                Verdict::Noted { index, note, position, has_lost_writes } => {
                    let (positions, epoch_us) = ([(shard, position)].into(), has_lost_writes.then_some(now_us));
                    handover::settle(&self.members[index], note, &positions, epoch_us).await?;
                    index
                }
                Verdict::Twice(other) => {
                    let [served, other] = [named, other].map(|index| &self.wanted.databases[index].name);
                    return Err(LayoutError(format!(
                        "shard {0} is served from {served}, but {other} holds it too, as after a restore or a forced \
                         promotion; to give up that copy, delete the rows of such shards from tao_shards in {other}",
                        shard.0
                    )).into());
                }
                Verdict::Missing => {
                    return Err(LayoutError(format!("no listed database holds shard {}; list the one that does", shard.0)).into());
                }
            });
        }
        let plan = moves(&catalog, &self.wanted, |shard| holders[shard.index()]);
        if !plan.is_empty() {
            store_layout(
                self.catalog_store,
                &self.wanted.source_with(catalog.sharding, |shard| holders[shard.index()])?,
            )
            .await?;
        }
        Ok(plan)
    }

    /// For each database, the shards that it holds or, with `kind`, the shards with such a note.
    async fn survey(&self, kind: Option<Note>) -> Result<Vec<Positions>> {
        let mut found = Vec::new();
        for pools in &self.members {
            let mut at = pools.snapshot().await?;
            found.push(match kind {
                Some(kind) => notes::load(&mut at, kind).await?,
                None => log::all_positions(&mut at).await?.into_iter().collect(),
            });
            at.commit().await?;
        }
        Ok(found)
    }

    /// Copies a batch while writes go on, and compares the copy with the original.
    pub async fn copy<'b>(&'b self, batch: &'b Move, now_ms: i64) -> Result<CopiedMove<'b>> {
        self.exclusive.check().await?;
        let (catalog, to) = (self.catalog_store.require_catalog().await?, &self.members[batch.to]);
        let mut connection = to.setup().await?;
        membership::verify(&mut connection, &catalog).await?;
        connection.finish_setup().await?;
        let (tables, from, positions) =
            (Tables::of(&catalog), &self.members[batch.from], Positions::new());
        // Check that the old database still holds the shards before wiping the target's copy.
        let mut original = from.snapshot().await?;
        log::positions(&mut original, &batch.shards.iter().copied().collect()).await?;
        original.commit().await?;
        transfer::wipe(&tables, to, &batch.shards).await?;
        let mut transfer = Transfer {
            tables,
            from,
            to,
            shards: &batch.shards,
            positions,
            receipts: Receipts::since(now_ms),
        };
        let rows = transfer.copy().await?;
        transfer.follow(true).await?;
        Ok(CopiedMove { transfer, batch, schema_version: catalog.schema_version(), rows })
    }

    /// Hands a batch over. Returns the longest time for which its writes were held up here.
    pub async fn switch(
        &self,
        CopiedMove { mut transfer, batch, schema_version, .. }: CopiedMove<'_>,
    ) -> Result<Duration> {
        self.exclusive.check().await?;
        let mut longest = Duration::ZERO;
        for _ in 0..LOCK_ATTEMPTS {
            transfer.follow(false).await?;
            let locked_at = Instant::now();
            let Some(locked) = handover::lock(&mut transfer).await? else {
                longest = longest.max(locked_at.elapsed());
                sleep(LOCK_PAUSE).await;
                continue;
            };
            // If the schema has gained a column since the copy was made, the copy lacks it.
            if self.catalog_store.require_catalog().await?.schema_version() != schema_version {
                return Err(StoreError::Conflict("the schema has changed meanwhile".into()));
            }
            handover::depart(locked, &transfer.positions).await?;
            handover::settle(transfer.to, Note::Arrival, &transfer.positions, None).await?;
            return self.publish(batch).await.map(|()| longest.max(locked_at.elapsed()));
        }
        Err(StoreError::Unavailable(
            "the shards are written faster than a short pause in writes can copy".into(),
        ))
    }

    async fn publish(&self, batch: &Move) -> Result<()> {
        let mut connection = self.catalog_store.pools.transaction().await?;
        let Catalog { layout: old, sharding, .. } = catalog::require(&mut connection).await?;
        let name = &self.wanted.databases[batch.to].name;
        let gone = || StoreError::Conflict("another cluster file was applied meanwhile".into());
        let to = old.databases.iter().position(|plan| plan.name == *name).ok_or_else(gone)?;
        let source = old.source_with(sharding, |shard| {
            if batch.shards.contains(&shard) { to } else { old.database_of(shard) }
        })?;
        let mut new = Layout::parse(&source, sharding)?;
        (new.version, new.catalog_database) = (old.version + 1, old.catalog_database);
        catalog::save_layout(&mut connection, &new).await?;
        connection.commit().await
    }

    /// Deletes each database's leftover rows of shards that another database holds. It first waits
    /// for the holder's replicas to have the shards, or a forced promotion could lose them.
    pub async fn clean_up(&self) -> Result<()> {
        self.exclusive.check().await?;
        let (tables, held) =
            (Tables::of(&self.catalog_store.require_catalog().await?), self.survey(None).await?);
        for (pools, own) in self.members.iter().zip(&held) {
            let (mut at, mut strays) = (pools.snapshot().await?, BTreeSet::new());
            for kind in [Note::Departure, Note::Arrival] {
                strays.extend(notes::load(&mut at, kind).await?.into_keys());
            }
            for table in tables.all() {
                strays.extend(table.shards(&mut at).await?);
            }
            at.commit().await?;
            strays.retain(|shard| {
                !own.contains_key(shard) && held.iter().any(|other| other.contains_key(shard))
            });
            for (plan, theirs) in self.wanted.databases.iter().zip(&held) {
                let shards: BTreeSet<_> =
                    strays.iter().copied().filter(|shard| theirs.contains_key(shard)).collect();
                self.await_replicas(plan, &shards).await?;
            }

            transfer::wipe(&tables, pools, &Vec::from_iter(strays)).await?;
        }
        Ok(())
    }

    async fn await_replicas(&self, plan: &DatabasePlan, shards: &BTreeSet<Shard>) -> Result<()> {
        for copy in plan.copies.iter().skip(1).filter(|_| !shards.is_empty()) {
            let (pools, started) =
                (Pools::lazy(&self.catalog_store.sibling_url(&copy.url)?), Instant::now());
            while async { log::positions(&mut pools.snapshot().await?, shards).await }
                .await
                .is_err()
            {
                if started.elapsed() > REPLICA_TIMEOUT {
                    let cause = format!(
                        "the replica of {} in {} does not have the moved shards yet",
                        plan.name, copy.region
                    );
                    return Err(StoreError::Unavailable(cause));
                }
                sleep(Duration::from_millis(200)).await;
            }
        }
        Ok(())
    }

    /// Stores the file as it was written.
    pub async fn finish(&self) -> Result<Catalog> {
        Ok(store_layout(self.catalog_store, self.wanted.source()).await?.0)
    }
}
