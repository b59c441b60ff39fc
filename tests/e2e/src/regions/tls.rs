//! TLS to MySQL, and between its servers after a promotion.

use super::tolerant;
use crate::harness::calls::*;
use crate::harness::{
    Authority, Backend, Client, Database, EAST, Pair, ROOMY, Regions, WEST, failure_of, output_of,
};

#[tokio::test]
async fn mysql_is_verified_and_a_promotion_keeps_replication_so() {
    let (regions, ours, theirs) =
        (Regions::start(tolerant(ROOMY)).await, Authority::new(), Authority::new());
    let copies = &regions.copies[0];
    for copy in copies {
        copy.run(&format!("SET sql_log_bin = 0; {}", ours.for_mysql())).await;
    }
    let verified =
        |authority: &Authority| format!("{}?ssl-ca={}", copies[EAST].url(), authority.path("ca"));
    for (url, cause) in [
        (verified(&theirs), "UnknownIssuer"),
        (verified(&ours).replace("127.0.0.1", "localhost"), "not valid for name"),
    ] {
        let line = failure_of(&["tao", "cluster", "show", "--db", &url]).await;
        assert!(line.contains(cause), "{line}");
    }

    let url = verified(&ours).replace("/graph", "/other");
    let pair = Pair::start(&Database { url, ..Database::new(Backend::MySql) }, &[]).await;
    Client::new(pair.follower.address).ok(add(1, "likes", 2, 0)).await;
    let encrypted = "SELECT MIN(connection_type = 'SSL/TLS') FROM performance_schema.threads WHERE processlist_db = 'other'";
    assert_eq!(copies[EAST].number(encrypted).await, 1);
    drop(pair);

    let printed =
        output_of(&["tao", "cluster", "promote", "a", "--to=west", "--db", &verified(&ours)]).await;
    assert_eq!(printed, "the primary of a is in west\n");
    let checks = "SELECT COUNT(*) FROM performance_schema.replication_connection_configuration \
                  WHERE ssl_allowed = 'YES' AND ssl_verify_server_certificate = 'YES'";
    assert_eq!(copies[EAST].number(checks).await, 1);
    regions.expect_roles([["replica", "primary"], ["replica", "primary"]]).await;
    regions.follower(WEST).ok(add(1, "viewed", 2, 0)).await;
    crate::harness::eventually("it replicates", async || {
        copies[EAST].number("SELECT COUNT(*) FROM graph.tao_assocs").await == 1
    })
    .await;
}
