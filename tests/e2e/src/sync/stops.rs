//! What the log does not tell exactly stops the sync, and `--resync` then gives the right graph.

use super::*;

const TABLES: &str = "CREATE TABLE teams (name CHAR(1) PRIMARY KEY, size INT); INSERT INTO teams \
                      VALUES ('a', 0), ('b', 0); CREATE TABLE users (id INT PRIMARY KEY, n INT, \
                      doc JSON, is_new BOOLEAN, team CHAR(1), CONSTRAINT member FOREIGN KEY \
                      (team) REFERENCES teams (name) ON DELETE CASCADE ON UPDATE CASCADE); INSERT \
                      INTO users VALUES (1, 1, JSON_OBJECT('a', 1, 'b', REPEAT('x', 99)), 0, \
                      'a'), (2, 2, NULL, 0, 'b')";

async fn stopped(site: &Site, mut sync: Process, words: &str) {
    eventually(words, async || sync.output().contains("error: ")).await;
    let (output, status) = (sync.output(), site.tao("sync status ./sync.toml").await);
    assert!(
        sync.exit_code().await == Some(1) && output.contains(words) && output.contains("--resync"),
        "{output}"
    );
    assert!(status.code == Some(1) && status.err.contains(words), "{status:?}");
}

#[tokio::test]
async fn each_gap_in_the_log_is_named_with_its_table_and_remedy() {
    let mut site = Site::start(TABLES).await;
    assert!(site.init(|text| text).await.contains("the foreign key member of users is not synced"));
    let mut sync = site.follow("").await;
    site.sql.run("UPDATE teams SET size = 1").await;
    site.catch_up().await;
    for (sql, words) in [
        (
            "SET binlog_row_image = MINIMAL; UPDATE users SET n = 3; SET binlog_row_image = FULL",
            "table users: the log lacks some of a row's columns",
        ),
        (
            "SET binlog_row_value_options = PARTIAL_JSON; UPDATE users SET doc = JSON_SET(doc, \
             '$.a', 2); SET binlog_row_value_options = ''",
            "table users, row 1, column doc: the log has only a JSON diff",
        ),
        (
            "SET binlog_format = STATEMENT; UPDATE users SET n = 4; SET binlog_format = ROW",
            "table users: a write was logged as a statement",
        ),
        (
            "XA START 'x'; UPDATE users SET n = 5; XA END 'x'; XA PREPARE 'x'; XA ROLLBACK 'x'",
            "table users: an XA transaction",
        ),
        (
            "UPDATE users SET is_new = 2; UPDATE users SET is_new = 1",
            "table users, row 1, column is_new: 2 is no bool",
        ),
        (
            "UPDATE teams SET name = 'c' WHERE name = 'a'",
            "table teams: a change may have cascaded into users",
        ),
        (
            "DELETE FROM teams WHERE name = 'b'",
            "table teams: a change may have cascaded into users",
        ),
        ("ALTER TABLE users ADD extra INT AFTER id", "table users: an ALTER"),
        (
            "CREATE TABLE new LIKE users; INSERT INTO new (id) VALUES (7); RENAME TABLE users TO \
             old, new TO users",
            "table users: it was dropped or renamed",
        ),
        ("TRUNCATE users", "table users: it was truncated"),
    ] {
        site.sql.run(sql).await;
        stopped(&site, sync, words).await;
        sync = site.follow("--resync").await;
        site.verify().await;
    }

    sync.stop("TERM").await;
    site.sql.run("INSERT INTO users (id) VALUES (8); FLUSH BINARY LOGS").await;
    // MySQL keeps a log that a reader has open, and notices late that the reader has gone.
    eventually("the log is purged", async || {
        site.sql
            .run("UPDATE teams SET size = size + 1; PURGE BINARY LOGS TO 'binlog.000002'")
            .await;
        site.sql.number("SELECT LENGTH(@@gtid_purged)").await > 0
    })
    .await;
    stopped(&site, site.spawn("sync run ./sync.toml"), "no longer has the log").await;
    site.follow("--resync").await.stop("TERM").await;
    site.sql.run("INSERT INTO users (id, n) VALUES (9, 9); ALTER TABLE users DROP extra").await;
    stopped(&site, site.spawn("sync run ./sync.toml"), "table users: its columns").await;
    assert!(site.client.obj_get(1_000_000_000_009).await.unwrap().is_none());
}

#[tokio::test]
async fn a_mistake_in_the_set_up_is_named_before_anything_is_written() {
    let mut site = Site::start(TABLES).await;
    site.init(|text| text.replace("synced = true", "")).await;
    let refused = async |site: &Site, line, words: &str| {
        let ran = site.tao(line).await;
        assert!(
            ran.code > Some(0) && ran.err.contains(words) && !ran.err.contains("PASSWORD@127"),
            "{ran:?}"
        );
    };
    refused(&site, "sync init --out ./made", "schema.toml exists").await;
    refused(&site, "sync run ./sync.toml", "needs `synced = true`").await;
    site.ok("obj add users --id 5").await;
    site.ok("schema apply ./made/schema.toml").await;
    refused(&site, "sync run ./sync.toml", "table users: its types have data already").await;
    refused(&site, "sync back ./sync.toml", "run `tao sync cut-over` first").await;
    refused(&site, "sync status ./sync.toml", "no sync has run").await;
    let text = std::fs::read_to_string(site.path("sync.toml")).unwrap();
    for (old, new, words) in [
        ("key = ", "kye = ", "line 16: unknown field `kye`"),
        ("n = \"n\"", "n = 'm'", "table users: it has no column m"),
        ("n = \"n\"", "n = 'team'", "must be of type string"),
        ("\"UTC\"", "'Mars'", "time_zone Mars"),
    ] {
        site.database.write_file("edited.toml", &text.replace(old, new));
        refused(&site, "sync run ./edited.toml", words).await;
    }
    site.sql.run("SET GLOBAL binlog_row_image = MINIMAL").await;
    refused(&site, "sync run ./sync.toml", "binlog_row_image = 'MINIMAL'").await;
    assert!(site.client.obj_get(5).await.unwrap().is_some());
}

#[tokio::test]
async fn a_column_that_the_user_may_not_read_reaches_no_field() {
    let mut site =
        Site::start("CREATE TABLE users (id INT PRIMARY KEY, secret TEXT, name TEXT)").await;
    site.sql
        .run("REVOKE SELECT ON shop.* FROM tao_sync; GRANT SELECT (id, name) ON users TO tao_sync")
        .await;
    site.init(|text| text).await;
    let _sync = site.follow("").await;
    site.sql.run("INSERT INTO users VALUES (1, 'hash', 'mink')").await;
    site.catch_up().await;
    let user = site.client.obj_get(1_000_000_000_001).await.unwrap().unwrap();
    assert_eq!(user.fields, [("name".to_owned(), "mink".into())].into());
}
