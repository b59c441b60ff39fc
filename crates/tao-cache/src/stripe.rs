//! A stripe is what one lock guards: some shards' positions, leases and part of every arena.

use tao_model::{
    Assoc, Atype, Change, Gap, Id, Item, ObjectState, Position, Query, Schema, TimeSpan,
};

use crate::arena::{AssocArena, Counters, Found, ObjectArena, PageNumber, Room};
use crate::fetched::{Content, Fetched};
use crate::hot_keys::HotKeys;
use crate::lease::Leases;
use crate::list::Tail;
use crate::share::{self, Claim};
use crate::table::Addresses;
use crate::{Key, Now, View, Visit};

/// A step of a sweep ends with the page that takes it past this many entries.
pub const STEP_ENTRIES: usize = 512;

/// The indexes in [`Stripe::claims`].
const OBJECTS: usize = 0;
const ASSOCS: usize = 1;

/// Aligned, so that a hit reads one line of the processor's cache for it.
#[derive(Clone, Default)]
#[repr(align(64))]
pub struct ShardState {
    pub position: Position,
    /// Nothing is served until the position reaches this.
    pub floor: Position,
    pub gaps: Vec<Gap>,
    /// False while the shard has no entries, so that dropping it need not search for them.
    pub was_filled: bool,
    /// How many sweeps must end before the shard's dropped entries are gone. Until then, its entries
    /// are neither read nor changed, and nothing is stored for it.
    pub sweeps_left: u8,
    /// The number of reads since the last `Cache::take_reads`.
    pub reads: u32,
}

impl ShardState {
    #[inline]
    pub fn is_readable(&self) -> bool {
        self.position >= self.floor && self.sweeps_left == 0
    }
}

pub struct Stripe {
    pub shards: Vec<ShardState>,
    pub leases: Leases,
    pub hot_keys: HotKeys,
    pub objects: ObjectArena,
    /// Indexed by association type number.
    pub assocs: Vec<AssocArena>,
    /// The next page to clear of dropped shards' entries, if any shard is being dropped.
    pub sweep: Option<ScanPosition>,
    pub budget_bytes: usize,
    /// A budget is lowered to this in small steps.
    pub target_bytes: usize,
    seed: u64,
}

/// A page of a stripe. Arena 0 is that of the objects, and the association types follow.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct ScanPosition {
    arena: usize,
    page: PageNumber,
}

impl Stripe {
    pub fn new(shards: usize, budget_bytes: usize, seed: u64) -> Self {
        Self {
            shards: vec![ShardState::default(); shards],
            leases: Leases::default(),
            hot_keys: HotKeys::default(),
            objects: ObjectArena::new(seed),
            assocs: Vec::new(),
            sweep: None,
            budget_bytes,
            target_bytes: budget_bytes,
            seed,
        }
    }

    pub fn configure(&mut self, schema: &Schema) {
        self.objects.policy = schema.object_arena();
        self.assocs.resize_with(schema.assoc_types().len(), || AssocArena::new(self.seed));
        for (arena, atype) in self.assocs.iter_mut().zip(schema.assoc_types()) {
            arena.policy = atype.arena;
        }
    }

    #[inline]
    pub fn read<R>(
        &mut self,
        query: &Query,
        now: Now,
        visit: Visit,
        show: impl FnOnce(View<'_>) -> R,
    ) -> Found<R> {
        match query.item() {
            Item::Object(id) => self.objects.read(id, now, show),
            Item::List(list) => match self.assocs.get_mut(usize::from(list.atype.0)) {
                Some(arena) => arena.read(list, query, now, visit, show),
                None => Found::Miss { fetch: query.clone() },
            },
        }
    }

    #[inline]
    pub fn locate_index(&self, shard_index: usize, item: Item, wanted: &mut Addresses) {
        wanted.add(&self.shards, shard_index, 1);
        match item {
            Item::Object(id) => self.objects.locate_index(id, wanted),
            Item::List(list) => {
                _ = self.arena(list.atype).map(|it| it.locate_index(list.id1, wanted))
            }
        }
    }

    #[inline]
    pub fn locate_entry(&self, item: Item, wanted: &mut Addresses) {
        match item {
            Item::Object(id) => self.objects.locate_entry(id, wanted),
            Item::List(list) => {
                _ = self.arena(list.atype).map(|it| it.locate_entry(list.id1, wanted))
            }
        }
    }

    #[inline]
    fn arena(&self, atype: Atype) -> Option<&AssocArena> {
        self.assocs.get(usize::from(atype.0))
    }

    #[inline]
    pub fn count_read(&mut self, index: usize, item: Item, is_hit: bool) {
        self.shards[index].reads = self.shards[index].reads.saturating_add(1);
        if let Some(counters) = self.counters(item) {
            *if is_hit { &mut counters.hits } else { &mut counters.misses } += 1;
        }
    }

    #[inline]
    fn counters(&mut self, item: Item) -> Option<&mut Counters> {
        match item {
            Item::Object(_) => Some(&mut self.objects.counters),
            Item::List(list) => Some(&mut self.assocs.get_mut(usize::from(list.atype.0))?.counters),
        }
    }

    /// Stores an answer, after replaying the changes to its item that it does not reflect.
    pub fn fill(&mut self, fetched: &Fetched, missed: &[(Position, Change)], now: Now) {
        let item = fetched.query.item();
        let Some(room) = self.room(item, now) else { return };
        let mut assoc_changes = missed.iter().filter_map(|(_, change)| match change {
            Change::Assoc(change) => Some(change),
            _ => None,
        });
        match (item, &fetched.content) {
            (Item::Object(id), Content::Object(object)) => match missed.last() {
                None => self.objects.fill(id, object.as_ref(), room),
                Some((_, Change::Object { state: ObjectState::Written(object), .. })) => {
                    self.objects.fill(id, Some(object), room);
                }
                Some(_) => {}
            },
            (Item::Object(_), _) | (_, Content::Object(_)) => {}
            (Item::List(list), Content::Count(count)) => {
                let count = assoc_changes.next_back().map_or(*count, |change| change.count);
                self.assocs[usize::from(list.atype.0)].fill_count(list.id1, count, room);
            }
            (Item::List(list), Content::Head(head)) => {
                let mut head = head.clone();
                assoc_changes.for_each(|change| head.apply(change));
                self.assocs[usize::from(list.atype.0)].fill_head(list.id1, head, room);
            }
            (Item::List(list), Content::Page { .. }) if Tail::is_made_by(&fetched.query) => {
                let Some(mut tail) = fetched.tail.clone() else { return };
                assoc_changes.for_each(|change| tail.apply(change));
                self.assocs[usize::from(list.atype.0)].fill_tail(list.id1, tail, room);
            }
            (Item::List(list), Content::Page { assocs, .. }) => {
                let Query::Assocs { id2s, span: TimeSpan::ALL, .. } = &fetched.query else {
                    return;
                };
                let mut known: hashbrown::HashMap<Id, Option<&Assoc>> =
                    assocs.iter().map(|assoc| (assoc.id2, Some(assoc))).collect();
                known.extend(assoc_changes.map(|change| (change.key.id2, change.new.as_ref())));
                let arena = &mut self.assocs[usize::from(list.atype.0)];
                for id2 in id2s {
                    arena.fill_single(list.id1, *id2, known.get(id2).copied().flatten(), room);
                }
            }
        }
        self.make_room();
    }

    /// Applies a change to the shard with this index.
    pub fn apply(&mut self, index: usize, position: Position, change: &Change, now: Now) {
        self.leases.note(position, change);
        if self.shards[index].sweeps_left > 0 {
            return;
        }
        match change {
            Change::Object { id, state, .. } => {
                if let Some(expiry) = self.objects.expiry(*id)
                    && let Some(room) = self.room(change.item(), now)
                {
                    self.objects.apply(*id, state, expiry, room);
                }
            }
            Change::Recounted { list, count } => {
                if let Some(arena) = self.assocs.get_mut(usize::from(list.atype.0)) {
                    arena.recount(list.id1, *count);
                }
            }
            Change::Assoc(change) => {
                let item_bytes = self.item_bytes();
                if let Some(arena) = self.assocs.get_mut(usize::from(change.key.list.atype.0)) {
                    arena.apply(change, item_bytes);
                }
            }
        }
    }

    /// The page that follows `at` in a scan of the whole stripe.
    pub fn next_page(&self, at: ScanPosition) -> Option<ScanPosition> {
        let ScanPosition { arena, page: PageNumber { table, page } } = at;
        [(arena, table, page + 1), (arena, table + 1, 0), (arena + 1, 0, 0)]
            .into_iter()
            .map(|(arena, table, page)| ScanPosition { arena, page: PageNumber { table, page } })
            .find(|next| self.has_page(*next))
    }

    /// A scan can lose its page, because a restore can bring back a schema with fewer types.
    fn has_page(
        &self,
        ScanPosition { arena, page: PageNumber { table, page } }: ScanPosition,
    ) -> bool {
        let pages = match arena.checked_sub(1) {
            None => self.objects.pages(table),
            Some(atype) => self.assocs.get(atype).and_then(|arena| arena.pages(table)),
        };
        pages.is_some_and(|pages| page < pages)
    }

    pub fn keys(&self, at: ScanPosition, now: Now, found: &mut Vec<Key>) {
        match at.arena.checked_sub(1) {
            _ if !self.has_page(at) => {}
            None => self.objects.keys(at.page, now, found),
            Some(atype) => self.assocs[atype].keys(Atype(atype as u16), at.page, now, found),
        }
    }

    /// Filters a page by what `keep` says of an id and the shards. Returns how many entries it had.
    pub fn retain(&mut self, at: ScanPosition, keep: impl Fn(Id, &[ShardState]) -> bool) -> usize {
        let keep = |id| keep(id, &self.shards);
        match at.arena.checked_sub(1) {
            _ if !self.has_page(at) => 0,
            None => self.objects.retain(at.page, keep),
            Some(atype) => self.assocs[atype].retain(at.page, keep),
        }
    }

    pub fn used_bytes(&self) -> usize {
        self.claims().iter().map(|claim| claim.used_bytes).sum()
    }

    /// Evicts until the stripe is within its budget, always from the arena most over its share.
    pub fn make_room(&mut self) {
        let passed_bytes = &mut 0;
        while self.used_bytes() > self.budget_bytes {
            let assocs = self.assocs.iter().map(AssocArena::claim);
            let are_assocs_greediest = share::greediest(self.claims()) == Some(ASSOCS);
            match are_assocs_greediest.then(|| share::greediest(assocs)).flatten() {
                Some(atype) => self.assocs[atype].shrink(passed_bytes),
                None => self.objects.shrink(passed_bytes),
            }
        }
    }

    /// The claim of the objects, and that of all association types together. Memory is divided between
    /// these two first, so that the share of an idle association type goes to the busy ones. If objects
    /// took most of it, each of them would displace many lists.
    fn claims(&self) -> [Claim; 2] {
        [self.objects.claim(), share::joint(self.assocs.iter().map(AssocArena::claim))]
    }

    /// `None` if the item's type has no arena yet.
    fn room(&self, item: Item, now: Now) -> Option<Room> {
        let allowance = |asker| share::allowance(self.budget_bytes, &self.claims(), asker);
        let arena_bytes = match item {
            Item::Object(_) => allowance(OBJECTS),
            Item::List(list) => {
                self.arena(list.atype)?;
                let types: Vec<_> = self.assocs.iter().map(AssocArena::claim).collect();
                share::allowance(allowance(ASSOCS), &types, list.atype.0.into())
            }
        };
        Some(Room { now, arena_bytes, item_bytes: self.item_bytes() })
    }

    fn item_bytes(&self) -> usize {
        self.budget_bytes / 4
    }
}
