//! The planner: turns a group of writes, and the rows that they depend on, into changes.
//!
//! It is pure. Writes take effect one after another, each seeing those before it, and each makes
//! all its checks before its first change, so a refused write leaves no trace.

use std::collections::{BTreeMap, BTreeSet};

use prost::Message;
use tao_model::{
    Catalog, Change, Error, FieldMap, Id, Mark, Object, ObjectState, Otype, Position, Reason,
    Result, Route, Sequence, Shard, Step, Token, Update, Version,
};
use tao_proto::v1;
use tao_proto::v1::outcome::Reply;
use tao_store::{Effects, Needs, Receipt, Rows};

use super::courier::Parcel;
use super::request::{Action, Task, Write};

/// What one transaction did for a write.
pub struct Written {
    pub outcome: Outcome,
    /// What remains to be done in another database.
    pub parcel: Option<Parcel>,
    /// For each of its shards: its changes, or else the position that it saw.
    pub updates: Vec<Update>,
}

pub enum Outcome {
    Reply(Reply),
    /// `received` is how far the parcel's route has come, and `applied` counts the intents taken.
    Delivered {
        received: Sequence,
        applied: usize,
    },
}

pub struct Plan {
    pub effects: Effects,
    /// One for each write. `None` if its allocated id turned out to be taken.
    pub outcomes: Vec<Option<Written>>,
}

pub fn needs<'a>(catalog: &Catalog, writes: impl Iterator<Item = &'a Write>) -> Needs {
    let mut needs = Needs::default();
    for write in writes {
        let assocs = write.near_assocs(catalog);
        if let Task::Act(action) = &write.task {
            needs.objects.extend(action.object());
            needs.fences.extend(action.named_assocs().iter().map(|key| key.list.atype));
        }
        needs.routes.extend(write.route);
        needs
            .routes
            .extend(write.route.filter(|_| write.far_route().is_none()).map(Route::reversed));
        needs.counts.extend(assocs.iter().map(|key| key.list));
        needs.assocs.extend(assocs);
        needs.receipts.extend(write.identity.map(|identity| identity.key));
    }
    needs
}

pub struct Planner<'a> {
    pub(super) catalog: &'a Catalog,
    /// As they stand after the writes planned so far.
    pub(super) rows: Rows,
    pub(super) positions: BTreeMap<Shard, Position>,
    pub(super) effects: Effects,
    /// That of the write being planned, and what that write owes to the shard at its end.
    pub(super) route: Option<Route>,
    pub(super) far_steps: Vec<Step>,
}

impl<'a> Planner<'a> {
    /// `marks` must cover every shard of the writes to come, and `rows` their [`needs`].
    pub fn new(
        catalog: &'a Catalog,
        marks: &[Mark],
        rows: Rows,
        now_ms: i64,
        commit_id: u64,
    ) -> Self {
        let positions = marks.iter().map(|mark| (mark.shard, mark.position)).collect();
        Self {
            catalog,
            rows,
            positions,
            effects: Effects { commit_id, now_ms, ..Effects::default() },
            route: None,
            far_steps: Vec::new(),
        }
    }

    pub fn plan<'w>(mut self, writes: impl Iterator<Item = &'w Write>) -> Plan {
        let outcomes = writes.map(|write| self.write(write)).collect();
        Plan { effects: self.effects, outcomes }
    }

    fn write(&mut self, write: &Write) -> Option<Written> {
        let (before, logged) = (self.marks(write), self.effects.log.len());
        self.route =
            write.far_route().or(write.route.filter(|route| self.has_intents_under_way(*route)));
        let outcome = match &write.task {
            Task::Deliver(parcel) => self.deliver(parcel),
            Task::Act(action) => {
                let reply = match (self.replay(write), action) {
                    (Some(replayed), _) => replayed,
                    (None, Action::AddObject { id, is_allocated: true, .. })
                        if self.rows.objects.contains_key(id) =>
                    {
                        return None;
                    }
                    (None, _) => {
                        self.act(write, action).inspect(|reply| self.save_receipt(write, reply))
                    }
                };
                Outcome::Reply(reply.unwrap_or_else(|error| Reply::Error(error.into())))
            }
        };
        let has_parcel = matches!(write.task, Task::Act(_)) || !self.far_steps.is_empty();
        let parcel = self.route.filter(|_| has_parcel).map(|route| self.pack(route));
        let update = |after: Mark| {
            let own =
                self.effects.log[logged..].iter().filter(|(mark, _)| mark.shard == after.shard);
            Update::complete(after, own.map(|(_, change)| change.clone()).collect())
        };
        Some(Written { outcome, updates: before.into_iter().map(update).collect(), parcel })
    }

    fn replay(&self, write: &Write) -> Option<Result<Reply>> {
        let identity = write.identity?;
        let receipt = self.rows.receipts.get(&identity.key)?;
        if receipt.fingerprint != identity.fingerprint {
            let message = "request_id was already used for a different request; draw a new UUID for each write";
            return Some(Err(Reason::RequestIdReused.because(message)));
        }
        tracing::debug!("a retry is answered from its receipt");
        let mut first =
            v1::Outcome::decode(receipt.response.as_slice()).ok().and_then(|outcome| outcome.reply);
        // A receipt names only the shards that were in its database, and another may have joined them.
        if let Some(token) = first.as_mut().and_then(tao_proto::routing::token_of)
            && Token::decode(token).is_some_and(|old| old.marks.len() < write.shards.len())
        {
            *token = self.token(write);
        }
        Some(first.ok_or_else(|| {
            Reason::StoreFault.because("the first response to this request is unreadable")
        }))
    }

    fn save_receipt(&mut self, write: &Write, reply: &Reply) {
        let Some(identity) = write.identity else { return };
        let response = v1::Outcome { tag: 0, reply: Some(reply.clone()) }.encode_to_vec();
        let receipt = Receipt { fingerprint: identity.fingerprint, response };
        self.rows.receipts.insert(identity.key, receipt.clone());
        self.effects.receipts.insert(identity.key, receipt);
    }

    fn act(&mut self, write: &Write, action: &Action) -> Result<Reply> {
        self.check_fences(write, action)?;
        Ok(match action {
            &Action::AddObject { id, may_replace, otype, ref fields, created_ms, .. } => {
                let old = self.replaced_object(id, may_replace.then_some(otype))?;
                let created_ms =
                    created_ms.or(old.map(|old| old.created_ms)).unwrap_or(self.effects.now_ms);
                let version = old.map_or(Version(0), |old| old.version);
                let new = Object { id, otype, version, created_ms, fields: fields.clone() };
                let version = if old == Some(&new) { version.0 } else { self.put_object(new) };
                Reply::ObjAdd(v1::ObjAddResponse { id: id.0, version, token: self.token(write) })
            }
            Action::UpdateObject { id, set, remove, if_version } => {
                let version = self.update_object(*id, set, remove, *if_version)?;
                Reply::ObjUpdate(v1::ObjUpdateResponse { version, token: self.token(write) })
            }
            &Action::DeleteObject { id, if_version } => {
                let deleted = self.delete_object(id, if_version)?;
                Reply::ObjDelete(v1::ObjDeleteResponse { deleted, token: self.token(write) })
            }
            Action::AddAssoc { key, time, fields } => {
                let old_time = self.assoc(*key).map(|old| old.time);
                let time = time.or(old_time).unwrap_or(self.effects.now_ms);
                self.put_pair(*key, Some((time, fields.clone())));
                Reply::AssocAdd(v1::AssocAddResponse {
                    created: old_time.is_none(),
                    time,
                    token: self.token(write),
                })
            }
            Action::DeleteAssoc { key } => {
                let deleted = self.assoc(*key).is_some();
                self.put_pair(*key, None);
                Reply::AssocDelete(v1::AssocDeleteResponse { deleted, token: self.token(write) })
            }
            &Action::MendPair { key } => {
                self.put_pair(key, self.assoc(key).map(|home| (home.time, home.fields.clone())));
                Reply::AssocDelete(Default::default())
            }
            &Action::ChangeAssocType { key, new_atype } => {
                let changed = self.change_type(key, new_atype)?;
                Reply::AssocChangeType(v1::AssocChangeTypeResponse {
                    changed,
                    token: self.token(write),
                })
            }
        })
    }

    /// The object that has an id, if one does. Only one of `otype` may be replaced.
    fn replaced_object(&self, id: Id, otype: Option<Otype>) -> Result<Option<&Object>> {
        match self.rows.objects.get(&id) {
            Some(old) if Some(old.otype) != otype => {
                let holder =
                    self.catalog.schema.object_type(old.otype).map_or("newer", |it| &it.name);
                Err(Reason::IdTaken.because(format!(
                    "id {id} is taken by an object of type {holder}; update that, or use another id"
                )))
            }
            old => Ok(old),
        }
    }

    /// The object, if it exists and is at `if_version`.
    fn expect_object(&self, id: Id, if_version: u64) -> Result<&Object> {
        let object = self.rows.objects.get(&id).ok_or_else(|| Error::no_object(id))?;
        if if_version != 0 && if_version != object.version.0 {
            return Err(Reason::VersionMismatch.because(format!(
                "if_version is {if_version}, but object {id} is at version {}; read it again and retry",
                object.version.0
            )));
        }
        Ok(object)
    }

    fn update_object(
        &mut self,
        id: Id,
        set: &FieldMap,
        remove: &BTreeSet<String>,
        if_version: u64,
    ) -> Result<u64> {
        let old = self.expect_object(id, if_version)?;
        let otype = self.catalog.schema.object_type(old.otype)?;
        let mut fields = old.fields.decode()?;
        for name in remove {
            otype.fields.rule(&otype.name, name)?;
            fields.remove(name);
        }
        fields.extend(set.clone());
        let new = Object { fields: otype.encode(fields)?, ..*old };
        Ok(self.put_object(new))
    }

    fn delete_object(&mut self, id: Id, if_version: u64) -> Result<bool> {
        if if_version != 0 {
            self.expect_object(id, if_version)?;
        }
        let Some(Object { otype, .. }) = self.rows.objects.remove(&id) else { return Ok(false) };
        self.effects.objects.insert(id, None);
        self.log(Change::Object { id, otype, state: ObjectState::Deleted });
        Ok(true)
    }

    /// Gives the object its new version, and returns that.
    fn put_object(&mut self, mut object: Object) -> u64 {
        let version = self.positions[&self.catalog.shard(object.id)].plus(1).0;
        object.version = Version(version);
        self.rows.objects.insert(object.id, object.clone());
        self.effects.objects.insert(object.id, Some(object.clone()));
        self.log(Change::written(object));
        version
    }

    pub(super) fn log(&mut self, change: Change) {
        let shard = self.catalog.shard(change.item().id());
        let position = self.positions.entry(shard).or_default();
        *position = position.plus(1);
        self.effects.log.push((Mark { shard, position: *position }, change));
    }

    fn marks(&self, write: &Write) -> Vec<Mark> {
        write.shards.iter().map(|&shard| Mark { shard, position: self.positions[&shard] }).collect()
    }

    fn token(&self, write: &Write) -> String {
        Token { cluster: self.catalog.cluster, marks: self.marks(write) }.encode()
    }
}
