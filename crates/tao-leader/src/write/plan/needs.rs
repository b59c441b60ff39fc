//! The rows that the planner must be given for a group of tasks.

use std::collections::BTreeMap;

use tao_model::{
    Catalog, FeatureLevel, Footprint, Id, IfTaken, JobKind, LockMode, Lockable, Mutation, Route,
    Target,
};
use tao_store::Needs;

use super::retention;
use crate::write::commit::phase::Phase;
use crate::write::task::{Task, Work};

pub fn needs(catalog: &Catalog, tasks: &[&Task]) -> Needs {
    let mut needs = Needs { is_one_task: tasks.len() == 1, ..Needs::default() };
    for task in tasks {
        Collector { catalog, task, needs: &mut needs }.collect();
    }
    needs.bare_objects.retain(|id| !needs.objects.contains(id));
    retention::add_needs(catalog, &mut needs);
    needs
}

/// Adds the rows of one task, and leaves out those that are not on the task's shards.
struct Collector<'a> {
    catalog: &'a Catalog,
    task: &'a Task,
    needs: &'a mut Needs,
}

impl Collector<'_> {
    fn collect(&mut self) {
        let Self { catalog, task, .. } = *self;
        task.route.into_iter().for_each(|route| self.route(route));
        match &task.work {
            Work::Write(write, _) => {
                write
                    .targets()
                    .flat_map(|it| it.with_inverse(&catalog.schema))
                    .for_each(|row| self.row(row));
                self.needs.receipts.extend(write.request_id.map(|id| id.key));
                if let [Mutation::AddObject(new)] = write.mutations.as_slice()
                    && new.if_taken != IfTaken::DrawAgain
                {
                    self.purge(new.id);
                }
            }
            // Deliveries ignore locks.
            Work::Intents(batch) => {
                return batch.sides().for_each(|side| self.row(Target::Assoc(side.key)));
            }
            Work::Phase(phase) => self.phase(phase),
        }
        self.needs.locks.extend(&task.shards);
    }

    fn phase(&mut self, phase: &Phase) {
        let sharding = self.catalog.sharding;
        match phase {
            Phase::Prepare(locks, routes) => {
                self.all_locked(&locks.held);
                routes.iter().for_each(|route| self.route(*route));
            }
            Phase::Decide(proposal) => {
                let (Footprint { locks, far_sides }, attempt) =
                    (&proposal.footprint, proposal.owner.attempt);
                self.all_locked(locks);
                far_sides.iter().for_each(|side| self.row(Target::Assoc(*side)));
                proposal
                    .footprint
                    .routes(self.catalog)
                    .into_iter()
                    .for_each(|route| self.route(route));
                self.needs.receipts.extend(proposal.write.request_id.map(|id| id.key));
                self.needs.receipts.extend(
                    proposal.has_locks().then(|| attempt.receipt_key(attempt.home, sharding)),
                );
            }
            Phase::Resolve(attempt) => {
                self.needs.decisions.insert(*attempt);
                self.needs.receipts.insert(attempt.receipt_key(attempt.home, sharding));
            }
            Phase::Apply { attempt, part, .. } => {
                part.writes.iter().for_each(|(_, write)| self.row(write.target()));
                part.routes.iter().for_each(|route| self.route(*route));
                for batch in &part.intents {
                    self.route(batch.route);
                    batch.sides().for_each(|side| self.row(Target::Assoc(side.key)));
                }
                self.needs
                    .receipts
                    .extend(part.shards.iter().map(|it| attempt.receipt_key(*it, sharding)));
            }
            Phase::Flush { route, .. } => self.route(*route),
            Phase::Release(..) | Phase::Forget(..) => {}
        }
    }

    fn has(&self, id: Id) -> bool {
        self.task.shards.contains(&self.catalog.shard(id))
    }

    fn row(&mut self, row: Target) {
        match row {
            Target::Object(id) => self.locked(Lockable::Object(id)),
            Target::Assoc(key) => {
                self.locked(Lockable::Assoc(key));
                self.locked(Lockable::Count(key.list));
            }
        }
    }

    /// Conditions and typed ends do not look at an object's fields.
    fn all_locked(&mut self, locks: &BTreeMap<Lockable, LockMode>) {
        for (&what, mode) in locks {
            match (what, mode) {
                (Lockable::Object(id), LockMode::Shared) if self.has(id) => {
                    _ = self.needs.bare_objects.insert(id)
                }
                (Lockable::Object(id), _) => {
                    self.locked(what);
                    self.purge(id);
                }
                _ => self.locked(what),
            }
        }
    }

    fn locked(&mut self, what: Lockable) {
        if self.has(what.item().id()) {
            match what {
                Lockable::Object(id) => self.needs.objects.insert(id),
                Lockable::Assoc(key) | Lockable::FarSide(key) => self.needs.assocs.insert(key),
                Lockable::Count(list) => self.needs.counts.insert(list),
            };
        }
    }

    /// An id cannot be given to an object while it is being purged.
    fn purge(&mut self, id: Id) {
        if self.has(id) && self.catalog.level >= FeatureLevel::JOBS {
            self.needs.assocs.insert(JobKind::Purge.row(id, self.catalog.sharding));
        }
    }

    /// Each end of a route has its own state.
    fn route(&mut self, route: Route) {
        let ends = [route, route.reversed()].into_iter();
        self.needs.routes.extend(ends.filter(|it| self.task.shards.contains(&it.from)));
    }
}
