//! Table-driven tests of where a map sends a shard.
//!
//! A pool is written as its servers' names. `me` is this follower, and a name that ends in `!` is
//! down.

use tao_model::Sharding;
use tao_proto::peer::Pong;
use tao_rpc::PeerRole;

use super::*;

fn pool(names: &str) -> Pool {
    let server = |name: &str| {
        let address: Address = format!("{}:7070", name.trim_end_matches('!')).parse().unwrap();
        let peer = Peer::new(PeerRole::Follower, address.clone());
        if !name.ends_with('!') {
            peer.calls.set_up();
        }
        Server { address, peer: (name != "me").then(|| Arc::new(peer)) }
    };
    Pool(names.split_whitespace().map(server).collect())
}

fn map(followers: &str, backup: &str, gutter: &str) -> Map {
    let (followers, backup, gutter) = (pool(followers), pool(backup), pool(gutter));
    Map { followers, backup, gutter, leaders: pool("leader"), ..Map::default() }
}

fn set_pong(pool: &Pool, name: &str, pong: Pong) {
    pool.peers().find(|peer| peer.address.host() == name).unwrap().pong.store(Arc::new(pong));
}

fn shards_of(pool: &Pool, name: &str) -> Vec<Shard> {
    let is_owned = |shard: &Shard| pool.owner(*shard).unwrap().address.host() == name;
    let shards: Vec<_> = Sharding::default().shards().filter(is_owned).collect();
    assert!(!shards.is_empty());
    shards
}

fn destination(map: &Map, shard: Shard) -> String {
    match map.destination(shard) {
        Destination::Here => "me".into(),
        Destination::Elsewhere(peer) => peer.address.host().into(),
        Destination::PassThrough => "leader".into(),
    }
}

#[test]
fn a_shard_fails_over_to_the_backup_then_the_gutter_then_the_leader() {
    for (followers, backup, gutter, owner, expected) in [
        ("me a", "", "", "me", "me"),
        ("me a", "b", "g", "a", "a"),
        ("me a!", "b", "g", "a", "b"),
        ("me a!", "b!", "g", "a", "g"),
        ("me a!", "", "g! h", "a", "h"),
        ("a! c", "", "me", "a", "me"),
        // A shard never fails over to another member, whose own shards would lose memory.
        ("me a! c", "", "", "a", "leader"),
        ("me a!", "b!", "g!", "a", "leader"),
    ] {
        let map = map(followers, backup, gutter);
        for shard in shards_of(&map.followers, owner) {
            assert_eq!(destination(&map, shard), expected, "{followers} | {backup} | {gutter}");
            assert_eq!(map.owns(shard), owner == "me");
        }
    }
    let without_file = map("", "", "");
    assert!(without_file.owns(Shard(7)) && destination(&without_file, Shard(7)) == "me");
}

#[test]
fn a_new_follower_takes_its_share_and_no_other_shard_moves() {
    let (before, after) = (pool("me a b"), pool("me a b new"));
    assert!((200..=312).contains(&shards_of(&after, "new").len()));
    for name in ["me", "a", "b"] {
        let had = shards_of(&before, name);
        assert!(shards_of(&after, name).iter().all(|shard| had.contains(shard)), "{name}");
    }
}

#[test]
fn a_shard_goes_to_a_leader_that_is_up_and_can_reach_its_database() {
    for (leaders, without_database, expected) in [
        ("a b", "", Some("a")),
        ("a! b", "", Some("b")),
        ("a b", "a", Some("b")),
        ("a b", "a b", Some("a")),
        ("a b!", "a", Some("a")),
        ("a! b!", "", None),
    ] {
        let map = Map { leaders: pool(leaders), ..Map::default() };
        for name in without_database.split_whitespace() {
            set_pong(&map.leaders, name, Pong { down_databases: vec![0], ..Pong::default() });
        }
        for shard in shards_of(&map.leaders, "a") {
            let leader = map.leader(shard, None).map(|leader| leader.address.host());
            assert_eq!(leader, expected, "{leaders}, without the database: {without_database}");
        }
    }
}

#[test]
fn p2_the_old_map_stays_until_a_newcomer_has_joined() {
    for (followers, is_joining, members_version, old_leader, expected) in [
        ("me a new!", false, 1, "leader", true),
        ("me a new", true, 1, "leader", true),
        ("me a new", false, 1, "leader", false),
        // Another member has switched already.
        ("me a new", true, 2, "leader", false),
        // Only the new map has a leader that is up.
        ("me a new!", false, 1, "leader!", false),
    ] {
        let old = Map { leaders: pool(old_leader), ..map("me a", "", "") };
        let mut next = map(followers, "", "");
        next.layout.version = 2;
        set_pong(&next.followers, "a", Pong { layout_version: members_version, ..Pong::default() });
        set_pong(&next.followers, "new", Pong { is_arriving: is_joining, ..Pong::default() });
        assert_eq!(old.waits_for(&next), expected, "{followers}, {is_joining}, {members_version}");
    }
}
