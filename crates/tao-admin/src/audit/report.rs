//! What an audit found.

use std::collections::BTreeMap;

use tao_model::{Address, Assoc, AssocKey, Excerpt, Id, Item, Schema, Shard};
use tao_store::Tally;

/// Bounds the report's memory. Further faults are counted, but not listed.
const MAX_FINDINGS: usize = 100_000;

#[derive(Debug, Default)]
pub struct Report {
    pub copies: Score,
    /// Objects and lists, each of which must be readable and rightly counted.
    pub items: Score,
    pub pairs: Score,
    pub unique_values: Score,
    /// Cached copies that could not be compared, because they changed during the check.
    pub skipped: u64,
    /// The first 100,000 findings.
    pub findings: Vec<Finding>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Score {
    pub checked: u64,
    pub wrong: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub item: Item,
    pub fault: Fault,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    Differs(Address),
    Behind(Address),
    Miscounted(Tally),
    /// The two sides of a pair differ. The item is the far side's list, which a repair changes.
    Unpaired {
        key: AssocKey,
        found: Option<Assoc>,
        home: Option<Assoc>,
    },
    Unreadable(String),
    /// The item has rows under this shard, which is not its own, so no read finds them.
    Misplaced(Shard),
    /// The object has a unique value whose claim is missing, or names an object without the value.
    Unclaimed {
        field: String,
        claim: AssocKey,
    },
    /// A claim names the object, which does not have the value.
    StaleClaim(AssocKey),
    /// Another object has the same unique value.
    SharedValue {
        field: String,
        other: Id,
    },
    /// A commit has kept the item locked for the whole grace period.
    Locked,
}

impl Report {
    pub fn total(&self) -> Score {
        let scores = [self.copies, self.items, self.pairs, self.unique_values];
        let sum = |part: fn(&Score) -> u64| scores.iter().map(part).sum();
        Score { checked: sum(|score| score.checked), wrong: sum(|score| score.wrong) }
    }

    /// Counts one check, in the score that `score` picks.
    pub(crate) fn note(
        &mut self,
        score: fn(&mut Self) -> &mut Score,
        item: Item,
        fault: Option<Fault>,
    ) {
        score(self).checked += 1;
        score(self).wrong += u64::from(fault.is_some());
        if self.findings.len() < MAX_FINDINGS {
            self.findings.extend(fault.map(|fault| Finding { item, fault }));
        }
    }

    /// One line for each item and fault, however many caches share it.
    pub fn lines(&self, schema: &Schema) -> Vec<String> {
        let mut caches = BTreeMap::<_, Vec<&str>>::new();
        for finding in &self.findings {
            let servers = caches.entry((finding.item, finding.fault.describe())).or_default();
            if let Fault::Differs(server) | Fault::Behind(server) = &finding.fault {
                servers.push(server.as_str());
            }
        }
        let line = |((item, fault), servers): ((Item, String), Vec<&str>)| {
            let at = if servers.is_empty() { "" } else { " at " };
            format!("{}: {fault}{at}{}", name(item, schema), servers.join(", "))
        };
        caches.into_iter().map(line).collect()
    }
}

pub fn name(item: Item, schema: &Schema) -> String {
    let Item::List(list) = item else { return format!("object {}", item.id()) };
    match schema.assoc_type(list.atype) {
        Ok(atype) => format!("list {} {}", list.id1, Excerpt(&atype.name)),
        Err(_) => format!("list {} of type number {}", list.id1, list.atype.0),
    }
}

impl Fault {
    fn describe(&self) -> String {
        match self {
            Self::Differs(_) => "the database has something else than the cache".into(),
            Self::Behind(_) => "a write has not reached the cache".into(),
            Self::Miscounted(Tally { count, length }) => {
                format!("its count is {count}, but its length is {length}")
            }
            Self::Unpaired { key: AssocKey { id2, .. }, found, home } => match (found, home) {
                (None, _) => format!("it lacks {id2}, whose inverse exists; a repair adds it"),
                (Some(found), None) => format!(
                    "it has {id2} (time {}), whose inverse is missing; a repair deletes it",
                    found.time
                ),
                _ => format!("its entry {id2} is not like its inverse; a repair copies that"),
            },
            Self::Unclaimed { field, .. } => format!(
                "a lookup by its {} does not find it; a repair claims the value",
                Excerpt(field)
            ),
            Self::StaleClaim(_) => {
                "it holds a unique value that it no longer has; a repair frees the value".into()
            }
            Self::SharedValue { field, other } => format!(
                "object {other} has the same {}; change it on one of the two",
                Excerpt(field)
            ),
            Self::Locked => {
                "an unfinished commit keeps it locked; the leaders' logs say why".into()
            }
            Self::Misplaced(shard) => {
                format!("it has rows in shard {}, which is not its own; fix them in SQL", shard.0)
            }
            Self::Unreadable(cause) => {
                format!("its rows cannot be read ({cause}); fix them in SQL")
            }
        }
    }
}
