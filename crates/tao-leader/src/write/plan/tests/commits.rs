//! The phases of commits, one at a time, in the orders that races would give them.

use std::collections::BTreeSet;

use tao_model::{Attempt, CommitId, Condition, Decision, ListKey, Route, Shard};

use super::super::planner::plan_task;
use super::super::workspace::Workspace;
use super::*;

/// The rows of both databases.
struct World(Workspace<'static>);

impl World {
    fn new() -> Self {
        let effects = Effects { now_ms: NOW_MS, ..Effects::default() };
        Self(Workspace::new(Box::leak(Box::new(catalog())), &[], Rows::default(), effects))
    }

    fn run(&mut self, task: Task) -> String {
        describe(&plan_task(&mut self.0, &Default::default(), &task))
    }

    fn phase(&mut self, phase: Phase) -> Planned {
        // Every phase and outcome must survive the trip to another region.
        let phase = tao_model::decode(&tao_model::encode(&phase)).unwrap();
        let planned =
            plan_task(&mut self.0, &Default::default(), &Task::phase(phase, &catalog()).unwrap());
        Planned {
            outcome: tao_model::decode(&tao_model::encode(&planned.outcome)).unwrap(),
            ..planned
        }
    }

    /// Prepares the shards in the database that does not decide.
    fn prepare(&mut self, proposal: &mut Proposal) -> String {
        let (catalog, home) = (catalog(), proposal.owner.attempt.home);
        let is_other =
            |shard: &Shard| catalog.layout.database_of(*shard) != catalog.layout.database_of(home);
        let shards =
            Vec::from_iter(proposal.footprint.shards(&catalog).into_iter().filter(is_other));
        if shards.is_empty() {
            return "nothing".into();
        }
        let planned = self.phase(proposal.prepare(&shards, &catalog));
        let described = describe(&planned);
        if let Outcome::Prepared(prepared) = planned.outcome {
            proposal.prepared.merge(prepared);
        }
        described
    }

    fn decide(&mut self, proposal: &Proposal) -> String {
        describe(&self.phase(Phase::Decide(proposal.clone())))
    }

    fn decision(&self, proposal: &Proposal) -> Decision {
        self.0.rows.decisions[&proposal.owner.attempt].clone()
    }

    fn apply(&mut self, proposal: &Proposal) -> String {
        let (attempt, part) = (proposal.owner.attempt, self.decision(proposal));
        describe(&self.phase(Phase::Apply { attempt, part, term: 0 }))
    }

    fn abort(&mut self, attempt: Attempt, shard: u16) {
        assert_eq!(describe(&self.phase(Phase::Resolve(attempt))), "has a decision: false");
        self.phase(Phase::Release(attempt, vec![Shard(shard)]));
    }

    /// Runs a write to its end as a coordinator would, and returns its reply.
    fn commit(&mut self, mut proposal: Proposal) -> String {
        self.prepare(&mut proposal);
        let attempt = proposal.owner.attempt;
        let outcome = self.phase(Phase::Decide(proposal.clone())).outcome;
        if let Outcome::Decided(mut reply, part) = outcome {
            let Outcome::Applied(applied) =
                self.phase(Phase::Apply { attempt, part, term: 0 }).outcome
            else {
                panic!()
            };
            assert!(applied.versions.fill_in(&mut reply));
            return describe_reply(&reply);
        }
        for shard in proposal.footprint.shards(&catalog()) {
            self.phase(Phase::Release(attempt, vec![shard]));
        }
        if let Outcome::Blocked(Obstacle::Replan(claims)) = outcome {
            proposal.restart(&claims, &catalog()).unwrap();
            return self.commit(proposal);
        }
        describe(&Planned { outcome, updates: Vec::new(), intents: Vec::new() })
    }
}

fn propose(age: u64, conditions: &[Condition], mutations: &[Mutation]) -> Proposal {
    let commit = Some(CommitId(Uuid::max()));
    let write = Write {
        conditions: conditions.into(),
        mutations: mutations.into(),
        commit,
        ..Write::default()
    };
    Proposal::new((write.into(), 0), 1, &catalog(), 1000 - age).unwrap()
}

fn writes(mutations: &[Mutation]) -> Proposal {
    propose(0, &[], mutations)
}

fn set_handle(id: u64, handle: &str) -> Mutation {
    let set = [("handle".into(), Value::String(handle.into()))].into();
    Mutation::UpdateObject {
        id: Id(id),
        patch: Patch { set, ..Patch::default() },
        if_version: None,
    }
}

fn by(field: &str, amount: i64) -> Patch {
    Patch { increment: [(field.into(), amount)].into(), ..Patch::default() }
}

fn increment(id: u64, field: &str, amount: i64) -> Mutation {
    Mutation::UpdateObject { id: Id(id), patch: by(field, amount), if_version: None }
}

fn count(id1: u64, atype: &str, min: u64, max: u64) -> Condition {
    Condition::Count {
        list: ListKey { id1: Id(id1), atype: key(0, atype, 0).list.atype },
        min,
        max,
    }
}

#[test]
fn increments_and_association_updates_change_only_what_they_name() {
    let edit = |time| Mutation::UpdateAssoc { key: key(2, "liked_by", 1), time, patch: by("n", 2) };
    let like = || one(add(1, "likes", 2, Some(5)));
    let if_absent = Mutation::AddAssoc {
        key: key(1, "likes", 2),
        time: Some(6),
        fields: Fields::default(),
        if_absent: true,
    };
    let most = || one(increment(1, "karma", i64::MAX));
    check([
        (vec![one(user(1)), one(increment(1, "karma", -3))], r#"{"karma": -3}, +1"#),
        (vec![one(user(1)), one(increment(1, "lives", -1))], r#"{"lives": 8}, +1"#),
        (vec![one(user(1)), one(increment(1, "handle", 1))], "WRONG_KIND"),
        (vec![one(user(1)), one(increment(1, "age", 1))], "UNKNOWN_FIELD"),
        (vec![one(user(1)), most(), one(increment(1, "karma", 1))], "OVERFLOW"),
        (vec![one(edit(None))], "NO_ASSOC"),
        (
            vec![like(), one(edit(None)), one(edit(Some(7)))],
            r#"{"n": 4} at 7, +1 likes 2 of 1, +2 liked_by 1 of 1"#,
        ),
        (vec![like(), one(if_absent.clone())], "false at 5"),
        (vec![one(if_absent)], "true at 6, +1 likes 2 of 1, +2 liked_by 1 of 1"),
    ]);
}

#[test]
fn p9_a_commit_gives_the_same_answers_in_one_database_as_in_two() {
    for other in [2, 600] {
        let mut world = World::new();
        let (id, liked) = (Id(other), key(other, "liked_by", 1));
        assert!(
            world
                .commit(writes(&[
                    user(1),
                    add(1, "likes", other, None),
                    user(other),
                    update(other, "karma")
                ]))
                .starts_with("version")
        );
        let version = world.0.rows.objects[&id].version;
        let touch = || vec![delete(1, "saw", 9)];
        for (conditions, mutations, expected) in [
            (
                vec![
                    Condition::Object { id, version: Some(version) },
                    count(other, "liked_by", 1, 1),
                ],
                touch(),
                "false",
            ),
            (
                vec![
                    Condition::Assoc { key: liked, fields: [].into() },
                    Condition::NoObject { id },
                ],
                touch(),
                "CONDITION_FAILED condition 1",
            ),
            (
                vec![Condition::Object { id, version: Some(Version(1)) }],
                touch(),
                "CONDITION_FAILED condition 0",
            ),
            (vec![Condition::NoAssoc { key: liked }], touch(), "CONDITION_FAILED condition 0"),
            (
                vec![Condition::Assoc { key: liked, fields: [("n".into(), Value::Int(1))].into() }],
                touch(),
                "CONDITION_FAILED condition 0",
            ),
            (vec![count(other, "liked_by", 0, 0)], touch(), "CONDITION_FAILED condition 0"),
            (vec![], vec![update(1, "karma"), user(other)], "ID_TAKEN write 1"),
            (vec![], vec![add(1, "wrote", other, None)], "NO_OBJECT write 0"),
            (
                vec![],
                vec![
                    update(1, "karma"),
                    delete_object(other),
                    add_object(other, "post", IfTaken::Refuse),
                    add(1, "wrote", other, Some(3)),
                ],
                "true at 3",
            ),
        ] {
            assert_eq!(
                world.commit(propose(0, &conditions, &mutations)),
                expected,
                "{conditions:?} {mutations:?}"
            );
            assert!(world.0.rows.locks.is_empty());
        }
    }
}

#[test]
fn p9_a_unique_value_has_one_object_and_is_free_again_once_it_is_given_up() {
    let mut world = World::new();
    world.commit(writes(&[user(1), user(600)]));
    for (mutations, is_taken) in [
        (vec![set_handle(1, "ann")], false),
        (vec![set_handle(600, "ann")], true),
        (vec![set_handle(600, "Ann"), set_handle(1, "ann")], false),
        (vec![set_handle(1, "spare"), set_handle(600, "ann"), set_handle(1, "Ann")], false),
        (vec![set_handle(1, "ann")], true),
        (vec![delete_object(600), set_handle(1, "ann")], false),
    ] {
        let reply = world.commit(writes(&mutations));
        assert_eq!(reply == "NOT_UNIQUE field handle write 0", is_taken, "{mutations:?}: {reply}");
        assert!(is_taken || reply.starts_with("version"), "{reply}");
    }
    assert_eq!(world.0.rows.assocs.len(), 1);
    assert_eq!(world.run(one(set_handle(1, "bob"))), "Replan");
    assert!(world.run(one(update(1, "karma"))).starts_with("version"));
}

#[test]
fn p9_a_write_plans_again_if_the_value_to_release_has_changed() {
    let mut world = World::new();
    world.commit(writes(&[user(1), set_handle(1, "ann")]));
    let mut rename = writes(&[set_handle(1, "bob")]);
    let Outcome::Blocked(Obstacle::Replan(claims)) =
        world.phase(Phase::Decide(rename.clone())).outcome
    else {
        panic!()
    };
    world.commit(writes(&[set_handle(1, "cat")]));
    rename.restart(&claims, &catalog()).unwrap();
    assert!(world.commit(rename).starts_with("version"));
    assert_eq!(world.0.rows.assocs.len(), 1, "the claim of cat is released");
}

#[test]
fn p9_locks_keep_out_conflicting_writes_and_no_others() {
    let mut world = World::new();
    world.commit(writes(&[user(1), user(2), add_object(600, "post", IfTaken::Refuse)]));
    let mut authors = [1, 2].map(|id| {
        propose(
            0,
            &[Condition::NoAssoc { key: key(601, "saw", 7) }],
            &[add(id, "wrote", 600, None), add(id, "likes", 600, None)],
        )
    });
    assert_eq!(authors.each_mut().map(|it| world.prepare(it)), ["prepared"; 2]);
    assert_eq!(world.run(one(delete_object(600))), "Locked");
    assert_eq!(world.run(one(add(601, "saw", 7, None))), "Locked");
    assert_eq!(world.decide(&propose(0, &[count(600, "liked_by", 0, 0)], &[user(602)])), "Locked");
    assert_eq!(world.run(one(add(601, "saw", 8, Some(1)))), "true at 1, +601 saw 8 of 1");
    assert!(world.run(one(add(600, "liked_by", 700, Some(1)))).starts_with("true"));
}

#[test]
fn p9_an_older_attempt_that_waits_keeps_newcomers_out() {
    let mut world = World::new();
    let reader = |age| propose(age, &[Condition::NoObject { id: Id(600) }], &[user(1)]);
    assert_eq!(world.prepare(&mut reader(1)), "prepared");
    assert_eq!(world.prepare(&mut propose(2, &[], &[user(2), user(600)])), "Locked");
    assert_eq!(world.prepare(&mut reader(0)), "Locked");
    assert_eq!(world.0.rows.locks.len(), 2);
}

#[test]
fn p9_an_aborted_attempt_cannot_commit_and_a_committed_one_cannot_be_aborted() {
    let mut world = World::new();
    let [mut first, mut second] = [0, 1].map(|age| propose(age, &[], &[user(1), user(600)]));
    world.prepare(&mut first);
    world.abort(first.owner.attempt, 600);
    assert_eq!(world.decide(&first), "Aborted");
    world.prepare(&mut second);
    assert_eq!(world.decide(&second), "decided, +1");
    assert_eq!(
        describe(&world.phase(Phase::Resolve(second.owner.attempt))),
        "has a decision: true"
    );
    assert_eq!(world.decide(&second), "replayed");
}

#[test]
fn p9_an_attempt_that_has_outlived_the_record_of_its_abort_is_refused() {
    let (mut world, mut frozen) = (World::new(), writes(&[user(1), user(600)]));
    world.prepare(&mut frozen);
    world.abort(frozen.owner.attempt, 600);
    world.0.rows.receipts.clear();
    world.0.effects.now_ms += 10 * 60_000;
    assert_eq!(world.decide(&frozen), "UNREACHABLE");
}

#[test]
fn p9_a_part_applies_once_and_only_under_its_locks() {
    let (mut world, mut commit) = (World::new(), writes(&[user(1), user(600)]));
    world.prepare(&mut commit);
    world.decide(&commit);
    assert_eq!(world.apply(&commit), "done, +600");
    world.run(one(delete_object(600)));
    assert_eq!(world.apply(&commit), "done");
    world.0.rows.receipts.clear();
    assert_eq!(world.apply(&commit), "lost");
}

#[test]
fn p9_a_retry_is_not_judged_while_an_earlier_attempt_can_commit() {
    let attempt = |age: u64| {
        let request_id = Some(RequestId {
            key: ReceiptKey { anchor: Id(1), request_id: Uuid::max() },
            fingerprint: [1; 16],
        });
        let write = Write {
            conditions: vec![Condition::NoObject { id: Id(600) }],
            request_id,
            commit: Some(CommitId(Uuid::max())),
            ..Write::of(user(1))
        };
        Proposal::new((write.into(), 0), 1, &catalog(), 1000 - age).unwrap()
    };
    let (mut world, mut first, mut retry) = (World::new(), attempt(1), attempt(0));
    world.prepare(&mut first);
    assert_eq!(world.prepare(&mut retry), "Locked");
    assert!(retry.owner.outranks(&first.owner));
    assert_eq!(world.decide(&first), "version 1, +1");
    world.abort(first.owner.attempt, 600);
    assert_eq!(world.commit(retry), "version 1");
}

#[test]
fn p9_a_side_is_written_directly_only_after_its_route_has_delivered() {
    let mut world = World::new();
    let stalled = plan_task(&mut world.0, &Default::default(), &one(add(1, "likes", 600, None)))
        .intents
        .remove(0);
    let mut unlike = writes(&[user(600), delete(1, "likes", 600)]);
    world.prepare(&mut unlike);
    assert_eq!(world.decide(&unlike), "IntentsUnderWay");
    world.run(Task::intents(stalled.into()));
    assert_eq!(world.decide(&unlike), "decided, +600, -600 liked_by 1 of 0");
    assert_eq!(world.apply(&unlike), "done, -1 likes 600 of 0");
}

#[test]
fn p6_a_commit_that_changes_nothing_waits_for_the_intents_that_it_may_reveal() {
    let mut world = World::new();
    let sent = ["likes", "friend"].map(|atype| {
        plan_task(&mut world.0, &Default::default(), &one(add(1, atype, 600, None)))
            .intents
            .remove(0)
    });
    let awaited = |world: &mut World| {
        [("likes", "ASSOC_EXISTS write 0"), ("liked_by", "false")].map(|(atype, reply)| {
            let mut change = writes(&[change_type(1, atype, 600, "friend")]);
            assert_eq!(world.prepare(&mut change), "prepared");
            let planned = world.phase(Phase::Decide(change.clone()));
            assert_eq!(describe(&planned), reply);
            world.phase(Phase::Release(change.owner.attempt, vec![Shard(600)]));
            planned.intents.first().map(|it| it.until)
        })
    };
    assert_eq!(awaited(&mut world), [Some(sent[1].until); 2]);
    for batch in sent {
        world.run(Task::intents(batch.into()));
    }
    assert_eq!(awaited(&mut world), [None; 2]);
}

#[test]
fn p9_a_list_stays_locked_until_the_side_on_its_way_has_landed() {
    let mut world = World::new();
    plan_task(&mut world.0, &Default::default(), &one(add(1, "likes", 600, None)));
    let mut befriend = writes(&[add(1, "friend", 600, None), user(600)]);
    world.prepare(&mut befriend);
    world.decide(&befriend);
    assert_eq!(world.apply(&befriend), "holds lists, +600");
    assert_eq!(world.decide(&propose(0, &[count(600, "friend", 0, 0)], &[user(601)])), "Locked");
    assert_eq!(world.run(one(delete_object(600))), "true, -600");
    let routes = BTreeSet::from_iter(world.decision(&befriend).intents.iter().map(|it| it.route));
    assert_eq!(routes, [Route { from: Shard(1), to: Shard(600) }].into());
}

#[test]
fn p6_a_pair_that_is_being_filled_locks_only_its_own_far_side_until_that_has_landed() {
    let source = SCHEMA.replace("[assocs.saw]", "[assocs.saw]\ninverse = 'seen_by'");
    let filling =
        Catalog { schema: catalog().schema.evolve_live(&source).unwrap().schema, ..catalog() };
    let propose =
        |mutation| Proposal::new((Write::of(mutation).into(), 0), 1, &filling, 0).unwrap();
    let mut world = World::new();
    world.0.catalog = Box::leak(Box::new(filling.clone()));
    let prepare = |world: &mut World, proposal: &mut Proposal| {
        let Outcome::Prepared(prepared) =
            world.phase(proposal.prepare(&[Shard(600)], &filling)).outcome
        else {
            return false;
        };
        proposal.prepared.merge(prepared);
        true
    };
    // An earlier intent has stalled, so the deletion of the far side must wait behind it.
    plan_task(&mut world.0, &Default::default(), &one(add(1, "likes", 600, None)));
    let mut unsee = propose(delete(600, "saw", 1));
    assert!(prepare(&mut world, &mut unsee));
    assert!(prepare(&mut world, &mut propose(add(600, "saw", 2, None))));
    world.decide(&unsee);
    assert_eq!(world.apply(&unsee), "holds lists");
    let again = || propose(Mutation::ReconcilePair { key: key(600, "saw", 1) });
    let mut early = again();
    assert!(!prepare(&mut world, &mut early));
    for done in [unsee, early] {
        world.phase(Phase::Release(done.owner.attempt, vec![Shard(600)]));
    }
    assert!(prepare(&mut world, &mut again()));
}

#[test]
fn a_commit_waits_for_a_deciding_leader_that_lacks_its_schema() {
    let newer = Proposal { schema_version: 2, ..writes(&[user(1), user(2)]) };
    assert_eq!(World::new().decide(&newer), "Outdated");
}

#[test]
fn a_type_that_gets_a_unique_field_takes_no_write_under_an_older_schema() {
    let otype = catalog().schema.object_type_named("post").unwrap().number;
    let schema_barriers = [(tao_model::schema::Type::Object(otype).barrier_key(), 2)].into();
    let post = tao_model::Object {
        id: Id(2),
        otype,
        version: Version(1),
        created_ms: 0,
        fields: Fields::default(),
    };
    let tasks = [one(add_object(1, "post", IfTaken::Refuse)), one(delete_object(2)), one(user(1))];
    let planned = plan_on(
        Rows { schema_barriers, objects: [(post.id, post)].into(), ..Rows::default() },
        &tasks,
    );
    assert_eq!(
        Vec::from_iter(planned.tasks.iter().map(describe)),
        ["UNREACHABLE schema_version 2", "UNREACHABLE schema_version 2", "version 1, +1"]
    );
}
