//! Reads a page of a shard's rows for an export. It goes to the primary and passes every cache by.

use tao_link::Deadline;
use tao_model::Result;
use tao_proto::peer;
use tao_proto::peer::{relay, reply};

use crate::databases::LeaderMirror;

pub async fn page(mirror: LeaderMirror, wire: peer::Scan) -> Result<reply::Kind> {
    let catalog = mirror.source().placement().catalog.clone();
    let scan = wire.within(catalog.sharding)?;
    if let Some(master) = mirror.source().writer(scan.shard)? {
        return master.relay(relay::Kind::Scan(wire), Vec::new(), Deadline::NONE).await;
    }
    let database = mirror.source().of(scan.shard);
    let term = database.term();
    let page = database.run(database.store.scan(&catalog, scan)).await?;
    database.confirm_primary(term).await?;
    Ok(reply::Kind::Scanned(page.into()))
}
