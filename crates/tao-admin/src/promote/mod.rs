//! Moves a database's primary to one of its replicas, with MySQL 8.4's own replication commands.
//!
//! Every copy is checked first. The old primary is fenced before the new primary takes writes, and
//! the new primary records its term while it is still read-only to leaders. A failure before that
//! record makes the old primary writable again. After a later failure, or a crash at any step,
//! running the promotion again finishes the job. After a planned one, the old primary can be
//! promoted instead.

mod restore;
mod server;

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::join_all;
use tao_model::layout::DatabasePlan;

pub use self::restore::Restore;
use self::server::{Server, Tls, refused};
use tao_store::sql::primary::Succession;
use tao_store::{DatabaseUrl, ReplicationStatus, Result, StoreError, within};

const REACH_TIMEOUT: Duration = Duration::from_secs(8);
const DIVERGED: &str = "it has writes that the primary lacks; replace it with a fresh copy";

/// The primary and replicas of one database, as they were found, each with its region.
pub struct Copies<'a>(Vec<(&'a str, Result<Server>)>);

impl<'a> Copies<'a> {
    /// `user` is any URL with the user and password to use.
    pub async fn find(user: &DatabaseUrl, plan: &'a DatabasePlan) -> Self {
        Self::connect(user, plan, false).await
    }

    async fn connect(user: &DatabaseUrl, plan: &'a DatabasePlan, is_exclusive: bool) -> Self {
        let found = plan.copies.iter().map(async |copy| {
            let server = within(REACH_TIMEOUT, Server::find(user, copy, is_exclusive)).await;
            (copy.region.as_str(), server)
        });
        Self(join_all(found).await)
    }

    /// Each copy's region and replication status.
    pub fn statuses(&self) -> impl Iterator<Item = (&str, Result<ReplicationStatus, &StoreError>)> {
        self.0.iter().map(|(region, found)| (*region, found.as_ref().map(|it| it.status)))
    }

    /// Whether the replica in `region` has kept writes that its primary lost in a restore.
    pub fn has_lost_history(&self, region: &str) -> bool {
        self.reached().any(|(at, server)| at == region && server.has_lost_history)
    }

    fn reached(&self) -> impl Iterator<Item = (&str, &Server)> {
        self.0.iter().filter_map(|(region, found)| Some((*region, found.as_ref().ok()?)))
    }

    /// Promotes the copy in `region`, and returns operator notes. Only `force` may lose writes.
    pub async fn promote(
        user: &DatabaseUrl,
        plan: &'a DatabasePlan,
        (region, force): (&str, bool),
        now_us: impl Fn() -> u64,
    ) -> Result<Vec<String>> {
        let copies = Self::connect(user, plan, true).await;
        let successor = copies.check(region, force).await?;
        let servers = || copies.reached().map(|(_, server)| server);
        let others = || servers().filter(|other| !std::ptr::eq(*other, successor));
        let newest = servers().map(|server| server.status.term).max();
        let old =
            servers().find(|it| it.status.is_primary_on_record && Some(it.status.term) == newest);
        // An unreachable copy may have been promoted after the newest term that we can see.
        let old_for_sure = old.filter(|old| {
            servers().count() == copies.0.len() || !(force || old.status.is_read_only)
        });
        if let Some(old) =
            old_for_sure.filter(|it| !force && successor.status.term < it.status.term)
        {
            reattach(successor, old).await?;
        }
        let tls = successor.tls().await?;
        match old_for_sure {
            Some(old) if std::ptr::eq(old, successor) => {}
            _ if force => {
                let replace = async {
                    for other in others() {
                        other.fence().await?;
                        if other.status.is_primary_on_record {
                            other.require_tls(tls).await?;
                        }
                    }
                    successor.drain().await
                };
                let open =
                    old.filter(|old| !old.status.is_read_only && !std::ptr::eq(*old, successor));
                switch_primary(replace, open, successor, (Succession::Forked, now_us)).await?;
            }
            Some(old) => {
                let replace = async {
                    // Catch up before fencing, so that replication lag does not pause writes.
                    successor.resume().await;
                    successor.catch_up_with(old).await?;
                    old.fence().await?;
                    successor.catch_up_with(old).await?;
                    // Copy the TLS level now, because the new primary is about to reset its link.
                    old.require_tls(tls).await
                };
                switch_primary(replace, Some(old), successor, (Succession::Lossless, now_us))
                    .await?;
            }
            None => {
                return Err(refused("its primary cannot be reached; if that is lost, add --force"));
            }
        }
        let open = async { successor.forget_source().await.and(successor.make_writable().await) };
        open.await.map_err(|error| {
            refused(format!(
                "it is the primary on record, but is not ready: {}; run this again",
                error.cause()
            ))
        })?;
        copies.attach_to(successor, region, tls).await
    }

    /// Returns the server in `region`, if every reachable copy passes the checks. With `force`,
    /// only that server must pass, since the database has no primary meanwhile.
    async fn check(&self, region: &str, force: bool) -> Result<&Server> {
        let Some((_, successor)) = self.0.iter().find(|(at, _)| *at == region) else {
            let regions: Vec<_> = self.0.iter().map(|(region, _)| *region).collect();
            return Err(refused(format!(
                "it has no copy there; use one of: {}",
                regions.join(", ")
            )));
        };
        let successor = successor.as_ref().map_err(|error| refused(error.cause()))?;
        let (mut problems, mut ids) = (Vec::new(), BTreeSet::new());
        if successor.has_lost_history {
            problems.push(
                "it has writes that were lost in a restore; replace it with a fresh copy".into(),
            );
        }
        for (region, found) in &self.0 {
            let server = match found {
                Err(error @ StoreError::Locked(_)) => {
                    return Err(refused(format!("in {region}, {}", error.cause())));
                }
                Err(_) => continue,
                Ok(server) if force && !std::ptr::eq(server, successor) => continue,
                Ok(server) => server,
            };
            let found = server.shortfalls(force).await?.into_iter();
            problems.extend(found.map(|it| format!("in {region}, {} ({})", it.problem, it.remedy)));
            if !ids.insert(server.server_id().await?) {
                problems.push(format!("in {region}, server_id is that of another copy"));
            }
        }
        match problems.is_empty() {
            true => Ok(successor),
            false => Err(refused(format!("{}; nothing was changed", problems.join("; ")))),
        }
    }

    /// Makes the other copies replicas of `primary`. An unreachable or diverged copy only gets a
    /// note; any other failure is an error.
    async fn attach_to(&self, primary: &Server, region: &str, tls: Tls) -> Result<Vec<String>> {
        let (mut notes, mut has_failed) = (Vec::new(), false);
        for (other, found) in self.0.iter().filter(|(other, _)| *other != region) {
            let why = match found {
                Err(error) => format!("{}; run this again once it is back", error.cause()),
                Ok(server) => match server.follow(primary, tls).await {
                    Ok(true) => continue,
                    Ok(false) => DIVERGED.into(),
                    Err(error) => {
                        has_failed = true;
                        format!("{}; run this again", error.cause())
                    }
                },
            };
            notes.push(format!("the copy in {other} is no replica yet: {why}"));
        }
        match has_failed {
            true => Err(refused(format!("the primary has moved, but {}", notes.join("; ")))),
            false => Ok(notes),
        }
    }
}

/// Makes `copy` a replica of `primary`, whose own promotion may have ended before it did that.
async fn reattach(copy: &Server, primary: &Server) -> Result<()> {
    let cause = match copy.follow(primary, primary.tls().await?).await {
        Ok(true) => return Ok(()),
        Ok(false) => DIVERGED.into(),
        Err(error) => error.cause().to_string(),
    };
    copy.resume().await;
    Err(refused(format!("{cause}; the primary stays where it was")))
}

/// Runs `prepare`, and then has `successor` record its term. If either step fails, `old` is made
/// writable again, unless the new term may have been committed.
async fn switch_primary(
    prepare: impl Future<Output = Result<()>>,
    old: Option<&Server>,
    successor: &Server,
    (how, now_us): (Succession, impl Fn() -> u64),
) -> Result<()> {
    let error = match prepare.await {
        Err(error) => error,
        Ok(()) => {
            let Err(error) = successor.record_term(how, now_us()).await else { return Ok(()) };
            match successor.has_recorded_term().await {
                Ok(true) => return Ok(()),
                Ok(false) => error,
                Err(_) => {
                    let cause = error.cause();
                    return Err(refused(format!(
                        "{cause}; no copy takes writes until you run this again"
                    )));
                }
            }
        }
    };
    let Some(old) = old else { return Err(error) };
    let outcome = match old.make_writable().await {
        Ok(()) => "the primary stays where it was, and takes writes".into(),
        Err(error) => {
            format!("the old primary may be read-only until you run this again ({})", error.cause())
        }
    };
    successor.resume().await;
    Err(refused(format!("{}; {outcome}", error.cause())))
}
