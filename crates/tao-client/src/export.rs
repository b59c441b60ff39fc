//! `Export`: the whole graph, or some of its types.

use futures_util::{Stream, stream};
use tao_proto::v1::export_service_client::ExportServiceClient;
use tao_proto::{PEER_MESSAGE_BYTES, v1};

use crate::retry::CallKind;
use crate::{Association, Client, Error, Object, Result};

/// The types that an export or a watch covers.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Types {
    pub(crate) otypes: Vec<String>,
    pub(crate) atypes: Vec<String>,
}

/// A part of an export.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct ExportPage {
    pub objects: Vec<Object>,
    pub assocs: Vec<Association>,
}

impl Types {
    /// Every type, until some are named.
    pub fn all() -> Self {
        Self::default()
    }

    /// Names object types. Types that are not named are then left out.
    pub fn objects(mut self, otypes: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.otypes.extend(otypes.into_iter().map(Into::into));
        self
    }

    /// Names association types. Types that are not named are then left out.
    pub fn assocs(mut self, atypes: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.atypes.extend(atypes.into_iter().map(Into::into));
        self
    }
}

impl Client {
    /// Streams the objects and then the associations, straight from the databases. Fields come as
    /// they were set, without defaults. Only one side of each pair of inverses is sent.
    ///
    /// An export is not a snapshot, and it cannot be resumed: after an error, the stream ends and
    /// the export is incomplete. To keep a copy current, take a [`checkpoint`](Self::checkpoint)
    /// first, and [`watch`](Self::watch) from there afterwards.
    pub async fn export(
        &self,
        Types { otypes, atypes }: Types,
    ) -> Result<impl Stream<Item = Result<ExportPage>> + Send + Unpin + use<>> {
        let open = |channel, request| async move {
            let service = ExportServiceClient::new(channel);
            service.max_decoding_message_size(PEER_MESSAGE_BYTES).export(request).await
        };
        let (request, mut retry) =
            (v1::ExportRequest { otypes, atypes }, self.retry(CallKind::Read));
        let pages =
            self.shared.tier.open_stream(request, open, &mut retry).await.map_err(Error::new)?;
        Ok(Box::pin(stream::try_unfold(pages, async |mut pages| {
            let Some(page) = pages.next().await.map_err(Error::new)? else { return Ok(None) };
            let objects = page.objects.into_iter().map(Object::from_wire).collect();
            let assocs = page.assocs.into_iter().map(Association::from_wire).collect();
            Ok(Some((ExportPage { objects, assocs }, pages)))
        })))
    }
}
