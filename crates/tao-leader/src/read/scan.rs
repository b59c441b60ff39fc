//! Reads a page of a shard's rows for an export. It reads the primary, and bypasses every cache.

use std::sync::Arc;

use tao_model::Result;
use tao_proto::peer;
use tao_proto::peer::{relay, reply};
use tao_rpc::Deadline;

use crate::topology::databases::{Databases, Primary};

pub async fn page(databases: Arc<Databases>, wire: peer::Scan) -> Result<reply::Kind> {
    let catalog = Arc::clone(&databases.placement().catalog);
    let scan = wire.within(catalog.sharding)?;
    if let Primary::Remote(remote) = databases.primary_of_shard(scan.shard)? {
        return remote.relay(relay::Kind::Scan(wire), Vec::new(), Deadline::NONE).await;
    }
    let database = databases.of(scan.shard);
    let term = database.term();
    let page = database.run(database.store.scan(&catalog, scan)).await?;
    database.confirm_primary(term).await?;
    Ok(reply::Kind::Scanned(page.into()))
}
