//! Receipts: the responses to recent writes, by request id.

use std::collections::{BTreeMap, BTreeSet};

use tao_model::{Catalog, Id, Shard, unseal};

use super::connection::{Connection, Param};
use super::row::Row;
use super::table::{Suffix, Table, Tuple};
use crate::{Effects, Receipt, Result};
use tao_model::ReceiptKey;

pub const RECEIPTS: Table = Table {
    name: "tao_receipts",
    key: &["shard", "anchor", "request_id"],
    values: &["fingerprint", "response", "saved_ms"],
};

pub fn tuple(shard: Shard, key: &ReceiptKey) -> Tuple<'_> {
    vec![shard.into(), key.anchor.into(), key.request_id.into()]
}

pub fn key(row: &Row) -> Result<ReceiptKey> {
    Ok(ReceiptKey { anchor: Id(row.unsigned(1)?), request_id: row.uuid(2)? })
}

pub async fn load(
    connection: &mut Connection,
    catalog: &Catalog,
    keys: &BTreeSet<ReceiptKey>,
) -> Result<BTreeMap<ReceiptKey, Receipt>> {
    let keys = keys.iter().map(|key| tuple(catalog.shard(key.anchor), key)).collect();
    let rows = RECEIPTS.select(connection, keys, Suffix::default(), |row| {
        let response = unseal(row.blob(4)?.unwrap_or_default())?.to_vec();
        Ok((key(row)?, Receipt { fingerprint: row.uuid(3)?.into_bytes(), response }))
    });
    Ok(rows.await?.into_iter().collect())
}

pub async fn save(connection: &mut Connection, catalog: &Catalog, effects: &Effects) -> Result<()> {
    let rows = effects.receipts.iter().map(|(key, receipt)| {
        let fingerprint = Param::Blob(receipt.fingerprint.as_slice().into());
        let values =
            vec![fingerprint, Param::sealed(&receipt.response), Param::Int(effects.now_ms)];
        [tuple(catalog.shard(key.anchor), key), values].concat()
    });
    RECEIPTS.insert(connection, rows.collect()).await
}
