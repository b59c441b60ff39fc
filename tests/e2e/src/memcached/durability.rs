//! Items are objects: they outlive servers, and the tools for objects work on them.

use tao_model::memcached::{self, Item};

use super::{Connection, follower, leader, start};
use crate::harness::calls::*;
use crate::harness::{Backend, Client, Database, output_of, run};

#[tokio::test]
async fn p1_items_outlive_every_server_and_move_by_export_and_import() {
    let database = Database::new(Backend::MySql);
    let servers = start(&database).await;
    Connection::to(&servers[1]).await.ask("set a 5 3600 2|41|incr a 1").await;
    for server in servers {
        server.kill_9().await;
    }
    let [_leader, server] = &start(&database).await;
    let item = Connection::to(server).await.ask("gets a").await;
    assert!(item.starts_with("VALUE a 5 2 ") && item.ends_with("|42|END"), "{item}");
    let address = format!("--addr={}", server.address);
    output_of(&["tao", "audit", "--all", "--db", &database.url, &address]).await;

    let (other, export) =
        (Database::new(Backend::Sqlite), output_of(&["tao", "export", &address]).await);
    let [_leader, server] = &start(&other).await;
    let imported = run(
        &["tao", "import", "graph", "-", &format!("--addr={}", server.address)],
        export.as_bytes(),
    )
    .await;
    assert_eq!(imported.code, Some(0), "{imported:?}");
    assert_eq!(Connection::to(server).await.ask("gets a").await, item);
}

#[tokio::test]
async fn a_write_waits_for_a_leader_that_restarts() {
    let database = Database::new(Backend::MySql);
    let address = xtask::free_address().unwrap().to_string();
    let first = leader(&database, &address).await;
    let server = follower(&first, &[]).await;
    let mut client = Connection::to(&server).await;
    client.ask("set n 0 0 1|0|get n").await;
    first.kill_9().await;
    let (reply, _second) = tokio::join!(client.ask("incr n 1"), leader(&database, &address));
    assert_eq!(reply, "1");
}

#[tokio::test]
async fn writes_without_replies_are_all_stored_after_the_client_has_gone() {
    let database = Database::new(Backend::Sqlite);
    let [_leader, server] = &start(&database).await;
    let commands = format!("set n 0 0 1 noreply\r\n0\r\n{}", "incr n 1 noreply\r\n".repeat(50));
    Connection::to(server).await.send(commands).await;
    let mut client = Connection::to(server).await;
    crate::harness::eventually("all are stored", async || {
        client.ask("get n").await.contains("|50|")
    })
    .await;
}

#[tokio::test]
async fn p7_a_key_whose_id_is_taken_neither_shows_nor_destroys_the_holder() {
    let database = Database::new(Backend::Sqlite);
    let [_leader, server] = &start(&database).await;
    let (graph, mut client) = (Client::new(server.address), Connection::to(server).await);
    let item = Item { key: b"other", value: b"x", ..Item::default() }.to_fields();
    let item = item.into_iter().map(|(name, value)| (name, value.into())).collect();
    for (key, otype, fields) in [("a", "note", sized(1)), ("b", memcached::TYPE_NAME, item)] {
        let id = memcached::id_of(key.as_bytes()).0;
        graph.ok(obj_add(id, otype, fields.clone())).await;
        assert_eq!(
            client.ask(&format!("get {key}|delete {key}|set {key} 0 -1 0|")).await,
            "END|NOT_FOUND|STORED"
        );
        for command in ["set", "add"] {
            let reply = client.ask(&format!("{command} {key} 0 0 1|y")).await;
            assert!(reply.starts_with("SERVER_ERROR ID_TAKEN"), "{reply}");
        }
        assert_eq!(graph.fields(id).await, Some(fields));
    }
}
