//! A connection to the source database, and the queries on its tables.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, ensure};
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Opts, OptsBuilder, SslOpts, Value as Sql};

use crate::column::SqlType;
use crate::failure::Again;
use crate::gtid::GtidSet;
use crate::item::{Key, Row};
use crate::mapping::Table;

/// A source that is silent for this long is taken as lost.
const TIMEOUT: Duration = Duration::from_mins(1);
/// Text comes in its column's own character set, as it does in the log.
const SESSION: &str = "SET NAMES utf8mb4, character_set_results = NULL, time_zone = '+00:00', \
                       autocommit = 1, sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO', \
                       sql_select_limit = 18446744073709551615, max_execution_time = 0, \
                       transaction_isolation = 'REPEATABLE-READ'";
/// The variables that the log depends on, each with the value that it must have.
const SETTINGS: [(&str, &str); 7] = [
    ("log_bin", "ON"),
    ("gtid_mode", "ON"),
    ("binlog_format", "ROW"),
    ("binlog_row_image", "FULL"),
    ("binlog_row_value_options", ""),
    ("binlog_order_commits", "ON"),
    ("log_slave_updates", "ON"),
];

#[derive(Clone)]
pub struct SourceUrl(Opts);

/// Takes the same options for TLS as a leader's `--db`.
impl FromStr for SourceUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (url, query) = text.split_once('?').unwrap_or((text, ""));
        let options = Opts::from_url(url)
            .ok()
            .filter(|it| it.db_name().is_some())
            .ok_or("write mysql://USER:PASSWORD@HOST:PORT/DATABASE")?;
        let mut tls = None;
        for option in query.split('&').filter(|it| !it.is_empty()) {
            match option.split_once('=') {
                Some(("ssl-ca", file)) => {
                    tls = Some(SslOpts::default().with_root_certs(vec![PathBuf::from(file).into()]))
                }
                Some(("ssl-mode", "VERIFY_IDENTITY")) => _ = tls.get_or_insert_default(),
                _ => return Err("the URL takes only ssl-ca=FILE and ssl-mode=VERIFY_IDENTITY"),
            }
        }
        let options = OptsBuilder::from_opts(options)
            .ssl_opts(tls)
            .prefer_socket(false)
            .max_allowed_packet(Some(1 << 30));
        Ok(Self(options.init(vec![SESSION]).into()))
    }
}

pub struct Source {
    pub connection: Conn,
    pub database: String,
}

pub async fn in_time<T>(call: impl Future<Output = mysql_async::Result<T>>) -> anyhow::Result<T> {
    Ok(tokio::time::timeout(TIMEOUT, call)
        .await
        .map_err(|_| Again("the source does not answer"))??)
}

pub fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

impl Source {
    pub async fn connect(SourceUrl(options): &SourceUrl) -> anyhow::Result<Self> {
        let connection = in_time(Conn::new(options.clone()))
            .await
            .context("cannot use the source, which must be MySQL 8 or later")?;
        let mut source = Self { connection, database: String::new() };
        // The URL may spell it in another case than the log does.
        source.database = source.text("SELECT DATABASE()").await?;
        Ok(source)
    }

    pub async fn run(&mut self, sql: &str) -> anyhow::Result<()> {
        in_time(self.connection.query_drop(sql)).await
    }

    pub async fn text(&mut self, sql: &str) -> anyhow::Result<String> {
        Ok(in_time(self.connection.query_first::<Option<String>, _>(sql))
            .await?
            .flatten()
            .unwrap_or_default())
    }

    pub async fn check_settings(&mut self) -> anyhow::Result<()> {
        let variables: BTreeMap<_, _> = in_time(self.connection.query::<(String, String), _>(
            "SHOW GLOBAL VARIABLES WHERE variable_name RLIKE '^(log|gtid|binlog)_'",
        ))
        .await?
        .into_iter()
        .collect();
        for (name, wanted) in SETTINGS {
            let found = variables.get(name).map_or(wanted, String::as_str);
            ensure!(
                found == wanted,
                "the source has {name} = '{found}', but the sync needs '{wanted}'"
            );
        }
        Ok(())
    }

    pub async fn executed(&mut self) -> anyhow::Result<GtidSet> {
        self.text("SELECT @@global.gtid_executed").await?.parse()
    }

    /// Begins a snapshot without any lock. It has every transaction of the first set, and none outside
    /// the second. The sets differ only if the source is never without a transaction that is committing.
    pub async fn begin_snapshot(&mut self) -> anyhow::Result<(GtidSet, GtidSet)> {
        const ATTEMPTS: usize = 200;
        let mut sets = Default::default();
        for _ in 0..ATTEMPTS {
            let before = self.executed().await?;
            self.run("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY").await?;
            // A transaction is visible while it still owns its GTID, and counts as executed after that.
            let owned = self.text("SELECT @@global.gtid_owned").await?;
            sets = (before, format!("{owned},{}", self.executed().await?).parse()?);
            if sets.0 == sets.1 {
                break;
            }
        }
        Ok(sets)
    }

    /// The rows that follow a key, in the order of the keys.
    pub async fn page(
        &mut self,
        table: &Table,
        after: Option<Key>,
        limit: usize,
    ) -> anyhow::Result<Vec<Row>> {
        let names =
            Vec::from_iter(table.key_order.iter().map(|it| quoted(&table.columns[*it].name)));
        let values = after.map(|key| {
            Vec::from_iter(table.key_order.iter().map(|it| table.sql_key(key)[*it].clone()))
        });
        let (filter, parameters) = match (&names[..], values.as_deref()) {
            ([a, b], Some([x, y])) => {
                (format!("{a} > ? OR ({a} = ? AND {b} > ?)"), vec![x.clone(), x.clone(), y.clone()])
            }
            ([a], Some([x])) => (format!("{a} > ?"), vec![x.clone()]),
            _ => ("TRUE".into(), Vec::new()),
        };
        self.select(
            table,
            &format!("{filter} ORDER BY {} LIMIT {limit}", names.join(", ")),
            parameters,
        )
        .await
    }

    pub async fn rows(
        &mut self,
        table: &Table,
        keys: &[Key],
    ) -> anyhow::Result<BTreeMap<Key, Row>> {
        let names =
            Vec::from_iter(table.columns[..table.key_len].iter().map(|it| quoted(&it.name)))
                .join(", ");
        let mut found = BTreeMap::new();
        for keys in keys.chunks(500) {
            let places = vec![if table.is_join() { "(?, ?)" } else { "?" }; keys.len()].join(", ");
            let rows = self
                .select(
                    table,
                    &format!("({names}) IN ({places})"),
                    keys.iter().flat_map(|it| table.sql_key(*it)).collect(),
                )
                .await?;
            found.extend(rows.into_iter().map(|row| (table.key(&row), row)));
        }
        Ok(found)
    }

    pub async fn select(
        &mut self,
        table: &Table,
        filter: &str,
        parameters: Vec<Sql>,
    ) -> anyhow::Result<Vec<Row>> {
        // The log has the numbers of labels, so ask for those here too.
        let columns = table.columns.iter().map(|column| match column.conversion.sql_type {
            SqlType::Enum(_) | SqlType::Set(_) => {
                format!("CAST({} AS UNSIGNED)", quoted(&column.name))
            }
            _ => quoted(&column.name),
        });
        let sql = format!(
            "SELECT {} FROM {} WHERE {filter}",
            Vec::from_iter(columns).join(", "),
            quoted(&table.name)
        );
        let rows = in_time(self.connection.exec::<mysql_async::Row, _, _>(sql, parameters))
            .await
            .with_context(|| format!("table {}", table.name))?;
        rows.into_iter()
            .map(|mut row| table.convert(|index, _| Ok(row.take(index).unwrap_or(Sql::NULL))))
            .collect()
    }

    /// How many items the table's rows make.
    pub async fn count_items(&mut self, table: &Table) -> anyhow::Result<u64> {
        let links = String::from_iter(table.own_links().map(|it| {
            format!(" + COUNT({})", quoted(&table.columns[table.links[it].column].name))
        }));
        let count: Option<u64> = self
            .connection
            .query_first(format!("SELECT COUNT(*){links} FROM {}", quoted(&table.name)))
            .await?;
        Ok(count.unwrap_or(0))
    }
}
