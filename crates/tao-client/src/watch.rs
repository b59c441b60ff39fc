//! `Watch`: the graph's changes, as a stream that resumes after a break.

use futures_util::{Stream, StreamExt, stream};
use tao_model::{Cause, Reason};
use tao_proto::v1::watch_service_client::WatchServiceClient;
use tao_proto::{PEER_MESSAGE_BYTES, v1};

use crate::retry::{CallKind, Retry};
use crate::tier::{Messages, Tier};
use crate::{Client, Error, Fields, Result, Types, value};

/// Which changes to watch, and from where.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Watch(v1::WatchRequest);

/// A batch of changes, and the checkpoint that follows them.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Changes {
    /// The changes of each shard come in commit order.
    pub changes: Vec<Change>,
    /// Store this once the changes are dealt with, and pass it to [`Watch::after`] after a restart.
    pub checkpoint: String,
}

/// The new state of one object or association. A write with an inverse makes a change on each side.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Change {
    /// What happened.
    pub kind: ChangeKind,
    /// The object's id, or the list's `id1`.
    pub id: u64,
    /// The name of the object's or association's type.
    pub type_name: String,
    /// For an association, the id that it points to.
    pub id2: u64,
    /// The association's time, or when the written object was created.
    pub time: i64,
    /// All the fields of a written object, or of an added or replaced association.
    pub fields: Fields,
    /// The length of the list afterwards.
    pub count: u64,
    /// The shard whose log has the change.
    pub shard: u32,
    /// Grows within the shard. For an object, it is the new version.
    pub position: u64,
    /// A session that is given this token sees the change.
    pub token: String,
    /// A UUID that all the changes of one commit share. `None` for the changes of other writes.
    pub commit: Option<String>,
}

/// What a [`Change`] did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum ChangeKind {
    /// An object was added or updated.
    ObjectWritten,
    /// An object was deleted.
    ObjectDeleted,
    /// An object was written with over 64 KiB of fields, or repaired. Read it with the token.
    ObjectInvalidated,
    /// An association was added.
    AssocAdded,
    /// An association got another time or other fields.
    AssocReplaced,
    /// An association was deleted.
    AssocDeleted,
    /// A list was repaired after its rows were changed by hand. Read it with the token.
    ListInvalidated,
    /// A kind of change that only a later release knows.
    Other,
}

impl Watch {
    /// Watches these types, starting now.
    pub fn new(Types { otypes, atypes }: Types) -> Self {
        Self(v1::WatchRequest { otypes, atypes, ..Default::default() })
    }

    /// Watches only the objects and lists of these ids. The limit is 10,000 ids.
    pub fn ids(mut self, ids: impl IntoIterator<Item = u64>) -> Self {
        self.0.ids.extend(ids);
        self
    }

    /// Starts from a checkpoint. An empty one starts now.
    pub fn after(mut self, checkpoint: &str) -> Self {
        self.0.checkpoint = checkpoint.into();
        self
    }
}

/// An open watch. Its request has the checkpoint of the last response.
struct Watching {
    client: Client,
    request: v1::WatchRequest,
    responses: Messages<v1::WatchResponse>,
}

impl Client {
    /// Streams every change once. The first item has no changes, only the starting checkpoint.
    ///
    /// If the stream breaks, the client resumes it from the last checkpoint on any follower, and
    /// goes on trying for its [`timeout`](Self::timeout). The stream ends only after an error.
    /// [`HistoryLost`](crate::Reason::HistoryLost) means that some changes are no longer in the
    /// log.
    pub async fn watch(
        &self,
        Watch(mut request): Watch,
    ) -> Result<impl Stream<Item = Result<Changes>> + Send + Unpin + use<>> {
        let opened = open(&self.shared.tier, &request, &mut self.retry(CallKind::Read)).await;
        let (first, responses) = opened.map_err(Error::new)?;
        request.checkpoint.clone_from(&first.checkpoint);
        let watching = Watching { client: self.clone(), request, responses };
        let rest = stream::try_unfold(watching, async |mut watching| {
            let response = watching.next().await.map_err(Error::new)?;
            Ok(Some((Changes::from_wire(response), watching)))
        });
        Ok(Box::pin(stream::iter([Ok(Changes::from_wire(first))]).chain(rest)))
    }

    /// A checkpoint from which a watch brings every change that is made from now on.
    pub async fn checkpoint(&self) -> Result<String> {
        let opened =
            open(&self.shared.tier, &Watch::default().0, &mut self.retry(CallKind::Read)).await;
        Ok(opened.map_err(Error::new)?.0.checkpoint)
    }
}

impl Watching {
    async fn next(&mut self) -> tao_model::Result<v1::WatchResponse> {
        let response = match next(&mut self.responses).await {
            Ok(response) => response,
            Err(error) => {
                if error.reason.is_retryable() {
                    tracing::warn!("resuming a watch: {error}");
                }
                let client = self.client.retry_for(std::time::Duration::MAX);
                let mut retry = client.retry(CallKind::Read);
                retry.after(error, false).await?;
                let tier = &client.shared.tier;
                let opened = open(tier, &self.request, &mut retry).await;
                let (first, responses) = opened.map_err(|error| match tier.is_replaced() {
                    true => Reason::HistoryLost.because(
                        "another cluster has taken this one's place; export the graph again",
                    ),
                    false => error,
                })?;
                self.responses = responses;
                first
            }
        };
        self.request.checkpoint.clone_from(&response.checkpoint);
        Ok(response)
    }
}

/// A watch counts as open once its first response has come.
async fn open(
    tier: &Tier,
    request: &v1::WatchRequest,
    retry: &mut Retry<'_>,
) -> tao_model::Result<(v1::WatchResponse, Messages<v1::WatchResponse>)> {
    let send = |channel, request| async move {
        let service = WatchServiceClient::new(channel);
        service.max_decoding_message_size(PEER_MESSAGE_BYTES).watch(request).await
    };
    loop {
        let mut responses = tier.open_stream(request.clone(), send, retry).await?;
        match retry.deadline.bound(next(&mut responses)).await {
            Ok(first) => return Ok((first, responses)),
            Err(error) => retry.after(error, false).await?,
        }
    }
}

async fn next(responses: &mut Messages<v1::WatchResponse>) -> tao_model::Result<v1::WatchResponse> {
    responses
        .next_while_up()
        .await?
        .ok_or_else(|| Cause::Connection.because("the follower ended the stream"))
}

impl Changes {
    fn from_wire(v1::WatchResponse { changes, checkpoint }: v1::WatchResponse) -> Self {
        Self { changes: changes.into_iter().map(Change::from_wire).collect(), checkpoint }
    }
}

impl Change {
    fn from_wire(change: v1::Change) -> Self {
        let kind = match change.kind() {
            v1::ChangeKind::ObjectWritten => ChangeKind::ObjectWritten,
            v1::ChangeKind::ObjectDeleted => ChangeKind::ObjectDeleted,
            v1::ChangeKind::ObjectInvalidated => ChangeKind::ObjectInvalidated,
            v1::ChangeKind::AssocAdded => ChangeKind::AssocAdded,
            v1::ChangeKind::AssocReplaced => ChangeKind::AssocReplaced,
            v1::ChangeKind::AssocDeleted => ChangeKind::AssocDeleted,
            v1::ChangeKind::ListInvalidated => ChangeKind::ListInvalidated,
            v1::ChangeKind::Unspecified => ChangeKind::Other,
        };
        let v1::Change { id, r#type: type_name, id2, time, count, shard, position, token, .. } =
            change;
        let fields = value::from_wire(change.fields);
        Self {
            kind,
            id,
            type_name,
            id2,
            time,
            fields,
            count,
            shard,
            position,
            token,
            commit: Some(change.commit).filter(|id| !id.is_empty()),
        }
    }
}
