//! Makes one query's reads, with its options and within its budgets.

use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::future::try_join_all;
use tao_cache::View;
use tao_link::Deadline;
use tao_model::{Answer, Assoc, Catalog, Item, Query, Reason, Result};
use tokio::sync::Semaphore;

use crate::graph::Graph;
use crate::link::unexpected;
use crate::read::{Options, Read};

const MAX_READS: usize = 100_000;
const MAX_BYTES: usize = 32 << 20;
/// A small part of what the link to a leader carries, so that one query cannot fill it.
const MAX_MISSES_AT_ONCE: usize = 1024;

pub struct Reader<'a> {
    graph: &'a Graph,
    catalog: &'a Catalog,
    options: Options,
    deadline: Deadline,
    misses: Semaphore,
    reads: AtomicUsize,
    bytes: AtomicUsize,
}

impl<'a> Reader<'a> {
    pub fn new(
        graph: &'a Graph,
        catalog: &'a Catalog,
        options: Options,
        deadline: Deadline,
    ) -> Self {
        let (misses, reads, bytes) = (Semaphore::new(MAX_MISSES_AT_ONCE), 0.into(), 0.into());
        Self { graph, catalog, options, deadline, misses, reads, bytes }
    }

    /// Reads concurrently, and answers in order.
    pub async fn answers(&self, queries: Vec<Query>) -> Result<Vec<Answer>> {
        if self.reads.fetch_add(queries.len(), Ordering::Relaxed) + queries.len() > MAX_READS {
            return Err(Reason::OverLimit.because("the query takes over 100,000 reads; split it"));
        }
        let (mut answers, mut misses, now) = (Vec::new(), Vec::new(), self.graph.mirror.now());
        for query in queries {
            let type_bound = match query.item() {
                Item::List(list) => self.catalog.schema.assoc_type(list.atype)?.max_staleness,
                Item::Object(_) => None,
            };
            let read = self.options.read(self.catalog, query, type_bound);
            let hit = self
                .graph
                .try_read(self.catalog, &read, now, |view| self.keep(view))
                .transpose()?;
            misses.extend(hit.is_none().then_some(read));
            answers.push(hit);
        }
        let mut fetched =
            try_join_all(misses.iter().map(|read| self.fetch(read))).await?.into_iter();
        Ok(answers.into_iter().filter_map(|hit| hit.or_else(|| fetched.next())).collect())
    }

    /// As [`Self::answers`], for queries that are answered with entries and whether more follow.
    pub async fn pages(&self, queries: Vec<Query>) -> Result<Vec<(Vec<Assoc>, bool)>> {
        let page = |answer| match answer {
            Answer::Page { assocs, more } => Ok((assocs, more)),
            _ => unexpected(),
        };
        self.answers(queries).await?.into_iter().map(page).collect()
    }

    async fn fetch(&self, read: &Read) -> Result<Answer> {
        let _turn = self.misses.acquire().await;
        // Boxed, so that the reads that wait for their turn take little memory.
        Box::pin(self.graph.read(read, self.deadline, |_, view| self.keep(view))).await?
    }

    fn keep(&self, view: View<'_>) -> Result<Answer> {
        let answer = view.into_answer();
        let bytes = answer.weight_bytes();
        if self.bytes.fetch_add(bytes, Ordering::Relaxed) + bytes > MAX_BYTES {
            return Err(Reason::ReplyTooLarge
                .because("the query reads over 32 MiB; ask for less at a time"));
        }
        Ok(answer)
    }
}
