//! Copies shards to another database, and keeps the copy up to date with the original.

use std::collections::BTreeSet;

use tao_model::{AssocKey, Change, Id, Item, ListKey, Position, Shard};

use super::notes;
use super::receipts::Receipts;
use super::tables::Tables;
use tao_store::sql::connection::Connection;
use tao_store::sql::log::{self, Positions};
use tao_store::sql::param::Param;
use tao_store::sql::pool::Pools;
use tao_store::sql::table::Tuple;
use tao_store::{Result, StoreError};

pub struct Transfer<'a> {
    pub tables: Tables,
    pub from: &'a Pools,
    pub to: &'a Pools,
    pub shards: &'a [Shard],
    /// The copy has every change up to these positions.
    pub positions: Positions,
    pub receipts: Receipts,
}

impl Transfer<'_> {
    /// Copies one snapshot, while writes go on. Returns the number of rows.
    pub async fn copy(&mut self) -> Result<u64> {
        let mut from = self.from.snapshot().await?;
        self.positions = log::positions(&mut from, &self.shards.iter().copied().collect()).await?;
        self.receipts.mark(&mut from, self.shards).await?;
        let mut copied = 0;
        for table in self.tables.all() {
            for shard in self.shards {
                let mut walk = table.walk(*shard, Vec::new());
                while let Some(rows) = walk.next(&mut from).await? {
                    copied += rows.len() as u64;
                    let mut to = self.to.transaction().await?;
                    table.upsert(&mut to, rows).await?;
                    to.commit().await?;
                }
            }
        }
        from.commit().await.map(|()| copied)
    }

    /// Brings the copy up to date with `from`, by copying the rows that new log records name.
    pub async fn catch_up(&mut self, from: &mut Connection, to: &mut Connection) -> Result<()> {
        let heads = log::positions(from, &self.shards.iter().copied().collect()).await?;
        let mut touched = Touched::default();
        for (&shard, &head) in heads.iter().filter(|(shard, head)| self.positions[*shard] != **head)
        {
            let mut position = self.positions[&shard];
            let mut walk = self.tables.log.walk(shard, vec![position.into()]);
            while let Some(records) = walk.next(from).await? {
                for record in &records {
                    position = position.plus(1);
                    touched.note(shard, change_at(position, record)?);
                }
                self.tables.log.upsert(to, records).await?;
            }
            if position != head {
                return Err(broken_log());
            }
        }
        let Touched { objects, assocs, lists } = touched;
        for table in &self.tables.objects {
            table
                .copy_keys(
                    from,
                    to,
                    objects.iter().map(|&(shard, id)| vec![shard.into(), id.into()]).collect(),
                )
                .await?;
        }
        let list = |shard: Shard, list: ListKey| -> Tuple<'static> {
            vec![shard.into(), list.id1.into(), list.atype.into()]
        };
        let assocs = assocs
            .into_iter()
            .map(|(shard, key)| [list(shard, key.list), vec![Param::Ranked(key.id2)]].concat());
        self.tables.assocs.copy_keys(from, to, assocs.collect()).await?;
        self.tables
            .counts
            .copy_keys(from, to, lists.into_iter().map(|(shard, key)| list(shard, key)).collect())
            .await?;
        for table in &self.tables.unlogged {
            table.copy_where(from, to, self.shards, "").await?;
        }
        self.receipts.catch_up(&self.tables.receipts, from, to, self.shards).await?;
        self.positions = heads;
        Ok(())
    }

    /// Catches up with one snapshot. With `is_compared`, it then compares all graph rows with it.
    pub async fn follow(&mut self, is_compared: bool) -> Result<()> {
        let (mut from, mut to) = (self.from.snapshot().await?, self.to.transaction().await?);
        self.catch_up(&mut from, &mut to).await?;
        to.commit().await?;
        if is_compared {
            let mut to = self.to.snapshot().await?;
            for table in self.tables.graph() {
                for shard in self.shards {
                    table.compare(&mut from, &mut to, *shard).await?;
                }
            }
            to.commit().await?;
        }
        from.commit().await
    }
}

#[derive(Default)]
struct Touched {
    objects: BTreeSet<(Shard, Id)>,
    assocs: BTreeSet<(Shard, AssocKey)>,
    lists: BTreeSet<(Shard, ListKey)>,
}

impl Touched {
    fn note(&mut self, shard: Shard, change: Change) {
        match change.item() {
            Item::Object(id) => self.objects.insert((shard, id)),
            Item::List(list) => self.lists.insert((shard, list)),
        };
        if let Change::Assoc(change) = change {
            self.assocs.insert((shard, change.key));
        }
    }
}

fn change_at(position: Position, record: &Tuple<'_>) -> Result<Change> {
    match record.as_slice() {
        [_, Param::Unsigned(at), .., Param::Blob(change)] if *at == position.0 => {
            Ok(Change::decode(change)?)
        }
        _ => Err(broken_log()),
    }
}

fn broken_log() -> StoreError {
    StoreError::Conflict("its log does not lead on from the copy".into())
}

/// Deletes a database's leftover rows of shards that it does not hold.
pub async fn wipe(tables: &Tables, pools: &Pools, shards: &[Shard]) -> Result<()> {
    // Delete the notes first, because a note promises that the copy is complete.
    let mut at = pools.transaction().await?;
    notes::delete(&mut at, shards.iter().copied()).await?;
    at.commit().await?;
    for table in tables.all() {
        for shard in shards {
            let mut walk = table.walk(*shard, Vec::new());
            loop {
                let mut at = pools.transaction().await?;
                let Some(rows) = walk.next(&mut at).await? else { break at.commit().await? };
                if log::positions(&mut at, &[*shard].into()).await.is_ok() {
                    return Err(StoreError::Refused(format!(
                        "shard {} is in use there; is another rebalance running?",
                        shard.0
                    )));
                }
                table.delete(&mut at, rows).await?;
                at.commit().await?;
                if walk.has_ended() {
                    break;
                }
            }
        }
    }
    Ok(())
}
