//! Promotions that must not begin, or must be undone.

use tao_leader::Clock;
use tao_store::ReplicationStore;
use tokio::time::Instant;

use crate::harness::calls::*;
use crate::harness::{
    Database, Pair, SCHEMA, Server, eventually, failure_of, manual, outcome_of, output_of,
};

/// One database with its primary in the east and a replica in the west. No leader runs.
struct Copies {
    east: Server,
    west: Server,
}

impl Copies {
    async fn start() -> Self {
        Self::start_with(Server::pair(1).await, "").await
    }

    /// `more` is added to the cluster file, which ends with the database's table.
    async fn start_with([east, west]: [Server; 2], more: &str) -> Self {
        let store = east.database().open(Some(SCHEMA)).await.unwrap();
        let file = format!(
            "regions.east.leaders = ['east:1']\nregions.west.leaders = ['west:1']\n\
             tiers.web = {{ region = 'east', followers = ['east:2'] }}\n\
             [databases.a]\nshards = '0-1023'\nregion = 'east'\n\
             url = 'mysql://{}/graph'\nreplicas.west = 'mysql://{}/graph'\n{more}",
            east.wire.address, west.wire.address
        );
        tao_admin::apply_layout(&store, &file).await.unwrap();
        store.take_over(Clock::default().unix_us()).await.unwrap();
        west.catch_up_with(&east).await;
        Self { east, west }
    }

    /// On the primary, from which it reaches the replica.
    async fn run(&self, sql: &str) {
        self.east.run(sql).await;
        self.west.catch_up_with(&self.east).await;
    }

    async fn promote(&self, user: &str, to: &str) {
        output_of(&["tao", "cluster", "promote", "a", "--to", to, "--db", &self.east.url_as(user)])
            .await;
    }

    /// Leaves the east without a source, as a promotion that is killed before its last step does.
    async fn promote_west_without_east(&self) {
        self.east.wire.cut();
        let db = self.west.url();
        output_of(&["tao", "cluster", "promote", "a", "--to=west", "--force", "--db", &db]).await;
        self.east.wire.heal();
    }

    /// Returns the error, once it is clear that the primary takes writes and the replica follows it.
    async fn refusal(&self, user: &str) -> String {
        let db = self.east.url_as(user);
        let error = failure_of(&["tao", "cluster", "promote", "a", "--to=west", "--db", &db]).await;
        let read_only = "SELECT @@read_only + @@super_read_only";
        assert_eq!(
            (self.east.number(read_only).await, self.west.number(read_only).await),
            (0, 2),
            "{error}"
        );
        error
    }

    async fn still_replicates(&self) {
        self.run("UPDATE graph.tao_primary SET heartbeat_ms = heartbeat_ms + 1").await;
    }
}

const ROOT: &str = "tao:hunter2";

#[tokio::test]
async fn the_manuals_grants_are_enough_and_each_is_checked_first() {
    let copies = Copies::start().await;
    copies.run(&manual::blocks("mysql.md", "sql").concat()).await;
    let admin = "tao_admin:PASSWORD";
    for privilege in ["RELOAD", "CONNECTION_ADMIN", "REPLICATION SLAVE"] {
        copies.run(&format!("REVOKE {privilege} ON *.* FROM tao_admin")).await;
        let remedy = format!("GRANT {privilege} ON *.* TO `tao_admin`@`%`;");
        assert!(copies.refusal(admin).await.contains(&remedy));
        let (is_fit, report) =
            outcome_of(&["tao", "cluster", "check", "--db", &copies.east.url_as(admin)]).await;
        assert!(!is_fit && report.contains("fit for serving, NOT fit for promotion"), "{report}");
        copies.run(&remedy).await;
    }
    output_of(&["tao", "cluster", "check", "--db", &copies.east.url_as(admin)]).await;
    copies.promote(admin, "west").await;
    copies.east.catch_up_with(&copies.west).await;
    copies.promote(admin, "east").await;
    copies.still_replicates().await;
}

#[tokio::test]
async fn the_manuals_grants_are_enough_for_a_leader() {
    let server = Server::start(1, None).await;
    server.run(&manual::blocks("mysql.md", "sql")[0]).await;
    let database = Database { url: server.url_as("tao_leader:PASSWORD"), ..server.database() };
    output_of(&["tao", "cluster", "check", "--db", &database.url]).await;
    let pair = Pair::start(&database, &["TAO_RESTORED=true"]).await;
    pair.client().ok(obj_add(1, "place", named("a"))).await;
    pair.client().apply_schema(&SCHEMA.replace("open =", "stars = 'int'\nopen =")).await.unwrap();
    assert!(pair.client().ok(obj_delete(1)).await.deleted);
}

#[tokio::test]
async fn a_backup_lock_is_found_first_and_any_later_failure_reopens_the_primary() {
    let copies = Copies::start().await;
    let mut dba = copies.west.session().await;
    dba.run("LOCK INSTANCE FOR BACKUP").await;
    assert!(copies.refusal(ROOT).await.contains("LOCK INSTANCE FOR BACKUP"));
    // No check knows of this, so it fails after the old primary has been shut.
    dba.run("UNLOCK INSTANCE; LOCK TABLES graph.tao_shards READ").await;
    assert!(
        copies.refusal(ROOT).await.contains("the primary stays where it was, and takes writes")
    );
    dba.run("UNLOCK TABLES").await;
    copies.still_replicates().await;
}

#[tokio::test]
async fn a_long_write_in_another_schema_ends_a_promotion_and_is_named() {
    let copies = Copies::start().await;
    copies.run("CREATE DATABASE other; CREATE TABLE other.t (x INT PRIMARY KEY); INSERT INTO other.t VALUES (1)").await;
    let mut batch_job = copies.east.session().await;
    let id = batch_job.number("SELECT CONNECTION_ID()").await;
    let promote = async {
        let running =
            "SELECT COUNT(*) FROM information_schema.processlist WHERE info LIKE 'UPDATE other%'";
        eventually("the update runs", async || copies.east.number(running).await == 1).await;
        let started = Instant::now();
        let error = copies.refusal(ROOT).await;
        println!("a promotion beside a long update gave up after {:.1?}", started.elapsed());
        assert!(
            error.contains(&format!("a long write runs there: connection {id} of tao")),
            "{error}"
        );
        copies.still_replicates().await;
    };
    tokio::select! {
        () = promote => {}
        _ = batch_job.try_run("UPDATE other.t SET x = 2 + SLEEP(50)") => panic!("it has waited for the update"),
    }
}

#[tokio::test]
async fn a_password_that_replication_cannot_take_is_refused_beforehand() {
    let (copies, password) = (Copies::start().await, "p".repeat(33));
    copies.run(&format!("CREATE USER wordy IDENTIFIED BY '{password}'")).await;
    let admin_grants = manual::blocks("mysql.md", "sql")[1].replace("tao_admin", "wordy");
    copies.run(admin_grants.split_once(';').unwrap().1).await;
    assert!(
        copies.refusal(&format!("wordy:{password}")).await.contains("longer than the 32 bytes")
    );

    // It does not stand in the way when the primary is lost.
    copies.east.wire.cut();
    let db = copies.west.url_as(&format!("wordy:{password}"));
    output_of(&["tao", "cluster", "promote", "a", "--to=west", "--force", "--db", &db]).await;
    assert_eq!(copies.west.number("SELECT @@read_only").await, 0);
}

#[tokio::test]
async fn semi_synchronous_replication_is_refused_beforehand() {
    let copies = Copies::start().await;
    copies
        .west
        .run(
            "SET GLOBAL super_read_only = OFF; INSTALL PLUGIN rpl_semi_sync_source SONAME 'semisync_source.so'; \
             SET GLOBAL rpl_semi_sync_source_enabled = ON, GLOBAL super_read_only = ON",
        )
        .await;
    assert!(copies.refusal(ROOT).await.contains("SET PERSIST rpl_semi_sync_source_enabled = OFF;"));
}

#[tokio::test]
async fn replication_that_had_tls_keeps_it() {
    let copies = Copies::start().await;
    copies
        .west
        .run("STOP REPLICA; CHANGE REPLICATION SOURCE TO SOURCE_SSL = 1; START REPLICA")
        .await;
    let has_tls =
        "SELECT ssl_allowed = 'YES' FROM performance_schema.replication_connection_configuration";
    for (to, replica) in [("west", &copies.east), ("east", &copies.west)] {
        copies.promote(ROOT, to).await;
        assert_eq!(replica.number(has_tls).await, 1);
    }
    copies.still_replicates().await;

    // The old primary is attached only by a second run, when the new one has no options left.
    copies.promote_west_without_east().await;
    copies.promote(ROOT, "west").await;
    assert_eq!(copies.east.number(has_tls).await, 1);
}

#[tokio::test]
async fn a_primary_moves_back_to_a_copy_that_was_not_made_a_replica() {
    let copies = Copies::start().await;
    copies.east.run("SET PERSIST super_read_only = ON").await;
    copies.promote_west_without_east().await;
    copies.west.run("CREATE TABLE graph.later (x INT); INSERT INTO graph.later VALUES (7)").await;

    copies.promote(ROOT, "east").await;
    assert_eq!(copies.east.number("SELECT x FROM graph.later").await, 7);
    assert_eq!(copies.west.number("SELECT @@super_read_only").await, 1);
    copies.still_replicates().await;
}

#[tokio::test]
async fn a_primary_does_not_move_back_to_a_copy_that_has_diverged() {
    let copies = Copies::start().await;
    copies.promote_west_without_east().await;
    copies.east.run("CREATE TABLE graph.stray (x INT)").await;

    let db = copies.west.url();
    let error = failure_of(&["tao", "cluster", "promote", "a", "--to=east", "--db", &db]).await;
    assert!(error.contains("it has writes that the primary lacks"), "{error}");
    let read_only = "SELECT @@read_only";
    assert_eq!((copies.east.number(read_only).await, copies.west.number(read_only).await), (1, 0));
}

#[tokio::test]
async fn a_fenced_primary_is_not_replaced_while_a_third_copy_may_be_its_successor() {
    let pair = Server::pair(1).await;
    let north = Server::start(3, Some(pair[0].replication.address)).await;
    let more = format!(
        "replicas.north = 'mysql://{}/graph'\n[regions.north]\nleaders = ['north:1']",
        north.wire.address
    );
    let copies = Copies::start_with(pair, &more).await;
    north.catch_up_with(&copies.east).await;
    // A promotion to the north has been killed at some step after this one.
    copies.east.run("SET PERSIST super_read_only = ON").await;
    north.wire.cut();

    let db = copies.east.url();
    let error = failure_of(&["tao", "cluster", "promote", "a", "--to=west", "--db", &db]).await;
    assert!(error.contains("its primary cannot be reached"), "{error}");
    for server in [&copies.east, &copies.west] {
        assert_eq!(server.number("SELECT @@super_read_only").await, 1);
    }

    north.wire.heal();
    copies.promote(ROOT, "west").await;
    assert_eq!(copies.west.number("SELECT @@read_only").await, 0);
}
