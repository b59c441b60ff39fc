//! Reads a page of a shard's rows for an export or a survey. It reads the primary, and bypasses every cache.

use std::sync::Arc;

use tao_model::{Error, Result, Scan, Scanned};
use tao_proto::peer;
use tao_proto::peer::{relay, reply};
use tao_rpc::Deadline;

use crate::topology::databases::{Databases, Primary};

pub async fn answer(databases: Arc<Databases>, wire: peer::Scan) -> Result<reply::Kind> {
    Ok(reply::Kind::Scanned(page(&databases, wire.within(databases.sharding())?).await?.into()))
}

pub async fn page(databases: &Databases, scan: Scan) -> Result<Scanned> {
    if let Primary::Remote(remote) = databases.primary_of_shard(scan.shard)? {
        let reply =
            remote.relay(relay::Kind::Scan(scan.into()), Vec::new(), Deadline::NONE).await?;
        let reply::Kind::Scanned(page) = reply else { return Err(Error::wrong_reply()) };
        return page.try_into();
    }
    let (catalog, database) =
        (Arc::clone(&databases.placement().catalog), databases.of(scan.shard));
    let term = database.term();
    let page = database.run(database.store.scan(&catalog, scan)).await?;
    database.confirm_primary(term).await.map(|()| page)
}
