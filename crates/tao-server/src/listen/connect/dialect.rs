//! Translates one Connect call's headers, requests and replies.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{TryStreamExt, stream};
use http_body::Frame;
use http_body_util::{Full, StreamBody};
use hyper::header::{self, HeaderValue};
use hyper::{HeaderMap, Request, Response};
use prost_reflect::MethodDescriptor;
use tao_model::limits::REQUEST_BYTES;
use tao_model::{Excerpt, Reason};
use tao_proto::to_status;
use tonic::body::Body;
use tonic::{Code, Status};

use super::failure;
use super::receive::{self, Room};
use crate::access::routes::Route;
use crate::json;
use crate::listen::SendTimer;
use crate::listen::eviction::OpenCall;
use crate::listen::framed::{self, Reader};
use crate::listen::metered::{MAX_KEYLESS_BYTES, Requests};
use crate::listen::request_body::RequestBody;

/// The flags that precede a message of a stream.
const PLAIN: u8 = 0;
const COMPRESSED: u8 = 1;
const END_OF_STREAM: u8 = 2;

/// gRPC's header for a timeout has room for eight digits.
const MAX_TIMEOUT_MS: u64 = 99_999_999;

/// The form in which a caller writes and reads messages.
#[derive(Clone)]
pub struct Dialect {
    content_type: &'static str,
    is_stream: bool,
    /// Whether the caller may send many requests, and pause between them.
    has_many_requests: bool,
    /// The method, if its messages are JSON.
    json: Option<MethodDescriptor>,
    is_gzip: bool,
}

impl Dialect {
    /// Refuses every content type that a web page can send without asking first.
    pub fn of(headers: &HeaderMap, route: &Route) -> Result<Self, Status> {
        let (types @ [json_type, proto_type], encoding) = match route.is_stream {
            true => (
                ["application/connect+json", "application/connect+proto"],
                "connect-content-encoding",
            ),
            false => (["application/json", "application/proto"], "content-encoding"),
        };
        let text = |name| headers.get(name).and_then(|it| it.to_str().ok()).unwrap_or_default();
        let given = text("content-type").split(';').next().unwrap_or_default().trim();
        let Some(content_type) = types.into_iter().find(|it| it.eq_ignore_ascii_case(given)) else {
            let given = Excerpt(given);
            let message = format!("content-type is {given}; send {json_type} or {proto_type}");
            return Err(Status::unimplemented(message));
        };
        let is_gzip = match text(encoding) {
            "" | "identity" => false,
            "gzip" => true,
            other => {
                let message = format!("{encoding} is {}; send gzip or identity", Excerpt(other));
                return Err(Status::unimplemented(message));
            }
        };
        let method = json::method(route.path);
        let has_many_requests = method.as_ref().is_some_and(MethodDescriptor::is_client_streaming);
        let json = method.filter(|_| content_type == json_type);
        Ok(Self { content_type, is_stream: route.is_stream, has_many_requests, json, is_gzip })
    }

    pub fn translate_headers(&self, headers: &mut HeaderMap) -> Result<(), Status> {
        headers.remove("grpc-encoding");
        let Some(timeout) = headers.get("connect-timeout-ms") else { return Ok(()) };
        let ms = timeout.to_str().ok().and_then(|text| text.parse::<u64>().ok());
        let timeout = ms.and_then(|ms| format!("{}m", ms.min(MAX_TIMEOUT_MS)).try_into().ok());
        let malformed = || Reason::Malformed.because("connect-timeout-ms must be a whole number");
        headers.insert("grpc-timeout", timeout.ok_or_else(malformed).map_err(to_status)?);
        Ok(())
    }

    /// Gives the request a body of gRPC messages.
    pub async fn request(
        &self,
        request: Request<RequestBody>,
        call: Option<&Arc<OpenCall>>,
    ) -> Result<Request<Body>, Status> {
        let (head, body) = request.into_parts();
        if self.is_stream {
            return Ok(Request::from_parts(head, self.requests(body, call)));
        }
        let mut room = Room::new(call);
        let mut message = receive::whole(body, &mut room).await?;
        if self.is_gzip && !message.is_empty() {
            room.fit(receive::unpacked_len(&message)).await?;
            message = receive::unpack(&message)?;
        }
        Ok(Request::from_parts(head, Body::new(Full::new(self.decode(message)?))))
    }

    fn requests(&self, body: RequestBody, call: Option<&Arc<OpenCall>>) -> Body {
        let (body, max_bytes) = match call {
            Some(call) => (Body::new(Requests::new(body, Arc::clone(call), true)), REQUEST_BYTES),
            None => (Body::new(body), MAX_KEYLESS_BYTES),
        };
        let next = move |(mut reader, dialect): (Reader, Self)| async move {
            let frame = reader.frame(max_bytes);
            let frame = match dialect.has_many_requests {
                true => frame.await,
                false => SendTimer::start().bound(0, frame).await.ok_or_else(receive::too_slow)?,
            };
            let message = match frame? {
                None => return Ok(None),
                Some((PLAIN, message)) => message,
                Some((COMPRESSED, packed)) if dialect.is_gzip => {
                    framed::check_len(receive::unpacked_len(&packed), max_bytes)?;
                    receive::unpack(&packed)?
                }
                Some((flags, _)) => {
                    let message =
                        format!("a message of the stream has the unexpected flags {flags}");
                    return Err(to_status(Reason::Malformed.because(message)));
                }
            };
            Ok(Some((dialect.decode(message)?, (reader, dialect))))
        };
        let messages = stream::try_unfold((Reader::new(body), self.clone()), next);
        Body::new(StreamBody::new(messages.map_ok(Frame::data)))
    }

    /// Returns a framed gRPC message.
    fn decode(&self, message: Bytes) -> Result<Bytes, Status> {
        let parsed = self.json.as_ref().map(|method| json::parse(&method.input(), &message));
        Ok(framed::frame(
            PLAIN,
            parsed.transpose().map_err(to_status)?.as_deref().unwrap_or(&message),
        ))
    }

    /// The next reply in the caller's form, or `None` once the call has ended well.
    async fn next_reply(&self, replies: &mut Reader) -> Result<Option<Bytes>, Status> {
        let Some((_, message)) = replies.frame(usize::MAX).await? else {
            return check_status(&replies.trailers).map(|()| None);
        };
        let Some(method) = &self.json else { return Ok(Some(message)) };
        let printed = json::print(&method.output(), &message);
        Ok(Some(
            printed.ok_or_else(|| Status::internal("the reply cannot be written as JSON"))?.into(),
        ))
    }

    /// Translates a gRPC response. The error is the status of a call that has failed without a reply.
    pub async fn response(&self, response: Response<Body>) -> Result<Response<Body>, Status> {
        check_status(response.headers())?;
        let mut replies = Reader::new(response.into_body());
        if self.is_stream {
            return Ok(self.respond_with(self.replies(replies)));
        }
        let reply = self.next_reply(&mut replies).await?.unwrap_or_default();
        let len = reply.len();
        let mut response = self.respond_with(Body::new(Full::new(reply)));
        response.headers_mut().insert(header::CONTENT_LENGTH, len.into());
        Ok(response)
    }

    fn replies(&self, replies: Reader) -> Body {
        let next = async |open: Option<(Reader, Self)>| {
            let (mut replies, dialect) = open?;
            let (frame, open) = match dialect.next_reply(&mut replies).await {
                Ok(Some(reply)) => (framed::frame(PLAIN, &reply), Some((replies, dialect))),
                ended => (end_of_stream(ended.as_ref().map(drop)), None),
            };
            Some((Ok::<_, Infallible>(Frame::data(frame)), open))
        };
        Body::new(StreamBody::new(stream::unfold(Some((replies, self.clone())), next)))
    }

    pub fn failure(&self, status: &Status) -> Response<Body> {
        match self.is_stream {
            true => self.respond_with(Body::new(Full::new(end_of_stream(Err(status))))),
            false => failure::unary(status),
        }
    }

    fn respond_with(&self, body: Body) -> Response<Body> {
        let mut response = Response::new(body);
        let content_type = HeaderValue::from_static(self.content_type);
        response.headers_mut().insert(header::CONTENT_TYPE, content_type);
        response
    }
}

fn check_status(headers: &HeaderMap) -> Result<(), Status> {
    Status::from_header_map(headers).filter(|it| it.code() != Code::Ok).map_or(Ok(()), Err)
}

fn end_of_stream(result: Result<(), &Status>) -> Bytes {
    framed::frame(END_OF_STREAM, &failure::end_of_stream(result))
}
