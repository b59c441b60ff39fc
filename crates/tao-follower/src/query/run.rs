//! Runs a query's steps, each as soon as the steps that feed it are done.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use tao_model::schema::Type;
use tao_model::{
    Answer, Atype, Error, Excerpt, Fields, Id, ListKey, Object, Query, Reason, Result, Schema,
    TimeSpan, UniqueValue, Value, Window,
};
use tokio::sync::SetOnce;

use super::field_filter::{self, FieldFilter};
use super::merge::{Entry, Merge, Page, SortKey};
use super::plan::{Action, Filter, Step, check_len, within};
use super::reads::QueryReads;
use crate::read::lookup;

/// The most entries that one step may examine beyond those that fill its pages.
const MAX_LOOKED_AT: usize = 20_000;
/// The memory that paging through one list holds while it waits for reads.
const RANGE_BYTES: usize = 2 << 10;
const RANGES_AT_ONCE: usize = 1024;
/// The most ids in one lookup. More would hold up a database's other heavy reads.
const LOOKUP_IDS: usize = 1000;

#[derive(Default)]
pub struct Found {
    pub ids: Vec<Id>,
    pub objects: Vec<Object>,
    /// One count for each of `ids`, or empty if the step does not count.
    pub counts: Vec<u64>,
    pub entries: Vec<Entry>,
    pub next: Vec<SortKey>,
}

pub async fn run(reads: &QueryReads<'_>, steps: &[Step]) -> Result<Vec<Found>> {
    let results: Vec<SetOnce<Found>> = steps.iter().map(|_| SetOnce::new()).collect();
    let run = async |step: &Step, result: &SetOnce<Found>| {
        let mut ids = step.ids.clone();
        for source in &step.sources {
            let found = results[*source].wait().await;
            ids.extend(found.ids_in(
                &reads.catalog.schema,
                &steps[*source].action,
                step.id_field.as_deref(),
            )?);
        }
        let ids = distinct(ids);
        check_len("takes", ids.len())?;
        let found = Run { reads, filters: &step.filters, field_filters: &step.field_filters }
            .step(&step.action, ids)
            .await?;
        let found = match step.rank {
            Some(len) => found.ranked(len),
            None => found,
        };
        check_len("yields", found.ids.len()).map(|()| _ = result.set(found))
    };
    let mut runs = Vec::new();
    for (step, result) in steps.iter().zip(&results) {
        runs.push(async { run(step, result).await.map_err(|error| within(&step.name, error)) });
    }
    try_join_all(runs).await?;
    Ok(results.into_iter().filter_map(SetOnce::into_inner).collect())
}

fn distinct(ids: impl IntoIterator<Item = Id>) -> Vec<Id> {
    let mut seen = HashSet::new();
    ids.into_iter().filter(|id| seen.insert(*id)).collect()
}

impl Found {
    fn of_entries(entries: Vec<Entry>, next: Vec<SortKey>) -> Self {
        let ids = distinct(entries.iter().map(|entry| entry.assoc.id2));
        Self { ids, entries, next, ..Self::default() }
    }

    /// Keeps the ids that the most lists hold, with their numbers of lists.
    fn ranked(self, len: usize) -> Self {
        let mut lists = BTreeMap::<Id, u64>::new();
        self.entries.iter().for_each(|entry| *lists.entry(entry.assoc.id2).or_default() += 1);
        let mut ranked = Vec::from_iter(lists);
        ranked.sort_by_key(|(_, lists)| Reverse(*lists));
        let (ids, counts) = ranked.into_iter().take(len).unzip();
        Self { ids, counts, next: self.next, ..Self::default() }
    }

    /// `action` is the one that found this.
    fn ids_in(&self, schema: &Schema, action: &Action, field: Option<&str>) -> Result<Vec<Id>> {
        let Some(field) = field else { return Ok(self.ids.clone()) };
        let id_in = |(of, fields): (Type, &Fields)| match schema
            .rules(of)
            .into_iter()
            .fold(fields.decode()?, |fields, rules| rules.renamed(fields))
            .remove(field)
        {
            None => Ok(None),
            Some(Value::Int(id)) => Ok(Some(Id(id.cast_unsigned()))),
            Some(other) => Err(Reason::WrongKind.because(format!(
                "id_field {} is of type {}, but ids come only from int fields",
                Excerpt(field),
                other.kind()
            ))),
        };
        let objects =
            self.objects.iter().map(|object| (Type::Object(object.otype), &object.fields));
        let all =
            objects.chain(self.entries.iter().filter_map(|entry| {
                Some((Type::Assoc(action.listed_type()?), &entry.assoc.fields))
            }));
        all.filter_map(|fields| id_in(fields).transpose()).collect()
    }
}

#[derive(Clone, Copy)]
struct Run<'a> {
    reads: &'a QueryReads<'a>,
    filters: &'a [Filter],
    field_filters: &'a [FieldFilter],
}

impl Run<'_> {
    async fn step(self, action: &Action, ids: Vec<Id>) -> Result<Found> {
        match action {
            Action::Gather => {
                Ok(Found { ids: self.apply_filters(ids, |id| *id).await?, ..Found::default() })
            }
            Action::Objects => self.objects(self.apply_filters(ids, |id| *id).await?).await,
            Action::Count(atype) => {
                self.counts(self.apply_filters(ids, |id| *id).await?, *atype).await
            }
            Action::Get(atype, id2s) => self.get(&ids, *atype, id2s).await,
            Action::Lookup(values) => self.lookup(values).await,
            Action::Range(page) => self.ranges(&ids, *page).await,
            Action::Merge(page) => {
                let (entries, next) = self.page(&ids, *page, page.limit + MAX_LOOKED_AT).await?;
                Ok(Found::of_entries(entries, next.into_iter().collect()))
            }
        }
    }

    fn keeps_object(self, object: &Object) -> bool {
        let otype = self.reads.catalog.schema.object_type(object.otype).ok();
        // A type that this follower does not know yet fails the query when its reply is written.
        otype.is_none_or(|it| {
            !it.is_dropped && field_filter::passes(self.field_filters, &it.fields, &object.fields)
        })
    }

    /// The entries that pass every filter.
    async fn keep_entries(self, atype: Atype, mut entries: Vec<Entry>) -> Result<Vec<Entry>> {
        let rules = &self.reads.catalog.schema.assoc_type(atype)?.fields;
        entries
            .retain(|entry| field_filter::passes(self.field_filters, rules, &entry.assoc.fields));
        self.apply_filters(entries, |entry| entry.assoc.id2).await
    }

    async fn objects(self, ids: Vec<Id>) -> Result<Found> {
        let answers = self.reads.answers(ids.into_iter().map(Query::Object).collect()).await?;
        let object = |answer| if let Answer::Object(object) = answer { object } else { None };
        let objects: Vec<_> =
            answers.into_iter().filter_map(object).filter(|it| self.keeps_object(it)).collect();
        Ok(Found {
            ids: objects.iter().map(|object| object.id).collect(),
            objects,
            ..Found::default()
        })
    }

    async fn lookup(self, values: &[UniqueValue]) -> Result<Found> {
        let bound = values.first().map(|it| it.otype);
        let claims =
            self.reads.answers_for(values.iter().map(lookup::claim_query).collect(), bound).await?;
        let held = values
            .iter()
            .zip(&claims)
            .filter_map(|(value, claim)| Some((lookup::holder(claim)?, value)));
        let held = self.apply_filters(held.collect(), |(id, _)| *id).await?;
        let answers = self
            .reads
            .answers_for(held.iter().map(|(id, _)| Query::Object(*id)).collect(), bound)
            .await?;
        let (mut seen, mut found) = (HashSet::new(), Found::default());
        for ((id, value), answer) in held.into_iter().zip(answers) {
            if let Answer::Object(Some(object)) = answer
                && value.is_in(object.otype, &object.fields)
                && self.keeps_object(&object)
                && seen.insert(id)
            {
                found.ids.push(id);
                found.objects.push(object);
            }
        }
        Ok(found)
    }

    async fn counts(self, ids: Vec<Id>, atype: Atype) -> Result<Found> {
        let queries = ids.iter().map(|&id1| Query::Count(ListKey { id1, atype })).collect();
        let count = |answer| {
            if let Answer::Count(count) = answer { Ok(count) } else { Err(Error::wrong_reply()) }
        };
        let counts =
            self.reads.answers(queries).await?.into_iter().map(count).collect::<Result<_>>()?;
        Ok(Found { ids, counts, ..Found::default() })
    }

    async fn get(self, id1s: &[Id], atype: Atype, id2s: &[u64]) -> Result<Found> {
        let query = |&id1: &Id| Query::assocs(ListKey { id1, atype }, id2s.to_vec(), TimeSpan::ALL);
        let pages = self.reads.pages(id1s.iter().map(query).collect()).await?;
        let entries = id1s.iter().zip(pages).flat_map(|(&id1, (assocs, _))| {
            assocs.into_iter().map(move |assoc| Entry { id1, assoc })
        });
        Ok(Found::of_entries(self.keep_entries(atype, entries.collect()).await?, Vec::new()))
    }

    async fn ranges(self, id1s: &[Id], page: Page) -> Result<Found> {
        let _work = self.reads.reserve(id1s.len().min(RANGES_AT_ONCE) * RANGE_BYTES).await?;
        let allowance = page.limit + MAX_LOOKED_AT / id1s.len().max(1);
        let range = |id1: Id| async move {
            let after = page.after.map(|after| SortKey { id1, ..after });
            self.page(&[id1], Page { after, ..page }, allowance).await
        };
        let (mut entries, mut next) = (Vec::new(), Vec::new());

        let mut pages = stream::iter(id1s.to_vec()).map(range).buffered(RANGES_AT_ONCE).boxed();
        while let Some((some, last)) = pages.try_next().await? {
            entries.extend(some);
            next.extend(last);
        }
        Ok(Found::of_entries(entries, next))
    }

    /// The entries that pass the filters, and the cursor for the next page if there may be more.
    async fn page(
        self,
        id1s: &[Id],
        page: Page,
        mut allowance: usize,
    ) -> Result<(Vec<Entry>, Option<SortKey>)> {
        let (mut merge, mut kept, mut last) = (Merge::new(page, id1s), Vec::new(), None);
        // With filters, finding one entry beyond the limit is the only proof that more follow.
        let enough =
            page.limit + usize::from(!self.filters.is_empty() || !self.field_filters.is_empty());
        let mut batch_len = enough;
        while kept.len() < enough && allowance > 0 && !merge.has_ended() {
            let mut batch = Vec::new();
            while batch.len() < batch_len.min(allowance) && !merge.has_ended() {
                match merge.pop() {
                    Some(entry) => batch.push(entry),
                    None => merge.supply(self.reads.pages(merge.wanted()).await?),
                }
            }
            (allowance, last) = (allowance - batch.len(), batch.last().map(Entry::sort_key));
            kept.extend(self.keep_entries(page.atype, batch).await?);
            batch_len = LOOKUP_IDS.min(batch_len * 2);
        }
        if kept.len() > page.limit {
            kept.truncate(page.limit);
            let next = kept.last().map(Entry::sort_key);
            return Ok((kept, next));
        }
        Ok((kept, last.filter(|_| !merge.has_ended())))
    }

    /// The candidates whose ids pass every filter.
    async fn apply_filters<T>(
        self,
        mut candidates: Vec<T>,
        id_of: impl Fn(&T) -> Id,
    ) -> Result<Vec<T>> {
        for filter in self.filters {
            let mut members =
                self.members(filter, candidates.iter().map(&id_of).collect()).await?.into_iter();
            candidates.retain(|_| members.next() == Some(filter.keeps_members));
        }
        Ok(candidates)
    }

    /// For each id, whether it is in the filter's list.
    async fn members(self, filter: &Filter, ids: Vec<Id>) -> Result<Vec<bool>> {
        let sought: Vec<Option<Id>> = match filter.via {
            None => ids.into_iter().map(Some).collect(),
            Some(atype) => {
                let newest =
                    |id1| Query::Range { list: ListKey { id1, atype }, window: Window::first(1) };
                let pages = self.reads.pages(ids.into_iter().map(newest).collect()).await?;
                pages.iter().map(|(assocs, _)| assocs.first().map(|assoc| assoc.id2)).collect()
            }
        };
        let id2s: Vec<_> = sought.iter().flatten().map(|id| id.0).collect();
        let lookups = id2s
            .chunks(LOOKUP_IDS)
            .map(|some| Query::assocs(filter.list, some.to_vec(), TimeSpan::ALL));
        let found = self.reads.pages(lookups.collect()).await?;
        let found: HashSet<_> =
            found.iter().flat_map(|(assocs, _)| assocs).map(|assoc| assoc.id2).collect();
        Ok(sought.iter().map(|id| id.is_some_and(|id| found.contains(&id))).collect())
    }
}
