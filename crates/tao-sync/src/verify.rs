//! Compares the graph with the source while both are written.
//!
//! An item that differs may only be on its way. So it is compared again once the sync has caught up, and
//! counts only if it differs twice while its row stays the same.

use std::time::Duration;

use crate::checkpoint::Phase;
use crate::compare::Comparison;
use crate::item::{Item, ItemKey};
use crate::job::Job;
use crate::run::{wait_for, wait_for_back};
use crate::source::Source;

const MAX_EXAMPLES: usize = 20;
const MAX_SUSPECTS: usize = 2000;
const ROUNDS: usize = 8;
const CATCH_UP: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Findings {
    pub rows: u64,
    pub differences: u64,
    /// Items whose rows changed during every comparison.
    pub unsettled: u64,
    pub examples: Vec<String>,
    /// Why the comparison could not wait for the sync, if it could not.
    pub note: Option<String>,
}

struct Verifier<'a> {
    job: &'a Job,
    source: Source,
    suspects: Vec<ItemKey>,
    findings: Findings,
    is_cut_over: bool,
}

pub async fn verify(job: &Job) -> anyhow::Result<Findings> {
    let mut source = job.source().await?;
    let mapping = job.mapping(&mut source).await?;
    let mut verifier = Verifier {
        job,
        source: job.source().await?,
        suspects: Vec::new(),
        findings: Findings::default(),
        is_cut_over: job.checkpoint().await?.phase == Phase::CutOver,
    };
    for table in 0..mapping.tables.len() {
        let comparison = Comparison { client: &job.client, mapping: &mapping, table };
        // The second pass sees every item that should exist, so the first reports only the others.
        comparison
            .graph(&mut source, async |items| {
                verifier.suspect(&comparison, items.iter().filter(|it| it.content.is_none())).await
            })
            .await?;
        let report = async |items: Vec<Item>, rows| {
            verifier.findings.rows += rows;
            verifier.suspect(&comparison, items.iter()).await
        };
        comparison.source(&mut source, false, report).await?;
        verifier.settle(&comparison).await?;
    }
    Ok(verifier.findings)
}

impl Verifier<'_> {
    async fn suspect(
        &mut self,
        comparison: &Comparison<'_>,
        items: impl Iterator<Item = &Item>,
    ) -> anyhow::Result<()> {
        self.suspects.extend(items.map(|it| it.key));
        if self.suspects.len() < MAX_SUSPECTS { Ok(()) } else { self.settle(comparison).await }
    }

    async fn settle(&mut self, comparison: &Comparison<'_>) -> anyhow::Result<()> {
        // Each suspect has what the graph showed when it last differed from an unchanged row.
        let mut suspects: Vec<(ItemKey, Option<Item>)> =
            self.suspects.drain(..).map(|key| (key, None)).collect();
        for _ in 0..ROUNDS {
            if suspects.is_empty() {
                break;
            }
            let keys = Vec::from_iter(suspects.iter().map(|(key, _)| *key)).into_iter();
            let before = comparison.expected(&mut self.source, keys.clone()).await?;
            self.catch_up().await?;
            let found = comparison.found(keys.clone()).await?;
            let after = comparison.expected(&mut self.source, keys).await?;
            for ((key, earlier), ((before, after), found)) in std::mem::take(&mut suspects)
                .into_iter()
                .zip(before.into_iter().zip(after).zip(found))
            {
                if [&before, &after].into_iter().any(|it| self.agree(comparison, it, &found)) {
                    continue;
                }
                if before == after && earlier.as_ref() == Some(&found) {
                    self.record(comparison, &after, &found);
                } else {
                    suspects.push((key, (before == after).then_some(found)));
                }
            }
        }
        self.findings.unsettled += suspects.len() as u64;
        Ok(())
    }

    /// After the cut-over, applications choose the times, and MySQL fills the columns that cannot be NULL.
    fn agree(&self, comparison: &Comparison<'_>, expected: &Item, found: &Item) -> bool {
        let (true, Some(expected), Some(found)) =
            (self.is_cut_over, &expected.content, &found.content)
        else {
            return expected == found;
        };
        comparison.mapping.tables[comparison.table].columns.iter().all(|column| {
            let value = found.fields.get(&column.field);
            value == expected.fields.get(&column.field) || (value.is_none() && !column.is_nullable)
        })
    }

    async fn catch_up(&mut self) -> anyhow::Result<()> {
        if self.findings.note.is_none() {
            let waited = if self.is_cut_over {
                wait_for_back(self.job, CATCH_UP).await
            } else {
                wait_for(self.job, &self.source.executed().await?, CATCH_UP).await.map(drop)
            };
            self.findings.note = waited.err().map(|error| format!("{error:#}"));
        }
        Ok(())
    }

    fn record(&mut self, comparison: &Comparison<'_>, expected: &Item, found: &Item) {
        let (table, [id1, id2]) = (&comparison.mapping.tables[comparison.table], found.key.ids);
        let item = table
            .atype(found.key.link)
            .map_or(format!("object {id1}"), |atype| format!("association {id1} {atype} {id2}"));
        let what = match (&expected.content, &found.content) {
            (Some(expected), Some(found)) => {
                let name = expected
                    .fields
                    .keys()
                    .chain(found.fields.keys())
                    .find(|name| expected.fields.get(*name) != found.fields.get(*name));
                format!("differs in {}", name.map_or("its time", String::as_str))
            }
            (Some(_), None) => "is only in the source".into(),
            (None, _) => "is only in the graph".into(),
        };
        self.findings.differences += 1;
        if self.findings.examples.len() < MAX_EXAMPLES {
            self.findings
                .examples
                .push(format!("{}: {item} {what}", table.describe(found.key.row())));
        }
    }
}
