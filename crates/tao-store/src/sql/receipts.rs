//! Receipts: the responses to recent writes, by request id.

use tao_model::{Catalog, Id, ReceiptKey, Shard, unseal};

use super::param::Param;
use super::row::Row;
use super::script::Script;
use super::table::{Table, Tuple};
use crate::{Effects, Receipt, Result};

pub const RECEIPTS: Table = Table {
    name: "tao_receipts",
    key: &["shard", "anchor", "request_id"],
    values: &["fingerprint", "response", "saved_ms"],
};

pub fn tuple(shard: Shard, key: &ReceiptKey) -> Tuple<'static> {
    vec![shard.into(), key.anchor.into(), key.request_id.into()]
}

pub fn key(row: &Row) -> Result<ReceiptKey> {
    Ok(ReceiptKey { anchor: Id(row.unsigned(1)?), request_id: row.uuid(2)? })
}

pub fn keyed_receipt(row: &Row) -> Result<(ReceiptKey, Receipt)> {
    let response = unseal(row.blob(4)?.unwrap_or_default())?.to_vec();
    Ok((key(row)?, Receipt { fingerprint: row.uuid(3)?.into_bytes(), response }))
}

pub fn save<'a>(script: &mut Script<'a>, catalog: &Catalog, effects: &'a Effects) {
    let rows = effects.receipts.iter().map(|(key, receipt)| {
        let fingerprint = Param::Blob(receipt.fingerprint.as_slice().into());
        let values =
            vec![fingerprint, Param::sealed(&receipt.response), Param::Int(effects.now_ms)];
        [tuple(catalog.shard(key.anchor), key), values].concat()
    });
    script.insert(RECEIPTS, rows.collect());
}
