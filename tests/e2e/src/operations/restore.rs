//! Backups that are loaded, as the manual says and in other ways.

use tao_leader::LeaderOptions;

use super::until_written;
use crate::harness::calls::*;
use crate::harness::{
    Backend, Database, EAST, LONG_TIMEOUT, Pair, ROOMY, Ran, Regions, SCHEMA, Server, WEST,
    eventually, long_timeout_options, manual, output_of,
};

on_every_backend!(the_command_begins_an_epoch_in_every_database);

const DUMP: &str =
    "mysqldump --defaults-file=a.cnf --single-transaction --set-gtid-purged=OFF graph >a.sql";
const LOAD: &str = "mysql --defaults-file=a.cnf graph <a.sql";

/// A folder in which MySQL's tools find the primaries of `a` and `b`.
struct Desk(Database);

impl Desk {
    fn new(primaries: &[&Server]) -> Self {
        let database = primaries[0].database();
        for (name, server) in ["a", "b"].into_iter().zip(primaries) {
            manual::option_file(database.dir.path(), name, server);
        }
        Self(database)
    }

    async fn try_run(&self, script: &str) -> Ran {
        manual::shell(self.0.dir.path(), script, &[("TAO_DB", &self.0.url)]).await
    }

    async fn run(&self, script: &str) {
        let ran = self.try_run(script).await;
        assert_eq!(ran.code, Some(0), "{ran:?}");
    }

    async fn epochs(&self) -> i64 {
        self.0.sql("SELECT COUNT(*) FROM tao_gaps WHERE shard = 0").await[0]
    }
}

fn options() -> LeaderOptions {
    LeaderOptions { max_lag: LONG_TIMEOUT * 10, ..long_timeout_options(ROOMY) }
}

#[tokio::test]
async fn p5_the_manuals_backup_and_restore_reach_every_region() {
    let mut regions = Regions::start(options()).await;
    let desk = Desk::new(&[&regions.copies[0][EAST], &regions.copies[1][WEST]]);
    let [backup, restore] = &manual::blocks("backup.md", "sh")[..] else { panic!("two scripts") };
    let clients = [EAST, WEST].map(|region| regions.follower(region));
    clients[EAST].ok(obj_add(1, "place", named("kept 名"))).await;
    let kept = clients[EAST].ok(add(2, "likes", 700, 0)).await;
    desk.run(backup).await;

    let lost = clients[EAST].ok(obj_update(1, named("lost"))).await;
    clients[WEST].ok(add(2, "likes", 701, 0)).await;
    for client in &clients {
        client.ok(ObjGetRequest { options: at_least(&lost.token), ..obj_get(1) }).await;
        eventually("both likes show", async || client.count(2, "likes").await == 2).await;
    }
    regions.stop_leaders();
    desk.run(restore).await;
    for region in [EAST, WEST] {
        regions.launch_leader(region, options()).await;
    }

    for client in &clients {
        let is_restored = async || {
            let found = client.try_to(obj_get(1)).await.ok().and_then(|found| found.object);
            found.is_some_and(|object| object.fields["name"] == named("kept 名")["name"])
        };
        eventually("the cache follows", is_restored).await;
        for (id1, atype, expected) in [(2, "likes", 1), (700, "liked_by", 1), (701, "liked_by", 0)]
        {
            let request = AssocCountRequest { options: critical(), ..count(id1, atype) };
            assert_eq!(client.ok(request).await.count, expected);
        }
        client.ok(AssocCountRequest { options: at_least(&kept.token), ..count(2, "likes") }).await;
        let read = ObjGetRequest { options: at_least(&lost.token), ..obj_get(1) };
        assert_eq!(client.refusal(read).await, "TOKEN_LOST");
    }
    assert!(clients[WEST].ok(obj_update(1, named("next"))).await.version > lost.version);
}

async fn the_command_begins_an_epoch_in_every_database(backend: Backend) {
    let [a, b] = [backend; 2].map(Database::new);
    let db = format!("--db={}", a.url);
    output_of(&["tao", "cluster", "apply", &super::two_databases(&a, &b), &db]).await;
    output_of(&["tao", "cluster", "restore", &db]).await;
    assert_eq!((a.rows_in("tao_gaps").await > 0, b.rows_in("tao_gaps").await > 0), (true, true));
    let status = output_of(&["tao", "cluster", "status", &db]).await;
    assert_eq!(status.matches("primary\n").count(), 2, "{status}");
}

#[tokio::test]
async fn p4_a_replica_that_a_load_has_passed_by_is_not_trusted() {
    let mut regions = Regions::start(options()).await;
    let desk = Desk::new(&[&regions.copies[0][EAST]]);
    desk.run(DUMP).await;
    regions.follower(EAST).ok(add(2, "viewed", 3, 0)).await;
    regions.copies[0][WEST].catch_up_with(&regions.copies[0][EAST]).await;
    regions.stop_leaders();
    desk.run(&format!("{LOAD} --init-command='SET sql_log_bin = 0'")).await;
    let refused = desk.try_run("tao cluster restore").await;
    assert!(
        refused.code == Some(1) && refused.err.contains("the replica in west still has writes"),
        "{refused:?}"
    );
    assert_eq!(desk.epochs().await, 0);

    // Whoever goes on regardless, by the flag, gets a region that reads from the primary.
    regions.launch(EAST, LeaderOptions { restored: true, ..options() }).await;
    regions.copies[0][WEST].catch_up_with(&regions.copies[0][EAST]).await;
    regions.launch(WEST, options()).await;
    regions.expect_roles([["primary", "unusable"], ["replica", "primary"]]).await;
    let read = AssocCountRequest { options: critical(), ..count(2, "viewed") };
    assert_eq!(regions.follower(WEST).ok(read).await.count, 0);
    let status = output_of(&["tao", "cluster", "status", "--db", &desk.0.url]).await;
    assert!(status.contains("not used: it has writes that its primary lost"), "{status}");
}

#[tokio::test]
async fn a_type_that_is_newer_than_the_backup_can_be_added_again() {
    let server = Server::start(1, None).await;
    let desk = Desk::new(&[&server]);
    let newer =
        format!("[objects.shop]\ntable = 'shops'\nfields = {{ name = 'string' }}\n{SCHEMA}");
    desk.0.open(Some(SCHEMA)).await.unwrap();
    for by_flag in [false, true] {
        desk.run(if by_flag { "true" } else { DUMP }).await;
        let pair = Pair::with_schema(&desk.0, &newer, &[]).await;
        pair.client().load(1, [7, 1 << 50].map(|id| obj_add(id, "shop", named("lost")))).await;
        drop(pair);
        desk.run(LOAD).await;

        let pair = Pair::with_schema(&desk.0, if by_flag { &newer } else { SCHEMA }, &[]).await;
        pair.client().apply_schema(&newer).await.unwrap();
        assert_eq!((pair.client().fields(7).await, desk.0.rows_in("shops").await), (None, 0));
        pair.client().ok(obj_add(8, "shop", named("new"))).await;
    }
    let aside =
        "SELECT COUNT(*) FROM information_schema.tables WHERE table_name LIKE 'tao_lost_%_shops'";
    assert_eq!(server.number(aside).await, 2);
}

#[tokio::test]
async fn a_snapshot_that_proves_a_restore_begins_an_epoch() {
    let server = Server::start(1, None).await;
    let desk = Desk::new(&[&server]);
    desk.0.open(Some(SCHEMA)).await.unwrap();
    for (id, role) in [(1, "leader"), (2, "follower")] {
        let dir = desk.0.dir.path().join(role);
        let flag = format!("--snapshot-dir={}", dir.display());
        let mut pair = Pair::start(&desk.0, &[&flag]).await;
        pair.client().ok(obj_add(id, "note", named("kept"))).await;
        desk.run(DUMP).await;
        let lost = pair.client().ok(obj_update(id, named("lost"))).await;
        pair.client().fields(id).await;
        assert_eq!(
            (pair.follower.stop("TERM").await, pair.leader.stop("TERM").await),
            (Some(0), Some(0))
        );
        let other = if role == "leader" { "follower" } else { "leader" };
        std::fs::remove_file(dir.join(format!("{other}.snapshot"))).unwrap();
        desk.run(LOAD).await;

        let (before, pair) = (desk.epochs().await, Pair::start(&desk.0, &[&flag]).await);
        until_written(&pair.client(), add(9, "viewed", 9, 0)).await;
        assert_eq!(pair.client().fields(id).await, Some(named("kept")));
        assert!(
            pair.client().ok(obj_update(id, named("next"))).await.version > lost.version,
            "{role}"
        );
        assert_eq!(desk.epochs().await, before + 1);
    }
}

#[tokio::test]
async fn the_restored_flag_acts_once_for_each_restore() {
    let server = Server::start(1, None).await;
    let desk = Desk::new(&[&server]);
    for expected in [1, 2] {
        for _start in 0..3 {
            Pair::start(&desk.0, &["TAO_RESTORED=true"]).await;
            assert_eq!(desk.epochs().await, expected);
        }
        desk.run(&format!("{DUMP}; {LOAD}")).await;
    }
    desk.run("tao cluster restore").await;
    assert_eq!(desk.epochs().await, 3);
}
