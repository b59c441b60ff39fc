//! The safeguards, and how to break each one.

/// The arguments with which `cargo test` builds only the binary that has a test.
pub type Suite = [&'static str; 2];

const CACHE: Suite = ["--package=tao-cache", "--lib"];
const LEADER: Suite = ["--package=tao-leader", "--lib"];
pub const SYSTEM: Suite = ["--workspace", "--test=system"];

pub struct Mutant {
    pub name: &'static str,
    /// Under `crates/`.
    pub file: &'static str,
    /// Occurs once in the file.
    pub sound: &'static str,
    pub broken: &'static str,
    /// The test that must fail. Without one, the simulation must.
    pub test: Option<(Suite, &'static str)>,
}

const fn simulated(
    name: &'static str,
    file: &'static str,
    [sound, broken]: [&'static str; 2],
) -> Mutant {
    Mutant { name, file, sound, broken, test: None }
}

const fn tested(
    name: &'static str,
    file: &'static str,
    edit: [&'static str; 2],
    test: (Suite, &'static str),
) -> Mutant {
    Mutant { test: Some(test), ..simulated(name, file, edit) }
}

pub const MUTANTS: [Mutant; 35] = [
    simulated("leases", "tao-cache/src/stripe.rs", ["self.leases.note(position, change);", ""]),
    simulated(
        "version-of-a-fetch",
        "tao-coherence/src/read_through.rs",
        ["if Some(fetched.position()) < oldest", "if false"],
    ),
    Mutant {
        name: "version-of-a-reset",
        file: "tao-cache/src/cache.rs",
        sound: "if head > state.position",
        broken: "if head != state.position",
        test: Some((CACHE, "p3_a_reset_that_arrives_late_does_not_turn_time_back")),
    },
    simulated(
        "version-of-a-write",
        "tao-leader/src/write/plan/objects.rs",
        ["found != expected", "false"],
    ),
    simulated(
        "gap-detection",
        "tao-model/src/change.rs",
        ["position.0.checked_sub(after.0)", "Some(position.0.saturating_sub(after.0))"],
    ),
    simulated("markers", "tao-leader/src/changelog/feed.rs", ["change.item() != item", "true"]),
    simulated("floors", "tao-cache/src/cache.rs", ["if position < floor", "if false"]),
    simulated(
        "request-id-lookup",
        "tao-leader/src/write/plan/receipts.rs",
        ["receipts.get(&id.key)?", "receipts.get(&id.key).filter(|_| false)?"],
    ),
    simulated(
        "inverse-repair",
        "tao-leader/src/write/redelivery.rs",
        ["clock.unix_ms() - STALLED_MS", "clock.unix_ms() * 0"],
    ),
    simulated(
        "epoch-of-a-token",
        "tao-cache/src/cache.rs",
        ["gap.contains(mark.position)", "false"],
    ),
    simulated(
        "epoch-of-a-primary",
        "tao-leader/src/replication/role.rs",
        ["self.local.term < self.remote_term", "false"],
    ),
    Mutant {
        name: "epoch-during-a-read",
        file: "tao-follower/src/read/local.rs",
        sound: "self.cache.local().forks() != forks",
        broken: "false",
        test: Some((SYSTEM, "p4_a_token_is_lost_also_if_its_epoch_ends_during_the_read::mysql")),
    },
    Mutant {
        name: "join",
        file: "tao-follower/src/tier/join.rs",
        sound: "catch_up_owned(tier, cache, Deadline::after(timeout)).await;",
        broken: "",
        test: Some((SYSTEM, "p2_a_newcomer_shows_the_writes_that_passed_it_by_while_it_warmed_up")),
    },
    Mutant {
        name: "shard-lock",
        file: "tao-store/src/sql/locking.rs",
        sound: "\"FOR UPDATE\"",
        broken: "\"\"",
        test: Some((SYSTEM, "a_shard_has_one_writer_at_a_time::mysql")),
    },
    simulated(
        "locks-of-a-write",
        "tao-leader/src/write/plan/plain.rs",
        ["!blockers.is_empty()", "false"],
    ),
    simulated(
        "locks-of-a-decision",
        "tao-leader/src/write/plan/decide.rs",
        ["!blockers.is_empty()", "false"],
    ),
    simulated(
        "locks-of-a-prepare",
        "tao-leader/src/write/plan/participant.rs",
        ["!blockers.is_empty()", "false"],
    ),
    simulated(
        "abort-record",
        "tao-leader/src/write/plan/planner.rs",
        ["decision.is_none()", "false"],
    ),
    simulated(
        "commit-recovery",
        "tao-leader/src/write/commit/recovery.rs",
        [">= ABANDONED_AFTER", "== Duration::MAX"],
    ),
    simulated("claims", "tao-leader/src/write/plan/claims.rs", ["holder != id", "false"]),
    tested(
        "replanning",
        "tao-leader/src/write/plan/mutations.rs",
        ["if stage.lacks_locks", "if false"],
        (LEADER, "p9_a_write_plans_again"),
    ),
    tested(
        "age-of-an-attempt",
        "tao-leader/src/write/plan/decide.rs",
        ["age_ms > MAX_AGE_MS", "false"],
        (LEADER, "p9_an_attempt_that_has_outlived"),
    ),
    tested(
        "earlier-attempts",
        "tao-leader/src/write/plan/locks.rs",
        ["it.is_same_request(&other.owner)", "false"],
        (LEADER, "p9_a_retry_is_not_judged"),
    ),
    tested(
        "part-applies-once",
        "tao-leader/src/write/plan/participant.rs",
        ["&& !has_locks", "&& false"],
        (LEADER, "p9_a_part_applies_once"),
    ),
    tested(
        "intents-first",
        "tao-leader/src/write/plan/decide.rs",
        ["unsettled.is_empty()", "true"],
        (LEADER, "p9_a_side_is_written_directly"),
    ),
    tested(
        "held-lists",
        "tao-leader/src/write/plan/participant.rs",
        ["applied.holds_lists && awaits_intents(what)", "false"],
        (LEADER, "p9_a_list_stays_locked"),
    ),
    tested(
        "held-far-sides",
        "tao-leader/src/write/plan/participant.rs",
        ["Lockable::Count(_) | Lockable::FarSide(_)", "Lockable::Count(_)"],
        (LEADER, "p6_a_pair_that_is_being_filled"),
    ),
    tested(
        "typed-ends",
        "tao-leader/src/write/plan/pairs.rs",
        ["found != otype", "false"],
        (LEADER, "p9_a_commit_gives_the_same_answers"),
    ),
    tested(
        "term-of-a-decision",
        "tao-leader/src/write/commit/executor.rs",
        ["*term < placement", "false && *term < placement"],
        (LEADER, "p9_the_decision_of_a_replaced_primary"),
    ),
    tested(
        "older-wins",
        "tao-leader/src/write/commit/coordinator.rs",
        ["self.abort_younger(&owners).await;", ""],
        (SYSTEM, "p9_commits_that_lock_in_opposite_orders_all_succeed::mysql"),
    ),
    tested(
        "feature-level",
        "tao-leader/src/api/service.rs",
        ["level_of(&request) < catalog.level", "false"],
        (SYSTEM, "all_that_a_release_has_stored_opens_whole::mysql"),
    ),
    tested(
        "nearest-leader",
        "tao-leader/src/topology/databases.rs",
        ["(placement.is_beside(&leader.address, database), leader", "(true, leader"],
        (SYSTEM, "commits_go_to_the_primarys_region"),
    ),
    tested(
        "late-schema",
        "tao-leader/src/write/router.rs",
        ["while let Reply::Error(error)", "if let Reply::Error(error)"],
        (SYSTEM, "a_relayed_write_waits_for_a_leader"),
    ),
    tested(
        "end-of-a-backfill",
        "tao-follower/src/api/jobs.rs",
        ["wait_for_spread(parts, listing.schema_version, deadline).await;", ""],
        (SYSTEM, "renames_drops_and_defaults_show_at_once_and_are_then_stored::mysql"),
    ),
    tested(
        "removed-default",
        "tao-leader/src/topology/schema_change/mod.rs",
        ["old.schema.types_changing_after_backfill()", "BTreeSet::new()"],
        (SYSTEM, "renames_drops_and_defaults_show_at_once_and_are_then_stored::mysql"),
    ),
];

#[test]
fn each_mutant_still_finds_its_safeguard() {
    for Mutant { name, file, sound, .. } in MUTANTS {
        let source = std::fs::read_to_string(xtask::root().join("crates").join(file)).unwrap();
        assert_eq!(source.matches(sound).count(), 1, "{name}");
    }
}
