//! Writes the heartbeat to a database whose primary is in this region, and logs when the database
//! stops or resumes taking writes. The same heartbeat measures the lag of replicas.

use std::sync::Arc;
use std::time::Duration;

use tao_model::Shard;
use tokio::time::{Instant, sleep};

use crate::changelog::tailer;
use crate::replication::role::Role;
use crate::topology::database::Database;
use crate::topology::databases::Databases;
use crate::write::health::Attempt;

/// Without replicas, the heartbeat only tests writing, so it runs after this long without a write.
const UNREPLICATED_INTERVAL: Duration = Duration::from_secs(1);

pub async fn run(databases: Arc<Databases>, database: Arc<Database>) {
    let mut was_alarmed = false;
    loop {
        sleep(tailer::INTERVAL).await;
        let began = Instant::now();
        let Some(result) = attempt(&databases, &database).await else { continue };
        let fault = {
            let mut health = database.write_health.lock();
            match result {
                Ok(()) => health.succeed(Attempt::Heartbeat, Instant::now()),
                Err(cause) => health.fail(Attempt::Heartbeat, (began, Instant::now()), cause),
            }
            health.fault().map(str::to_owned)
        };
        if std::mem::replace(&mut was_alarmed, fault.is_some()) != fault.is_some() {
            let title = databases.placement().title(&database);
            match fault {
                Some(cause) => tracing::error!("{title} takes no writes: {cause}"),
                None => tracing::warn!("{title} takes writes again"),
            }
        }
    }
}

/// Tests whether a write would succeed now. Returns `None` if no heartbeat is due.
async fn attempt(databases: &Databases, database: &Arc<Database>) -> Option<Result<(), String>> {
    if database.role() == Role::Primary {
        let is_due = database.status.lock().is_replicated
            || !database
                .write_health
                .lock()
                .has_succeeded_within(UNREPLICATED_INTERVAL, Instant::now());
        if !is_due {
            return None;
        }
        let written =
            database.limiter.run(database.store.write_heartbeat(database.clock.unix_ms())).await;
        return Some(written.map_err(|error| error.cause()));
    }
    Some(match (databases.remote_primary(database, Shard(0)), database.limiter.check()) {
        // The leaders in the primary's region report the primary's faults.
        (Some(_), _) => Ok(()),
        (None, Err(outage)) => Err(outage.cause()),
        (None, Ok(())) => {
            Err("the copy here is read-only or outdated, and no primary can be reached".into())
        }
    })
}
