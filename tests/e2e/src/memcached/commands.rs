//! What each command does.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures_util::future::join_all;

use super::{Connection, follower, start};
use crate::harness::{Backend, Database, Process, eventually, output_of};

on_every_backend!(
    each_command_answers_as_memcached_does,
    an_item_expires_on_time_and_is_then_deleted
);

async fn each_command_answers_as_memcached_does(backend: Backend) {
    let database = Database::new(backend);
    let [_leader, server] = &start(&database).await;
    let mut client = Connection::to(server).await;
    for (commands, replies) in [
        ("get a|delete a|incr a 1|touch a 1|gat 1 a", "END|NOT_FOUND|NOT_FOUND|NOT_FOUND|END"),
        ("replace a 0 0 0||append a 0 0 0||cas a 0 0 0 1|", "NOT_STORED|NOT_STORED|NOT_FOUND"),
        ("add a 4294967295 0 1|b|add a 0 0 1|x", "STORED|NOT_STORED"),
        ("append a 1 -1 1|c|prepend a 1 -1 1|a", "STORED|STORED"),
        ("get a no a", "VALUE a 4294967295 3|abc|VALUE a 4294967295 3|abc|END"),
        ("replace a 0 0 5|END||get a", "STORED|VALUE a 0 5|END||END"),
        ("set 名 7 0 0||gat 100 名 no", "STORED|VALUE 名 7 0||END"),
        ("incr a 1", "CLIENT_ERROR cannot increment or decrement non-numeric value"),
        ("set n 3 0 20|18446744073709551614|incr n 3|decr n 9|incr n 10", "STORED|1|0|10"),
        ("incr n 1 noreply|add n 0 0 1 noreply|x|get n", "VALUE n 3 2|11|END"),
        ("set n 0 -1 1|x|get n|add n 0 0 1|y", "STORED|END|STORED"),
        ("touch n 2592001|get n", "TOUCHED|END"),
        ("set noreply 0 0 1|x|delete noreply|delete a 0 noreply|get a", "STORED|DELETED|END"),
        (
            "set b 0 0 1|1|set c 0 0 1|xy|set b 0 0 1|2|get b",
            "STORED|CLIENT_ERROR bad data chunk|STORED|VALUE b 0 1|2|END",
        ),
        ("flush_all|get 名|set 名 0 0 1|x|get 名", "OK|END|STORED|VALUE 名 0 1|x|END"),
    ] {
        assert_eq!(client.ask(commands).await, replies, "{commands}");
    }

    let cas = client.cas_of("名").await;
    assert_eq!(client.ask("gats 100 名").await, format!("VALUE 名 0 1 {cas}|x|END"));
    let swap = format!("cas 名 0 0 1 {cas}|x");
    assert_eq!(client.ask(&format!("{swap}|{swap}")).await, "STORED|EXISTS");
    assert!(client.ask("stats").await.contains("|STAT curr_connections 1|"));
}

async fn stored_items(server: &Process) -> usize {
    let address = format!("--addr={}", server.address);
    output_of(&["tao", "export", "--otype=tao:memcached", &address]).await.lines().count()
}

async fn an_item_expires_on_time_and_is_then_deleted(backend: Backend) {
    let database = Database::new(backend);
    let [leader, server] = &start(&database).await;
    let mut client = Connection::to(server).await;
    let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    client.ask("set kept 0 3600 1|k|touch kept 0|set brief 0 3600 1|b").await;
    let due = Duration::from_secs(now().as_secs() + 3);
    assert_eq!(client.ask(&format!("touch brief {}", due.as_secs())).await, "TOUCHED");
    client.ask("get brief kept").await;

    // The leader cannot delete the item meanwhile, so only the follower's clock hides it.
    leader.signal("STOP").await;
    loop {
        let (before, reply, after) = (now(), client.ask("get brief").await, now());
        assert!(if reply == "END" { after >= due } else { before < due }, "{reply}");
        if reply == "END" {
            break;
        }
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
    leader.signal("CONT").await;
    eventually("the item is deleted", async || stored_items(server).await == 1).await;
    assert_eq!(client.ask("add brief 0 0 1|c|get kept").await, "STORED|VALUE kept 0 1|k|END");
}

#[tokio::test]
async fn flush_all_reaches_every_item_and_nothing_else() {
    let database = Database::new(Backend::MySql);
    let [_leader, server] = &start(&database).await;
    let graph = crate::harness::Client::new(server.address);
    graph.ok(crate::harness::calls::obj_add(1, "note", Default::default())).await;
    join_all((0..30).map(async |first| {
        let sets = Vec::from_iter((0..20).map(|n| format!("set {first}:{n} 0 0 1 noreply|x")));
        Connection::to(server).await.ask(&sets.join("|")).await
    }))
    .await;
    let mut client = Connection::to(server).await;
    assert_eq!(stored_items(server).await, 600);
    assert_eq!((client.ask("flush_all").await.as_str(), stored_items(server).await), ("OK", 0));
    assert!(graph.fields(1).await.is_some());

    let delayed = "set before 0 0 1|x|flush_all 3600|set after 0 0 1|x|get before after";
    assert_eq!(client.ask(delayed).await.matches("VALUE").count(), 2);
    let address = format!("--addr={}", server.address);
    let items = output_of(&["tao", "export", "--otype=tao:memcached", &address]).await;
    assert_eq!(items.matches("\"expires\"").count(), 2, "{items}");
    client.ask("flush_all 1").await;
    eventually("the items are deleted", async || stored_items(server).await == 0).await;
}

#[tokio::test]
async fn a_busy_set_does_not_starve_the_commands_of_another_follower() {
    let database = Database::new(Backend::MySql);
    let [leader, first] = &start(&database).await;
    let second = follower(leader, &[]).await;
    let mut client = Connection::to(&second).await;
    client.ask("set a 0 0 1|0").await;
    let setters = join_all((0..4).map(async |_| {
        let mut client = Connection::to(first).await;
        while client.ask("set a 0 0 1|0").await == "STORED" {}
    }));
    let appends = async {
        for _ in 0..20 {
            assert_eq!(client.ask("append a 0 0 1|1").await, "STORED");
        }
    };
    tokio::select! { _ = setters => panic!("a set has failed"), () = appends => {} }
}

#[tokio::test]
async fn racing_clients_of_two_followers_count_exactly_and_only_one_adds() {
    let database = Database::new(Backend::MySql);
    let [leader, first] = &start(&database).await;
    let servers = [first, &follower(leader, &[]).await];
    let clients = (0..32).map(async |number| {
        let mut client = Connection::to(servers[number % 2]).await;
        let (has_added, mut seen) = (client.ask("add n 0 0 1|0").await == "STORED", Vec::new());
        for _ in 0..25 {
            let reply = client.ask("incr n 1").await;
            seen.push(reply.parse::<u32>().expect(&reply));
        }
        (usize::from(has_added), seen)
    });
    let (added, seen): (Vec<_>, Vec<_>) = join_all(clients).await.into_iter().unzip();
    let mut seen = seen.concat();
    seen.sort_unstable();
    assert_eq!((added.into_iter().sum::<usize>(), seen), (1, Vec::from_iter(1..=800)));
}
