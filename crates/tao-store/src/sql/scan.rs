//! Walks a shard's objects or associations by their primary key.

use tao_model::{Catalog, Id, Scan, Scanned, Sweep};

use super::connection::Connection;
use super::param::Param;
use super::table::following;
use super::{assocs, log, objects};
use crate::{Result, StoreError};

/// Room for the largest object.
const PAGE_BYTES: usize = 2 << 20;

pub async fn page(connection: &mut Connection, catalog: &Catalog, scan: Scan) -> Result<Scanned> {
    // Fail if the shard is not in this database, where it would otherwise look empty.
    log::positions(connection, &[scan.shard].into()).await?;
    connection.limit_reads(PAGE_BYTES);
    let (table, key, values, after) = match scan.sweep {
        Sweep::Objects { after } => {
            ("tao_objects", &["id"][..], "", after.map(|id| vec![id.into()]))
        }
        Sweep::Assocs { after } => {
            let after = after.map(|key| {
                vec![key.list.id1.into(), key.list.atype.into(), Param::Ranked(key.id2)]
            });
            ("tao_assocs", &["id1", "atype", "id2"][..], ", time, fields", after)
        }
    };
    let (condition, after) = following(connection.dialect(), key, after.unwrap_or_default());
    let key = key.join(", ");
    let hint = connection.dialect().by_primary_key();
    let sql = format!(
        "SELECT shard, {key}{values} FROM {table} {hint} WHERE shard = ? {condition} ORDER BY {key} LIMIT ?"
    );
    let params = [vec![scan.shard.into()], after, vec![Param::Int(scan.limit.into())]].concat();

    let mut page = Scanned::default();
    if let Sweep::Objects { .. } = scan.sweep {
        let ids = connection.select(&sql, &params, |row| Ok(Id(row.unsigned(1)?))).await?;
        let mut found = objects::load(connection, catalog, &ids.iter().copied().collect()).await?;
        page.objects.extend(ids.iter().filter_map(|id| found.remove(id)));
        if page.objects.len() < ids.len() {
            return Err(StoreError::Fault("an object is stored under the wrong shard".into()));
        }
    } else {
        let rows = connection.select(&sql, &params, assocs::keyed_assoc).await?;
        page.assocs.extend(rows.into_iter().map(|(key, assoc)| (key.list, assoc)));
    }
    Ok(page)
}
