//! A write or a batch of intents, together with the shards that its transaction must lock.

use std::collections::BTreeSet;
use std::sync::Arc;

use tao_model::{
    Catalog, Id, IfTaken, Intent, Layout, Mutation, NewObject, Reason, Result, Route, Shard,
    Target, Write,
};

use super::intent_batch::IntentBatch;

pub struct Task {
    pub work: Work,
    /// The shard at which the task is ordered.
    pub home: Shard,
    /// Every shard that the task may change in its home's database, in order.
    pub shards: Vec<Shard>,
    /// The route from the home to the shard of the inverses, if they are on another shard.
    pub route: Option<Route>,
    pub bytes: usize,
    /// The version of the schema that was used to find the task's shards.
    pub schema_version: u64,
}

pub enum Work {
    Write(Write),
    Intents(Arc<IntentBatch>),
}

impl Task {
    /// `bytes` is the size of the request.
    pub fn write(write: Write, bytes: usize, catalog: &Catalog) -> Result<Self> {
        let home = catalog.shard(write.home(&catalog.schema));
        let rows = write.targets().flat_map(|target| target.with_inverse(&catalog.schema));
        let away: Vec<_> = rows.filter(|row| catalog.shard(row.id()) != home).collect();
        let others: BTreeSet<_> = away.iter().map(|row| catalog.shard(row.id())).collect();
        // An intent carries only associations, and a task has one route.
        if others.len() > 1 || away.iter().any(|row| matches!(row, Target::Object(_))) {
            return Err(Reason::Malformed
                .because("a write may change its own shard, and associations on one other shard"));
        }
        let mut task = Self {
            work: Work::Write(write),
            home,
            shards: vec![home],
            route: others.first().map(|&to| Route { from: home, to }),
            bytes,
            schema_version: catalog.schema_version(),
        };
        task.choose_shards(&catalog.layout);
        Ok(task)
    }

    /// Applies intents at their far shard, which is this task's home.
    pub fn intents(batch: Arc<IntentBatch>) -> Self {
        let route = batch.route.reversed();
        Self {
            home: route.from,
            shards: vec![route.from],
            route: Some(route),
            bytes: batch.intents.iter().map(Intent::weight_bytes).sum(),
            schema_version: u64::MAX,
            work: Work::Intents(batch),
        }
    }

    /// A write locks both of its shards if the layout has them in one database.
    pub fn choose_shards(&mut self, layout: &Layout) {
        if let (Work::Write(_), Some(Route { from, to })) = (&self.work, self.route) {
            let is_near = layout.database_of(from) == layout.database_of(to);
            self.shards = if is_near { vec![from.min(to), from.max(to)] } else { vec![from] };
        }
    }

    /// The task's route, if it leads to a shard that the task does not lock.
    pub fn far_route(&self) -> Option<Route> {
        self.route.filter(|route| !self.shards.contains(&route.to))
    }

    /// Every row that the task may read or change on the shards that it locks.
    pub fn rows(&self, catalog: &Catalog) -> Vec<Target> {
        let mut rows: Vec<_> = match &self.work {
            Work::Write(write) => {
                write.targets().flat_map(|target| target.with_inverse(&catalog.schema)).collect()
            }
            Work::Intents(batch) => batch.sides().map(|side| Target::Assoc(side.key)).collect(),
        };
        rows.retain(|row| self.shards.contains(&catalog.shard(row.id())));
        rows
    }

    /// Every id that the task names. Each of its rows is stored under one of these.
    pub fn ids(&self) -> Vec<Id> {
        let ends = |target| match target {
            Target::Object(id) => [id, id],
            Target::Assoc(key) => [key.list.id1, key.id2],
        };
        match &self.work {
            Work::Write(write) => write
                .targets()
                .flat_map(ends)
                .chain(write.request_id.map(|id| id.key.anchor))
                .collect(),
            Work::Intents(batch) => {
                batch.sides().flat_map(|it| ends(Target::Assoc(it.key))).collect()
            }
        }
    }

    /// Replaces each id that was drawn at random with one from `draw`.
    pub fn redraw_ids(&mut self, draw: impl Fn(Shard) -> Id) {
        let Work::Write(write) = &mut self.work else { return };
        for mutation in &mut write.mutations {
            if let Mutation::AddObject(NewObject { id, if_taken: IfTaken::DrawAgain, .. }) =
                mutation
            {
                *id = draw(self.home);
            }
        }
    }
}
