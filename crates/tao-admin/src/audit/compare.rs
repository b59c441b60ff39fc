//! Compares a cache's copy with the database's rows, while writes go on.
//!
//! The cache is read first, so the rows are no older than the copy. The log shows what changed
//! between the two reads, and everything else must be equal.

use std::collections::BTreeSet;

use tao_model::{Answer, Assoc, AssocChange, Change, Holding, Id, Item, Position, Query, limits};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Agrees,
    Differs,
    /// The copy lacks a change that is older than the grace period.
    Behind,
    /// The item was replaced between the two reads, so they cannot be compared.
    Changed,
}

/// The queries whose answers cover a copy.
pub fn queries(item: Item, held: &Holding) -> Vec<Query> {
    let Item::List(list) = item else { return vec![Query::Object(item.id())] };
    let head = held.whole.as_ref().map(|whole| {
        let len = if let Answer::Head { assocs, .. } = whole { assocs.len() } else { 0 };
        // Ask for one more entry, to detect a cached list that wrongly claims to be complete.
        Query::Head { list, len: len as u32 + 1 }
    });
    let id2s: Vec<_> = held.singles.keys().copied().collect();
    let singles = id2s
        .chunks(limits::REPLY_BYTES / limits::ASSOC_BYTES)
        .map(|id2s| Query::any_time(list, id2s));
    head.into_iter().chain(singles).collect()
}

/// `rows` answers one of the [`queries`], and `changes` leads from the copy's position to that of
/// the answer. The copy must have every change up to `due`.
pub fn judge(
    held: &Holding,
    (query, rows): (&Query, &Answer),
    changes: &[(Position, Change)],
    due: Position,
) -> Verdict {
    let mut edits = Vec::new();
    for (position, change) in changes.iter().filter(|(_, change)| change.item() == query.item()) {
        match change {
            _ if *position <= due => return Verdict::Behind,
            Change::Assoc(edit) => edits.push(edit),
            _ => return Verdict::Changed,
        }
    }
    let edited: BTreeSet<Id> = edits.iter().map(|edit| edit.key.id2).collect();
    let agrees = match (query, rows, &held.whole) {
        (Query::Assocs { id2s, .. }, Answer::Page { assocs, .. }, _) => {
            let row = |id2: &Id| assocs.iter().find(|assoc| assoc.id2 == *id2).cloned();
            id2s.iter().all(|id2| edited.contains(id2) || held.singles.get(id2) == Some(&row(id2)))
        }
        (
            _,
            Answer::Head { assocs, count },
            Some(Answer::Head { assocs: own, count: own_count }),
        ) => {
            *own_count == edits.first().map_or(*count, |first| count_before(first))
                && heads_agree([(own, *own_count), (assocs, *count)], &edited)
        }
        (_, rows, whole) => whole.as_ref() == Some(rows),
    };
    if agrees { Verdict::Agrees } else { Verdict::Differs }
}

fn count_before(edit: &AssocChange) -> u64 {
    (edit.count + u64::from(edit.old_time.is_some())).saturating_sub(edit.new.is_some().into())
}

/// Ignoring edited entries, one head must be a prefix of the other, and neither may be longer than
/// a head that is a complete list.
fn heads_agree(heads: [(&[Assoc], u64); 2], edited: &BTreeSet<Id>) -> bool {
    let [(a, is_a_whole), (b, is_b_whole)] = heads.map(|(assocs, count)| {
        let rest: Vec<_> = assocs.iter().filter(|assoc| !edited.contains(&assoc.id2)).collect();
        (rest, assocs.len() as u64 >= count)
    });
    (a.starts_with(&b) || b.starts_with(&a))
        && !(is_a_whole && b.len() > a.len() || is_b_whole && a.len() > b.len())
}

#[cfg(test)]
mod tests {
    use tao_model::{AssocKey, Atype, Fields, ListKey};

    use super::Verdict::*;
    use super::*;

    const LIST: ListKey = ListKey { id1: Id(1), atype: Atype(0) };

    fn entry(id2: u64) -> Assoc {
        Assoc { id2: Id(id2), time: 0, fields: Fields::default() }
    }

    fn head(id2s: &[u64], count: u64) -> Answer {
        Answer::Head { assocs: id2s.iter().copied().map(entry).collect(), count }
    }

    #[test]
    fn a_head_is_judged_by_all_that_has_not_changed_since() {
        let key = AssocKey { list: LIST, id2: Id(9) };
        let add = Change::Assoc(AssocChange {
            key,
            old_time: None,
            new: Some(entry(9)),
            count: 3,
            commit: None,
        });
        let recount = Change::Recounted { list: LIST, count: 2 };
        for (own, rows, change, expected) in [
            (head(&[5, 4], 2), head(&[5, 4], 2), None, Agrees),
            (head(&[5], 7), head(&[5, 4], 7), None, Agrees),
            (head(&[5, 4], 2), head(&[5, 3], 2), None, Differs),
            (head(&[5, 4], 2), head(&[5, 4, 3], 2), None, Differs),
            (head(&[], 3), head(&[5], 2), None, Differs),
            (head(&[5, 4], 2), head(&[9, 5, 4], 3), Some((8, &add)), Agrees),
            (head(&[5, 3], 2), head(&[9, 5, 4], 3), Some((8, &add)), Differs),
            (head(&[5, 4], 2), head(&[9, 5, 4], 3), Some((7, &add)), Behind),
            (head(&[5], 1), head(&[5, 4], 2), Some((8, &recount)), Changed),
        ] {
            let held = Holding { position: Position(6), whole: Some(own), singles: [].into() };
            let changes = change.map(|(at, change)| (Position(at), change.clone()));
            let query = &queries(Item::List(LIST), &held)[0];
            assert_eq!(judge(&held, (query, &rows), changes.as_slice(), Position(7)), expected);
        }
    }

    #[test]
    fn a_single_association_and_its_absence_are_judged_by_its_row() {
        for (own, rows, expected) in [
            (Some(entry(4)), vec![entry(4)], Agrees),
            (None, vec![], Agrees),
            (None, vec![entry(4)], Differs),
            (Some(Assoc { time: 1, ..entry(4) }), vec![entry(4)], Differs),
        ] {
            let held =
                Holding { position: Position(6), whole: None, singles: [(Id(4), own)].into() };
            let (query, rows) =
                (&queries(Item::List(LIST), &held)[0], Answer::Page { assocs: rows, more: false });
            assert_eq!(judge(&held, (query, &rows), &[], Position(6)), expected);
        }
    }
}
