//! Indexes, keys, checks and triggers that a DBA has added to tao's tables.

use tonic::Code;

use super::error_in;
use crate::harness::calls::*;
use crate::harness::{Backend, Database, Pair, outcome_of, output_of};

on_every_backend!(
    a_duplicate_in_a_unique_index_is_refused_and_changes_no_other_row,
    an_audit_deletes_an_object_that_has_lost_its_row,
);

async fn a_duplicate_in_a_unique_index_is_refused_and_changes_no_other_row(backend: Backend) {
    let database = Database::new(backend);
    let pair = Pair::start(&database, &[]).await;
    let (client, prefix) = (pair.client(), if backend == Backend::MySql { "(40)" } else { "" });
    database.sql(&format!("CREATE UNIQUE INDEX handles ON `order` (name{prefix})")).await;
    database.sql("CREATE UNIQUE INDEX one_at_a_time ON tao_assocs (id1, time)").await;
    let place = |id, name| {
        let mut fields = named(name);
        fields.extend(field("karma", tao_model::Value::Int(id as i64)));
        obj_add(id, "place", fields)
    };
    client.load(2, [place(1, "otter"), place(3, "heron")]).await;
    client.ok(add(1, "viewed", 2, 7)).await;

    let writes = [
        Call::ObjAdd(place(2, "otter")),
        Call::ObjUpdate(obj_update(3, named("otter"))),
        Call::AssocAdd(AssocAddRequest { fields: named("x"), ..add(1, "viewed", 3, 7) }),
        Call::ObjAdd(place(4, "pike")),
    ];
    let replies = client.batch(writes).await.unwrap();
    for reply in &replies[..3] {
        let error = error_in(reply).unwrap_or_else(|| panic!("{reply:?}"));
        assert_eq!((error.code, &*error.reason), (Code::AlreadyExists as i32, "NOT_UNIQUE"));
    }
    assert!(
        backend == Backend::Sqlite || error_in(&replies[0]).unwrap().message.contains("handles")
    );
    assert_eq!(error_in(&replies[3]), None);
    assert_eq!(
        database.sql("SELECT id FROM `order` WHERE karma = id ORDER BY id").await,
        [1, 3, 4]
    );
    assert_eq!(client.fields(2).await, None);
    assert_eq!(
        client.list(1, "viewed", 9).await,
        [Assoc { id2: 2, time: 7, ..Default::default() }]
    );
}

#[tokio::test]
async fn mysql_foreign_keys_checks_and_triggers_refuse_alike() {
    let database = Database::new(Backend::MySql);
    let pair = Pair::start(&database, &[]).await;
    database
        .sql(
            "CREATE TABLE levels (karma BIGINT PRIMARY KEY); INSERT INTO levels VALUES (1), (200), (13); \
             ALTER TABLE `order` ADD FOREIGN KEY (karma) REFERENCES levels (karma), ADD CHECK (`select` < 100)",
        )
        .await;
    database
        .sql(
            "CREATE TRIGGER unlucky BEFORE INSERT ON `order` FOR EACH ROW \
             IF NEW.karma = 13 THEN SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'unlucky'; END IF",
        )
        .await;
    use tao_model::Value::{Float, Int};
    for (name, value) in [("karma", Int(5)), ("select", Float(200.0)), ("karma", Int(13))] {
        let error =
            pair.client().try_to(obj_add(1, "place", field(name, value))).await.unwrap_err();
        assert_eq!((error.code, &*error.reason), (Code::AlreadyExists as i32, "CONSTRAINT_FAILED"));
    }
    assert_eq!((database.rows_in("tao_objects").await, database.rows_in("tao_log").await), (0, 0));
    pair.client().ok(obj_add(1, "place", field("karma", Int(1)))).await;
}

#[tokio::test]
async fn mysql_a_constraint_on_associations_fails_the_check_of_a_cluster_with_two_databases() {
    let [a, b] = [Backend::MySql; 2].map(Database::new);
    let (file, db) = (super::two_databases(&a, &b), format!("--db={}", a.url));
    output_of(&["tao", "cluster", "apply", &file, &db]).await;
    b.sql("CREATE UNIQUE INDEX one_at_a_time ON tao_assocs (id1, time)").await;
    b.sql("CREATE TRIGGER spy BEFORE INSERT ON tao_counts FOR EACH ROW SET @seen = 1").await;
    let (is_fit, report) = outcome_of(&["tao", "cluster", "check", &db]).await;
    let remedies: Vec<_> = report.lines().filter(|line| line.contains("DROP ")).collect();
    assert!(!is_fit && remedies.len() == 2, "{report}");
    b.sql(&remedies.concat()).await;
    let (_, report) = outcome_of(&["tao", "cluster", "check", &db]).await;
    assert!(!report.contains("could refuse"), "{report}");
}

async fn an_audit_deletes_an_object_that_has_lost_its_row(backend: Backend) {
    let database = Database::new(backend);
    let pair = Pair::start(&database, &[]).await;
    let client = pair.client();
    client.load(2, [obj_add(1, "place", named("a")), obj_add(2, "place", named("b"))]).await;
    database.sql("DELETE FROM `order` WHERE id = 2").await;
    assert_eq!(client.refusal(obj_delete(2)).await, "STORE_FAULT");

    let (db, addr) =
        (format!("--db={}", database.url), format!("--addr={}", pair.follower.address));
    let audit = ["tao", "audit", &db, &addr, "--id=1,2", "--grace=1s", "--repair"];
    assert!(!outcome_of(&audit[..6]).await.0);
    assert!(output_of(&audit).await.contains("repaired all 1"));
    assert_eq!(
        client.refusal(ObjGetRequest { options: critical(), ..obj_get(2) }).await,
        "NO_OBJECT"
    );
    assert!(client.fields(1).await.is_some());
    client.ok(obj_add(2, "place", named("again"))).await;
}
