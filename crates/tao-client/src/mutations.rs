//! The writes that can be made, each as a value that is built up and then given to the client.

use tao_model::Reason;
use tao_proto::v1;
use tao_proto::v1::obj_add_request::Placement;
use tao_proto::v1::operation::Call;
use tao_proto::v1::outcome::Reply;

use crate::{AddedAssoc, AddedObject, Error, Fields, Result, Value, value};

/// Something that [`Client::write`](crate::Client::write) takes. Only this crate implements it.
pub trait Write: sealed::Sealed {
    /// What the write returns beside its token.
    type Output;

    #[doc(hidden)]
    fn into_call(self) -> Result<Call>;

    #[doc(hidden)]
    fn output(reply: Reply) -> Option<Self::Output>;
}

pub(crate) mod sealed {
    pub trait Sealed {}
}

/// An object to add.
#[derive(Clone, Debug)]
#[must_use]
pub struct NewObject(v1::ObjAddRequest);

/// Changes to the fields of an object.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Patch(v1::ObjUpdateRequest, Option<u64>);

/// A [`Patch`] for a particular object. The write returns the object's new version.
#[derive(Clone, Debug)]
#[must_use]
pub struct UpdateObject(v1::ObjUpdateRequest, Option<u64>);

/// An object to delete. The write returns whether the object existed.
#[derive(Clone, Debug)]
#[must_use]
pub struct DeleteObject(v1::ObjDeleteRequest, Option<u64>);

/// An association to add or replace.
#[derive(Clone, Debug)]
#[must_use]
pub struct NewAssoc(v1::AssocAddRequest);

/// Changes to an association that exists, and to its inverse. The write returns its time.
#[derive(Clone, Debug)]
#[must_use]
pub struct UpdateAssoc(v1::AssocUpdateRequest);

/// An association to delete. The write returns whether the association existed.
#[derive(Clone, Debug)]
#[must_use]
pub struct DeleteAssoc(v1::AssocDeleteRequest);

/// An association to move to another type. The write returns whether the association existed.
#[derive(Clone, Debug)]
#[must_use]
pub struct ChangeAssocType(v1::AssocChangeTypeRequest);

macro_rules! with_request_id {
    ($($name:ty),*) => {$(
        impl $name {
            /// Uses this UUID as the request id instead of a fresh one. If the write is made again
            /// within ten minutes, even by another process, it changes nothing and returns what it
            /// returned the first time.
            pub fn request_id(mut self, uuid: &str) -> Self {
                self.0.request_id = uuid.into();
                self
            }
        }

        impl sealed::Sealed for $name {}
    )*};
}
with_request_id!(
    NewObject,
    Patch,
    UpdateObject,
    DeleteObject,
    NewAssoc,
    UpdateAssoc,
    DeleteAssoc,
    ChangeAssocType
);

macro_rules! with_fields {
    ($($name:ty),*) => {$(
        impl $name {
            /// Sets a field.
            pub fn set(mut self, name: &str, value: impl Into<Value>) -> Self {
                self.0.fields.insert(name.into(), value.into().into_wire());
                self
            }

            /// Sets several fields, such as those from [`to_fields`](crate::to_fields).
            pub fn set_all(mut self, fields: Fields) -> Self {
                self.0.fields.extend(value::to_wire(fields));
                self
            }
        }
    )*};
}
with_fields!(NewObject, Patch, NewAssoc, UpdateAssoc);

macro_rules! with_changes {
    ($($name:ty),*) => {$(
        impl $name {
            /// Removes a field.
            pub fn remove(mut self, name: &str) -> Self {
                self.0.remove.push(name.into());
                self
            }

            /// Adds to an int field, in place of any earlier increment of it here. A field that is
            /// not set starts from its default, or from 0.
            pub fn increment(mut self, name: &str, amount: i64) -> Self {
                self.0.increment.insert(name.into(), amount);
                self
            }
        }
    )*};
}
with_changes!(Patch, UpdateAssoc);

impl NewObject {
    /// An object with no fields, whose id the cluster chooses.
    pub fn new(otype: &str) -> Self {
        Self(v1::ObjAddRequest { otype: otype.into(), ..Default::default() })
    }

    /// Uses this id.
    pub fn id(mut self, id: u64) -> Self {
        self.0.placement = Some(Placement::Id(id));
        self
    }

    /// Has the cluster choose an id on the same shard as `id`.
    pub fn near(mut self, id: u64) -> Self {
        self.0.placement = Some(Placement::Near(id));
        self
    }

    /// Replaces an object of the same type that has the [`id`](Self::id), instead of failing.
    pub fn replace(mut self) -> Self {
        self.0.replace = true;
        self
    }

    /// Gives the object this time of creation instead of the present.
    pub fn created_ms(mut self, unix_ms: i64) -> Self {
        self.0.created = Some(unix_ms);
        self
    }
}

impl Patch {
    /// A patch that changes nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Applies only if the object is at this version.
    pub fn if_version(mut self, version: u64) -> Self {
        self.1 = Some(version);
        self
    }

    /// The write that applies this patch to an object.
    pub fn of(self, id: u64) -> UpdateObject {
        UpdateObject(v1::ObjUpdateRequest { id: Some(id), ..self.0 }, self.1)
    }
}

impl DeleteObject {
    /// Deletes the object, but not the associations that name it.
    pub fn new(id: u64) -> Self {
        Self(v1::ObjDeleteRequest { id: Some(id), ..Default::default() }, None)
    }

    /// Also deletes every list of the id with its inverses, and purges the objects that it owns. The
    /// write returns once that [job](crate::Client::jobs) is durable.
    pub fn purge(mut self) -> Self {
        self.0.purge = true;
        self
    }

    /// Deletes the object only if it is at this version.
    pub fn if_version(mut self, version: u64) -> Self {
        self.1 = Some(version);
        self
    }
}

impl NewAssoc {
    /// An association with no fields. If it exists already, it keeps its time. Otherwise its time
    /// is the present, in Unix milliseconds.
    pub fn new(id1: u64, atype: &str, id2: u64) -> Self {
        let (id1, atype, id2) = (Some(id1), atype.into(), Some(id2));
        Self(v1::AssocAddRequest { id1, atype, id2, ..Default::default() })
    }

    /// Leaves the association as it is if it exists.
    pub fn if_absent(mut self) -> Self {
        self.0.if_absent = true;
        self
    }

    /// Sets the sort key, in any unit.
    pub fn time(mut self, time: i64) -> Self {
        self.0.time = Some(time);
        self
    }
}

impl UpdateAssoc {
    /// An update that changes nothing yet. It never creates the association.
    pub fn new(id1: u64, atype: &str, id2: u64) -> Self {
        let (id1, atype, id2) = (Some(id1), atype.into(), Some(id2));
        Self(v1::AssocUpdateRequest { id1, atype, id2, ..Default::default() })
    }

    /// Sets the sort key, in any unit.
    pub fn time(mut self, time: i64) -> Self {
        self.0.time = Some(time);
        self
    }
}

impl DeleteAssoc {
    /// Deletes the association and its inverse.
    pub fn new(id1: u64, atype: &str, id2: u64) -> Self {
        let (id1, atype, id2) = (Some(id1), atype.into(), Some(id2));
        Self(v1::AssocDeleteRequest { id1, atype, id2, ..Default::default() })
    }
}

impl ChangeAssocType {
    /// The association keeps its time and fields.
    pub fn new(id1: u64, atype: &str, id2: u64, new_atype: &str) -> Self {
        let (id1, atype, id2, new_atype) = (Some(id1), atype.into(), Some(id2), new_atype.into());
        Self(v1::AssocChangeTypeRequest { id1, atype, id2, new_atype, ..Default::default() })
    }
}

impl Write for NewObject {
    type Output = AddedObject;

    fn into_call(self) -> Result<Call> {
        Ok(Call::ObjAdd(self.0))
    }

    fn output(reply: Reply) -> Option<AddedObject> {
        let Reply::ObjAdd(added) = reply else { return None };
        Some(AddedObject { id: added.id, version: added.version })
    }
}

impl Write for UpdateObject {
    type Output = u64;

    fn into_call(self) -> Result<Call> {
        Ok(Call::ObjUpdate(v1::ObjUpdateRequest { if_version: if_version(self.1)?, ..self.0 }))
    }

    fn output(reply: Reply) -> Option<u64> {
        if let Reply::ObjUpdate(updated) = reply { Some(updated.version) } else { None }
    }
}

impl Write for DeleteObject {
    type Output = bool;

    fn into_call(self) -> Result<Call> {
        Ok(Call::ObjDelete(v1::ObjDeleteRequest { if_version: if_version(self.1)?, ..self.0 }))
    }

    fn output(reply: Reply) -> Option<bool> {
        if let Reply::ObjDelete(done) = reply { Some(done.deleted) } else { None }
    }
}

impl Write for NewAssoc {
    type Output = AddedAssoc;

    fn into_call(self) -> Result<Call> {
        Ok(Call::AssocAdd(self.0))
    }

    fn output(reply: Reply) -> Option<AddedAssoc> {
        let Reply::AssocAdd(added) = reply else { return None };
        Some(AddedAssoc { created: added.created, time: added.time })
    }
}

impl Write for UpdateAssoc {
    type Output = i64;

    fn into_call(self) -> Result<Call> {
        Ok(Call::AssocUpdate(self.0))
    }

    fn output(reply: Reply) -> Option<i64> {
        if let Reply::AssocUpdate(updated) = reply { Some(updated.time) } else { None }
    }
}

impl Write for DeleteAssoc {
    type Output = bool;

    fn into_call(self) -> Result<Call> {
        Ok(Call::AssocDelete(self.0))
    }

    fn output(reply: Reply) -> Option<bool> {
        if let Reply::AssocDelete(done) = reply { Some(done.deleted) } else { None }
    }
}

impl Write for ChangeAssocType {
    type Output = bool;

    fn into_call(self) -> Result<Call> {
        Ok(Call::AssocChangeType(self.0))
    }

    fn output(reply: Reply) -> Option<bool> {
        if let Reply::AssocChangeType(done) = reply { Some(done.changed) } else { None }
    }
}

/// No object is ever at version 0, but on the wire 0 means "at any version".
pub fn if_version(version: Option<u64>) -> Result<u64> {
    match version {
        Some(0) => {
            Err(Error::new(Reason::VersionMismatch.because("no object is ever at version 0")))
        }
        version => Ok(version.unwrap_or(0)),
    }
}
