//! `tao export`, and importing what it prints.

use tao_model::{Id, Sharding, Value};

use super::Tao;
use crate::harness::calls::*;
use crate::harness::{Backend, Client, Cluster, ROOMY, Role, Shape, Tiers};

/// Each would change if it went through a float, or if its kind were guessed.
fn awkward_fields() -> FieldMap {
    let values = [
        Value::Int(i64::MIN),
        Value::Int(7),
        Value::Float(7.0),
        Value::Float(-0.0),
        Value::Float(0.1 + 0.2),
        Value::Float(5e-324),
        Value::Float(1e300),
        Value::Float(f64::NEG_INFINITY),
        Value::String("7".into()),
        Value::String(String::new()),
        Value::String(" \"\\N\r\n\0\u{feff}\u{2028}🦦 ".into()),
        Value::Bytes(vec![0, 255]),
        Value::Bytes(Vec::new()),
        Value::Bool(false),
    ];
    let names = ["id", "time", "fields", "version", "", " a", "a:int", "A"].map(String::from);
    names.into_iter().chain((0..).map(|n| format!("f{n}"))).zip(values.map(Into::into)).collect()
}

/// In a fixed order, and without versions.
async fn contents(client: &Client) -> ExportResponse {
    let mut all = client.export().await;
    all.objects.iter_mut().for_each(|object| object.version = 0);
    all.objects.sort_by_key(|object| object.id);
    all.assocs.sort_by_key(|assoc| (assoc.id1, assoc.atype.clone(), assoc.id2));
    all
}

#[tokio::test]
async fn a_graph_goes_from_sqlite_to_two_mysql_databases_exactly() {
    let (mut source, target) = tokio::join!(
        Cluster::start(Backend::Sqlite, ROOMY),
        Tiers::start(Backend::MySql, Shape::default())
    );
    let client = source.client();
    client
        .ok(ObjAddRequest {
            created: Some(i64::MIN),
            ..obj_add(u64::MAX, "note", awkward_fields())
        })
        .await;
    client
        .load(
            2,
            [
                obj_add(0, "user", FieldMap::new()),
                obj_add(1, "place", field("select", Value::Float(0.1))),
            ],
        )
        .await;
    // More than one page of a shard, by size and by number.
    let neighbours = (2..).filter(|id| Sharding::default().shard(Id(*id)).0 == 5).take(5);
    client.load(2, neighbours.map(|id| obj_add(id, "note", sized(1_000_000)))).await;
    client.load(1000, (0..4200).map(|id2| add(3, "viewed", id2, 0))).await;
    let like =
        AssocAddRequest { fields: awkward_fields(), ..add(u64::MAX, "liked_by", 700, i64::MAX) };
    client
        .load(9, [like, add(9, "friend", 2, -1), add(4, "friend", 4, 0), add(1, "rated", 2, 3)])
        .await;

    let client = source.go_cold().await;
    let file = source.database.write_file("graph.jsonl", &Tao::of(&source).ok("export").await);
    let leader = Client::new(source.leader.address);
    assert_eq!(
        (client.stats().await.items, leader.stats().await.items, source.queries()),
        (0, 0, 0)
    );
    let tao = Tao(format!("--addr={}", target.name(Role::Follower(0))));
    assert!(tao.ok(&format!("import graph {file}")).await.starts_with("imported 4,212 rows"));

    let (original, copy) = (contents(&client).await, contents(&target.follower(1)).await);
    // Encoded, since -0.0 equals 0.0.
    assert!(prost::Message::encode_to_vec(&original) == prost::Message::encode_to_vec(&copy));
    assert_eq!(
        (copy.objects[0].fields.len(), copy.objects.last().unwrap().fields.clone()),
        (0, awkward_fields())
    );
    for (id1, atype) in
        [(u64::MAX, "liked_by"), (700, "likes"), (2, "friend"), (9, "friend"), (4, "friend")]
    {
        assert_eq!(target.follower(2).list(id1, atype, 9).await, client.list(id1, atype, 9).await);
    }
}

#[tokio::test]
async fn some_types_are_exported_or_imported_alone() {
    let cluster = Cluster::start(Backend::Sqlite, ROOMY).await;
    let (tao, client) = (Tao::of(&cluster), cluster.client());
    client.load(2, [obj_add(1, "user", named("a")), obj_add(2, "note", named("b"))]).await;
    client.load(2, [add(1, "likes", 2, 5), add(1, "viewed", 2, 6)]).await;
    for (flags, expected) in [
        ("--otype user", vec!["user"]),
        ("--atype liked_by", vec!["liked_by"]),
        ("--atype liked_by,likes --otype note", vec!["note", "likes"]),
    ] {
        let rows = tao.json(&format!("export {flags}")).await;
        assert_eq!(
            rows.iter()
                .map(|row| row.get("otype").unwrap_or(&row["atype"]).clone())
                .collect::<Vec<_>>(),
            expected
        );
    }
    tao.fails("export --otype likes", 2, "not a known type").await;

    let all = tao.ok("export").await;
    let ran = tao.piped("import assocs --atype likes -", &all).await;
    assert!(
        ran.out.starts_with("imported 1 row ") && ran.err.matches("left out").count() == 3,
        "{ran:?}"
    );
    assert_eq!(tao.piped("import objects --otype place -", &all).await.code, Some(2));
}
