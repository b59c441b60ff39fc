//! One copy of a database, and the MySQL commands that change its part in replication.

use std::time::Duration;

use sqlx::mysql::MySqlSslMode;
use tao_model::layout::CopyPlan;
use tokio::sync::Mutex;

use crate::Shortfall;
use crate::check;
use tao_store::sql::connection::{Connection, Dialect};
use tao_store::sql::pool::Pools;
use tao_store::sql::primary::{self, Succession};
use tao_store::sql::{locking, log};
use tao_store::{DatabaseUrl, ReplicationStatus, Result, StoreError, within};

/// Limits the wait for a replica to catch up, because the database refuses writes meanwhile.
const CATCH_UP_SECONDS: u64 = 10;
const STEP_TIMEOUT: Duration = Duration::from_secs(CATCH_UP_SECONDS + 5);
/// The lock wait is short because turning read-only blocks new statements while it waits for
/// running ones. The idle time-out frees the promotion lock if our machine vanishes.
const SESSION: &str = "SET lock_wait_timeout = 2, wait_timeout = 120";

pub struct Server {
    url: DatabaseUrl,
    /// All steps share one connection, since reconnecting across regions would lengthen the pause
    /// in writes. `None` after a step has failed or timed out.
    connection: Mutex<Option<Connection>>,
    /// The status when the server was first reached.
    pub status: ReplicationStatus,
    pub has_lost_history: bool,
}

/// How a replica protects its link to the primary, from the least to the most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tls {
    Off,
    Unverified,
    VerifiesAuthority,
    VerifiesName,
}

pub fn refused(message: impl Into<String>) -> StoreError {
    StoreError::Refused(message.into())
}

/// With `is_exclusive`, first waits for any other promotion's session to end, so that a late
/// statement from a killed run or an abandoned connection cannot undo our steps.
async fn connect(url: &DatabaseUrl, is_exclusive: bool) -> Result<Connection> {
    let pools = Pools::open_existing(url).await?.ok_or_else(|| refused("it does not exist"))?;
    let mut connection = pools.single_writes().await?;
    if connection.dialect() == Dialect::Sqlite {
        return Ok(connection);
    }
    connection.script(SESSION).await?;
    if is_exclusive
        && connection.text("SELECT CAST(GET_LOCK('tao promote', 4) AS CHAR)", &[]).await? != "1"
    {
        let holder =
            connection.text("SELECT CAST(IS_USED_LOCK('tao promote') AS CHAR)", &[]).await?;
        let cause =
            format!("another promotion is at work on it; if that has died, KILL {holder} there");
        return Err(StoreError::locked(cause, Vec::new()));
    }
    Ok(connection)
}

impl Server {
    pub async fn find(user: &DatabaseUrl, copy: &CopyPlan, is_exclusive: bool) -> Result<Self> {
        let url = user.sibling(&copy.url).map_err(refused)?;
        let mut connection = connect(&url, is_exclusive).await?;
        // `Locked` must mean another promotion, so report any other lock as `Unavailable`.
        let as_unavailable = |error| match error {
            StoreError::Locked(locked) => StoreError::Unavailable(locked.cause),
            error => error,
        };
        let status = primary::replication_status(&mut connection).await.map_err(as_unavailable)?;
        let has_lost_history = !status.is_primary_on_record
            && log::has_lost_history(&mut connection).await.map_err(as_unavailable)?;
        Ok(Self { url, connection: Mutex::new(Some(connection)), status, has_lost_history })
    }

    async fn step<T>(&self, work: impl AsyncFnOnce(&mut Connection) -> Result<T>) -> Result<T> {
        let mut kept = self.connection.lock().await;
        within(STEP_TIMEOUT, async {
            let mut connection = match kept.take() {
                Some(connection) => connection,
                None => connect(&self.url, true).await?,
            };
            let result = work(&mut connection).await;
            // After an error, close the connection, which rolls back the step's transaction.
            *kept = result.is_ok().then_some(connection);
            result
        })
        .await
    }

    async fn run(&self, sql: &str) -> Result<()> {
        self.step(async |connection| connection.script(sql).await).await
    }

    async fn ask(&self, sql: &str, params: &[&str]) -> Result<String> {
        self.step(async |connection| connection.text(sql, params).await).await
    }

    /// With `force`, skips the check that only matters for other copies to replicate from this one.
    pub async fn shortfalls(&self, force: bool) -> Result<Vec<Shortfall>> {
        let user = (!force).then_some(&self.url);
        self.step(async |connection| check::for_promotion(connection, user).await).await
    }

    pub async fn server_id(&self) -> Result<String> {
        self.ask("SELECT CAST(@@server_id AS CHAR)", &[]).await
    }

    pub async fn fence(&self) -> Result<()> {
        self.step(async |connection| {
            match connection
                .script("SET PERSIST read_only = ON; SET PERSIST super_read_only = ON")
                .await
            {
                Err(StoreError::Locked(_)) => {
                    let holder =
                        locking::holders(connection, "object_type IN ('GLOBAL', 'COMMIT')", &[])
                            .await;
                    Err(refused(format!(
                        "{} cannot turn read-only while a long write runs there{holder}",
                        self.url
                    )))
                }
                result => result,
            }
        })
        .await
    }

    pub async fn make_writable(&self) -> Result<()> {
        self.run("SET PERSIST super_read_only = OFF; SET PERSIST read_only = OFF").await
    }

    /// After a failed [`Self::record_term`], restores `super_read_only` and returns whether the new
    /// term was committed. Turning read-only waits for any commit that is still in progress.
    pub async fn has_recorded_term(&self) -> Result<bool> {
        self.run("SET GLOBAL super_read_only = ON").await?;
        let now = self.step(primary::replication_status).await?;
        Ok(now.is_primary_on_record && now.term > self.status.term)
    }

    /// Starts replication. It ignores the error of a non-replica, which then fails to catch up.
    pub async fn resume(&self) {
        _ = self.run("START REPLICA").await;
    }

    async fn executed(&self) -> Result<String> {
        self.ask("SELECT @@gtid_executed", &[]).await
    }

    async fn wait_for(&self, transactions: &str) -> Result<bool> {
        // Wait a second at a time, because a killed run's session lasts until its wait ends.
        for _ in 0..CATCH_UP_SECONDS {
            let sql = "SELECT CAST(WAIT_FOR_EXECUTED_GTID_SET(?, 1) AS CHAR)";
            if self.ask(sql, &[transactions]).await? == "0" {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub async fn catch_up_with(&self, old: &Self) -> Result<()> {
        let transactions = old.executed().await?;
        if transactions.is_empty() || !self.wait_for(&transactions).await? {
            return Err(refused("the replica there does not catch up by GTID"));
        }
        Ok(())
    }

    /// Waits until the replica has applied all that it received, or until its applier has stopped.
    pub async fn drain(&self) -> Result<()> {
        // Ignore the error of a server that is not a replica: it has received nothing.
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

    pub async fn forget_source(&self) -> Result<()> {
        self.run("STOP REPLICA; RESET REPLICA ALL").await
    }

    /// Records this server's new term, while `read_only` still keeps leaders from writing to it.
    pub async fn record_term(&self, how: Succession, now_us: u64) -> Result<()> {
        self.step(async |connection| {
            // Turning super_read_only off leaves read_only on.
            connection.script("STOP REPLICA; SET GLOBAL super_read_only = OFF; BEGIN").await?;
            primary::record_term(connection, how, now_us).await?;
            connection.script("COMMIT").await
        })
        .await
    }

    /// The TLS level of this server's replication link, or `None` if it has no source.
    async fn tls_as_replica(&self) -> Result<Option<Tls>> {
        let sql = "SELECT CASE WHEN ssl_allowed = 'NO' THEN 'off' WHEN ssl_verify_server_certificate = 'YES' THEN 'name' \
                   WHEN CONCAT(ssl_ca_file, ssl_ca_path) <> '' THEN 'authority' ELSE 'on' END \
                   FROM performance_schema.replication_connection_configuration";
        Ok(match self.ask(sql, &[]).await?.as_str() {
            "" => None,
            "off" => Some(Tls::Off),
            "name" => Some(Tls::VerifiesName),
            "authority" => Some(Tls::VerifiesAuthority),
            _ => Some(Tls::Unverified),
        })
    }

    /// The stronger TLS level of our own connection and this server's replication link.
    pub async fn tls(&self) -> Result<Tls> {
        let offer = "SELECT value FROM performance_schema.tls_channel_status \
                     WHERE channel = 'mysql_main' AND property = 'Enabled'";
        let had = match self.tls_as_replica().await? {
            Some(tls) => tls,
            // An earlier run may have reset the link. Assume it used TLS if the server offers TLS.
            None if self.ask(offer, &[]).await? == "Yes" => Tls::Unverified,
            None => Tls::Off,
        };
        Ok(had.max(match self.url.tls() {
            MySqlSslMode::Disabled | MySqlSslMode::Preferred => Tls::Off,
            MySqlSslMode::Required => Tls::Unverified,
            MySqlSslMode::VerifyCa => Tls::VerifiesAuthority,
            MySqlSslMode::VerifyIdentity => Tls::VerifiesName,
        }))
    }

    /// Raises the replication link to at least `tls`. MySQL keeps these options when the source
    /// changes. Our certificate files are not on the server, so it verifies with its own `ssl_ca`.
    pub async fn require_tls(&self, tls: Tls) -> Result<()> {
        if self.tls_as_replica().await?.unwrap_or(Tls::Off) >= tls {
            return Ok(());
        }
        let mut options = "SOURCE_SSL = 1".to_owned();
        if tls > Tls::Unverified {
            let sql = "SELECT CONCAT('SOURCE_SSL_CA = ', QUOTE(COALESCE(@@ssl_ca, '')), ', SOURCE_SSL_CERT = ', \
                       QUOTE(COALESCE(@@ssl_cert, '')), ', SOURCE_SSL_KEY = ', QUOTE(COALESCE(@@ssl_key, '')))";
            let (files, checks_name) =
                (self.ask(sql, &[]).await?, u8::from(tls == Tls::VerifiesName));
            options += &format!(", {files}, SOURCE_SSL_VERIFY_SERVER_CERT = {checks_name}");
        }
        self.run(&format!("STOP REPLICA; CHANGE REPLICATION SOURCE TO {options}")).await
    }

    /// Makes this server replicate `primary`. Returns false if it has writes that `primary` lacks.
    pub async fn follow(&self, primary: &Self, tls: Tls) -> Result<bool> {
        self.fence().await?;
        self.run("STOP REPLICA").await?;
        let (ours, theirs) = (self.executed().await?, primary.executed().await?);
        if self.ask("SELECT CAST(GTID_SUBSET(?, ?) AS CHAR)", &[&ours, &theirs]).await? != "1" {
            return Ok(false);
        }
        self.require_tls(tls).await?;
        let [host, port, user, password] =
            primary.url.source().ok_or_else(|| refused("it is not MySQL"))?;
        // The statement takes no parameters, so the server quotes them for us.
        let sql = "SELECT CONCAT('SOURCE_HOST = ', QUOTE(?), ', SOURCE_USER = ', QUOTE(?), \
                   ', SOURCE_PASSWORD = ', QUOTE(?))";
        let source = self.ask(sql, &[&host, &user, &password]).await?;
        let change = format!(
            "CHANGE REPLICATION SOURCE TO {source}, SOURCE_PORT = {port}, SOURCE_AUTO_POSITION = 1, \
             GET_SOURCE_PUBLIC_KEY = 1, SOURCE_CONNECT_RETRY = 1, SOURCE_RETRY_COUNT = 0; START REPLICA"
        );
        self.run(&change).await?;
        if !self.wait_for(&theirs).await? {
            return Err(refused("it does not catch up; see SHOW REPLICA STATUS there"));
        }
        Ok(true)
    }

    pub async fn positions(&self) -> Result<log::Positions> {
        Ok(self.step(log::all_positions).await?.into_iter().collect())
    }

    pub async fn start_epoch(&self, now_us: u64) -> Result<()> {
        self.step(async |connection| {
            connection.script("BEGIN").await?;
            primary::record_term(connection, Succession::Forked, now_us).await?;
            connection.script("COMMIT").await
        })
        .await
    }
}
