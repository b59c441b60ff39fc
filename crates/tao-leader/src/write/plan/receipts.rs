//! Receipts. One holds the reply to a request, the versions that a part of a commit gave its
//! objects, or nothing, which says that an attempt is aborted.

use prost::Message;
use tao_model::{Attempt, Event, Reason, ReceiptKey, RequestId, Result, Shard, decode, encode};
use tao_proto::v1;
use tao_proto::v1::outcome::Reply;
use tao_store::Receipt;

use super::workspace::Workspace;
use crate::write::outcome::Versions;

/// The attempt that committed a write, and the shards on which it left parts to apply.
pub type Parts = (Attempt, Vec<Shard>);

/// Follows the encoded [`v1::Outcome`], under a field number that the outcome does not use.
#[derive(Message)]
struct Trailer {
    #[prost(bytes = "vec", optional, tag = "100")]
    parts: Option<Vec<u8>>,
}

fn save(workspace: &mut Workspace<'_>, key: ReceiptKey, fingerprint: [u8; 16], response: Vec<u8>) {
    let receipt = Receipt { fingerprint, response };
    workspace.rows.receipts.insert(key, receipt.clone());
    workspace.effects.receipts.insert(key, receipt);
}

pub fn record_reply(
    workspace: &mut Workspace<'_>,
    id: RequestId,
    reply: &Reply,
    parts: Option<Parts>,
) {
    let mut response = Vec::new();
    reply.encode(&mut response);
    response.extend(Trailer { parts: parts.as_ref().map(encode) }.encode_to_vec());
    save(workspace, id.key, id.fingerprint, response);
}

/// The reply to the first attempt, if the request id has a receipt.
pub fn replay(
    workspace: &Workspace<'_>,
    id: Option<RequestId>,
) -> Result<Option<(Reply, Option<Parts>)>> {
    let Some((id, receipt)) = id.and_then(|id| Some((id, workspace.rows.receipts.get(&id.key)?)))
    else {
        return Ok(None);
    };
    if receipt.fingerprint != id.fingerprint {
        let message =
            "request_id was already used for a different request; draw a new UUID for each write";
        return Err(Reason::RequestIdReused.because(message));
    }
    tracing::debug!(name: Event::ReceiptReplayed.into_str(), "a retry is answered from its receipt");
    let read = || {
        let parts = Trailer::decode(receipt.response.as_slice()).ok()?.parts;
        let parts = parts.map(|it| decode(&it)).transpose().ok()?;
        Some((v1::Outcome::decode(receipt.response.as_slice()).ok()?.reply?, parts))
    };
    read().map(Some).ok_or_else(|| {
        Reason::StoreFault.because("the first response to this request is unreadable")
    })
}

pub fn record_abort(workspace: &mut Workspace<'_>, attempt: Attempt) {
    let key = attempt.receipt_key(attempt.home, workspace.catalog.sharding);
    if !workspace.rows.receipts.contains_key(&key) {
        save(workspace, key, [0; 16], Vec::new());
    }
}

pub fn is_aborted(workspace: &Workspace<'_>, attempt: Attempt) -> bool {
    let key = attempt.receipt_key(attempt.home, workspace.catalog.sharding);
    workspace.rows.receipts.get(&key).is_some_and(|receipt| receipt.response.is_empty())
}

pub fn record_part(
    workspace: &mut Workspace<'_>,
    attempt: Attempt,
    shard: Shard,
    versions: &Versions,
) {
    save(
        workspace,
        attempt.receipt_key(shard, workspace.catalog.sharding),
        [0; 16],
        encode(versions),
    );
}

/// The result of an attempt's part on a shard, if the part has been applied.
pub fn part(workspace: &Workspace<'_>, attempt: Attempt, shard: Shard) -> Option<Versions> {
    let receipt =
        workspace.rows.receipts.get(&attempt.receipt_key(shard, workspace.catalog.sharding))?;
    Some(decode(&receipt.response).unwrap_or_default())
}
