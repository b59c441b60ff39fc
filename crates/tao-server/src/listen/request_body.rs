//! A request's body as it comes from the connection.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::{Request, Version};
use tonic::Status;

const LINGER: Duration = Duration::from_secs(2);

/// If an HTTP/1 body is dropped unread, the rest of it is discarded for a moment. Otherwise the
/// connection would be reset, and a caller that is still sending would never see why it was refused.
pub struct RequestBody {
    body: Option<Incoming>,
    lingers: bool,
}

impl RequestBody {
    pub fn wrap(request: Request<Incoming>) -> Request<Self> {
        let lingers = request.version() < Version::HTTP_2;
        request.map(|body| Self { body: Some(body), lingers })
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = Status;

    #[inline]
    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let Some(body) = &mut self.body else { return Poll::Ready(None) };
        let polled = Pin::new(body).poll_frame(cx);
        self.lingers &= !matches!(polled, Poll::Ready(None));
        polled.map_err(|error| Status::from_error(error.into()))
    }

    fn size_hint(&self) -> SizeHint {
        self.body.as_ref().map(Body::size_hint).unwrap_or_default()
    }
}

impl Drop for RequestBody {
    fn drop(&mut self) {
        if let Some(mut body) = self.body.take().filter(|it| self.lingers && !it.is_end_stream()) {
            let discard = async move { while let Some(Ok(_)) = body.frame().await {} };
            tokio::spawn(tokio::time::timeout(LINGER, discard));
        }
    }
}
