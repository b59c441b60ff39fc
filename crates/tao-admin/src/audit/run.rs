//! The course of an audit: note where the shards stand, wait out the grace period, and then check
//! what is in scope, a batch at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tao_model::{Change, Holding, Item, Mark, Position, Query, Reading, Shard};
use tokio::time::sleep;

use super::claims::{Link, Mismatch};
use super::compare::{self, Verdict};
use super::primaries::{Heads, in_time};
use super::rows::{Rows, Suspects};
use super::selection::{Pair, Selection};
use super::{Fault, Finding, Primaries, Report, Server};

const BATCH: usize = 256;

pub enum Scope<'a> {
    /// The items written since this Unix millisecond, ignoring writes that earlier rounds covered.
    WrittenSince(i64),
    /// Every item in any database or cache.
    Everything,
    Items(&'a [Item]),
    /// The items of earlier findings, to check whether the faults remain.
    Findings(&'a [Finding]),
}

pub struct Audit<'a> {
    primaries: &'a Primaries,
    servers: &'a [Server],
    grace: Duration,
    /// The shards' positions a grace period before the checks. Every cache must have reached them.
    due: Heads,
    selection: Selection,
    suspects: Suspects,
    /// Links that did not match. They are checked again, since a commit may have been under way.
    suspect_links: BTreeMap<Link, Mismatch>,
    pub report: Report,
}

impl<'a> Audit<'a> {
    pub fn new(primaries: &'a Primaries, servers: &'a [Server], grace: Duration) -> Self {
        let (due, selection, suspects, suspect_links, report) = Default::default();
        Self { primaries, servers, grace, due, selection, suspects, suspect_links, report }
    }

    /// Runs one round of checks, and adds the results to the report.
    pub async fn round(&mut self, scope: Scope<'_>) -> anyhow::Result<()> {
        let covered = std::mem::replace(&mut self.due, self.primaries.heads().await?);
        let locks = self.primaries.locks().await?;
        sleep(self.grace).await;
        let stuck: BTreeSet<_> = self
            .primaries
            .locks()
            .await?
            .intersection(&locks)
            .map(|(what, _)| what.item())
            .collect();
        for item in stuck {
            self.report.note(|report| &mut report.items, item, Some(Fault::Locked));
        }
        match scope {
            Scope::WrittenSince(since_ms) => {
                for (shard, head) in self.due.clone() {
                    let position = covered.get(&shard).copied().unwrap_or_default();
                    self.select_written(Mark { shard, position }, head, since_ms).await?;
                }
            }
            Scope::Everything => {
                for shard in self.primaries.catalog.sharding.shards() {
                    self.select_all(shard).await?;
                }
            }
            Scope::Items(items) => self.select(items.iter().copied()).await?,
            Scope::Findings(findings) => {
                for finding in findings {
                    self.select_again(finding).await?;
                }
            }
        }
        self.check().await?;
        self.judge_suspect_links().await?;
        self.rows().judge_suspects().await
    }

    async fn select_written(
        &mut self,
        mut after: Mark,
        head: Position,
        since_ms: i64,
    ) -> anyhow::Result<()> {
        let (schema, mut seen) = (&self.primaries.catalog.schema, BTreeSet::new());
        while after.position < head {
            let store = self.primaries.of(after.shard);
            let changes = in_time(store.logged_since(after, since_ms)).await?;
            after.position = changes.last().map_or(head, |(position, _)| *position);
            for (_, change) in changes.iter().filter(|(position, _)| *position <= head) {
                // A busy list is counted once, and not again for each batch of its pairs.
                self.selection.items.extend(Some(change.item()).filter(|item| seen.insert(*item)));
                if let Change::Assoc(change) = change {
                    self.selection.pairs.extend(Pair::of(change.key, schema));
                }
            }
            self.check_if_full().await?;
        }
        Ok(())
    }

    /// Selects the caches' items too, since a row that was deleted by hand remains only in caches.
    async fn select_all(&mut self, shard: Shard) -> anyhow::Result<()> {
        let mut items = self.primaries.items(shard).await?;
        for item in items.extract_if(.., |item| self.primaries.catalog.shard(item.id()) != shard) {
            self.report.note(|report| &mut report.items, item, Some(Fault::Misplaced(shard)));
        }
        for server in self.servers {
            items.extend(server.items(shard).await?);
        }
        self.select(items).await
    }

    async fn select_again(&mut self, Finding { item, fault }: &Finding) -> anyhow::Result<()> {
        match fault {
            Fault::Unpaired { key, .. } => {
                self.selection.items.insert(*item);
                self.selection.pairs.extend(Pair::of(*key, &self.primaries.catalog.schema));
            }
            Fault::StaleClaim(claim) => self.selection.add_whole(Item::List(claim.list)),
            Fault::Misplaced(_) => {
                self.report.note(|report| &mut report.items, *item, Some(fault.clone()))
            }
            _ => self.selection.add_whole(*item),
        }
        self.check_if_full().await
    }

    async fn select(&mut self, items: impl IntoIterator<Item = Item>) -> anyhow::Result<()> {
        for item in items {
            self.selection.add_whole(item);
            self.check_if_full().await?;
        }
        Ok(())
    }

    async fn check_if_full(&mut self) -> anyhow::Result<()> {
        if self.selection.len() >= BATCH { self.check().await } else { Ok(()) }
    }

    async fn check(&mut self) -> anyhow::Result<()> {
        let mut selection = std::mem::take(&mut self.selection);
        let (items, known): (Vec<_>, _) =
            (selection.items.iter().copied().collect(), self.report.findings.len());
        for server in self.servers {
            self.check_cache(server, &items).await?;
        }
        // Check the inverses too: an entry that was altered by hand also differs from its inverse.
        for Finding { item, fault } in &self.report.findings[known..] {
            if let Fault::Differs(_) = fault {
                selection.add_whole(*item);
            }
        }
        let links = Vec::from_iter(self.primaries.links(&selection.items).await?);
        for (link, mismatch) in links.iter().zip(self.primaries.mismatches(&links).await?) {
            match mismatch {
                Some(mismatch) => _ = self.suspect_links.insert(*link, mismatch),
                None => {
                    self.report.note(|report| &mut report.unique_values, Item::Object(link.1), None)
                }
            }
        }
        self.rows().check(&selection).await
    }

    /// Reports a link as wrong if it is no different after a grace period.
    async fn judge_suspect_links(&mut self) -> anyhow::Result<()> {
        let suspects = std::mem::take(&mut self.suspect_links);
        if !suspects.is_empty() {
            sleep(self.grace).await;
        }
        let now = self.primaries.mismatches(&Vec::from_iter(suspects.keys().copied())).await?;
        for (((_, id), before), now) in suspects.into_iter().zip(now) {
            let fault = now.filter(|now| *now == before).map(|it| it.fault);
            self.report.note(|report| &mut report.unique_values, Item::Object(id), fault);
        }
        Ok(())
    }

    fn rows(&mut self) -> Rows<'_> {
        let Self { primaries, grace, report, suspects, .. } = self;
        Rows { primaries, grace: *grace, report, suspects }
    }

    async fn check_cache(&mut self, server: &Server, items: &[Item]) -> anyhow::Result<()> {
        let holdings = items.iter().zip(server.holdings(items).await?);
        let copy = |(item, held): (&Item, Option<Holding>)| {
            held.map(|held| (compare::queries(*item, &held), *item, held))
        };
        let copies: Vec<_> = holdings.filter_map(copy).collect();
        let queries: Vec<_> = copies.iter().flat_map(|(queries, ..)| queries.clone()).collect();
        let mut readings = self.primaries.read(&queries).await?.into_iter();
        for (queries, item, held) in copies {
            let (mut fault, mut is_skipped) = (None, false);
            for (query, reading) in queries.iter().zip(&mut readings) {
                match reading {
                    Err(cause) => fault = Some(Fault::Unreadable(cause)),
                    Ok(reading) => match self.judge(&held, query, reading).await? {
                        Verdict::Agrees => {}
                        Verdict::Changed => is_skipped = true,
                        Verdict::Differs => fault = Some(Fault::Differs(server.address.clone())),
                        Verdict::Behind => fault = Some(Fault::Behind(server.address.clone())),
                    },
                }
            }
            if is_skipped && fault.is_none() {
                self.report.skipped += 1;
            } else {
                self.report.note(|report| &mut report.copies, item, fault);
            }
        }
        Ok(())
    }

    async fn judge(&self, held: &Holding, query: &Query, rows: Reading) -> anyhow::Result<Verdict> {
        let shard = self.primaries.catalog.shard(query.item().id());
        let due = self.due.get(&shard).copied().unwrap_or_default();
        let changes =
            self.primaries.changes(Mark { shard, position: held.position }, rows.position);
        Ok(match changes.await? {
            Some(changes) => compare::judge(held, (query, &rows.answer), &changes, due),
            // The log has a hole in between, so the cache must drop the shard.
            None if held.position < due => Verdict::Behind,
            None => Verdict::Changed,
        })
    }
}
