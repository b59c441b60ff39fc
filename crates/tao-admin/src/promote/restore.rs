//! Tells a cluster that its databases were loaded from a backup, by beginning an epoch in each.

use tao_model::layout::DatabasePlan;

use super::Copies;
use super::server::{Server, refused};
use tao_store::{DatabaseUrl, Result};

/// A database that has been found fit for a new epoch.
pub struct Restore {
    primary: Server,
    /// Warnings that an operator must still act on.
    pub notes: Vec<String>,
}

impl Restore {
    /// Finds the one writable copy, and checks that the restore has reached each replica. It
    /// changes nothing.
    pub async fn prepare(user: &DatabaseUrl, plan: &DatabasePlan) -> Result<Self> {
        let (mut writable, mut replicas, mut notes) = (Vec::new(), Vec::new(), Vec::new());
        for (region, found) in Copies::connect(user, plan, false).await.0 {
            match found {
                Ok(server) if server.status.is_read_only => replicas.push((region, server)),
                Ok(server) => writable.push(server),
                Err(error) => {
                    notes.push(format!("the copy in {region} was not checked: {}", error.cause()))
                }
            }
        }
        let Ok([primary]) = <[Server; 1]>::try_from(writable) else {
            let problem = "exactly one copy must be writable, and every replica super_read_only";
            return Err(refused([vec![problem.to_owned()], notes].concat().join("; ")));
        };
        for (region, replica) in replicas {
            replica.catch_up_with(&primary).await.map_err(|error| {
                refused(format!("in {region}, {}; run this again once it has", error.cause()))
            })?;
            // Read the replica first, so that a write in between can only put the primary ahead.
            let (theirs, ours) = (replica.positions().await?, primary.positions().await?);
            if replica.has_lost_history
                || theirs.iter().any(|(shard, at)| ours.get(shard) < Some(at))
            {
                return Err(refused(format!(
                    "the replica in {region} still has writes that the backup lacks, so the load has \
                     skipped the binary log; load it again without the dump's SET SQL_LOG_BIN and \
                     GTID_PURGED lines, or replace the replica with a fresh copy"
                )));
            }
        }
        Ok(Self { primary, notes })
    }

    pub async fn begin_epoch(&self, now_us: u64) -> Result<()> {
        self.primary.start_epoch(now_us).await
    }
}
