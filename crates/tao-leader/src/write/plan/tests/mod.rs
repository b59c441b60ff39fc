//! Tables of writes, and of the replies, changes and intents that the planner makes of them.
//!
//! Ids 1 to 511 are in one database, and ids 512 to 1023 in another. Each is on a shard of its own.

mod commits;

use std::sync::Arc;

use tao_model::{
    AssocKey, Catalog, Change, ClusterId, FeatureLevel, Fields, Id, IfTaken, IntentBatch, Layout,
    Mark, Mutation, NewObject, ObjectState, Patch, Position, ReceiptKey, RequestId, Schema,
    Sharding, Token, Value, Version, Write,
};
use tao_proto::routing;
use tao_proto::v1::outcome::Reply;
use tao_store::{Effects, Rows};
use uuid::Uuid;

use super::{Plan, Planned, needs};
use crate::write::commit::phase::{Phase, Proposal};
use crate::write::outcome::{Obstacle, Outcome};
use crate::write::task::{Task, is_plain};

const SCHEMA: &str = "
    [objects.user]
fields = { karma = 'int', lives = { type = 'int', default = 9 }, handle = { type = 'string', unique = true } }
    [objects.post]
    [assocs.likes]
    inverse = 'liked_by'
    [assocs.friend]
    inverse = 'friend'
    [assocs.saw]
[assocs.wrote]
from = 'user'
to = 'post'
";
const LAYOUT: &str = "
    [regions.east]
    leaders = ['leader:7060']
    [databases.a]
    url = 'sqlite://a.db'
    shards = '0-511'
    region = 'east'
    [databases.b]
    url = 'sqlite://b.db'
    shards = '512-1023'
    region = 'east'
    [tiers.web]
    region = 'east'
    followers = ['follower:7070']
";
const NOW_MS: i64 = 50;

fn catalog() -> Catalog {
    let (sharding, schema) = (Sharding::default(), Schema::default().evolve(SCHEMA).unwrap());
    let mut layout = Layout::parse(LAYOUT, sharding).unwrap();
    layout.version = 1;
    Catalog {
        cluster: ClusterId(Uuid::nil()),
        sharding,
        version: 2,
        schema,
        layout,
        level: FeatureLevel::NEWEST,
    }
}

fn key(id1: u64, atype: &str, id2: u64) -> AssocKey {
    let atype = catalog().schema.assoc_type_named("atype", atype).unwrap().number;
    AssocKey::new(Id(id1), atype, Id(id2))
}

fn add_object(id: u64, otype: &str, if_taken: IfTaken) -> Mutation {
    let (otype, fields) =
        (catalog().schema.object_type_named(otype).unwrap().number, Fields::default());
    Mutation::AddObject(NewObject { id: Id(id), if_taken, otype, fields, created_ms: None })
}

fn user(id: u64) -> Mutation {
    add_object(id, "user", IfTaken::Refuse)
}

fn update(id: u64, field: &str) -> Mutation {
    let set = [(field.to_owned(), Value::Int(1))].into();
    Mutation::UpdateObject {
        id: Id(id),
        patch: Patch { set, ..Patch::default() },
        if_version: None,
    }
}

fn delete_object(id: u64) -> Mutation {
    Mutation::DeleteObject { id: Id(id), if_version: None, purge: None }
}

fn add(id1: u64, atype: &str, id2: u64, time: Option<i64>) -> Mutation {
    Mutation::AddAssoc {
        key: key(id1, atype, id2),
        time,
        fields: Fields::default(),
        if_absent: false,
    }
}

fn delete(id1: u64, atype: &str, id2: u64) -> Mutation {
    Mutation::DeleteAssoc { key: key(id1, atype, id2) }
}

fn change_type(id1: u64, atype: &str, id2: u64, new_atype: &str) -> Mutation {
    Mutation::ChangeAssocType {
        key: key(id1, atype, id2),
        new_atype: key(0, new_atype, 0).list.atype,
    }
}

fn task(write: Write) -> Task {
    Task::write(write.into(), 0, &catalog())
}

/// A commit within one database.
fn list<const N: usize>(mutations: [Mutation; N]) -> Task {
    let write = Write { mutations: mutations.into(), ..Write::default() };
    let proposal = Proposal::new((write.into(), 0), 1, &catalog(), 0).unwrap();
    Task::phase(Phase::Decide(proposal), &catalog()).unwrap()
}

fn one(mutation: Mutation) -> Task {
    task(Write::of(mutation))
}

fn at_version(version: u64, mut mutation: Mutation) -> Task {
    if let Mutation::UpdateObject { if_version, .. } | Mutation::DeleteObject { if_version, .. } =
        &mut mutation
    {
        *if_version = Some(Version(version));
    }
    one(mutation)
}

fn with_request_id(fingerprint: u8, mutation: Mutation) -> Task {
    let key = ReceiptKey { anchor: Id(1), request_id: Uuid::max() };
    task(Write {
        request_id: Some(RequestId { key, fingerprint: [fingerprint; 16] }),
        ..Write::of(mutation)
    })
}

/// Plans the tasks as one group, on shards that are all at position 0.
fn plan_on(rows: Rows, tasks: &[Task]) -> Plan {
    let catalog = catalog();
    let marks = catalog.sharding.shards().map(|shard| Mark { shard, position: Position(0) });
    let effects = Effects { now_ms: NOW_MS, ..Effects::default() };
    super::plan(
        &catalog,
        &Vec::from_iter(marks),
        (&Default::default(), rows),
        effects,
        &Vec::from_iter(tasks),
    )
}

fn plan(tasks: &[Task]) -> Plan {
    plan_on(Rows::default(), tasks)
}

fn name(AssocKey { list, id2 }: AssocKey) -> String {
    format!("{} {} {id2}", list.id1, catalog().schema.assoc_type(list.atype).unwrap().name)
}

#[expect(clippy::wildcard_enum_match_arm)]
fn describe_reply(reply: &Reply) -> String {
    match reply {
        Reply::Error(error) => {
            let details = error.metadata.iter().map(|(key, value)| format!(" {key} {value}"));
            [error.reason.clone()].into_iter().chain(details).collect()
        }
        Reply::ObjAdd(it) => format!("version {}", it.version),
        Reply::ObjUpdate(it) if it.incremented.is_empty() => format!("version {}", it.version),
        Reply::ObjUpdate(it) => format!("{:?}", it.incremented),
        Reply::ObjDelete(it) => it.deleted.to_string(),
        Reply::AssocAdd(it) => format!("{} at {}", it.created, it.time),
        Reply::AssocUpdate(it) => format!("{:?} at {}", it.incremented, it.time),
        Reply::AssocDelete(it) => it.deleted.to_string(),
        Reply::AssocChangeType(it) => it.changed.to_string(),
        Reply::Commit(it) => {
            describe_reply(&it.results.last().unwrap().reply.clone().unwrap().into())
        }
        other => format!("{other:?}"),
    }
}

/// The reply, then each change, then each side that is left to an intent.
fn describe(Planned { outcome, updates, intents }: &Planned) -> String {
    let reply = match outcome {
        Outcome::Delivered { received, applied } => {
            format!("applied {applied} up to {}", received.0)
        }
        Outcome::Reply(reply) => describe_reply(reply),
        Outcome::Decided(..) => "decided".into(),
        Outcome::Replayed(..) => "replayed".into(),
        Outcome::Blocked(Obstacle::IdTaken) => "draw again".into(),
        Outcome::Blocked(obstacle) => format!("{obstacle:?}").split('(').take(1).collect(),
        Outcome::Prepared(_) => "prepared".into(),
        Outcome::Resolved(decision) => format!("has a decision: {}", decision.is_some()),
        Outcome::Applied(it) if it.is_lost => "lost".into(),
        Outcome::Applied(it) if it.holds_lists => "holds lists".into(),
        Outcome::Applied(_) | Outcome::Done => "done".into(),
    };
    let sign = |is_there| if is_there { '+' } else { '-' };
    let changes = updates.iter().flat_map(|update| update.changes()).map(|change| match change {
        Change::Object { id, state, .. } => format!("{}{id}", sign(*state != ObjectState::Deleted)),
        Change::Assoc(it) => format!("{}{} of {}", sign(it.new.is_some()), name(it.key), it.count),
        Change::Recounted { .. } => "recounted".into(),
    });
    let sides = intents.iter().flat_map(IntentBatch::sides);
    let sides =
        sides.map(|side| format!("intent {}{}", sign(side.state.is_some()), name(side.key)));
    [reply].into_iter().chain(changes).chain(sides).collect::<Vec<_>>().join(", ")
}

/// Each row holds a group of tasks, and the expected result of the group's last task.
fn check<const N: usize>(table: [(Vec<Task>, &str); N]) {
    for (row, (tasks, expected)) in table.into_iter().enumerate() {
        assert_eq!(describe(plan(&tasks).tasks.last().unwrap()), expected, "row {row}");
    }
}

#[test]
fn objects_are_added_updated_and_deleted() {
    let replace = |otype| one(add_object(1, otype, IfTaken::Replace));
    check([
        (vec![one(user(1))], "version 1, +1"),
        (vec![one(user(1)), one(user(1))], "ID_TAKEN"),
        (vec![one(user(1)), one(add_object(1, "user", IfTaken::DrawAgain))], "draw again"),
        (vec![one(user(1)), replace("user")], "version 1"),
        (vec![one(user(1)), one(update(1, "karma")), replace("user")], "version 3, +1"),
        (vec![one(user(1)), replace("post")], "ID_TAKEN"),
        (vec![one(update(1, "karma"))], "NO_OBJECT"),
        (vec![one(user(1)), one(update(1, "age"))], "UNKNOWN_FIELD"),
        (vec![one(delete_object(1))], "false"),
        (vec![one(user(1)), one(delete_object(1))], "true, -1"),
        (vec![one(user(1)), one(delete_object(1)), one(user(1))], "version 3, +1"),
    ]);
}

#[test]
fn a_condition_is_checked_against_the_writes_before_it() {
    check([
        (vec![at_version(1, delete_object(1))], "NO_OBJECT"),
        (vec![one(user(1)), at_version(1, update(1, "karma"))], "version 2, +1"),
        (vec![one(user(1)), at_version(2, delete_object(1))], "VERSION_MISMATCH"),
        (
            vec![one(user(1)), one(update(1, "karma")), at_version(1, delete_object(1))],
            "VERSION_MISMATCH",
        ),
    ]);
}

#[test]
fn the_mutations_of_a_write_see_each_other_and_are_kept_or_dropped_together() {
    let refused = || list([user(1), add(1, "saw", 2, None), update(1, "age")]);
    check([
        (vec![list([user(1), update(1, "karma")])], "version 2, +1, +1"),
        (
            vec![list([add(1, "saw", 2, None), add(1, "saw", 3, None), delete(1, "saw", 2)])],
            "true, +1 saw 2 of 1, +1 saw 3 of 2, -1 saw 2 of 1",
        ),
        (vec![refused()], "UNKNOWN_FIELD write 2"),
        (vec![refused(), one(user(1))], "version 1, +1"),
        (vec![refused(), one(add(1, "saw", 2, None))], "true at 50, +1 saw 2 of 1"),
        (vec![list([add(1, "likes", 2, None), update(1, "karma")])], "NO_OBJECT write 1"),
    ]);
    let effects = plan(&[refused(), list([add(1, "likes", 2, None), update(1, "karma")])]).effects;
    assert!(effects.log.is_empty() && effects.objects.is_empty() && effects.intents.is_empty());
}

#[test]
fn only_a_write_that_one_shard_can_judge_is_plain() {
    let released = Catalog { level: FeatureLevel::FIRST, ..catalog() };
    let away = || Write::of(change_type(600, "saw", 1, "likes"));
    assert!(
        is_plain(&away(), &released)
            && is_plain(&Write::of(change_type(1, "saw", 600, "likes")), &catalog())
    );
    let several = Write { mutations: vec![user(1), user(2)], ..Write::default() };
    for write in [away(), several, Write::of(add(1, "wrote", 2, None))] {
        assert!(!is_plain(&write, &catalog()), "{write:?}");
    }
}

#[test]
fn p1_a_request_id_applies_once_and_a_refusal_leaves_no_receipt() {
    let like = || add(1, "likes", 2, None);
    check([
        (
            vec![
                with_request_id(7, like()),
                one(delete(1, "likes", 2)),
                with_request_id(7, like()),
            ],
            "true at 50",
        ),
        (vec![with_request_id(7, like()), with_request_id(8, like())], "REQUEST_ID_REUSED"),
        (
            vec![
                with_request_id(7, update(1, "karma")),
                one(user(1)),
                with_request_id(7, update(1, "karma")),
            ],
            "version 2, +1",
        ),
    ]);
}

#[test]
fn p6_both_sides_of_a_pair_in_one_database_change_together() {
    let like = |time| one(add(1, "likes", 2, time));
    check([
        (vec![like(None)], "true at 50, +1 likes 2 of 1, +2 liked_by 1 of 1"),
        (vec![like(Some(5)), like(None)], "false at 5"),
        (vec![like(Some(5)), like(Some(6))], "false at 6, +1 likes 2 of 1, +2 liked_by 1 of 1"),
        (
            vec![like(None), one(add(3, "likes", 2, None))],
            "true at 50, +2 liked_by 3 of 2, +3 likes 2 of 1",
        ),
        (
            vec![like(None), one(delete(2, "liked_by", 1))],
            "true, -1 likes 2 of 0, -2 liked_by 1 of 0",
        ),
        (vec![one(delete(1, "likes", 2))], "false"),
        (vec![one(add(1, "friend", 1, None))], "true at 50, +1 friend 1 of 1"),
        (vec![one(add(1, "likes", 1, None))], "true at 50, +1 likes 1 of 1, +1 liked_by 1 of 1"),
        (
            vec![like(None), one(change_type(1, "likes", 2, "saw"))],
            "true, -1 likes 2 of 0, +1 saw 2 of 1, -2 liked_by 1 of 0",
        ),
        (
            vec![like(None), one(add(1, "saw", 2, None)), one(change_type(1, "likes", 2, "saw"))],
            "ASSOC_EXISTS",
        ),
        (vec![one(change_type(1, "likes", 2, "saw"))], "false"),
    ]);
}

#[test]
fn p6_the_side_in_another_database_is_left_to_an_intent() {
    let (like, reconcile) = (
        || one(add(1, "likes", 600, None)),
        || one(Mutation::ReconcilePair { key: key(600, "liked_by", 1) }),
    );
    check([
        (vec![like()], "true at 50, +1 likes 600 of 1, intent +600 liked_by 1"),
        // The home is the smaller id, whichever side the write names.
        (
            vec![one(add(600, "likes", 1, None))],
            "true at 50, +1 liked_by 600 of 1, intent +600 likes 1",
        ),
        (
            vec![like(), one(delete(600, "liked_by", 1))],
            "true, -1 likes 600 of 0, intent -600 liked_by 1",
        ),
        (vec![one(add(1, "saw", 600, None))], "true at 50, +1 saw 600 of 1"),
        (vec![like(), reconcile()], "false, intent +600 liked_by 1"),
        (vec![reconcile()], "false, intent -600 liked_by 1"),
        (
            vec![one(add(600, "saw", 1, None)), one(change_type(600, "saw", 1, "likes"))],
            "true, -600 saw 1 of 0, +600 likes 1 of 1, intent +1 liked_by 600",
        ),
    ]);
}

#[test]
fn p6_intents_apply_once_and_in_order() {
    let batches = |tasks: &[Task]| -> Vec<_> {
        plan(tasks).tasks.into_iter().flat_map(|it| it.intents).map(Arc::new).collect()
    };
    let sent = batches(&[one(add(1, "likes", 600, None)), one(delete(1, "likes", 600))]);
    let deliver =
        |order: &[usize]| order.iter().map(|n| Task::intents(Arc::clone(&sent[*n]))).collect();
    let from_away =
        batches(&[one(add(600, "saw", 1, None)), one(change_type(600, "saw", 1, "likes"))]);
    check([
        (deliver(&[0]), "applied 1 up to 1, +600 liked_by 1 of 1"),
        (deliver(&[0, 0]), "applied 0 up to 1"),
        (deliver(&[1]), "applied 0 up to 0"),
        (deliver(&[0, 1]), "applied 1 up to 2, -600 liked_by 1 of 0"),
        (deliver(&[0, 1, 0]), "applied 0 up to 2"),
        // An intent that arrives at its pair's home is sent back.
        (
            vec![Task::intents(Arc::clone(&from_away[0]))],
            "applied 1 up to 3, +1 liked_by 600 of 1, intent +600 likes 1",
        ),
    ]);
}

#[test]
fn p6_shards_that_now_share_a_database_use_intents_until_none_is_under_way() {
    let like = [one(add(1, "likes", 2, None))];
    let route = like[0].route.unwrap();
    assert_eq!(needs(&catalog(), &[&like[0]]).routes, [route, route.reversed()].into());
    for (received, expected) in [(4, "intent +2 liked_by 1"), (5, "+2 liked_by 1 of 1")] {
        let mut rows = Rows::default();
        rows.routes.entry(route).or_default().sent.0 = 5;
        rows.routes.entry(route.reversed()).or_default().received.0 = received;
        assert_eq!(
            describe(&plan_on(rows, &like).tasks[0]),
            format!("true at 50, +1 likes 2 of 1, {expected}")
        );
    }
}

#[test]
fn a_schema_barrier_stops_only_the_writes_parsed_under_an_older_schema() {
    for (atype, barrier, expected) in
        [("saw", 2, "UNREACHABLE schema_version 2"), ("saw", 1, "false"), ("likes", 2, "false")]
    {
        let schema_barriers = [(key(0, atype, 0).list.atype, barrier)].into();
        let planned =
            plan_on(Rows { schema_barriers, ..Rows::default() }, &[one(delete(1, "saw", 2))]);
        assert_eq!(describe(&planned.tasks[0]), expected);
    }
}

#[test]
fn p4_a_token_names_each_locked_shard_at_its_position_after_the_write() {
    let tasks = [one(user(1)), one(add(1, "likes", 2, None)), one(add(1, "likes", 600, None))];
    let expected: [&[(u16, u64)]; 3] = [&[(1, 1)], &[(1, 2), (2, 1)], &[(1, 3)]];
    for (planned, expected) in plan(&tasks).tasks.into_iter().zip(expected) {
        let Outcome::Reply(mut reply) = planned.outcome else { panic!("no reply") };
        let token = Token::decode(routing::token_of(&mut reply).unwrap()).unwrap();
        assert_eq!(
            Vec::from_iter(token.marks.iter().map(|it| (it.shard.0, it.position.0))),
            expected
        );
    }
}
