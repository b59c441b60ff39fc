//! Lists the items of a shard, for an audit.

use std::collections::BTreeSet;

use tao_model::{Atype, Id, Item, ListKey, Shard};

use super::log;
use super::param::Param;
use super::pool::Pools;
use super::row::Row;
use crate::Result;

/// Each page starts at the previous page's last id, so a page must be larger than one id's lists.
const PAGE_ROWS: usize = 100_000;

pub async fn of(pools: &Pools, shard: Shard) -> Result<BTreeSet<Item>> {
    let object = |row: &Row| Ok(Item::Object(Id(row.unsigned(0)?)));
    let list = |row: &Row| {
        Ok(Item::List(ListKey { id1: Id(row.unsigned(0)?), atype: Atype(row.small(1)?) }))
    };
    let mut items = scan(pools, shard, "tao_objects", &["id"], object).await?;
    for table in ["tao_assocs", "tao_counts"] {
        items.extend(scan(pools, shard, table, &["id1", "atype"], list).await?);
    }
    Ok(items)
}

async fn scan(
    pools: &Pools,
    shard: Shard,
    table: &str,
    key: &[&str],
    item: fn(&Row) -> Result<Item>,
) -> Result<BTreeSet<Item>> {
    let (id, key) = (key[0], key.join(", "));
    let sql = format!(
        "SELECT DISTINCT {key} FROM {table} WHERE shard = ? AND {id} >= ? ORDER BY {key} LIMIT {PAGE_ROWS}"
    );
    let (mut items, mut from) = (BTreeSet::new(), Param::Int(i64::MIN));
    loop {
        let mut snapshot = pools.snapshot().await?;
        log::positions(&mut snapshot, &[shard].into()).await?;
        let page = snapshot.select(&sql, &[shard.into(), from], item).await?;
        snapshot.commit().await?;
        items.extend(&page);
        let Some(last) = page.get(PAGE_ROWS - 1) else { return Ok(items) };
        from = last.id().into();
    }
}
