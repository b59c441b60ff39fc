//! The cluster's databases together, and where the primary of each is.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use arc_swap::{ArcSwap, Guard};
use tao_link::Deadline;
use tao_model::{Catalog, Mark, Result, Shard, Update};
use tao_node::{Link, Mirror, Source};
use tao_proto::peer::{call, relay, reply};
use tao_proto::{peer, v1};

use crate::database::Database;
use crate::feed::Feed;
use crate::pending::Pending;
use crate::regions::term_of;
use crate::role::Role;

pub type LeaderMirror = Arc<Mirror<Databases>>;

pub struct Databases {
    /// Hears of every update before the cache does, so it is never behind a position that was shown.
    pub feed: Feed,
    pub pending_writes: Pending,
    pub pending_reads: Pending,
    pub remote_leaders: ArcSwap<Vec<Arc<Link>>>,
    placement: ArcSwap<Placement>,
}

/// A catalog, and the databases of its layout in their order.
pub struct Placement {
    pub catalog: Arc<Catalog>,
    pub databases: Vec<Arc<Database>>,
}

impl Placement {
    pub fn of(&self, shard: Shard) -> &Arc<Database> {
        &self.databases[self.catalog.layout.database_of(shard)]
    }

    /// The one that has the catalog.
    pub fn home(&self) -> &Arc<Database> {
        self.databases.iter().find(|database| database.url.is_none()).unwrap_or(&self.databases[0])
    }

    pub fn holds(&self, database: &Arc<Database>, shard: Shard) -> bool {
        Arc::ptr_eq(self.of(shard), database)
    }

    pub fn name(&self, database: &Arc<Database>) -> &str {
        let mut plans = self.catalog.layout.databases.iter().zip(&self.databases);
        plans.find(|(_, found)| Arc::ptr_eq(found, database)).map_or("", |(plan, _)| &plan.name)
    }

    /// What the log calls a database.
    pub fn title(&self, database: &Arc<Database>) -> String {
        match self.name(database) {
            "" => "the database".into(),
            name => format!("database {name}"),
        }
    }

    pub fn named(&self, name: &str) -> Option<&Arc<Database>> {
        self.databases.iter().find(|database| self.name(database) == name)
    }

    pub fn shards_of(&self, database: &Arc<Database>) -> Vec<Shard> {
        self.catalog.sharding.shards().filter(|shard| self.holds(database, *shard)).collect()
    }

    /// The answer to a ping.
    pub fn pong(&self) -> peer::Pong {
        let down = (0..).zip(&self.databases).filter(|(_, db)| db.gate.check().is_err());
        let primaries = self.databases.iter().filter(|db| db.role() == Role::Primary).map(|db| {
            let term = db.knowledge.lock().standing.term;
            peer::Primacy {
                database: self.name(db).into(),
                term: term.number,
                forked_ms: term.forked_ms,
            }
        });
        let (down_databases, primaries) =
            (down.map(|(index, _)| index).collect(), primaries.collect());
        let schema_version = self.catalog.schema_version();
        peer::Pong { down_databases, primaries, schema_version, ..Default::default() }
    }

    pub fn stats(&self) -> Vec<v1::DatabaseStats> {
        let stats = |database: &Arc<Database>| v1::DatabaseStats {
            name: self.name(database).into(),
            up: database.gate.check().is_ok(),
            fills: database.fills.load(Ordering::Relaxed),
            max_queries: database.gate.cap() as u32,
            queries: database.gate.load().0,
            running_queries: database.gate.load().1 as u32,
            pending_repairs: database.outbox.overdue_routes.load(Ordering::Relaxed),
            repaired_intents: database.outbox.repaired.load(Ordering::Relaxed),
            role: <&str>::from(database.role()).into(),
            lag_ms: match database.role() {
                Role::Primary | Role::Unusable => 0,
                _ => database.knowledge.lock().lag(database.clock.unix_ms()).as_millis() as u64,
            },
            relayed_calls: database.relayed_calls.load(Ordering::Relaxed),
            write_fault: database.write_health.lock().fault().unwrap_or_default().into(),
        };
        self.databases.iter().map(stats).collect()
    }
}

impl Databases {
    pub fn new(placement: Placement, feed_bytes: usize) -> Self {
        let sharding = placement.catalog.sharding;
        Self {
            feed: Feed::new(sharding, feed_bytes),
            pending_writes: Pending::new("writes", sharding),
            pending_reads: Pending::new("reads", sharding),
            remote_leaders: ArcSwap::default(),
            placement: ArcSwap::from_pointee(placement),
        }
    }

    pub fn placement(&self) -> Guard<Arc<Placement>> {
        self.placement.load()
    }

    pub fn set_placement(&self, placement: Placement) {
        self.placement.store(Arc::new(placement));
    }

    pub fn of(&self, shard: Shard) -> Arc<Database> {
        Arc::clone(self.placement().of(shard))
    }

    /// A leader of another region that has the newest primary of a database. `shard` picks which.
    pub fn master(&self, database: &Arc<Database>, shard: Shard) -> Option<Master> {
        let (placement, known) = (self.placement(), *database.knowledge.lock());
        let is_it = |primacy: &peer::Primacy| {
            primacy.database == placement.name(database) && term_of(primacy) >= known.newest_term()
        };
        let links = self.remote_leaders.load();
        let masters = links.iter().filter(|link| {
            known.is_replicated
                && link.calls.is_up()
                && link.pong.load().primaries.iter().any(is_it)
        });
        let link = Arc::clone(masters.max_by_key(|link| link.address.claim(shard))?);
        Some(Master { link, database: Arc::clone(database) })
    }

    /// Where a shard can be written: here, or else at a master.
    pub fn writer(&self, shard: Shard) -> Result<Option<Master>> {
        self.primary_of(&self.of(shard), shard)
    }

    /// `None` if the database's primary is here. `shard` picks among the masters.
    pub fn primary_of(&self, database: &Arc<Database>, shard: Shard) -> Result<Option<Master>> {
        match database.check_primary() {
            Ok(()) => Ok(None),
            Err(error) => self.master(database, shard).map(Some).ok_or(error),
        }
    }

    /// The changes after a mark: from memory if they are recent, or else from the log.
    pub async fn changes_after(&self, mark: Mark) -> Result<Update> {
        if let Some(update) = self.feed.after(mark) {
            return Ok(update);
        }
        tracing::debug!("a subscriber has fallen off the feed of shard {}", mark.shard.0);
        self.pull(mark, Some(self.feed.start(mark.shard).head)).await
    }
}

/// A leader that has a database's primary.
pub struct Master {
    link: Arc<Link>,
    database: Arc<Database>,
}

impl Master {
    /// Sends at once.
    pub fn relay(
        &self,
        kind: relay::Kind,
        known: Vec<Mark>,
        deadline: Deadline,
    ) -> impl Future<Output = Result<reply::Kind>> + use<> {
        self.database.relayed_calls.fetch_add(1, Ordering::Relaxed);
        let relay =
            peer::Relay { kind: Some(kind), known: known.into_iter().map(Into::into).collect() };
        self.link.call(call::Kind::Relay(relay), deadline)
    }
}
