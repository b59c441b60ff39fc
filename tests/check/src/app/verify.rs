//! Holds the application's history and its state at the end to P9. It is pure.

use std::collections::{BTreeMap, BTreeSet};

use tao_client::Reason;
use tao_model::Value;

use super::end_state::EndState;
use super::{Action, Balance, Call, MAX_MEMBERS, Told};

type Verdict = Result<(), String>;

pub fn verify(calls: &[Call], state: &EndState) -> Verdict {
    calls.iter().try_for_each(|call| is_all_or_nothing(call, state))?;
    coins_are_conserved(calls, state)?;
    rules_hold(calls, state)?;
    is_serializable(calls, state)
}

fn has(state: &EndState, id1: u64, atype: &str, id2: u64) -> bool {
    state.assocs.contains(&(id1, atype.into(), id2))
}

fn is_all_or_nothing(call: &Call, state: &EndState) -> Verdict {
    use Reason::{ConditionFailed, IdTaken, NoObject, NotUnique};
    let is_fair = match (&call.action, &call.told) {
        (_, Told::Refused(reason))
            if ![ConditionFailed, IdTaken, NoObject, NotUnique].contains(reason) =>
        {
            false
        }
        (&Action::Transfer { to, stamp, .. }, Told::Applied(_)) => {
            has(state, to, "transfers", stamp)
        }
        (&Action::Transfer { to, stamp, .. }, Told::Refused(_)) => {
            !has(state, to, "transfers", stamp)
        }
        (&Action::Block(idol, fan), Told::Applied(_)) => has(state, idol, "blocks", fan),
        (&Action::Join { group, user }, Told::Applied(_)) => has(state, group, "members", user),
        _ => true,
    };
    if is_fair { Ok(()) } else { Err(format!("a caller was told something untrue: {call:?}")) }
}

/// A transfer whose outcome is unknown has left its stamp if it was applied. So every coin can be
/// accounted for, except for deposits, of which each adds one coin and one write.
fn coins_are_conserved(calls: &[Call], state: &EndState) -> Verdict {
    // For each account: its coins, its writes, and its deposits with an unknown outcome.
    let mut expected = BTreeMap::<u64, (i64, i64, i64)>::new();
    for call in calls {
        for (account, coins) in call.action.payments() {
            let sums = expected.entry(account).or_default();
            match (&call.action, &call.told) {
                (&Action::Transfer { to, stamp, .. }, _) if !has(state, to, "transfers", stamp) => {
                }
                (Action::Deposit(_), Told::Refused(_)) => {}
                (Action::Deposit(_), Told::Unknown) => sums.2 += 1,
                _ => *sums = (sums.0 + coins, sums.1 + 1, sums.2),
            }
        }
    }
    for (account, (coins, writes, unknown)) in expected {
        let [found_coins, found_writes] = ["coins", "writes"].map(|field| {
            match state.objects.get(&account).and_then(|(_, fields)| fields.get(field)) {
                Some(Value::Int(number)) => *number,
                _ => 0,
            }
        });
        if !(0..=unknown).any(|more| (coins + more, writes + more) == (found_coins, found_writes)) {
            return Err(format!(
                "coins are not conserved: account {account} has {found_coins} after {found_writes} writes, and not {coins} after {writes}"
            ));
        }
    }
    Ok(())
}

fn rules_hold(calls: &[Call], state: &EndState) -> Verdict {
    let mut members = BTreeMap::<u64, u64>::new();
    for &(id1, ref atype, id2) in &state.assocs {
        if atype == "blocks" && has(state, id2, "fan_of", id1) {
            return Err(format!("a follow has survived a block: {id2} follows {id1}"));
        } else if atype == "members" && !state.objects.contains_key(&id2) {
            return Err(format!("a group has a deleted member: {id2}"));
        }
        *members.entry(id1).or_default() += u64::from(atype == "members");
    }
    if let Some((group, count)) = members.iter().find(|(_, count)| **count > MAX_MEMBERS) {
        return Err(format!("a group has passed its cap: {group} has {count} members"));
    }
    let mut held = BTreeSet::new();
    for (name, value) in state.objects.values().flat_map(|(_, fields)| fields) {
        if let Value::String(text) = value
            && !held.insert(text)
        {
            return Err(format!("a value has two holders: {name} {text:?}"));
        }
    }
    // A user that nobody has tried to delete keeps its handle.
    let is_deleted =
        |id| calls.iter().any(|call| matches!(call.action, Action::DeleteUser(it) if it == id));
    for call in calls {
        if let (&Action::SignUp(id, ref handle), Told::Applied(_)) = (&call.action, &call.told)
            && !is_deleted(id)
            && state.objects.get(&id).and_then(|(_, it)| it.get("handle"))
                != Some(&Value::String(handle.clone()))
        {
            return Err(format!("a sign-up is lost: {call:?}"));
        }
    }
    Ok(())
}

/// Each account's counter orders the acknowledged writes to it. Those orders, the guards and the
/// order in time must together have no cycle.
fn is_serializable(calls: &[Call], state: &EndState) -> Verdict {
    let mut by_account = BTreeMap::<(u64, i64), (usize, Balance, i64)>::new();
    let mut later = BTreeMap::<usize, BTreeSet<usize>>::new();
    for (index, call) in calls.iter().enumerate() {
        let Told::Applied(balances) = &call.told else { continue };
        for (balance, (_, coins)) in balances.iter().zip(call.action.payments()) {
            later.entry(index).or_default();
            if by_account
                .insert((balance.account, balance.writes), (index, *balance, coins))
                .is_some()
            {
                return Err(format!("two writes have one place in an account's order: {call:?}"));
            }
            if state
                .objects
                .get(&balance.account)
                .is_none_or(|(version, _)| *version < balance.version)
            {
                return Err(format!("a version was never stored: {call:?}"));
            }
        }
    }
    let mut edges = Vec::new();
    for (&(first, before, _), &(second, after, coins)) in
        by_account.values().zip(by_account.values().skip(1))
    {
        if before.account == after.account {
            if before.version >= after.version
                || (before.writes + 1 == after.writes && before.coins + coins != after.coins)
            {
                return Err(format!(
                    "a write does not follow from the one before: {:?}",
                    calls[second]
                ));
            }
            edges.push((first, second));
        }
    }
    for &index in later.keys() {
        if let Action::Transfer { guard: Some(Balance { account, writes, .. }), .. } =
            calls[index].action
        {
            let overwriter = by_account.range((account, writes + 1)..=(account, i64::MAX)).next();
            edges.extend(overwriter.map(|(_, (other, ..))| (index, *other)));
        }
        edges.extend(
            later
                .keys()
                .filter(|other| calls[index].span.end < calls[**other].span.start)
                .map(|other| (index, *other)),
        );
    }
    edges
        .into_iter()
        .for_each(|(first, second)| _ = later.entry(first).or_default().insert(second));
    // Take away the calls that nothing must follow. Whatever is left lies on a cycle, or before one.
    while let Some(&last) = later
        .iter()
        .rev()
        .find(|(_, after)| after.iter().all(|it| !later.contains_key(it)))
        .map(|(index, _)| index)
    {
        later.remove(&last);
    }
    later.keys().next_back().map_or(Ok(()), |index| {
        Err(format!("no serial order gives these results: {:?}", calls[*index]))
    })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// A transfer of one coin that overlaps all others, and leaves its accounts at these counters.
    fn transfer(stamp: u64, accounts: [(u64, i64, i64); 2], guard: Option<Balance>) -> Call {
        let balances = accounts.map(|(account, writes, coins)| Balance {
            account,
            version: writes as u64,
            writes,
            coins,
        });
        let action =
            Action::Transfer { from: accounts[0].0, to: accounts[1].0, coins: 1, stamp, guard };
        Call { action, span: Duration::ZERO..Duration::MAX, told: Told::Applied(balances.into()) }
    }

    fn state(accounts: &[(u64, i64, i64)], assocs: &[(u64, &str, u64)]) -> EndState {
        let object = |&(id, writes, coins)| {
            (
                id,
                (
                    9,
                    [("writes".into(), Value::Int(writes)), ("coins".into(), Value::Int(coins))]
                        .into(),
                ),
            )
        };
        let assocs = assocs.iter().map(|&(id1, atype, id2)| (id1, atype.into(), id2)).collect();
        EndState { objects: accounts.iter().map(object).collect(), assocs }
    }

    #[test]
    fn each_kind_of_breach_is_found() {
        let first = || transfer(1, [(1, 1, -1), (2, 1, 1)], None);
        let (stamps, untouched) = ([(2, "transfers", 1), (2, "transfers", 2)], |account| {
            Some(Balance { account, ..Balance::default() })
        });
        let twice = || state(&[(1, 2, -2), (2, 2, 2)], &stamps);
        let skew = vec![
            transfer(1, [(1, 1, -1), (2, 1, 1)], untouched(3)),
            transfer(2, [(3, 1, -1), (4, 1, 1)], untouched(1)),
        ];
        let skewed = state(
            &[(1, 1, -1), (2, 1, 1), (3, 1, -1), (4, 1, 1)],
            &[(2, "transfers", 1), (4, "transfers", 2)],
        );
        let full = [7, 8, 9].map(|user| (1, "members", user));
        assert_eq!(
            verify(&[first(), transfer(2, [(1, 2, -2), (2, 2, 2)], None)], &twice()),
            Ok(())
        );
        for (calls, state, breach) in [
            (vec![first()], state(&[(1, 1, -1), (2, 1, 1)], &[]), "untrue"),
            (vec![first()], state(&[(1, 1, -1), (2, 0, 0)], &stamps[..1]), "not conserved"),
            (
                vec![
                    transfer(1, [(1, 1, -1), (2, 2, 2)], None),
                    transfer(2, [(1, 2, -2), (2, 1, 1)], None),
                ],
                twice(),
                "no serial order",
            ),
            (skew, skewed, "no serial order"),
            (vec![], state(&[], &[(1, "blocks", 2), (2, "fan_of", 1)]), "survived a block"),
            (vec![], state(&[], &full[..1]), "deleted member"),
            (vec![], state(&[(7, 0, 0), (8, 0, 0), (9, 0, 0)], &full), "its cap"),
        ] {
            let found = verify(&calls, &state).unwrap_err();
            assert!(found.contains(breach), "{found}");
        }
    }
}
