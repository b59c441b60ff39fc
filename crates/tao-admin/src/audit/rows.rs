//! Checks that the databases are consistent: rows are readable, counts match their lists, and
//! associations match their inverses.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tao_model::{Answer, Assoc, AssocKey, Change, Item, ListKey, Mark, Position, Query, Window};
use tao_store::SHORT_LIST;

use super::selection::{Pair, Selection};
use super::{Fault, Primaries, Report};

const PAGE: u32 = 512;
/// Each list may return 1.5 MiB.
const SHORT_LISTS_AT_ONCE: usize = 32;
/// Suspect pairs are checked again as soon as this many have accumulated.
const MAX_SUSPECTS: usize = 100_000;

/// The home entry and the far entry, each with the position at which it was read.
type Sides = [(Option<Assoc>, Position); 2];

/// Pairs whose sides differed. They are checked again, since an inverse may have been in transit.
pub type Suspects = BTreeMap<Pair, Sides>;

pub struct Rows<'a> {
    pub primaries: &'a Primaries,
    pub grace: Duration,
    pub report: &'a mut Report,
    pub suspects: &'a mut Suspects,
}

fn are_alike(sides: &Sides) -> bool {
    let [home, far] =
        sides.each_ref().map(|(side, _)| side.as_ref().map(|it| (it.time, &it.fields)));
    home == far
}

impl Rows<'_> {
    pub async fn check(&mut self, selection: &Selection) -> anyhow::Result<()> {
        let (mut objects, mut lists) = (Vec::new(), Vec::new());
        for &item in &selection.items {
            match item {
                Item::Object(id) => objects.push(Query::Object(id)),
                Item::List(list) => lists.push(list),
            }
        }
        self.check_lists(&lists, &selection.whole_lists).await?;
        for (query, found) in objects.iter().zip(self.primaries.read(&objects).await?) {
            self.report.note(
                |report| &mut report.items,
                query.item(),
                found.err().map(Fault::Unreadable),
            );
        }
        self.check_pairs(selection.pairs.iter().copied().collect()).await
    }

    async fn check_lists(
        &mut self,
        lists: &[ListKey],
        whole: &BTreeSet<ListKey>,
    ) -> anyhow::Result<()> {
        let mut short = Vec::new();
        for (list, tally) in self.primaries.tallies(lists).await? {
            if tally.count != tally.length {
                // Walk the list, since a row added or deleted by hand may be unpaired too.
                self.walk(list, Some(Fault::Miscounted(tally))).await?;
            } else if tally.length == 0 || !whole.contains(&list) {
                self.report.note(|report| &mut report.items, Item::List(list), None);
            } else if tally.length <= SHORT_LIST.into() {
                short.push(list);
            } else {
                self.walk(list, None).await?;
            }
        }
        for lists in short.chunks(SHORT_LISTS_AT_ONCE) {
            self.check_short_lists(lists).await?;
        }
        Ok(())
    }

    /// Most lists are short, and a database reads many of those in one statement.
    async fn check_short_lists(&mut self, lists: &[ListKey]) -> anyhow::Result<()> {
        let heads: Vec<_> =
            lists.iter().map(|&list| Query::Head { list, len: SHORT_LIST }).collect();
        let mut pairs = Vec::new();
        for (&list, head) in lists.iter().zip(self.primaries.read(&heads).await?) {
            match head.map(|reading| reading.answer) {
                Ok(Answer::Head { assocs, count }) if assocs.len() as u64 == count => {
                    pairs.extend(self.pairs_of(list, &assocs));
                    self.report.note(|report| &mut report.items, Item::List(list), None);
                }
                // The list has grown, has large fields or cannot be read.
                _ => self.walk(list, None).await?,
            }
        }
        self.check_pairs(pairs).await
    }

    fn pairs_of(&self, list: ListKey, assocs: &[Assoc]) -> Vec<Pair> {
        let keys = assocs.iter().map(|assoc| AssocKey { list, id2: assoc.id2 });
        keys.filter_map(|key| Pair::of(key, &self.primaries.catalog.schema)).collect()
    }

    /// Checks every entry, a page at a time. `fault` is a known fault to report for the list.
    async fn walk(&mut self, list: ListKey, mut fault: Option<Fault>) -> anyhow::Result<()> {
        let (mut window, mut has_more) = (Window::first(PAGE), true);
        while std::mem::take(&mut has_more) {
            let page = self.primaries.read(&[Query::Range { list, window }]).await?.remove(0);
            match page.map(|reading| reading.answer) {
                Ok(Answer::Page { assocs, more }) => {
                    self.check_pairs(self.pairs_of(list, &assocs)).await?;
                    (window.after, has_more) = (assocs.last().map(Assoc::cursor), more);
                }
                other => fault = other.err().map(Fault::Unreadable),
            }
        }
        self.report.note(|report| &mut report.items, Item::List(list), fault);
        Ok(())
    }

    async fn check_pairs(&mut self, pairs: Vec<Pair>) -> anyhow::Result<()> {
        for (pair, sides) in self.sides(pairs).await? {
            if are_alike(&sides) {
                self.report.note(|report| &mut report.pairs, Item::List(pair.far.list), None);
            } else {
                self.suspects.insert(pair, sides);
            }
        }
        if self.suspects.len() >= MAX_SUSPECTS {
            self.judge_suspects().await?;
        }
        Ok(())
    }

    /// Reports a suspect pair as wrong if neither side changes during a grace period.
    pub async fn judge_suspects(&mut self) -> anyhow::Result<()> {
        let suspects = std::mem::take(self.suspects);
        if !suspects.is_empty() {
            tokio::time::sleep(self.grace).await;
        }
        for (pair, sides) in self.sides(suspects.keys().copied().collect()).await? {
            let mut is_stuck = true;
            for ((key, first), second) in
                [pair.home, pair.far].into_iter().zip(&suspects[&pair]).zip(&sides)
            {
                is_stuck = is_stuck
                    && first.0 == second.0
                    && !self.was_written(key, first.1, second.1).await?;
            }
            let [(home, _), (found, _)] = sides;
            let fault = is_stuck.then_some(Fault::Unpaired { key: pair.far, found, home });
            self.report.note(|report| &mut report.pairs, Item::List(pair.far.list), fault);
        }
        Ok(())
    }

    /// Checks the log, since an association that is written often may look the same in two reads.
    async fn was_written(
        &self,
        key: AssocKey,
        position: Position,
        until: Position,
    ) -> anyhow::Result<bool> {
        let shard = self.primaries.catalog.shard(key.list.id1);
        let changes = self.primaries.changes(Mark { shard, position }, until).await?;
        Ok(changes.iter().flatten().any(|(_, it)| matches!(it, Change::Assoc(it) if it.key == key)))
    }

    /// Reads both sides of each pair. A pair that cannot be read is reported and left out.
    async fn sides(&mut self, pairs: Vec<Pair>) -> anyhow::Result<Vec<(Pair, Sides)>> {
        let keys: Vec<_> = pairs.iter().flat_map(|pair| [pair.home, pair.far]).collect();
        let mut entries = Vec::new();
        for (key, entry) in keys.iter().zip(self.primaries.entries(&keys).await?) {
            if let Err(cause) = &entry {
                let fault = Some(Fault::Unreadable(cause.clone()));
                self.report.note(|report| &mut report.pairs, Item::List(key.list), fault);
            }
            entries.push(entry.ok());
        }
        let both = pairs.into_iter().zip(entries.as_chunks().0);
        Ok(both
            .filter_map(|(pair, [home, far])| Some((pair, [home.clone()?, far.clone()?])))
            .collect())
    }
}
