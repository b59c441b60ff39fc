//! `Commit`: several writes that apply together or not at all.

use std::collections::BTreeMap;

use tao_model::FeatureLevel;
use tao_proto::v1;
use tao_proto::v1::operation::Call;
use tao_proto::v1::outcome::Reply;
use tao_proto::v1::tao_service_client::TaoServiceClient;
use tao_rpc::{Backoff, Deadline};

use crate::mutations::sealed::Sealed;
use crate::retry::CallKind;
use crate::{
    AddedAssoc, AddedObject, ChangeAssocType, Client, Condition, DeleteAssoc, DeleteObject, Error,
    NewAssoc, NewObject, Reason, Result, UpdateAssoc, UpdateObject, Write, Written,
};

/// Up to 100 conditions and 100 writes, on any shards. Each write sees those before it.
///
/// ```no_run
/// # async fn example(client: tao_client::Client) -> tao_client::Result<()> {
/// use tao_client::{Commit, Condition, NewAssoc, Reason};
///
/// let follow = Commit::new()
///     .require(Condition::no_assoc(2, "blocks", 1))
///     .write(NewAssoc::new(1, "follows", 2).if_absent());
/// match client.commit(follow).await {
///     Err(error) if error.reason == Reason::ConditionFailed => println!("blocked"),
///     result => drop(result?),
/// }
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct Commit {
    conditions: Vec<Condition>,
    writes: Vec<AnyWrite>,
    request_id: String,
    by_sync: bool,
}

/// Any write that can be part of a commit. Each of them converts into this.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct AnyWrite(Result<Call>);

/// What one write of a commit did. The fields are as for the same write on its own.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum WriteResult {
    AddedObject(AddedObject),
    #[non_exhaustive]
    UpdatedObject {
        version: u64,
        incremented: BTreeMap<String, i64>,
    },
    /// False if there was no such object.
    DeletedObject(bool),
    AddedAssoc(AddedAssoc),
    #[non_exhaustive]
    UpdatedAssoc {
        time: i64,
        incremented: BTreeMap<String, i64>,
    },
    /// False if there was no such association.
    DeletedAssoc(bool),
    /// False if there was no such association.
    ChangedAssocType(bool),
}

macro_rules! any_write {
    ($($name:ty),*) => {$(
        impl From<$name> for AnyWrite {
            fn from(write: $name) -> Self {
                Self(write.into_call())
            }
        }
    )*};
}
any_write!(
    NewObject,
    UpdateObject,
    DeleteObject,
    NewAssoc,
    UpdateAssoc,
    DeleteAssoc,
    ChangeAssocType
);

impl Commit {
    /// A commit with no conditions and no writes yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a condition. If it fails, [`Error::condition`] gives its index.
    pub fn require(mut self, condition: Condition) -> Self {
        self.conditions.push(condition);
        self
    }

    /// Adds a write, which must have no request id. If it fails, [`Error::write`] gives its index.
    pub fn write(mut self, write: impl Into<AnyWrite>) -> Self {
        self.writes.push(write.into());
        self
    }

    /// Internal, for `tao sync`: it may change in any release.
    #[doc(hidden)]
    pub fn by_sync(self) -> Self {
        Self { by_sync: true, ..self }
    }

    /// As [`NewObject::request_id`], for the whole commit.
    pub fn request_id(self, uuid: &str) -> Self {
        Self { request_id: uuid.into(), ..self }
    }
}

impl Sealed for AnyWrite {}

impl Write for AnyWrite {
    type Output = WriteResult;

    fn into_call(self) -> Result<Call> {
        self.0
    }

    fn output(reply: Reply) -> Option<WriteResult> {
        Some(match reply {
            Reply::ObjAdd(_) => WriteResult::AddedObject(NewObject::output(reply)?),
            Reply::ObjUpdate(it) => {
                WriteResult::UpdatedObject { version: it.version, incremented: it.incremented }
            }
            Reply::ObjDelete(it) => WriteResult::DeletedObject(it.deleted),
            Reply::AssocAdd(_) => WriteResult::AddedAssoc(NewAssoc::output(reply)?),
            Reply::AssocUpdate(it) => {
                WriteResult::UpdatedAssoc { time: it.time, incremented: it.incremented }
            }
            Reply::AssocDelete(it) => WriteResult::DeletedAssoc(it.deleted),
            Reply::AssocChangeType(it) => WriteResult::ChangedAssocType(it.changed),
            _ => return None,
        })
    }
}

impl Sealed for Commit {}

impl Write for Commit {
    type Output = Vec<WriteResult>;

    fn into_call(self) -> Result<Call> {
        let write = |(index, write): (usize, AnyWrite)| {
            write
                .0
                .map(v1::Write::from)
                .map_err(|error| Error::new(error.into_model().in_commit("write", index)))
        };
        Ok(Call::Commit(v1::CommitRequest {
            require: self
                .conditions
                .into_iter()
                .map(|it| v1::Condition { kind: Some(it.0) })
                .collect(),
            writes: self.writes.into_iter().enumerate().map(write).collect::<Result<_>>()?,
            request_id: self.request_id,
            by_sync: self.by_sync,
        }))
    }

    fn output(reply: Reply) -> Option<Vec<WriteResult>> {
        let Reply::Commit(commit) = reply else { return None };
        commit.results.into_iter().map(|result| AnyWrite::output(result.reply?.into())).collect()
    }
}

impl Client {
    /// Applies all of a commit's writes or none. Returns one result for each write, in order.
    pub async fn commit(&self, commit: Commit) -> Result<Vec<WriteResult>> {
        Ok(self.write(commit).await?.output)
    }

    /// Calls `build` and commits what it returns. If a condition or an `if_version` fails, another
    /// write has come in between, so it calls `build` again. `build` gets a [critical](Self::critical)
    /// client, and must turn each read that it relies on into a condition.
    ///
    /// It returns the failure if `build` returns the same commit again, or after the client's
    /// [time-out](Self::timeout).
    ///
    /// ```no_run
    /// # async fn example(client: tao_client::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// use tao_client::{Commit, Condition, Patch};
    ///
    /// let transfer = client.transact(|reads| async move {
    ///     let payer = reads.obj_get(1).await?.ok_or("no such account")?;
    ///     if payer.fields["coins"].as_int() < Some(5) {
    ///         return Err(Box::<dyn std::error::Error>::from("too few coins"));
    ///     }
    ///     Ok(Commit::new()
    ///         .require(Condition::unchanged(&payer))
    ///         .write(Patch::new().increment("coins", -5).of(1))
    ///         .write(Patch::new().increment("coins", 5).of(2)))
    /// });
    /// transfer.await?;
    /// # Ok(())
    /// # }
    /// ```
    pub async fn transact<E, F>(
        &self,
        mut build: impl FnMut(Self) -> F,
    ) -> Result<Written<Vec<WriteResult>>, E>
    where
        E: From<Error>,
        F: Future<Output = Result<Commit, E>>,
    {
        let (deadline, mut backoff) = (Deadline::after(self.limits.timeout), Backoff::default());
        let mut commit = build(self.critical()).await?;
        loop {
            let conflict = match self.write(commit.clone()).await {
                Err(error)
                    if matches!(
                        error.reason,
                        Reason::ConditionFailed | Reason::VersionMismatch
                    ) =>
                {
                    error
                }
                result => return Ok(result?),
            };
            let pause = backoff.pause(None);
            if !deadline.allows(pause) {
                return Err(conflict.into());
            }
            tokio::time::sleep(pause).await;
            let failed = std::mem::replace(&mut commit, build(self.critical()).await?);
            if failed == commit {
                return Err(conflict.into());
            }
        }
    }

    /// Draws up to 1,000 ids, so that the writes of one commit can name each other's objects. With
    /// `near`, they are on that id's shard, which keeps a commit within one database.
    pub async fn new_ids(&self, count: u32, near: Option<u64>) -> Result<Vec<u64>> {
        self.shared
            .tier
            .map()
            .level()
            .require(FeatureLevel::COMMITS, "NewIds")
            .map_err(Error::new)?;
        if count == 0 {
            return Ok(Vec::new());
        }
        let send =
            |channel, request| async move { TaoServiceClient::new(channel).new_ids(request).await };
        Ok(self.unary(CallKind::Read, v1::NewIdsRequest { count, near }, send).await?.ids)
    }
}
