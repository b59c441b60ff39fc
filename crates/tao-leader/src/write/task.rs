//! A write, a batch of intents or a commit's phase, with the shards that its transaction must lock.

use std::sync::Arc;

use tao_model::{
    Catalog, FeatureLevel, Id, Intent, IntentBatch, JobKind, Mutation, Route, Shard, Target, Write,
};

use super::commit::phase::Phase;

pub struct Task {
    pub work: Work,
    /// The shard at which the task is ordered.
    pub home: Shard,
    /// Every shard that the task may change in its home's database, in order.
    pub shards: Vec<Shard>,
    /// The route from the home to the shard of the inverses, if they are on another shard. A phase
    /// may have many routes, and keeps them itself.
    pub route: Option<Route>,
    pub bytes: usize,
}

pub enum Work {
    /// A plain write, and the version of the schema that was used to find its shards.
    Write(Arc<Write>, u64),
    Intents(Arc<IntentBatch>),
    Phase(Box<Phase>),
}

/// Whether a write needs only the rows of its home shard, and inverses that an intent can carry.
/// A plain write that turns out to change a unique value is blocked, and then runs as a commit.
pub fn is_plain(write: &Write, catalog: &Catalog) -> bool {
    let (Some(mutation), schema) = (write.as_single(), &catalog.schema) else {
        return false;
    };
    // Such a pair is judged by both of its sides.
    if schema.is_filling_any_inverse()
        && write
            .targets()
            .any(|it| matches!(it, Target::Assoc(key) if schema.is_filling(key.list.atype)))
    {
        return false;
    }
    if let Mutation::AddObject(new) = mutation {
        return schema.unique_values(new.otype, &new.fields).is_ok_and(|values| values.is_empty());
    }
    // A pair that is written away from its home would pass by the locks of commits.
    if let Mutation::ChangeAssocType { key, new_atype } = *mutation
        && catalog.level >= FeatureLevel::COMMITS
        && [key, key.with_type(new_atype)]
            .iter()
            .any(|it| schema.home_side(*it).list.id1 != write.home(schema))
    {
        return false;
    }
    mutation.added_assoc().is_none_or(|key| schema.ends(key).next().is_none())
}

impl Task {
    /// The write must be [plain](is_plain). `bytes` is the size of the request.
    pub fn write(write: Arc<Write>, bytes: usize, catalog: &Catalog) -> Self {
        let home = catalog.shard(write.home(&catalog.schema));
        let rows = write.targets().flat_map(|target| target.with_inverse(&catalog.schema));
        let away = rows.map(|row| catalog.shard(row.id())).find(|shard| *shard != home);
        let (work, route) =
            (Work::Write(write, catalog.schema_version()), away.map(|to| Route { from: home, to }));
        let mut task = Self { work, home, shards: vec![home], route, bytes };
        task.choose_shards(catalog);
        task
    }

    /// Applies intents at their far shard, which is this task's home.
    pub fn intents(batch: Arc<IntentBatch>) -> Self {
        let route = batch.route.reversed();
        Self {
            home: route.from,
            shards: vec![route.from],
            route: Some(route),
            bytes: batch.intents.iter().map(Intent::weight_bytes).sum(),
            work: Work::Intents(batch),
        }
    }

    /// `None` if the phase needs shards of several databases.
    pub fn phase(phase: Phase, catalog: &Catalog) -> Option<Self> {
        let (bytes, work) = (phase.weight_bytes(), Work::Phase(Box::new(phase)));
        let mut task = Self { work, home: Shard(0), shards: Vec::new(), route: None, bytes };
        task.choose_shards(catalog).then_some(task)
    }

    /// A write or a decision locks those of its shards that the layout has in its home's database.
    /// Returns false if another phase has shards in several databases.
    pub fn choose_shards(&mut self, catalog: &Catalog) -> bool {
        let is_near =
            |one, other| catalog.layout.database_of(one) == catalog.layout.database_of(other);
        match (&self.work, self.route) {
            (Work::Write(..), Some(Route { from, to })) => {
                self.shards =
                    if is_near(from, to) { vec![from.min(to), from.max(to)] } else { vec![from] };
            }
            (Work::Phase(phase), _) => {
                let (home, all) = phase.shards(catalog);
                self.home = home;
                self.shards = all.iter().copied().filter(|shard| is_near(home, *shard)).collect();
                return self.shards.len() == all.len() || matches!(**phase, Phase::Decide(_));
            }
            (Work::Write(..), None) | (Work::Intents(_), _) => {}
        }
        true
    }

    /// Whether it decides a step of a job, whose first mutation writes the job's own row.
    pub fn is_step(&self) -> bool {
        let Work::Phase(phase) = &self.work else { return false };
        let Phase::Decide(proposal) = &**phase else { return false };
        matches!(proposal.write.mutations.first(), Some(Mutation::AddAssoc { key, .. } | Mutation::ReconcilePair { key }) if JobKind::of(key.list.atype).is_some())
    }

    /// The task's route, if it leads to a shard that the task does not lock.
    pub fn far_route(&self) -> Option<Route> {
        self.route.filter(|route| !self.shards.contains(&route.to))
    }

    /// Every id that the task names. Each of its rows is stored under one of these.
    pub fn ids(&self) -> Vec<Id> {
        let ends = |target| match target {
            Target::Object(id) => [id, id],
            Target::Assoc(key) => [key.list.id1, key.id2],
        };
        match &self.work {
            Work::Write(write, _) => write
                .targets()
                .flat_map(ends)
                .chain(write.request_id.map(|id| id.key.anchor))
                .collect(),
            Work::Intents(batch) => {
                batch.sides().flat_map(|it| ends(Target::Assoc(it.key))).collect()
            }
            Work::Phase(phase) => phase.ids(),
        }
    }
}
