//! Follows the leaders of the primary's region while this region's replica is behind or down.

use std::sync::Arc;
use std::time::Duration;

use tao_model::{Error, Result, Shard};
use tao_proto::marks_within;
use tao_proto::peer::{relay, reply};
use tao_rpc::Deadline;
use tokio::time::{Instant, sleep};

use super::role::Role;
use crate::changelog::{Changelog, tailer};
use crate::topology::database::Database;
use crate::topology::databases::Databases;

/// The time for all the pulls of one round, each of which crosses to the other region.
const TIMEOUT: Duration = Duration::from_secs(5);

pub async fn run(databases: Arc<Databases>, changelog: Arc<Changelog>, database: Arc<Database>) {
    loop {
        sleep(tailer::INTERVAL).await;
        let is_replicated = database.status.lock().is_replicated;
        if is_replicated && matches!(database.role(), Role::Lagging | Role::Unusable) {
            // A failure here shows up as lag, and the local tailer reports the cause.
            _ = poll(&databases, &changelog, &database).await;
        }
    }
}

async fn poll(
    databases: &Databases,
    changelog: &Changelog,
    database: &Arc<Database>,
) -> Result<()> {
    let Some(remote) = databases.remote_primary(database, Shard(0)) else { return Ok(()) };
    let (name, asked_at) = (databases.placement().name(database).to_owned(), Instant::now());
    let reply = remote.relay(relay::Kind::HeadsOf(name), Vec::new(), Deadline::NONE).await?;
    let reply::Kind::Heads(heads) = reply else { return Err(Error::wrong_reply()) };
    let marks = marks_within(heads.marks, databases.sharding())?;
    let age = heads.age_ms.map(|ms| Duration::from_millis(ms.into()));
    changelog.follow(&marks, age.and_then(|age| asked_at.checked_sub(age)), TIMEOUT).await;
    Ok(())
}
