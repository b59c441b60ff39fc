//! Servers whose global settings, limits and grants are not what tao would choose.

use futures_util::{StreamExt, stream};

use crate::harness::calls::*;
use crate::harness::{Pair, SCHEMA, Server, failure_of, manual, outcome_of, output_of, run};

#[tokio::test]
async fn no_global_setting_changes_a_result() {
    let server = Server::start(1, None).await;
    server
        .run(
            "SET GLOBAL sql_select_limit = 100, GLOBAL max_join_size = 50, GLOBAL sql_safe_updates = ON, \
             GLOBAL autocommit = OFF, GLOBAL completion_type = 'CHAIN', GLOBAL sql_auto_is_null = ON, \
             GLOBAL sql_mode = 'ANSI,NO_BACKSLASH_ESCAPES', GLOBAL range_optimizer_max_mem_size = 1, \
             GLOBAL transaction_isolation = 'READ-UNCOMMITTED', GLOBAL default_storage_engine = 'MyISAM', \
             GLOBAL character_set_server = 'latin1', GLOBAL wait_timeout = 1, GLOBAL max_execution_time = 1",
        )
        .await;
    let database = server.database();
    let pair = Pair::start(&database, &["--memory=1KiB"]).await;
    let client = pair.client();
    for _ in 0..2 {
        client.load(600, (0..600).map(|id2| add(1, "likes", id2, 0))).await;
    }
    assert_eq!(
        (client.count(1, "likes").await, client.list(1, "likes", 6000).await.len()),
        (600, 600)
    );
    client.ok(obj_add(2, "place", named("名\\'\""))).await;
    assert_eq!(client.fields(2).await.unwrap()["name"], named("名\\'\"")["name"]);
    let report = output_of(&["tao", "cluster", "check", "--db", &database.url]).await;
    assert!(report.ends_with("fit for serving\n"), "{report}");
}

/// Returns how many of 2,000 calls have failed.
async fn failures_under(limit: &str) -> usize {
    let server = Server::start(1, None).await;
    server.run(limit).await;
    let pair = Pair::start(&server.database(), &[]).await;
    let client = &pair.client();
    let call = async |number: u64| {
        let calls = (0..1 + number % 40).map(|n| match number % 2 {
            0 => Call::AssocAdd(add(number * 100 + n, "likes", n, 0)),
            _ => Call::AssocRange(range(number * 100 + n, "likes", 0, 5)),
        });
        client.batch(calls).await.unwrap()
    };
    let replies = stream::iter(0..100).map(call).buffer_unordered(32).concat().await;
    let errors: Vec<_> = replies.iter().filter_map(super::error_in).collect();
    assert!(errors.iter().all(|error| error.reason == "UNREACHABLE"), "{:?}", errors[0]);
    println!("{limit}: {} of {} operations were refused as retryable", errors.len(), replies.len());
    super::until_written(client, add(1, "viewed", 2, 0)).await;
    errors.len()
}

#[tokio::test]
async fn p7_with_few_connections_calls_wait_or_may_be_retried() {
    failures_under("ALTER USER tao WITH MAX_USER_CONNECTIONS 5").await;
}

#[tokio::test]
async fn p7_with_few_prepared_statements_calls_wait_or_may_be_retried() {
    failures_under("SET GLOBAL max_prepared_stmt_count = 60").await;
}

#[tokio::test]
async fn the_statements_that_a_check_prints_fix_what_it_has_found() {
    let server = Server::start(1, None).await;
    let database = server.database();
    database.open(Some(SCHEMA)).await.unwrap();
    server
        .run(
            "CREATE USER weak IDENTIFIED BY 'hunter2'; CREATE ROLE reader; GRANT SELECT ON `gra%`.* TO reader; \
             GRANT reader TO weak; SET DEFAULT ROLE reader TO weak; \
             SET GLOBAL binlog_format = STATEMENT, GLOBAL max_allowed_packet = 1048576, GLOBAL sync_binlog = 0; \
             CREATE TABLE graph.levels (karma BIGINT PRIMARY KEY); \
             ALTER TABLE graph.`order` ADD FOREIGN KEY (karma) REFERENCES graph.levels (karma) ON DELETE CASCADE",
        )
        .await;
    let db = format!("--db={}", server.url_as("weak:hunter2"));
    let found = run(&["tao", "cluster", "check", &db], b"").await;
    assert!(found.code == Some(1) && found.out.contains("NOT fit for serving"), "{found:?}");
    assert!(
        found
            .out
            .contains("GRANT INSERT, UPDATE, DELETE, CREATE, ALTER ON `graph`.* TO `weak`@`%`;")
    );

    let file = format!(
        "regions.east.leaders = ['a:1']\ntiers.web = {{ region = 'east', followers = ['b:1'] }}\n\
         databases.a = {{ region = 'east', url = '{}', shards = '0-1023' }}",
        database.url_without_user()
    );
    let file = database.write_file("cluster.toml", &file);
    let refusal = failure_of(&["tao", "cluster", "rebalance", &file, &db]).await;
    assert!(
        refusal.contains("binlog_format") && refusal.contains("nothing was changed"),
        "{refusal}"
    );

    let statements: Vec<_> = found.out.lines().filter(|line| line.starts_with("    ")).collect();
    assert_eq!(statements.len(), 6, "{}", found.out);
    for statement in statements {
        server.run(statement).await;
    }
    let (is_fit, report) = outcome_of(&["tao", "cluster", "check", &file, &db]).await;
    assert!(is_fit && report.lines().count() == 1, "{report}");
}

#[tokio::test]
async fn the_manuals_way_out_of_mysql_keeps_text_in_any_locale() {
    let server = Server::start(1, None).await;
    let database = server.database();
    let pair = Pair::start(&database, &[]).await;
    server
        .run(
            "CREATE DATABASE shop; CREATE TABLE shop.users (id BIGINT, name TEXT) CHARSET utf8mb4; \
             INSERT INTO shop.users VALUES (1, 'Zoë 名\\t🦦')",
        )
        .await;
    manual::option_file(database.dir.path(), "source", &server);
    let blocks = manual::blocks("import.md", "sh");
    let script = blocks.iter().find(|block| block.contains("JSON_OBJECT")).unwrap();
    let address = pair.follower.address.to_string();
    let ran = manual::shell(database.dir.path(), script, &[("TAO_ADDR", &address)]).await;
    assert_eq!(ran.code, Some(0), "{ran:?}");
    assert_eq!(pair.client().fields(1).await.unwrap()["name"], named("Zoë 名\t🦦")["name"]);
}
