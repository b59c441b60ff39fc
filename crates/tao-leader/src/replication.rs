//! Follows the leaders of the primary's region while this region's replica is behind or down.

use std::sync::Arc;
use std::time::Duration;

use tao_link::Deadline;
use tao_model::{Result, Shard};
use tao_node::unexpected;
use tao_proto::peer::{relay, reply};
use tokio::time::{Instant, sleep};

use crate::database::Database;
use crate::databases::LeaderMirror;
use crate::role::Role;
use crate::tailer;

/// For the pulls of one round, each of which crosses to the other region.
const PATIENCE: Duration = Duration::from_secs(5);

pub async fn run(mirror: LeaderMirror, database: Arc<Database>) {
    loop {
        sleep(tailer::INTERVAL).await;
        let is_replicated = database.knowledge.lock().is_replicated;
        if is_replicated && matches!(database.role(), Role::Lagging | Role::Unusable) {
            // Failures show as lag, and the tailer reports their causes.
            _ = follow_master(&mirror, &database).await;
        }
    }
}

async fn follow_master(mirror: &LeaderMirror, database: &Arc<Database>) -> Result<()> {
    let Some(master) = mirror.source().master(database, Shard(0)) else { return Ok(()) };
    let (name, asked_at) = (mirror.source().placement().name(database).to_owned(), Instant::now());
    let reply = master.relay(relay::Kind::HeadsOf(name), Vec::new(), Deadline::NONE).await?;
    let reply::Kind::Heads(heads) = reply else { return unexpected() };
    let sharding = mirror.catalog().sharding;
    let marks: Vec<_> =
        heads.marks.into_iter().map(|m| m.within(sharding)).collect::<Result<_>>()?;
    let age = heads.age_ms.map(|ms| Duration::from_millis(ms.into()));
    tailer::follow(mirror, &marks, age.and_then(|age| asked_at.checked_sub(age)), PATIENCE).await;
    Ok(())
}
