//! Merges lists by time, reading little more from each list than the page needs. A merge does no
//! I/O: it names the reads that it wants, and the caller supplies their answers.

use std::collections::{BinaryHeap, VecDeque};

use tao_model::{Assoc, Atype, Cursor, Id, ListKey, Query, TimeSpan, Window};

const MAX_READ: u32 = 1000;

#[derive(Clone, Copy)]
pub struct Page {
    pub atype: Atype,
    pub limit: usize,
    /// The most entries to ask of one list at once.
    pub max_read: u32,
    pub span: TimeSpan,
    pub after: Option<SortKey>,
    pub oldest_first: bool,
}

/// An entry's sort key among several lists. A merge runs from the greatest to the least, or the other way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SortKey {
    pub time: i64,
    pub id2: Id,
    pub id1: Id,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub id1: Id,
    pub assoc: Assoc,
}

pub struct Merge {
    page: Page,
    lists: Vec<List>,
    /// The [precedence](Page::precedence) of the first buffered entry of each list that has any.
    firsts: BinaryHeap<(SortKey, usize)>,
    /// The lists whose buffer is empty, but which may have more entries.
    dry: Vec<usize>,
}

struct List {
    id1: Id,
    buffered: VecDeque<Assoc>,
    /// The window to read next, or `None` if the list has ended.
    next: Option<Window>,
}

impl Entry {
    pub fn sort_key(&self) -> SortKey {
        SortKey { time: self.assoc.time, id2: self.assoc.id2, id1: self.id1 }
    }
}

impl Page {
    /// A key that is greatest for the entry that comes first.
    fn precedence(&self, key: SortKey) -> SortKey {
        if self.oldest_first {
            SortKey { time: !key.time, id2: Id(!key.id2.0), id1: Id(!key.id1.0) }
        } else {
            key
        }
    }

    /// The first window to read from a list. If the list's id1 comes after the cursor's, the
    /// window includes an entry with the cursor's own time and id2.
    fn first_window(&self, id1: Id, limit: u32) -> Window {
        let mirror = |window: Window| if self.oldest_first { window.mirrored() } else { window };
        let mut window = mirror(Window {
            span: self.span,
            oldest_first: self.oldest_first,
            ..Window::first(limit)
        });
        if let Some(after) = self.after {
            let (own, SortKey { time, id2, id1: last_id1 }) =
                (self.precedence(SortKey { id1, ..after }), self.precedence(after));
            window.span.high = window.span.high.min(time);
            let id2 = id2.0.checked_add((own.id1 < last_id1).into());
            window.after = id2.map(|id2| Cursor { time, id2: Id(id2) });
        }
        mirror(window)
    }
}

impl Merge {
    pub fn new(page: Page, id1s: &[Id]) -> Self {
        // Twice a fair share, since a second read costs more than a few entries do.
        let share = (2 * page.limit / id1s.len().max(1) + 1).min(page.limit) as u32;
        let list = |&id1: &Id| List {
            id1,
            buffered: VecDeque::new(),
            next: Some(page.first_window(id1, share)),
        };
        Self {
            page,
            lists: id1s.iter().map(list).collect(),
            firsts: BinaryHeap::new(),
            dry: (0..id1s.len()).collect(),
        }
    }

    /// The reads that must be answered before the next entry is known.
    pub fn wanted(&self) -> Vec<Query> {
        let read = |index: &usize| {
            let List { id1, next, .. } = self.lists[*index];
            Some(Query::Range { list: ListKey { id1, atype: self.page.atype }, window: next? })
        };
        self.dry.iter().filter_map(read).collect()
    }

    /// Takes the answers to `wanted`, in order: each read's entries, and whether more follow.
    pub fn supply(&mut self, answers: Vec<(Vec<Assoc>, bool)>) {
        for (index, (assocs, more)) in std::mem::take(&mut self.dry).into_iter().zip(answers) {
            let list = &mut self.lists[index];
            let after = assocs.last().map(Assoc::cursor).filter(|_| more);
            list.next = list.next.zip(after).map(|(window, after)| Window {
                after: Some(after),
                limit: window.limit.saturating_mul(4).min(self.page.max_read.min(MAX_READ)),
                ..window
            });
            list.buffered = assocs.into();
            self.rank(index);
        }
    }

    /// The next entry. `None` if the merge needs more reads or has ended.
    pub fn pop(&mut self) -> Option<Entry> {
        let (_, index) = self.dry.is_empty().then(|| self.firsts.pop())??;
        let list = &mut self.lists[index];
        let entry = Entry { id1: list.id1, assoc: list.buffered.pop_front()? };
        self.rank(index);
        Some(entry)
    }

    pub fn has_ended(&self) -> bool {
        self.firsts.is_empty() && self.dry.is_empty()
    }

    fn rank(&mut self, index: usize) {
        let List { id1, buffered, next } = &self.lists[index];
        match buffered.front() {
            Some(first) => self.firsts.push((
                self.page.precedence(SortKey { time: first.time, id2: first.id2, id1: *id1 }),
                index,
            )),
            None => self.dry.extend(next.map(|_| index)),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cmp::Reverse;
    use std::collections::BTreeMap;

    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    /// One page, and the number of entries that were read for it.
    fn page_of(all: &[Entry], id1s: &[Id], page: Page) -> (Vec<Entry>, usize) {
        let (mut merge, mut found, mut read) = (Merge::new(page, id1s), Vec::new(), 0);
        while found.len() < page.limit && !merge.has_ended() {
            let answer = |query| {
                let Query::Range { list, window } = query else { panic!("not a range") };
                let rest = all.iter().filter(|it| it.id1 == list.id1).map(|it| it.assoc.clone());
                let mut rest: Vec<_> = rest.filter(|it| window.admits(it.cursor())).collect();
                if window.oldest_first {
                    rest.reverse();
                }
                let mut rest = rest.into_iter();
                let assocs: Vec<_> = rest.by_ref().take(window.limit as usize).collect();
                read += assocs.len();
                (assocs, rest.next().is_some())
            };
            let answers = merge.wanted().into_iter().map(answer).collect();
            merge.supply(answers);
            found.extend(merge.pop());
        }
        (found, read)
    }

    fn sorted(times: BTreeMap<(u64, u64), i64>) -> Vec<Entry> {
        let entry = |((id1, id2), time)| Entry {
            id1: Id(id1),
            assoc: Assoc { id2: Id(id2), time, fields: Default::default() },
        };
        let mut all: Vec<_> = times.into_iter().map(entry).collect();
        all.sort_by_key(|entry| Reverse(entry.sort_key()));
        all
    }

    #[test]
    fn pages_join_up_to_the_sorted_whole_however_many_entries_tie() {
        const IDS: [u64; 5] = [0, 1, 2, u64::MAX - 1, u64::MAX];
        for seed in 0..300 {
            let mut rng = SmallRng::seed_from_u64(seed);
            let mut pick = || {
                (
                    (IDS[rng.random_range(0..5)], IDS[rng.random_range(0..5)]),
                    rng.random_range(-2..3),
                )
            };
            let all = sorted((0..20).map(|_| pick()).collect());
            let span = TimeSpan { low: rng.random_range(-3..1), high: rng.random_range(-1..4) };
            let mut page = Page {
                atype: Atype(0),
                limit: rng.random_range(1..6),
                max_read: 5,
                oldest_first: seed % 2 == 1,
                span,
                after: None,
            };
            let mut joined = Vec::new();
            while let (found, _) = page_of(&all, &IDS.map(Id), page)
                && let Some(last) = found.last()
            {
                page.after = Some(last.sort_key());
                joined.extend(found);
            }
            let mut expected: Vec<_> =
                all.into_iter().filter(|it| span.contains(it.assoc.time)).collect();
            if page.oldest_first {
                expected.reverse();
            }
            assert_eq!(joined, expected, "seed {seed}");
        }
    }

    #[test]
    fn a_short_page_of_many_long_lists_reads_about_one_entry_of_each() {
        let keys = (0..200).flat_map(|id1| (0..50).map(move |id2| (id1, id2)));
        let all = sorted(
            keys.map(|(id1, id2)| ((id1, id2), tao_model::scramble(id1 * 50 + id2).cast_signed()))
                .collect(),
        );
        let page = Page {
            atype: Atype(0),
            limit: 20,
            max_read: 6000,
            oldest_first: false,
            span: TimeSpan::ALL,
            after: None,
        };
        let (found, read) = page_of(&all, &(0..200).map(Id).collect::<Vec<_>>(), page);
        assert_eq!(found, all[..20]);
        assert!(read <= 200 + 20 * 4, "{read}");
    }
}
