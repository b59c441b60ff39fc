//! Makes one query's reads, with its options and within its budgets.

use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tao_cache::View;
use tao_model::{Answer, Assoc, Catalog, Error, Item, Otype, Query, Reason, Result};
use tao_rpc::Deadline;
use tao_rpc::budget::{self, Account, Charge, OPERATION_BYTES};
use tokio::sync::Semaphore;

use crate::read::reader::Reader;
use crate::read::request::{Options, Read};

const MAX_READS: usize = 100_000;
const MAX_BYTES: usize = 32 << 20;
/// Far below the limits of the connection to a leader, so that one query cannot fill it.
const MAX_MISSES_AT_ONCE: usize = 1024;

/// The concurrent misses that an admitted query is still allowed when memory is short.
const MIN_MISSES_AT_ONCE: usize = 64;

/// The memory that each read of a step holds until the step has all its answers.
pub const READ_BYTES: usize = 256;

pub struct QueryReads<'a> {
    reader: &'a Reader,
    pub catalog: &'a Catalog,
    options: Options,
    deadline: Deadline,
    account: Account,
    /// The charge for the answers, which are kept until the query ends.
    kept: Mutex<Charge>,
    misses: Semaphore,
    misses_without_room: Semaphore,
    reads: AtomicUsize,
    bytes: AtomicUsize,
}

impl<'a> QueryReads<'a> {
    pub fn new(
        reader: &'a Reader,
        catalog: &'a Catalog,
        options: Options,
        account: Account,
        deadline: Deadline,
    ) -> Self {
        let (misses, reads, bytes) = (Semaphore::new(MAX_MISSES_AT_ONCE), 0.into(), 0.into());
        let kept = Mutex::new(account.charge(0));
        let misses_without_room = Semaphore::new(MIN_MISSES_AT_ONCE);
        Self {
            reader,
            catalog,
            options,
            deadline,
            account,
            kept,
            misses,
            misses_without_room,
            reads,
            bytes,
        }
    }

    /// Reserves memory for the work of a step. Only a query that holds no answers yet may wait for
    /// memory, because otherwise queries could wait for each other.
    pub async fn reserve(&self, bytes: usize) -> Result<Charge> {
        match self.bytes.load(Ordering::Relaxed) {
            0 => self.account.reserve(bytes).await,
            _ => Ok(self.account.charge(self.chargeable(bytes)?)),
        }
    }

    /// How many of `bytes` to charge. A query that runs alone may pass the budget, up to its own
    /// limits, since no retry would find more room. The excess is not charged, which leaves small
    /// calls their part of the budget.
    fn chargeable(&self, bytes: usize) -> Result<usize> {
        if self.account.has_room(bytes) {
            Ok(bytes)
        } else if self.account.is_alone() {
            Ok(0)
        } else {
            Err(budget::no_room())
        }
    }

    /// Reads concurrently, and answers in order.
    pub async fn answers(&self, queries: Vec<Query>) -> Result<Vec<Answer>> {
        self.answers_for(queries, None).await
    }

    /// As [`Self::answers`]. If the reads look for objects of a type, its bound on staleness applies.
    pub async fn answers_for(
        &self,
        queries: Vec<Query>,
        otype: Option<Otype>,
    ) -> Result<Vec<Answer>> {
        if self.reads.fetch_add(queries.len(), Ordering::Relaxed) + queries.len() > MAX_READS {
            return Err(Reason::OverLimit.because("the query takes over 100,000 reads; split it"));
        }
        let _work = self.reserve(queries.len() * READ_BYTES).await?;
        let (mut answers, mut misses, now) = (Vec::new(), Vec::new(), self.reader.now());
        for query in queries {
            let type_bound = match (otype, query.item()) {
                (Some(otype), _) => self.catalog.schema.object_type(otype)?.max_staleness,
                (None, Item::List(list)) => {
                    self.catalog.schema.assoc_type(list.atype)?.max_staleness
                }
                (None, Item::Object(_)) => None,
            };
            let read = self.options.read(self.catalog, query, type_bound);
            let hit = self
                .reader
                .try_read(self.catalog, &read, now, |view| self.keep(view))
                .transpose()?;
            misses.extend(hit.is_none().then_some(read));
            answers.push(hit);
        }
        let fetches =
            stream::iter(misses).map(|read| self.fetch(read)).buffered(MAX_MISSES_AT_ONCE);
        let mut fetched = fetches.boxed().try_collect::<Vec<_>>().await?.into_iter();
        Ok(answers.into_iter().filter_map(|hit| hit.or_else(|| fetched.next())).collect())
    }

    /// As [`Self::answers`], for queries that are answered with entries and whether more follow.
    pub async fn pages(&self, queries: Vec<Query>) -> Result<Vec<(Vec<Assoc>, bool)>> {
        let page = |answer| match answer {
            Answer::Page { assocs, more } => Ok((assocs, more)),
            _ => Err(Error::wrong_reply()),
        };
        self.answers(queries).await?.into_iter().map(page).collect()
    }

    async fn fetch(&self, read: Read) -> Result<Answer> {
        let _permit = self.misses.acquire().await;
        let _permit_without_room = match self.account.has_room_for_operation() {
            true => None,
            false => Some(self.misses_without_room.acquire().await),
        };
        // Boxed, so that reads that are still waiting for a permit take little memory.
        let answer = Box::pin(self.reader.read(&read, self.deadline, |_, view| self.keep(view)));
        let _waiting = self.account.charge(OPERATION_BYTES + size_of_val(&*answer));
        answer.await?
    }

    fn keep(&self, view: View<'_>) -> Result<Answer> {
        let answer = view.into_answer();
        let bytes = answer.weight_bytes();
        if self.bytes.fetch_add(bytes, Ordering::Relaxed) + bytes > MAX_BYTES {
            return Err(Reason::ReplyTooLarge
                .because("the query reads over 32 MiB; ask for less at a time"));
        }
        let charged = if bytes > READ_BYTES { self.chargeable(bytes)? } else { bytes };
        self.kept.lock().grow(charged);
        Ok(answer)
    }
}
