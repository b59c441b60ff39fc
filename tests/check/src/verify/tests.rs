//! Small histories that keep or break one promise each.

use std::time::Duration;

use tao_model::*;

use super::verify;
use crate::op::{Write, *};
use crate::*;

const ID: Id = Id(0);

fn ms(ms: u64) -> Duration {
    Duration::from_millis(ms)
}

fn at(position: u64) -> Mark {
    Mark { shard: Shard(0), position: Position(position) }
}

fn token(position: u64) -> Token {
    Token { cluster: ClusterId(uuid::Uuid::nil()), marks: vec![at(position)] }
}

fn call(stamp: Stamp, tier: &str, start_ms: u64, op: Op, outcome: Outcome) -> Call {
    let origin = Origin { tier: tier.into(), follower: format!("{tier}:1").parse().ok() };
    Call {
        stamp,
        origin,
        span: ms(start_ms)..ms(start_ms + 5),
        op,
        outcome,
        has_stray_attempt: false,
    }
}

fn wrote(flag: bool, position: u64) -> Outcome {
    Outcome::Wrote { flag, new_id: None, token: token(position) }
}

/// Shows the object as write 1 or 2 left it, or else its absence.
fn read(tier: &str, start_ms: u64, freshness: Freshness, stamp: Option<Stamp>) -> Call {
    let op = Op::Read(Read { query: Query::Object(ID), freshness, no_fill: false });
    let seen = stamp.map(|stamp| Seen { stamp, version: stamp as u64 });
    call(9, tier, start_ms, op, Outcome::Saw(Sight::Object(seen)))
}

/// The east adds an object at 10 ms and updates it at 20 ms, and the log has these stamps.
fn broken(
    logged: &[Stamp],
    later: Vec<Call>,
    excuses: &[Excuse],
    forks: &[Fork],
) -> Option<&'static str> {
    let record = |(position, stamp): (u64, &Stamp)| {
        let fields = Fields::encode([(STAMP.into(), Value::Int(*stamp))].into());
        let object =
            Object { id: ID, otype: Otype(0), version: Version(position), created_ms: 0, fields };
        Record { mark: at(position), change: Change::written(object), at: ms(position * 10) }
    };
    let catalog = Catalog {
        cluster: token(0).cluster,
        sharding: Sharding::default(),
        version: 1,
        schema: Schema::default().evolve("[objects.thing]").unwrap(),
        layout: Layout::default(),
        level: tao_model::FeatureLevel::NEWEST,
    };
    let ledger = Ledger::new(catalog, (1..).zip(logged).map(record).collect(), forks);
    let mut calls = vec![
        call(1, "east", 10, Op::Write(Write::AddObject(ID)), wrote(true, 1)),
        call(2, "east", 20, Op::Write(Write::Update { id: ID, expected: None }), wrote(true, 2)),
    ];
    calls.extend(later);
    calls.sort_by_key(|call| call.span.end);
    let excuses = excuses.iter().map(|excuse| (excuse.clone(), vec![ms(30)..ms(31); 1])).collect();
    let history = History { calls, excuses, ..History::default() };
    let violation = verify(&history, &ledger).err()?;
    assert!(violation.account(&history, &ledger).starts_with(violation.promise));
    Some(violation.promise)
}

#[test]
fn each_stale_read_is_blamed_on_its_promise() {
    use Freshness::*;
    for (calls, expected) in [
        (vec![read("west", 40, Plain, None), read("west", 50, Plain, Some(1))], None),
        (vec![read("east", 22, Critical, Some(1)), read("east", 40, Plain, Some(2))], None),
        (vec![read("west", 40, Within(ms(20)), Some(1))], None),
        (vec![read("east", 40, Plain, Some(1))], Some("P2")),
        (vec![read("west", 40, Plain, Some(2)), read("west", 50, Plain, Some(1))], Some("P3")),
        (vec![read("west", 40, Within(ms(10)), Some(1))], Some("P4")),
        (vec![read("west", 40, AtLeast(token(2)), Some(1))], Some("P4")),
        (vec![read("west", 40, Critical, None)], Some("P4")),
        (vec![read("west", 40, Plain, Some(7))], Some("P7")),
        (vec![read("west", 1, Plain, Some(2))], Some("P7")),
    ] {
        assert_eq!(broken(&[1, 2], calls.clone(), &[], &[]), expected, "{calls:?}");
    }
}

#[test]
fn p2_takes_a_token_only_across_a_failure() {
    let stale = || vec![read("east", 40, Freshness::Plain, Some(1))];
    let (failure, restart) =
        (Excuse::Failure("east".into()), Excuse::Restart("east:1".parse().unwrap()));
    assert_eq!(broken(&[1, 2], stale(), std::slice::from_ref(&failure), &[]), Some("P2"));
    assert_eq!(broken(&[1, 2], stale(), &[failure, restart], &[]), None);
}

#[test]
fn p1_a_write_is_logged_once_and_has_a_result_that_some_order_gives() {
    assert_eq!(broken(&[1], vec![], &[], &[]), Some("P1"));
    assert_eq!(broken(&[1, 2, 1], vec![], &[], &[]), Some("P1"));
    let delete =
        |start_ms, outcome| call(3, "west", start_ms, Op::Write(Write::DeleteObject(ID)), outcome);
    assert_eq!(broken(&[1, 2], vec![delete(40, wrote(false, 2))], &[], &[]), Some("P1 or P4"));
    let stray = Call {
        has_stray_attempt: true,
        ..delete(30, Outcome::Failed(Reason::Unreachable(Default::default())))
    };
    assert_eq!(broken(&[1, 2], vec![stray, delete(40, wrote(false, 2))], &[], &[]), None);
}

#[test]
fn p4_only_a_token_in_a_forks_gap_is_lost() {
    let gap = Gap { after: Position(1), until: Position(99) };
    let fork = [Fork { shard: Shard(0), gap, at: ms(30) }];
    let with = |position| read("west", 40, Freshness::AtLeast(token(position)), Some(1));
    let refused = |position| Call { outcome: Outcome::Failed(Reason::TokenLost), ..with(position) };
    for (call, expected) in
        [(with(1), None), (refused(2), None), (with(2), Some("P4")), (refused(1), Some("P4"))]
    {
        assert_eq!(broken(&[1, 2], vec![call], &[], &fork), expected);
    }
}
