//! Moves a database's primary to one of its replicas, with MySQL 8.4's own replication commands.
//!
//! The old primary is shut before the new one opens, and the new one records its term while it is
//! still read-only to leaders. After a crash at any step, running it again finishes the job.

use std::time::Duration;

use futures_util::future::join_all;
use sqlx::mysql::MySqlSslMode;
use tao_model::layout::{CopyPlan, DatabasePlan};
use tokio::sync::Mutex;

use super::connection::{Connection, Param};
use super::pool::Pools;
use super::primary::{self, Succession};
use crate::{DatabaseUrl, Result, Standing, StoreError};

const REACH_TIMEOUT: Duration = Duration::from_secs(8);
/// Writes to the database are refused for as long as its successor takes to catch up.
const CATCH_UP_SECONDS: u32 = 10;
const SHUT: &str = "SET PERSIST read_only = ON; SET PERSIST super_read_only = ON";
const OPEN: &str = "SET PERSIST super_read_only = OFF; SET PERSIST read_only = OFF";

/// The primary and replicas of one database, as they were found.
pub struct Copies<'a>(Vec<(&'a CopyPlan, Result<Server>)>);

struct Server {
    url: DatabaseUrl,
    /// One for all steps, since connecting from afar would prolong the pause in writes.
    connection: Mutex<Connection>,
    standing: Standing,
}

impl<'a> Copies<'a> {
    /// `user` is any URL with the user and password to use.
    pub async fn find(user: &DatabaseUrl, plan: &'a DatabasePlan) -> Self {
        let find = async |copy: &'a CopyPlan| {
            let found = tokio::time::timeout(REACH_TIMEOUT, Server::find(user, copy)).await;
            (
                copy,
                found.unwrap_or_else(|_| Err(StoreError::Unavailable("it does not answer".into()))),
            )
        };
        Self(join_all(plan.copies.iter().map(find)).await)
    }

    /// By region.
    pub fn standings(&self) -> impl Iterator<Item = (&str, Result<Standing, &StoreError>)> {
        self.0
            .iter()
            .map(|(copy, found)| (copy.region.as_str(), found.as_ref().map(|s| s.standing)))
    }

    /// Returns what an operator must still see to. Only `force` accepts the loss of writes.
    pub async fn promote(&self, region: &str, force: bool, now_us: u64) -> Result<Vec<String>> {
        let Some((_, heir)) = self.0.iter().find(|(copy, _)| copy.region == region) else {
            let regions: Vec<_> = self.standings().map(|(region, _)| region).collect();
            return Err(refused(format!(
                "it has no copy there; use one of: {}",
                regions.join(", ")
            )));
        };
        let heir = heir.as_ref().map_err(|error| refused(error.cause()))?;
        let reached = || self.0.iter().filter_map(|(_, found)| found.as_ref().ok());
        let newest = reached().map(|server| server.standing.term).max();
        let old = reached().find(|it| it.standing.is_named && Some(it.standing.term) == newest);
        // A copy that cannot be reached may have replaced the one that is on record here.
        let is_surely_newest =
            reached().count() == self.0.len() || !(force || heir.standing.is_read_only);
        match old {
            Some(old) if std::ptr::eq(old, heir) && is_surely_newest => {}
            _ if force => {
                for other in reached().filter(|other| !std::ptr::eq(*other, heir)) {
                    other.run(SHUT).await?;
                }
                heir.drain().await?;
                heir.succeed(Succession::Forked, now_us).await?;
            }
            Some(old) if !std::ptr::eq(old, heir) => {
                old.run(SHUT).await?;
                if let Err(error) = heir.catch_up_with(old).await {
                    return old.run(OPEN).await.and(Err(error));
                }
                heir.succeed(Succession::Whole, now_us).await?;
            }
            _ => {
                return Err(refused("its primary cannot be reached; if that is lost, add --force"));
            }
        }
        heir.run(OPEN).await?;

        let mut notes = Vec::new();
        for (copy, found) in self.0.iter().filter(|(copy, _)| copy.region != region) {
            let problem = match found {
                Ok(server) => server.follow(heir).await.err().map(|error| error.cause()),
                Err(error) => Some(format!("{}; run this again once it is back", error.cause())),
            };
            notes.extend(
                problem.map(|why| format!("the copy in {} is no replica yet: {why}", copy.region)),
            );
        }
        Ok(notes)
    }
}

fn refused(message: impl Into<String>) -> StoreError {
    StoreError::Refused(message.into())
}

impl Server {
    async fn find(user: &DatabaseUrl, copy: &CopyPlan) -> Result<Self> {
        let url = user.sibling(&copy.url).map_err(refused)?;
        let pools =
            Pools::open_existing(&url).await?.ok_or_else(|| refused("it does not exist"))?;
        let mut connection = pools.admin().await?;
        let standing = primary::standing(&mut connection).await?;
        Ok(Self { url, connection: Mutex::new(connection), standing })
    }

    async fn run(&self, sql: &str) -> Result<()> {
        self.connection.lock().await.script(sql).await
    }

    /// The text that a statement returns, or an empty one.
    async fn ask(&self, sql: &str, params: &[&str]) -> Result<String> {
        let params: Vec<_> = params.iter().map(|text| Param::Text((*text).into())).collect();
        let mut rows = self.connection.lock().await.select(sql, &params, |row| row.text(0)).await?;
        Ok(rows.pop().flatten().unwrap_or_default())
    }

    async fn executed(&self) -> Result<String> {
        self.ask("SELECT @@gtid_executed", &[]).await
    }

    async fn wait_for(&self, transactions: &str) -> Result<bool> {
        let sql = format!("SELECT CAST(WAIT_FOR_EXECUTED_GTID_SET(?, {CATCH_UP_SECONDS}) AS CHAR)");
        Ok(self.ask(&sql, &[transactions]).await? == "0")
    }

    async fn catch_up_with(&self, old: &Self) -> Result<()> {
        let transactions = old.executed().await?;
        if transactions.is_empty() || !self.wait_for(&transactions).await? {
            return Err(refused(
                "the replica there does not catch up by GTID, so nothing was changed",
            ));
        }
        Ok(())
    }

    /// Applies all that has been received, unless that is impossible.
    async fn drain(&self) -> Result<()> {
        // This fails on a server that is no replica, which has received nothing.
        _ = self.run("STOP REPLICA IO_THREAD; START REPLICA SQL_THREAD").await;
        let received =
            "SELECT received_transaction_set FROM performance_schema.replication_connection_status";
        let applier = "SELECT service_state FROM performance_schema.replication_applier_status";
        if !self.wait_for(&self.ask(received, &[]).await?).await?
            && self.ask(applier, &[]).await? == "ON"
        {
            return Err(refused("the replica there is still applying what it has; run this again"));
        }
        Ok(())
    }

    async fn succeed(&self, how: Succession, now_us: u64) -> Result<()> {
        self.run("STOP REPLICA; RESET REPLICA ALL; SET GLOBAL super_read_only = OFF; BEGIN")
            .await?;
        primary::succeed(&mut *self.connection.lock().await, how, now_us).await?;
        self.run("COMMIT").await
    }

    /// Replication gets the protection that our own connection has. Our files are not on that
    /// server, so it verifies by its own `ssl_ca`.
    async fn tls_options(&self) -> Result<String> {
        let checks_name = match self.url.tls() {
            MySqlSslMode::Disabled | MySqlSslMode::Preferred => return Ok(String::new()),
            MySqlSslMode::Required => return Ok(", SOURCE_SSL = 1".into()),
            MySqlSslMode::VerifyCa => 0,
            MySqlSslMode::VerifyIdentity => 1,
        };
        let sql = "SELECT CONCAT('SOURCE_SSL_CA = ', QUOTE(COALESCE(@@ssl_ca, '')), ', SOURCE_SSL_CERT = ', \
                   QUOTE(COALESCE(@@ssl_cert, '')), ', SOURCE_SSL_KEY = ', QUOTE(COALESCE(@@ssl_key, '')))";
        let files = self.ask(sql, &[]).await?;
        Ok(format!(", SOURCE_SSL = 1, {files}, SOURCE_SSL_VERIFY_SERVER_CERT = {checks_name}"))
    }

    async fn follow(&self, primary: &Self) -> Result<()> {
        self.run(&format!("{SHUT}; STOP REPLICA")).await?;
        let (ours, theirs) = (self.executed().await?, primary.executed().await?);
        if self.ask("SELECT CAST(GTID_SUBSET(?, ?) AS CHAR)", &[&ours, &theirs]).await? != "1" {
            return Err(refused(
                "it has writes that the primary lacks; replace it with a fresh copy",
            ));
        }
        let [host, port, user, password] =
            primary.url.source().ok_or_else(|| refused("it is not MySQL"))?;
        // The statement takes no parameters, so the server quotes them for us.
        let sql = "SELECT CONCAT('SOURCE_HOST = ', QUOTE(?), ', SOURCE_USER = ', QUOTE(?), \
                   ', SOURCE_PASSWORD = ', QUOTE(?))";
        let source = self.ask(sql, &[&host, &user, &password]).await? + &self.tls_options().await?;
        let change = format!(
            "CHANGE REPLICATION SOURCE TO {source}, SOURCE_PORT = {port}, SOURCE_AUTO_POSITION = 1, \
             GET_SOURCE_PUBLIC_KEY = 1, SOURCE_CONNECT_RETRY = 1, SOURCE_RETRY_COUNT = 0; START REPLICA"
        );
        self.run(&change).await?;
        let stuck = || refused("it does not catch up; see SHOW REPLICA STATUS there");
        self.wait_for(&theirs).await?.then_some(()).ok_or_else(stuck)
    }
}
