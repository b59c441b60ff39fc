//! The client's writes.

use std::collections::BTreeMap;

use tao_proto::routing;
use tao_proto::v1::outcome::Reply;
use uuid::Uuid;

use crate::retry::CallKind;
use crate::{
    AddedAssoc, AddedObject, ChangeAssocType, Client, DeleteAssoc, DeleteObject, Error, NewAssoc,
    NewObject, Patch, Result, UpdateAssoc, Write,
};

/// The result of [`Client::write`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Written<T> {
    /// What the write did.
    pub output: T,
    /// A session that is [given this token](crate::Session::add_token) sees the write.
    pub token: String,
    /// Whether the write was sent again after an attempt whose outcome is unknown. That matters
    /// only [without request ids](Client::without_request_ids).
    pub was_resent: bool,
    /// The new value of each field that an update has incremented.
    pub incremented: BTreeMap<String, i64>,
}

impl Client {
    /// Makes any write, and returns its token with its result.
    ///
    /// ```no_run
    /// # async fn example(client: tao_client::Client, request_id: &str) -> tao_client::Result<()> {
    /// use tao_client::DeleteAssoc;
    ///
    /// let unliked = client.write(DeleteAssoc::new(1, "likes", 101).request_id(request_id)).await?;
    /// println!("existed: {}, token: {}", unliked.output, unliked.token);
    /// # Ok(())
    /// # }
    /// ```
    pub async fn write<W: Write>(&self, write: W) -> Result<Written<W::Output>> {
        let mut call = write.into_call()?;
        let request_id = routing::request_id_of(&mut call);
        if let Some(request_id) = request_id.filter(|id| id.is_empty() && self.draws_request_ids) {
            *request_id = Uuid::new_v4().to_string();
        }
        let (tier, mut retry) = (&self.shared.tier, self.retry(CallKind::Write));
        let shard = tier.map().home(&call);
        let mut reply = tier.call(shard, call, &mut retry).await.map_err(Error::new)?;
        let token =
            routing::token_of(&mut reply).map(std::mem::take).ok_or_else(Error::wrong_reply)?;
        if let Some(tokens) = &self.tokens {
            tokens.lock().keep(&token, tier.map().cluster).map_err(Error::new)?;
        }
        let incremented = match &reply {
            Reply::ObjUpdate(updated) => updated.incremented.clone(),
            Reply::AssocUpdate(updated) => updated.incremented.clone(),
            _ => BTreeMap::new(),
        };
        let output = W::output(reply).ok_or_else(Error::wrong_reply)?;
        Ok(Written { output, token, was_resent: retry.was_in_doubt(), incremented })
    }

    /// Creates an object.
    pub async fn obj_add(&self, object: NewObject) -> Result<AddedObject> {
        Ok(self.write(object).await?.output)
    }

    /// Changes some fields of an object and keeps the others. Returns its new version.
    pub async fn obj_update(&self, id: u64, patch: Patch) -> Result<u64> {
        Ok(self.write(patch.of(id)).await?.output)
    }

    /// Adds to an int field of an object, and returns the field's new value.
    pub async fn obj_increment(&self, id: u64, field: &str, amount: i64) -> Result<i64> {
        let written = self.write(Patch::new().increment(field, amount).of(id)).await?;
        written.incremented.get(field).copied().ok_or_else(Error::wrong_reply)
    }

    /// Deletes an object, but not the associations that name it. Returns false if there was none.
    pub async fn obj_delete(&self, id: u64) -> Result<bool> {
        Ok(self.write(DeleteObject::new(id)).await?.output)
    }

    /// Deletes an object only if it is at this version.
    pub async fn obj_delete_if_version(&self, id: u64, version: u64) -> Result<()> {
        self.write(DeleteObject::new(id).if_version(version)).await.map(drop)
    }

    /// Adds or replaces an association, and its inverse if the type has one.
    pub async fn assoc_add(&self, assoc: NewAssoc) -> Result<AddedAssoc> {
        Ok(self.write(assoc).await?.output)
    }

    /// Changes an association and its inverse, and returns its time. It never creates one.
    pub async fn assoc_update(&self, update: UpdateAssoc) -> Result<i64> {
        Ok(self.write(update).await?.output)
    }

    /// Deletes an association and its inverse. Returns false if there was none.
    pub async fn assoc_delete(&self, id1: u64, atype: &str, id2: u64) -> Result<bool> {
        Ok(self.write(DeleteAssoc::new(id1, atype, id2)).await?.output)
    }

    /// Moves an association to another type, keeping its time and fields. False if there was none.
    pub async fn assoc_change_type(
        &self,
        id1: u64,
        atype: &str,
        id2: u64,
        new_atype: &str,
    ) -> Result<bool> {
        Ok(self.write(ChangeAssocType::new(id1, atype, id2, new_atype)).await?.output)
    }
}
