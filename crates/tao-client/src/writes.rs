//! The writes, and what they take.

use tao_proto::v1;
use tao_proto::v1::obj_add_request::Placement;
use tao_proto::v1::operation::Call;
use tao_proto::v1::outcome::Reply;

use crate::{AddedAssoc, AddedObject, Client, Error, Result, Value};

/// An object to add.
#[derive(Clone, Debug)]
#[must_use]
pub struct NewObject(v1::ObjAddRequest);

/// Changes to the fields of an object.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Patch(v1::ObjUpdateRequest, Option<u64>);

/// An association to add or replace.
#[derive(Clone, Debug)]
#[must_use]
pub struct NewAssoc(v1::AssocAddRequest);

impl NewObject {
    /// With no fields, and an id of the cluster's choice.
    pub fn new(otype: &str) -> Self {
        Self(v1::ObjAddRequest { otype: otype.into(), ..Default::default() })
    }

    /// Sets a field.
    pub fn set(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.0.fields.insert(name.into(), value.into().into_wire());
        self
    }

    /// Uses this id.
    pub fn id(mut self, id: u64) -> Self {
        self.0.placement = Some(Placement::Id(id));
        self
    }

    /// Gets an id on the same shard as this one.
    pub fn near(mut self, id: u64) -> Self {
        self.0.placement = Some(Placement::Near(id));
        self
    }

    /// Gives it this time of creation, not the present.
    pub fn created_ms(mut self, unix_ms: i64) -> Self {
        self.0.created = Some(unix_ms);
        self
    }

    /// Uses this UUID as the request id, not a fresh one. Made again within ten minutes, even by
    /// another process, the write changes nothing and returns what it did at first.
    pub fn request_id(mut self, uuid: &str) -> Self {
        self.0.request_id = uuid.into();
        self
    }
}

impl Patch {
    /// Changes nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets a field.
    pub fn set(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.0.fields.insert(name.into(), value.into().into_wire());
        self
    }

    /// Removes a field.
    pub fn remove(mut self, name: &str) -> Self {
        self.0.remove.push(name.into());
        self
    }

    /// Applies only if the object is at this version.
    pub fn if_version(mut self, version: u64) -> Self {
        self.1 = Some(version);
        self
    }

    /// As [`NewObject::request_id`].
    pub fn request_id(mut self, uuid: &str) -> Self {
        self.0.request_id = uuid.into();
        self
    }
}

impl NewAssoc {
    /// With no fields. It keeps its time if it exists, and else gets the present in milliseconds.
    pub fn new(id1: u64, atype: &str, id2: u64) -> Self {
        let (id1, atype, id2) = (Some(id1), atype.into(), Some(id2));
        Self(v1::AssocAddRequest { id1, atype, id2, ..Default::default() })
    }

    /// Sets a field.
    pub fn set(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.0.fields.insert(name.into(), value.into().into_wire());
        self
    }

    /// Sets the sort key, in any unit.
    pub fn time(mut self, time: i64) -> Self {
        self.0.time = Some(time);
        self
    }

    /// As [`NewObject::request_id`].
    pub fn request_id(mut self, uuid: &str) -> Self {
        self.0.request_id = uuid.into();
        self
    }
}

impl Client {
    /// Creates an object.
    pub async fn obj_add(&self, object: NewObject) -> Result<AddedObject> {
        match self.write(Call::ObjAdd(object.0)).await? {
            Reply::ObjAdd(added) => Ok(AddedObject { id: added.id, version: added.version }),
            _ => Err(Error::wrong_reply()),
        }
    }

    /// Changes some fields of an object and keeps the others. Returns its new version.
    pub async fn obj_update(&self, id: u64, patch: Patch) -> Result<u64> {
        let if_version = patch.1.map_or(Ok(0), condition)?;
        let request = v1::ObjUpdateRequest { id: Some(id), if_version, ..patch.0 };
        match self.write(Call::ObjUpdate(request)).await? {
            Reply::ObjUpdate(updated) => Ok(updated.version),
            _ => Err(Error::wrong_reply()),
        }
    }

    /// Deletes an object, but not the associations that name it. False if there was none.
    pub async fn obj_delete(&self, id: u64) -> Result<bool> {
        self.delete_object(id, 0).await
    }

    /// Deletes an object only if it is at this version.
    pub async fn obj_delete_if_version(&self, id: u64, version: u64) -> Result<()> {
        self.delete_object(id, condition(version)?).await.map(drop)
    }

    async fn delete_object(&self, id: u64, if_version: u64) -> Result<bool> {
        let request = v1::ObjDeleteRequest { id: Some(id), if_version, ..Default::default() };
        match self.write(Call::ObjDelete(request)).await? {
            Reply::ObjDelete(done) => Ok(done.deleted),
            _ => Err(Error::wrong_reply()),
        }
    }

    /// Adds or replaces an association, and its inverse if the type has one.
    pub async fn assoc_add(&self, assoc: NewAssoc) -> Result<AddedAssoc> {
        match self.write(Call::AssocAdd(assoc.0)).await? {
            Reply::AssocAdd(added) => Ok(AddedAssoc { created: added.created, time: added.time }),
            _ => Err(Error::wrong_reply()),
        }
    }

    /// Deletes an association and its inverse. False if there was none.
    pub async fn assoc_delete(&self, id1: u64, atype: &str, id2: u64) -> Result<bool> {
        let (id1, atype, id2) = (Some(id1), atype.into(), Some(id2));
        let request = v1::AssocDeleteRequest { id1, atype, id2, ..Default::default() };
        match self.write(Call::AssocDelete(request)).await? {
            Reply::AssocDelete(done) => Ok(done.deleted),
            _ => Err(Error::wrong_reply()),
        }
    }

    /// Moves an association to another type, with its time and fields. False if there was none.
    pub async fn assoc_change_type(
        &self,
        id1: u64,
        atype: &str,
        id2: u64,
        new_atype: &str,
    ) -> Result<bool> {
        let (id1, atype, id2, new_atype) = (Some(id1), atype.into(), Some(id2), new_atype.into());
        let request =
            v1::AssocChangeTypeRequest { id1, atype, id2, new_atype, ..Default::default() };
        match self.write(Call::AssocChangeType(request)).await? {
            Reply::AssocChangeType(done) => Ok(done.changed),
            _ => Err(Error::wrong_reply()),
        }
    }
}

/// No object is at version 0, but on the wire that would mean "whatever its version".
fn condition(version: u64) -> Result<u64> {
    let never = || tao_model::Reason::VersionMismatch.because("no object is ever at version 0");
    (version != 0).then_some(version).ok_or_else(|| Error::new(never()))
}
