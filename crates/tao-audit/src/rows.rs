//! Checks the databases against themselves: counts against lists, and associations against inverses.

use std::collections::BTreeMap;

use tao_model::{Answer, Assoc, AssocKey, Item, ListKey, Query, Window};

use crate::primaries::in_time;
use crate::selection::{Pair, Selection};
use crate::{Fault, Primaries, Report};

const PAGE: u32 = 512;

/// The home's entry and the far one.
type Sides = [Option<Assoc>; 2];

/// Pairs whose sides differed. One side may have been on its way, so they get a second look.
pub type Suspects = BTreeMap<Pair, Sides>;

pub struct Rows<'a> {
    pub primaries: &'a Primaries,
    pub report: &'a mut Report,
    pub suspects: &'a mut Suspects,
}

fn are_alike(sides: &Sides) -> bool {
    let [home, far] = sides.each_ref().map(|side| side.as_ref().map(|it| (it.time, &it.fields)));
    home == far
}

impl Rows<'_> {
    pub async fn check(&mut self, selection: &Selection) -> anyhow::Result<()> {
        let catalog = &self.primaries.catalog;
        for &item in &selection.items {
            let Item::List(list) = item else { continue };
            let store = self.primaries.of(catalog.shard(list.id1));
            let tally = in_time(store.tally(catalog, list)).await?;
            let fault = (tally.count != tally.length).then_some(Fault::Miscounted(tally));
            // A row that came or went by hand may have no inverse either.
            if fault.is_some() || selection.whole_lists.contains(&list) {
                self.check_entries(list).await?;
            }
            self.report.note(|report| &mut report.counts, item, fault);
        }
        self.check_pairs(selection.pairs.iter().copied().collect()).await
    }

    async fn check_entries(&mut self, list: ListKey) -> anyhow::Result<()> {
        let (schema, mut window) = (&self.primaries.catalog.schema, Window::first(PAGE));
        while schema.assoc_type(list.atype).is_ok_and(|atype| atype.inverse.is_some()) {
            let page = self.primaries.read(&[Query::Range { list, window }]).await?.remove(0);
            let (assocs, more) = match page.map(|reading| reading.answer) {
                Ok(Answer::Page { assocs, more }) => (assocs, more),
                other => {
                    let fault = other.err().map(Fault::Unreadable);
                    self.report.note(|report| &mut report.pairs, Item::List(list), fault);
                    break;
                }
            };
            let keys = assocs.iter().map(|assoc| AssocKey { list, id2: assoc.id2 });
            self.check_pairs(keys.filter_map(|key| Pair::of(key, schema)).collect()).await?;
            window.after = assocs.last().map(Assoc::cursor);
            if !more {
                break;
            }
        }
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
        Ok(())
    }

    /// A pair is wrong if it stands just as it stood at the first look.
    pub async fn judge_suspects(&mut self) -> anyhow::Result<()> {
        let suspects = std::mem::take(self.suspects);
        for (pair, sides) in self.sides(suspects.keys().copied().collect()).await? {
            let is_stuck = suspects[&pair] == sides;
            let [home, found] = sides;
            let fault = is_stuck.then_some(Fault::Unpaired { key: pair.far, found, home });
            self.report.note(|report| &mut report.pairs, Item::List(pair.far.list), fault);
        }
        Ok(())
    }

    /// Reports those that cannot be read, and leaves them out.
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
        let both = |(pair, [home, far]): (Pair, &[Option<Option<Assoc>>; 2])| {
            Some((pair, [home.clone()?, far.clone()?]))
        };
        Ok(pairs.into_iter().zip(entries.as_chunks().0).filter_map(both).collect())
    }
}
