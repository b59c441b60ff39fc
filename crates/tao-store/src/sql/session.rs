//! What each MySQL session sets, so that the server's global settings cannot change our results,
//! locks or time-outs.
//!
//! The driver sets the character set and the time zone. `tao cluster check` looks at the settings
//! that a session cannot change without special rights.

use crate::SqlLimits;

/// Pools close idle connections much sooner. The limit is high for a rebalance's lock connection.
const IDLE_SECONDS: u32 = 8 * 3600;
/// The wait for a table lock, and for a row lock in a group of writes. It is MySQL's minimum.
const SHORT_LOCK_SECONDS: u32 = 1;
const LOCK_SECONDS: u32 = 2;

/// Aurora marks its readers by `innodb_read_only`, and later MariaDB releases have names for the
/// values of `read_only`.
pub const IS_READ_ONLY: &str =
    "(CAST(@@read_only AS CHAR) NOT IN ('0', 'OFF') OR @@innodb_read_only)";

/// MariaDB runs the comments that start with `/*M!`, and MySQL those with its version number.
const SHARED: [&str; 15] = [
    // How statements are read, and which rows they return or accept.
    "sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION'",
    "sql_select_limit = 18446744073709551615",
    "max_join_size = 18446744073709551615",
    "sql_big_selects = 1",
    "sql_safe_updates = 0",
    "sql_auto_is_null = 0",
    "unique_checks = 1",
    "foreign_key_checks = 1 /*M! , check_constraint_checks = 1 */",
    // Where transactions begin and end.
    "autocommit = 1",
    "completion_type = 'NO_CHAIN'",
    "default_storage_engine = 'InnoDB'",
    // An ALTER would otherwise copy its table, and stop writes to it meanwhile.
    "/*!50708 old_alter_table = 0 */ /*M! alter_algorithm = 'DEFAULT' */",
    // A long list of keys would otherwise become a scan, which locks rows that it does not need.
    "/*!50708 range_optimizer_max_mem_size = 0 */ /*M! in_predicate_conversion_threshold = 0 */",
    "max_seeks_for_key = 4294967295",
    "sql_buffer_result = 0 /*M! , idle_transaction_timeout = 0, \
     idle_readonly_transaction_timeout = 0, idle_write_transaction_timeout = 0 */",
];

fn session(isolation: &str, statement_ms: u128, network_seconds: u64) -> String {
    format!(
        "SET SESSION TRANSACTION ISOLATION LEVEL {isolation}, READ WRITE; \
         SET SESSION {}, wait_timeout = {IDLE_SECONDS}, lock_wait_timeout = {SHORT_LOCK_SECONDS}, \
         innodb_lock_wait_timeout = {LOCK_SECONDS}, net_read_timeout = {network_seconds}, \
         net_write_timeout = {network_seconds}, \
         /*!50708 max_execution_time = {statement_ms} */ /*M! max_statement_time = {} */",
        SHARED.join(", "),
        statement_ms as f64 / 1e3,
    )
}

/// Sets a statement time-out, so that a query which the leader has abandoned stops running.
pub fn of_reader(limits: SqlLimits) -> String {
    session("REPEATABLE READ", limits.read_timeout.as_millis(), 30)
}

/// READ COMMITTED avoids gap locks; locks on the shard rows order the writes. The network time-outs
/// end the session of a leader that freezes while the server is sending it rows.
pub fn of_writer(limits: SqlLimits) -> String {
    session("READ COMMITTED", 0, limits.silence_timeout.as_secs())
}

/// The statements before and after one use of a connection. Without `begin`, neither is sent.
#[derive(Clone, Default)]
pub struct TransactionSql {
    pub begin: Vec<String>,
    /// Follows `COMMIT` or `ROLLBACK`.
    pub after: String,
}

impl TransactionSql {
    pub fn starting_with(begin: &str) -> Self {
        Self { begin: vec![begin.into()], after: String::new() }
    }

    /// Lowers `wait_timeout`, so that the server drops a silent writer and frees its shards.
    pub fn of_mysql_write(limits: SqlLimits, is_group: bool) -> Self {
        let lock_seconds = if is_group { SHORT_LOCK_SECONDS } else { LOCK_SECONDS };
        let set =
            |idle, lock| format!("SET wait_timeout = {idle}, innodb_lock_wait_timeout = {lock}");
        Self {
            begin: vec![set(limits.silence_timeout.as_secs(), lock_seconds), "BEGIN".into()],
            after: format!("; {}", set(IDLE_SECONDS.into(), LOCK_SECONDS)),
        }
    }
}
