//! The rows of one copy of a database, and the transactions that change them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tao_model::{
    Answer, Assoc, AssocKey, Attempt, Atype, Catalog, Change, Decision, Gap, Id, Intent, Item,
    ListKey, Locks, Mark, Object, Position, Query, Reading, ReceiptKey, Route, Scan, Scanned,
    Sequence, Shard, Sweep, Update, UpdateBody,
};
use tao_store::{
    Effects, MAX_FIRST_REPLAY, Needs, Receipt, Result, RouteState, Rows, StoreError, Term,
};

/// Far fewer than the SQL stores bring at once, so that even short logs come in parts.
const LOG_PAGE: usize = 5;

/// One committed transaction, as a replica gets it.
#[derive(Clone)]
pub enum Event {
    Write(Arc<Effects>),
    Catalog(Box<Catalog>),
    /// With the position at which an epoch begins, if one does.
    Succession {
        server_id: u64,
        term: Term,
        epoch: Option<Position>,
    },
    Beat(i64),
    SchemaBarrier {
        atypes: Vec<Atype>,
        schema_version: u64,
    },
    Trim {
        shard: Shard,
        log_before_ms: i64,
        receipts_before_ms: i64,
    },
    Delivered(Vec<(Route, Sequence)>),
    Finished(Vec<Attempt>),
}

#[derive(Clone)]
pub struct Logged {
    pub change: Change,
    pub commit_id: u64,
    pub at_ms: i64,
}

#[derive(Clone)]
pub struct Tables {
    pub catalog: Catalog,
    pub positions: BTreeMap<Shard, Position>,
    pub log: BTreeMap<(Shard, Position), Logged>,
    pub intents: BTreeMap<(Route, Sequence), (Intent, i64)>,
    /// The primary on record, or 0.
    pub server_id: u64,
    pub term: Term,
    pub heartbeat_ms: i64,
    gaps: BTreeMap<Shard, Vec<Gap>>,
    objects: BTreeMap<Id, Object>,
    assocs: BTreeMap<AssocKey, Assoc>,
    counts: BTreeMap<ListKey, u64>,
    receipts: BTreeMap<ReceiptKey, (Receipt, i64)>,
    routes: BTreeMap<Route, RouteState>,
    pub schema_barriers: BTreeSet<(Atype, u64)>,
    pub locks: BTreeMap<(Shard, uuid::Uuid), Locks>,
    pub decisions: BTreeMap<Attempt, Decision>,
}

fn set<K: Ord, V>(table: &mut BTreeMap<K, V>, key: K, value: Option<V>) {
    table.remove(&key);
    table.extend(value.map(|value| (key, value)));
}

fn pick<K: Ord + Copy, V: Clone>(table: &BTreeMap<K, V>, keys: &BTreeSet<K>) -> BTreeMap<K, V> {
    keys.iter().filter_map(|key| Some((*key, table.get(key)?.clone()))).collect()
}

impl Tables {
    pub fn new(catalog: &Catalog, database: usize) -> Self {
        let own =
            catalog.sharding.shards().filter(|it| catalog.layout.database_of(*it) == database);
        let (log, intents, server_id, term, heartbeat_ms, gaps) = Default::default();
        let (objects, assocs, counts, receipts, routes, schema_barriers) = Default::default();
        let (catalog, positions) = (catalog.clone(), own.map(|it| (it, Position(0))).collect());
        Self {
            catalog,
            positions,
            log,
            intents,
            server_id,
            term,
            heartbeat_ms,
            gaps,
            objects,
            assocs,
            counts,
            receipts,
            routes,
            schema_barriers,
            locks: BTreeMap::new(),
            decisions: BTreeMap::new(),
        }
    }

    pub fn apply(&mut self, event: &Event) {
        match event {
            Event::Write(effects) => self.write(effects),
            Event::Catalog(catalog) => self.catalog = Catalog::clone(catalog),
            &Event::Succession { server_id, term, epoch } => {
                (self.server_id, self.term) = (server_id, term);
                let Some(until) = epoch else { return };
                for (shard, position) in &mut self.positions {
                    let after = std::mem::replace(position, until);
                    self.gaps.entry(*shard).or_default().push(Gap { after, until });
                }
            }
            Event::SchemaBarrier { atypes, schema_version } => {
                self.schema_barriers.extend(atypes.iter().map(|atype| (*atype, *schema_version)));
            }
            Event::Beat(now_ms) => self.heartbeat_ms = *now_ms,
            &Event::Trim { shard, log_before_ms, receipts_before_ms } => {
                let all = self.log_after(Mark { shard, position: Position(0) });
                let old: Vec<_> =
                    all.take_while(|(_, it)| it.at_ms < log_before_ms).map(|(at, _)| at).collect();
                old.into_iter().for_each(|position| _ = self.log.remove(&(shard, position)));
                self.receipts.retain(|key, (_, at_ms)| {
                    *at_ms >= receipts_before_ms || self.catalog.shard(key.anchor) != shard
                });
            }
            Event::Finished(keys) => keys.iter().for_each(|key| _ = self.decisions.remove(key)),
            Event::Delivered(keys) => keys.iter().for_each(|key| _ = self.intents.remove(key)),
        }
    }

    pub fn shards_to_trim(&self, log_before_ms: i64, receipts_before_ms: i64) -> Vec<Shard> {
        let records = self.log.iter().filter(|(_, it)| it.at_ms < log_before_ms);
        let receipts = self.receipts.iter().filter(|(_, (_, at_ms))| *at_ms < receipts_before_ms);
        let shards = records
            .map(|((shard, _), _)| *shard)
            .chain(receipts.map(|(key, _)| self.catalog.shard(key.anchor)));
        shards.collect::<BTreeSet<_>>().into_iter().collect()
    }

    fn write(&mut self, effects: &Effects) {
        let Effects { commit_id, now_ms: at_ms, .. } = *effects;
        for (mark, change) in &effects.log {
            if let Change::Assoc(change) = change {
                set(&mut self.assocs, change.key, change.new.clone());
                set(&mut self.counts, change.key.list, Some(change.count).filter(|it| *it > 0));
            } else if let Change::Recounted { list, count } = change {
                set(&mut self.counts, *list, Some(*count).filter(|it| *it > 0));
            }
            let logged = Logged { change: change.clone(), commit_id, at_ms };
            self.log.insert((mark.shard, mark.position), logged);
        }
        let taken = effects.log.iter().map(|(mark, _)| mark).chain(&effects.holes);
        self.positions.extend(taken.map(|mark| (mark.shard, mark.position)));
        effects.objects.iter().for_each(|(id, object)| set(&mut self.objects, *id, object.clone()));
        self.receipts.extend(effects.receipts.iter().map(|(key, it)| (*key, (it.clone(), at_ms))));
        self.routes.extend(&effects.routes);
        effects.locks.iter().for_each(|(key, locks)| set(&mut self.locks, *key, locks.clone()));
        self.decisions.extend(effects.decisions.clone());
        let intents = effects.intents.iter();
        self.intents
            .extend(intents.map(|(route, it)| ((*route, it.sequence), (it.clone(), at_ms))));
    }

    /// What the primary keys of the SQL tables would say.
    pub fn check_unique(&self, effects: &Effects) -> Result<()> {
        let is_taken =
            effects.log.iter().any(|(it, _)| self.log.contains_key(&(it.shard, it.position)))
                || effects.decisions.keys().any(|key| self.decisions.contains_key(key))
                || effects.receipts.keys().any(|key| self.receipts.contains_key(key));
        if is_taken { Err(StoreError::Fault("duplicate entry".into())) } else { Ok(()) }
    }

    pub fn mark(&self, shard: Shard) -> Result<Mark> {
        let missing = || StoreError::Moving(vec![shard]);
        Ok(Mark { shard, position: *self.positions.get(&shard).ok_or_else(missing)? })
    }

    pub fn load(&self, needs: &Needs) -> Rows {
        let receipts = pick(&self.receipts, &needs.receipts).into_iter();
        let mut objects = pick(&self.objects, &needs.bare_objects);
        objects.values_mut().for_each(|object| object.fields = Default::default());
        objects.extend(pick(&self.objects, &needs.objects));
        Rows {
            objects,
            assocs: pick(&self.assocs, &needs.assocs),
            counts: pick(&self.counts, &needs.counts),
            oldest: needs
                .oldest
                .iter()
                .map(|(&list, &len)| {
                    (list, self.entries(list).iter().rev().take(len).map(Assoc::cursor).collect())
                })
                .collect(),
            receipts: receipts.map(|(key, (receipt, _))| (key, receipt)).collect(),
            routes: pick(&self.routes, &needs.routes),
            schema_barriers: self.schema_barriers.iter().copied().collect(),
            locks: self
                .locks
                .clone()
                .into_iter()
                .filter(|((shard, _), _)| needs.locks.contains(shard))
                .collect(),
            decisions: pick(&self.decisions, &needs.decisions),
        }
    }

    pub fn items(&self, shard: Shard) -> BTreeSet<Item> {
        let lists = self.assocs.keys().map(|key| key.list).chain(self.counts.keys().copied());
        let items = self.objects.keys().copied().map(Item::Object).chain(lists.map(Item::List));
        items.filter(|item| self.catalog.shard(item.id()) == shard).collect()
    }

    pub fn scan(&self, Scan { shard, sweep, limit }: Scan) -> Result<Scanned> {
        self.mark(shard)?;
        let (mut page, is_here) = (Scanned::default(), |id| self.catalog.shard(id) == shard);
        match sweep {
            Sweep::Objects { only, after } => {
                let rest = self
                    .objects
                    .values()
                    .filter(|it| only.is_none_or(|only| only == it.otype))
                    .filter(|it| is_here(it.id) && Some(it.id) > after);
                page.objects.extend(rest.take(limit as usize).cloned());
            }
            Sweep::Assocs { only, after } => {
                let rest = self
                    .assocs
                    .iter()
                    .filter(|(key, _)| only.is_none_or(|only| only == key.list.atype))
                    .filter(|(key, _)| is_here(key.list.id1) && Some(**key) > after);
                page.assocs
                    .extend(rest.take(limit as usize).map(|(key, it)| (key.list, it.clone())));
            }
        }
        Ok(page)
    }

    pub fn lists_of(&self, ids: &[Id]) -> Result<BTreeMap<ListKey, u64>> {
        ids.iter().try_for_each(|id| self.mark(self.catalog.shard(*id)).map(drop))?;
        Ok(self
            .counts
            .iter()
            .filter(|(list, _)| ids.contains(&list.id1))
            .map(|(list, count)| (*list, *count))
            .collect())
    }

    pub fn count(&self, list: ListKey) -> u64 {
        self.counts.get(&list).copied().unwrap_or(0)
    }

    /// In list order.
    pub fn entries(&self, list: ListKey) -> Vec<Assoc> {
        let key = |id2| AssocKey { list, id2: Id(id2) };
        let mut all: Vec<_> =
            self.assocs.range(key(0)..=key(u64::MAX)).map(|(_, it)| it.clone()).collect();
        all.sort_unstable_by_key(|assoc| Reverse(assoc.cursor()));
        all
    }

    pub fn read(&self, query: &Query) -> Result<Reading> {
        let entries = |list: &ListKey| self.entries(*list).into_iter();
        let answer = match query {
            Query::Object(id) => Answer::Object(self.objects.get(id).cloned()),
            Query::Count(list) => Answer::Count(self.count(*list)),
            Query::Head { list, len } => Answer::Head {
                assocs: entries(list).take(*len as usize).collect(),
                count: self.count(*list),
            },
            Query::Range { list, window } => window.page_of(&self.entries(*list)),
            Query::Assocs { list, id2s, span } => {
                let is_in = |it: &Assoc| span.contains(it.time) && id2s.contains(&it.id2);
                Answer::Page { assocs: entries(list).filter(is_in).collect(), more: false }
            }
        };
        Ok(Reading { answer, position: self.mark(self.catalog.shard(query.item().id()))?.position })
    }

    pub fn log_after(&self, after: Mark) -> impl Iterator<Item = (Position, &Logged)> {
        let rest = (after.shard, after.position.plus(1))..=(after.shard, Position(u64::MAX));
        self.log.range(rest).map(|((_, position), logged)| (*position, logged))
    }

    pub fn reset(&self, Mark { shard, position: head }: Mark) -> Update {
        let gaps = self.gaps.get(&shard).cloned().unwrap_or_default();
        Update { shard, head, body: UpdateBody::Reset { gaps } }
    }

    pub fn tail(&self, mark: Mark) -> Result<Update> {
        let (head, after) = (self.mark(mark.shard)?, mark.position);
        let run =
            self.log_after(mark).zip(1..=LOG_PAGE).take_while(|((at, _), n)| *at == after.plus(*n));
        let changes: Vec<_> = run.map(|((_, logged), _)| logged.change.clone()).collect();
        let is_too_long = after == Position(0) && head.position.0 > MAX_FIRST_REPLAY;
        if after < head.position && (changes.is_empty() || is_too_long) {
            return Ok(self.reset(head));
        }
        Ok(Update {
            shard: mark.shard,
            head: head.position,
            body: UpdateBody::Changes { after, changes },
        })
    }
}
