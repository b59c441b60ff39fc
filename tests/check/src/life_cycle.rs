//! Gives the background jobs work: purges, caps, expiry and a new inverse. Once the faults have healed,
//! the jobs must have deleted everything that they should, and nothing else.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{anyhow, bail, ensure};
use futures_util::future::{join, try_join_all};
use rand::random_range;
use tao_admin::audit::Primaries;
use tao_client::{AnyWrite, Client, Commit, DeleteObject, NewAssoc, NewObject, SchemaChange};
use tao_model::{Answer, Catalog, Id, Item, ListKey, Shard};
use tao_rpc::Network;
use tao_store::Store;
use tokio::time::{Instant, sleep};

use crate::settle::audit_is_clean;
use crate::workload::{at_random_times, whole};
use crate::{Caller, pick};

pub const SCHEMA: &str = "
[objects.person]
[objects.note]
[objects.story]
expires_after = '500ms'
[assocs.knows]
inverse = 'known_by'
from = 'person'
to = 'person'
[assocs.wrote]
from = 'person'
owns = true
[assocs.alerts]
inverse = 'alerted'
keep = 2
[assocs.saw]
inverse = 'seen_by'
expires_after = '500ms'
[assocs.rates]
";
const KEEP: usize = 2;
const PEOPLE: usize = 8;
const PLACES: usize = 5;
const PAUSE: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Action {
    Link(u64, &'static str, u64),
    /// A person and a new note.
    Write(u64, u64),
    Tell(u64),
    Purge(u64),
}

pub struct LifeCycle<'a> {
    catalog: &'a Catalog,
    shards: &'a [Shard],
    clients: Vec<&'a Client>,
    people: Vec<u64>,
    /// Ids that are never purged.
    places: Vec<u64>,
    /// Each action that was tried, and whether it was acknowledged.
    actions: RefCell<BTreeMap<Action, bool>>,
}

/// The objects and associations that are left.
#[derive(Default)]
struct EndState {
    objects: BTreeSet<u64>,
    assocs: BTreeSet<(u64, String, u64)>,
}

impl<'a> LifeCycle<'a> {
    /// Adds the people, which takes a cluster without faults.
    pub async fn start(
        catalog: &'a Catalog,
        shards: &'a [Shard],
        callers: &'a [Caller],
    ) -> anyhow::Result<Self> {
        let (clients, (people, places, actions)) =
            (callers.iter().filter_map(Caller::client).collect(), Default::default());
        let mut app = Self { catalog, shards, clients, people, places, actions };
        [app.people, app.places] =
            [PEOPLE, PLACES].map(|count| (0..count).map(|_| app.new_id()).collect());
        let client = app.clients[0].timeout(Duration::from_secs(30));
        try_join_all(app.people.iter().map(|id| client.obj_add(NewObject::new("person").id(*id))))
            .await?;
        Ok(app)
    }

    fn new_id(&self) -> u64 {
        self.catalog.sharding.allocate(*pick(self.shards), rand::random()).0
    }

    /// With `adds_inverse`, a type gets an inverse at some time, whatever faults that meets.
    pub async fn run(&self, duration: Duration, pause: Duration, adds_inverse: bool) {
        let add_inverse = async {
            sleep(duration.mul_f64(random_range(0.2..0.8))).await;
            let source = crate::schema() + "inverse = 'rated_by'";
            while adds_inverse
                && pick(&self.clients).apply_schema(SchemaChange::new(&source)).await.is_err()
            {
                sleep(PAUSE).await;
            }
        };
        join(at_random_times(duration, pause, || self.act()), add_inverse).await;
    }

    async fn act(&self) {
        let (person, place) = (|| *pick(&self.people), || *pick(&self.places));
        let action = match random_range(0..24) {
            0 => Action::Purge(person()),
            1..=6 => Action::Link(person(), "knows", person()),
            7..=9 => Action::Write(person(), self.new_id()),
            10 | 11 => Action::Tell(self.new_id()),
            _ => {
                Action::Link(place(), pick::<&str>(&["alerts", "alerts", "saw", "rates"]), place())
            }
        };
        self.actions.borrow_mut().entry(action).or_default();
        let client = pick(&self.clients);
        let alone = async |write: AnyWrite| client.write(write).await.is_ok();
        let is_acknowledged = match action {
            Action::Link(id1, atype, id2) => alone(NewAssoc::new(id1, atype, id2).into()).await,
            Action::Tell(id) => alone(NewObject::new("story").id(id).into()).await,
            Action::Purge(id) => alone(DeleteObject::new(id).purge().into()).await,
            Action::Write(id, note) => {
                let commit = Commit::new()
                    .write(NewObject::new("note").id(note))
                    .write(NewAssoc::new(id, "wrote", note));
                client.commit(commit).await.is_ok()
            }
        };
        self.actions.borrow_mut().entry(action).and_modify(|it| *it |= is_acknowledged);
    }

    /// Waits until the jobs are done and the state is right. After a forced promotion, a purge or what
    /// it should spare may have been lost, so only caps, expiry and inverses must hold.
    pub async fn check(
        &self,
        home: &Arc<dyn Store>,
        network: &Network,
        has_lost_writes: bool,
        timeout: Duration,
    ) -> anyhow::Result<()> {
        let started = Instant::now();
        let settled = async || {
            let jobs = pick(&self.clients).jobs(None).await?;
            ensure!(jobs.listed.is_empty(), "jobs are left: {jobs:?}");
            let primaries = Primaries::find(Arc::clone(home)).await?;
            let items = self.items(&primaries.catalog);
            audit_is_clean(&primaries, &items, network).await?;
            self.verify(&read(&primaries, &items).await?, has_lost_writes)
        };
        while let Err(error) = settled().await {
            if started.elapsed() > timeout {
                bail!("the jobs have gone wrong: {timeout:?} after the faults, {error:#}");
            }
            sleep(PAUSE).await;
        }
        Ok(())
    }

    fn items(&self, catalog: &Catalog) -> Vec<Item> {
        let lists = |ids: &[u64], names: &[&str]| {
            let atypes =
                names.iter().filter_map(|name| catalog.schema.assoc_type_named("", name).ok());
            Vec::from_iter(atypes.flat_map(|it| {
                ids.iter().map(|id| Item::List(ListKey { id1: Id(*id), atype: it.number }))
            }))
        };
        let made = self.actions.borrow();
        let made = made.keys().filter_map(|it| {
            if let Action::Write(_, id) | Action::Tell(id) = it { Some(id) } else { None }
        });
        let objects = made.chain(&self.people).map(|id| Item::Object(Id(*id))).collect();
        let of_places =
            lists(&self.places, &["alerts", "alerted", "saw", "seen_by", "rates", "rated_by"]);
        [objects, lists(&self.people, &["knows", "known_by", "wrote"]), of_places].concat()
    }

    fn verify(
        &self,
        EndState { objects, assocs }: &EndState,
        has_lost_writes: bool,
    ) -> anyhow::Result<()> {
        let actions = self.actions.borrow();
        let purged = |id: u64| actions.get(&Action::Purge(id)).copied();
        for (id1, atype, id2) in assocs {
            ensure!(atype != "saw" && atype != "seen_by", "{id1} {atype} {id2} has not expired");
            let is_purged = [id1, id2].iter().any(|id| purged(**id) == Some(true));
            ensure!(has_lost_writes || !is_purged, "{id1} {atype} {id2} has survived a purge");
        }
        for &place in &self.places {
            let len =
                assocs.iter().filter(|(id1, atype, _)| *id1 == place && atype == "alerts").count();
            let added = actions.iter().filter(|(it, is_acknowledged)| {
                **is_acknowledged && matches!(it, Action::Link(id1, "alerts", _) if *id1 == place)
            });
            let least = if has_lost_writes { 0 } else { added.count().min(KEEP) };
            ensure!((least..=KEEP).contains(&len), "the alerts of {place} are {len}");
        }
        for (&action, &is_acknowledged) in actions.iter() {
            let is_sure = is_acknowledged && !has_lost_writes;
            match action {
                Action::Tell(id) => ensure!(!objects.contains(&id), "story {id} has not expired"),
                Action::Write(id, note) if !has_lost_writes && purged(id) == Some(true) => {
                    ensure!(!objects.contains(&note), "note {note} has survived the purge of {id}");
                }
                Action::Write(id, note) if is_sure && purged(id).is_none() => {
                    ensure!(objects.contains(&note), "note {note} is lost")
                }
                Action::Link(id1, atype @ ("knows" | "rates"), id2)
                    if is_sure && purged(id1).or(purged(id2)).is_none() =>
                {
                    ensure!(
                        assocs.contains(&(id1, atype.into(), id2)),
                        "{id1} {atype} {id2} is lost"
                    );
                }
                Action::Link(..) | Action::Write(..) | Action::Purge(_) => {}
            }
        }
        Ok(())
    }
}

async fn read(primaries: &Primaries, items: &[Item]) -> anyhow::Result<EndState> {
    let mut state = EndState::default();
    let readings = primaries.read(&Vec::from_iter(items.iter().copied().map(whole))).await?;
    for (item, reading) in items.iter().zip(readings) {
        match (item, reading.map_err(|cause| anyhow!(cause))?.answer) {
            (_, Answer::Object(Some(it))) => _ = state.objects.insert(it.id.0),
            (Item::List(list), Answer::Page { assocs, .. }) => {
                let name = &primaries.catalog.schema.assoc_type(list.atype)?.name;
                state.assocs.extend(assocs.iter().map(|it| (list.id1.0, name.clone(), it.id2.0)));
            }
            _ => {}
        }
    }
    Ok(state)
}
