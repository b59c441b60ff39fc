//! Which queries each kind of entry can answer.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tao_model::*;

use super::world::*;
use crate::{Lookup, Now};

fn get(list: ListKey, id2: u64, low: Option<i64>) -> Query {
    Query::assocs(list, vec![id2], TimeSpan::new(low, None))
}

fn between(list: ListKey, low: i64, high: i64) -> Query {
    Query::Range { list, window: Window { span: TimeSpan { low, high }, ..Window::first(100) } }
}

#[test]
fn a_zero_count_answers_every_query_and_survives_the_first_add() {
    let (mut world, list) = (World::new(1 << 20), list(1, 0));
    world.read(&Query::Count(list));
    for _ in 0..2 {
        let queries = [first(list, 5), get(list, 9, None), between(list, 0, 9), Query::Count(list)];
        assert!(queries.iter().all(|query| world.hits(query)));
        world.put_assoc(list, 9, Some((4, 3)));
    }
}

#[test]
fn a_complete_list_answers_get_count_and_time_range() {
    let (mut world, list) = (World::new(1 << 20), list(1, 0));
    world.grow_list(list, 100);
    world.read(&first(list, 1));
    let queries =
        [get(list, 5, None), get(list, 500, None), between(list, 3, 9), Query::Count(list)];
    assert!(queries.iter().all(|query| world.hits(query)));
}

#[test]
fn a_head_answers_what_lies_inside_it_and_grows_on_demand() {
    let (mut world, list) = (World::new(1 << 20), list(1, 0));
    world.grow_list(list, 1000);
    world.read(&first(list, 10));
    assert!(world.hits(&first(list, 128)) && world.hits(&between(list, 900, 950)));
    assert!(!world.hits(&first(list, 129)) && !world.hits(&between(list, 860, 880)));
    world.read(&first(list, 129));
    assert!(world.hits(&first(list, 512)) && !world.hits(&first(list, 513)));
}

#[test]
fn a_very_long_list_uses_the_time_bound_and_remembers_lookups() {
    let (mut world, list) = (World::new(1 << 20), list(1, 0));
    world.grow_list(list, 10_000);
    world.read(&first(list, 10));
    assert!(world.hits(&get(list, 5, Some(9990))), "the head proves it absent from the span");
    for id2 in [5, 20_000] {
        assert!(!world.read(&get(list, id2, None)));
        assert_eq!(world.fetches.last(), Some(&get(list, id2, None)));
        assert!(world.hits(&get(list, id2, None)) && world.hits(&get(list, id2, Some(6))));
    }
    world.put_assoc(list, 5, None);
    world.put_assoc(list, 20_000, Some((-1, 2)));
    assert!(world.hits(&get(list, 5, None)) && world.hits(&get(list, 20_000, None)));
}

#[test]
fn a_count_stays_right_as_it_outgrows_its_slot() {
    let (mut world, list) = (World::new(1 << 20), list(1, 0));
    world.grow_list(list, 65_534);
    world.read(&Query::Count(list));
    for id2 in 100_000..100_003 {
        world.put_assoc(list, id2, Some((0, 0)));
        assert!(world.hits(&Query::Count(list)));
    }
}

#[test]
fn lifetimes_are_jittered_and_an_entry_in_use_asks_for_a_refresh() {
    let mut world = World::new(1 << 20);
    (0..100).for_each(|id| world.grow_list(list(id, 0), id % 2));
    let queries: Vec<_> = (0..100).map(|id| first(list(id, 0), 1)).collect();
    queries.iter().for_each(|query| _ = world.read(query));
    let refreshes = |world: &World| -> Vec<Query> {
        let due = |query| match world.lookup(query) {
            Lookup::Hit { refresh, .. } => refresh,
            _ => None,
        };
        queries.iter().filter_map(due).collect()
    };
    world.now = Now(49);
    assert_eq!(refreshes(&world), []);
    world.now = Now(62);
    let due = refreshes(&world);
    assert!((25..75).contains(&due.len()), "{}", due.len());
    due.iter().for_each(|query| _ = world.fetch(query.clone()));
    world.now = Now(100);
    assert_eq!(queries.iter().filter(|query| world.hits(query)).count(), due.len());
}

#[test]
fn the_oldest_page_of_a_long_list_is_a_hit_through_writes_at_both_ends() {
    let (mut world, list) = (World::new(1 << 20), list(1, 0));
    let oldest = Query::Range { list, window: Window::oldest(10) };
    world.grow_list(list, 10_000);
    world.read(&oldest);
    for (id2, state) in [(0, None), (20_000, Some((i64::MIN, 0))), (20_001, Some((i64::MAX, 0)))] {
        world.put_assoc(list, id2, state);
        assert!(world.hits(&oldest));
    }
}

#[test]
fn a_list_that_has_lost_its_last_entry_is_renewed() {
    let (mut world, list) = (World::new(1 << 20), list(1, 0));
    world.grow_list(list, 1);
    world.read(&first(list, 1));
    world.put_assoc(list, 0, None);
    world.now = Now(74);
    world.fetch(Query::Count(list));
    world.now = Now(110);
    assert!(world.hits(&first(list, 1)));
}

fn any_query(rng: &mut StdRng, list: ListKey, ids: u64) -> Query {
    let mut bound = || rng.random_bool(0.4).then(|| rng.random_range(-25..25));
    let span = TimeSpan::new(bound(), bound());
    let after = bound().map(|time| Cursor { time, id2: Id(rng.random_range(0..ids)) });
    let mut near_edges = || *[0, 1, 2, 62, 63, 64, 127, 128, 129, 400].choose(rng).unwrap();
    let window = Window {
        after,
        span,
        skip: near_edges(),
        limit: near_edges().max(1) as u32,
        oldest_first: rng.random_bool(0.4),
    };
    match rng.random_range(0..6) {
        0 => Query::Object(Id(rng.random_range(0..40))),
        1 => Query::Count(list),
        2 => {
            Query::assocs(list, (0..rng.random_range(1..4)).map(|_| rng.random_range(0..ids)), span)
        }
        3 => Query::Range { list, window: Window { after: None, span: TimeSpan::ALL, ..window } },
        _ => Query::Range { list, window },
    }
}

#[test]
fn every_hit_equals_the_model_while_fills_race_with_writes() {
    for (seed, memory_bytes) in [(1, 2000), (2, 12_000), (3, 60_000), (4, 4 << 20)] {
        let (mut rng, mut world) = (StdRng::seed_from_u64(seed), World::new(memory_bytes));
        let (mut fills, mut hits) = (Vec::new(), 0);
        for _ in 0..20_000 {
            let id1 = rng.random_range(0..4);
            let (list, ids) = (list(id1, rng.random_range(0..2)), [2, 20, 170, 400][id1 as usize]);
            match rng.random_range(0..1000) {
                0 => world.reset(),
                1..50 => world.put_object(
                    rng.random_range(0..40),
                    *[None, Some(9), Some(70_000)].choose(&mut rng).unwrap(),
                ),
                50..400 => {
                    let time =
                        *[i64::MIN, i64::MAX, rng.random_range(-20..20), rng.random_range(-20..20)]
                            .choose(&mut rng)
                            .unwrap();
                    let bytes = if list.atype.0 == 0 { 0 } else { rng.random_range(0..300) };
                    world.put_assoc(
                        list,
                        rng.random_range(0..ids),
                        rng.random_bool(0.8).then_some((time, bytes)),
                    );
                }
                400..600 if !fills.is_empty() => {
                    let (lease, fetch, reading) =
                        fills.swap_remove(rng.random_range(0..fills.len()));
                    world.cache.fill(lease, fetch, reading, true, world.now);
                }
                _ => {
                    let query = any_query(&mut rng, list, ids);
                    hits += usize::from(world.hits(&query));
                    if let (Lookup::Miss { fetch, .. }, ..8) = (world.lookup(&query), fills.len()) {
                        fills.push((
                            world.cache.lease(fetch.item()),
                            fetch.clone(),
                            world.truth(&fetch),
                        ));
                    }
                }
            }
            assert!(world.used_bytes() <= memory_bytes as u64);
        }
        assert!(hits > 500, "seed {seed} had only {hits} hits");
    }
}
