//! Judges the server's settings that a session cannot choose for itself. It does no I/O.

use std::collections::BTreeMap;

use super::Purpose::{self, Advice, Promotion, Serving};
use super::Shortfall;

/// The statements of one round trip take up to 6 MiB, and the rest is a margin for the binary log.
const PACKET_BYTES: u64 = 16 << 20;
/// The longest password that `CHANGE REPLICATION SOURCE` accepts.
const MAX_SOURCE_PASSWORD_BYTES: usize = 32;

struct Judge<'a> {
    variables: &'a BTreeMap<String, String>,
    found: Vec<Shortfall>,
}

impl Judge<'_> {
    fn get(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str)
    }

    fn is_mariadb(&self) -> bool {
        self.get("version").is_some_and(|version| version.contains("MariaDB"))
    }

    fn is_older_than(&self, least: [u32; 3]) -> bool {
        let parts = self.get("version").unwrap_or_default().split(['.', '-']);
        parts.take(3).map(|part| part.parse().unwrap_or(0)).lt(least)
    }

    fn add(&mut self, purpose: Purpose, problem: String, remedy: &str) {
        self.found.push(Shortfall::new(purpose, problem, remedy));
    }

    /// A variable that the server does not have passes.
    fn require(
        &mut self,
        purpose: Purpose,
        name: &str,
        is_fit: impl Fn(&str) -> bool,
        why: &str,
        remedy: &str,
    ) {
        if let Some(value) = self.get(name).filter(|value| !is_fit(value)) {
            self.add(purpose, format!("{name} is {value}, so {why}"), remedy);
        }
    }

    fn set(&self, name: &str, value: &str) -> String {
        match self.is_mariadb() {
            true => format!("SET GLOBAL {name} = {value}; -- and in the server's option file"),
            false => format!("SET PERSIST {name} = {value};"),
        }
    }

    fn equal(&mut self, purpose: Purpose, (name, wanted): (&str, &str), why: &str) {
        self.require(purpose, name, |value| value == wanted, why, &self.set(name, wanted));
    }

    fn at_least(&mut self, purpose: Purpose, (name, least): (&str, u64), why: &str) {
        let is_fit = |value: &str| value.parse().is_ok_and(|value: u64| value >= least);
        self.require(purpose, name, is_fit, why, &self.set(name, &least.to_string()));
    }
}

/// `connections` is the most that all leaders together open to this server.
pub fn for_serving(variables: &BTreeMap<String, String>, connections: u64) -> Vec<Shortfall> {
    let mut judge = Judge { variables, found: Vec::new() };
    if judge.is_older_than(if judge.is_mariadb() { [10, 6, 0] } else { [8, 0, 1] }) {
        let problem = format!("version {} has no SKIP LOCKED", judge.get("version").unwrap_or("?"));
        judge.add(Serving, problem, "-- upgrade to MySQL 8.4 or MariaDB 10.11");
    }
    if judge.get("log_bin") == Some("ON") {
        let remedy = judge.set("binlog_format", "ROW");
        judge.require(
            Serving,
            "binlog_format",
            |it| it != "STATEMENT",
            "every write fails",
            &remedy,
        );
        judge.equal(Advice, ("sync_binlog", "1"), "a power cut can make its replicas differ");
    }
    judge.at_least(Serving, ("max_allowed_packet", PACKET_BYTES), "large writes fail");
    let why = "a power cut can lose acknowledged writes";
    judge.equal(Advice, ("innodb_flush_log_at_trx_commit", "1"), why);

    let why = format!("calls wait when the leaders want their {connections} connections");
    judge.at_least(Advice, ("max_connections", connections), &why);
    let is_enough =
        |it: &str| it.parse().is_ok_and(|limit: u64| limit == 0 || limit >= connections);
    let remedy = format!(
        "ALTER USER CURRENT_USER WITH MAX_USER_CONNECTIONS {connections}; -- with the leaders' account in place of CURRENT_USER"
    );
    judge.require(Advice, "max_user_connections", is_enough, &why, &remedy);
    judge.found
}

/// `password` is the one with which the other copies will replicate.
pub fn for_promotion(variables: &BTreeMap<String, String>, password: &str) -> Vec<Shortfall> {
    let mut judge = Judge { variables, found: Vec::new() };
    if judge.is_mariadb() || judge.is_older_than([8, 0, 26]) {
        let version = judge.get("version").unwrap_or("?");
        judge.add(
            Promotion,
            format!("version {version} has other replication commands"),
            "-- use MySQL 8.4, or promote with your own tool",
        );
        return judge.found;
    }
    let is_on = |value: &str| value == "ON";
    for name in ["log_bin", "log_replica_updates"] {
        let remedy = format!("-- turn {name} on in the server's option file, and restart it");
        judge.require(Promotion, name, is_on, "no other copy can follow it", &remedy);
    }
    let remedy = "SET PERSIST_ONLY enforce_gtid_consistency = ON, PERSIST_ONLY gtid_mode = ON; -- and restart every copy";
    judge.require(Promotion, "gtid_mode", is_on, "copies cannot be compared", remedy);
    if judge.get("replica_parallel_workers").is_some_and(|workers| !matches!(workers, "0" | "1")) {
        let remedy = "STOP REPLICA SQL_THREAD; SET PERSIST replica_preserve_commit_order = ON; START REPLICA SQL_THREAD;";
        let why = "as a replica it can show a state that the primary never had";
        judge.require(Promotion, "replica_preserve_commit_order", is_on, why, remedy);
    }
    for name in ["rpl_semi_sync_source_enabled", "rpl_semi_sync_master_enabled"] {
        let why = "as a new primary it would wait for a replica that it does not have yet";
        judge.equal(Promotion, (name, "OFF"), why);
    }
    if password.len() > MAX_SOURCE_PASSWORD_BYTES {
        let problem = "the password is longer than the 32 bytes that replication takes".into();
        judge.add(Promotion, problem, "-- give --db a user with a shorter password");
    }
    judge.found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_setting_is_judged_with_its_remedy() {
        for (name, value, expected) in [
            ("binlog_format", "MIXED", None),
            ("binlog_format", "STATEMENT", Some((Serving, "SET PERSIST binlog_format = ROW;"))),
            ("max_allowed_packet", "4194304", Some((Serving, "max_allowed_packet = 16777216;"))),
            ("max_user_connections", "0", None),
            ("max_user_connections", "5", Some((Advice, "MAX_USER_CONNECTIONS 16;"))),
            ("sync_binlog", "0", Some((Advice, "SET PERSIST sync_binlog = 1;"))),
            ("gtid_mode", "OFF", Some((Promotion, "gtid_mode = ON"))),
            ("rpl_semi_sync_source_enabled", "ON", Some((Promotion, "_enabled = OFF;"))),
            ("version", "10.11.9-MariaDB", Some((Promotion, "use MySQL 8.4"))),
            ("version", "5.7.44-log", Some((Serving, "upgrade to MySQL 8.4"))),
        ] {
            let pairs = [("version", "8.4.2"), ("log_bin", "ON"), (name, value)];
            let variables = pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
            let found = [for_serving(&variables, 16), for_promotion(&variables, "short")].concat();
            match (found.first(), expected) {
                (Some(it), Some((purpose, part)))
                    if it.purpose == purpose && it.remedy.contains(part) => {}
                (None, None) => {}
                _ => panic!("{name} = {value}: {found:?}"),
            }
        }
    }
}
