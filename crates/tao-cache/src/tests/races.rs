//! Fills that race with changes and resets.

use tao_model::*;

use super::world::*;
use crate::Lookup;

/// Runs `meanwhile` between a fetch's read and its fill. Returns the position that waiters get.
fn fill_around(world: &mut World, fetch: Query, meanwhile: impl FnOnce(&mut World)) -> Position {
    let (lease, reading) = (world.cache.lease(fetch.item()), world.truth(&fetch));
    meanwhile(world);
    world.cache.fill(lease, fetch, reading, true, world.now).position()
}

#[test]
fn p5_a_list_written_during_its_fill_is_cached_with_the_writes() {
    let (mut world, list) = (World::new(1 << 20), list(1, 0));
    fill_around(&mut world, Query::Head { list, len: 128 }, |world| world.grow_list(list, 500));
    assert!(world.hits(&first(list, 500)));
}

#[test]
fn p3_a_fetched_answer_is_vouched_for_only_until_its_item_changed() {
    let mut world = World::new(1 << 20);
    let position = fill_around(&mut world, Query::Object(Id(1)), |world| {
        [2, 3, 1, 4].into_iter().for_each(|id| world.put_object(id, Some(1)));
    });
    assert_eq!(position, Position(2));
    assert!(world.hits(&Query::Object(Id(1))));
}

#[test]
fn p5_a_reset_drops_entries_and_voids_leases() {
    let mut world = World::new(1 << 20);
    world.put_object(2, Some(1));
    world.grow_list(list(2, 0), 1);
    let queries =
        [Query::Object(Id(2)), Query::Object(Id(3)), first(list(2, 0), 1), first(list(3, 0), 1)];
    queries.iter().for_each(|query| _ = world.read(query));
    fill_around(&mut world, Query::Object(Id(1)), World::reset);
    assert!(!queries.iter().chain([&Query::Object(Id(1))]).any(|query| world.hits(query)));
}

#[test]
fn p3_a_reset_that_arrives_late_does_not_turn_time_back() {
    let (mut world, query) = (World::new(1 << 20), Query::Object(Id(1)));
    [1, 2].into_iter().for_each(|bytes| world.put_object(1, Some(bytes)));
    world.read(&query);
    let body = UpdateBody::Reset { gaps: vec![] };
    world.cache.apply(&[Update { shard: SHARD, head: Position(1), body }], world.now);
    assert_eq!((world.cache.position(SHARD), world.hits(&query)), (Position(2), true));
}

#[test]
fn p5_changes_beyond_a_gap_are_not_applied() {
    let world = World::new(1 << 20);
    let change =
        Change::Object { id: Id(1), otype: Otype(0), state: ObjectState::Deleted, commit: None };
    let after = Mark { shard: SHARD, position: Position(1) };
    world.cache.apply(&[Update::complete(after, vec![change])], world.now);
    assert_eq!(world.cache.position(SHARD), Position(0));
}

#[test]
fn p2_nothing_is_served_below_the_floor() {
    let (mut world, query) = (World::new(1 << 20), Query::Object(Id(1)));
    world.read(&query);
    world.cache.raise_floor(Mark { shard: SHARD, position: Position(1) });
    assert!(matches!(world.lookup(&query), Lookup::Behind(Position(1))));
    world.put_object(1, Some(1));
    assert!(world.hits(&query));
}
