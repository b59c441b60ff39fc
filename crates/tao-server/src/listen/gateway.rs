//! Tells gRPC from Connect on a server's main port. Calls of both pass the same [`Guard`].

use std::sync::Arc;

use futures_util::future::BoxFuture;
use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use hyper::{Method, Request, Response, StatusCode, Version};
use tao_model::Excerpt;
use tao_proto::{from_status, to_status};
use tonic::Status;
use tonic::body::Body;

use super::Caller;
use super::connect::{Dialect, failure};
use super::guard::Guard;
use super::http::Answer;
use super::request_body::RequestBody;
use crate::access::{Access, browsers, routes};
use crate::telemetry::metrics;

pub struct Gateway {
    pub guard: Guard,
    pub access: Access,
}

impl Answer for Gateway {
    fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
        caller: Arc<Caller>,
    ) -> BoxFuture<'static, Response<Body>> {
        let request = RequestBody::wrap(request);
        match is_grpc(&request) {
            true => Box::pin(async move { self.grpc(request, caller).await }),
            false => Box::pin(async move { self.web(request, caller).await }),
        }
    }
}

/// A web page cannot pass for a gRPC client, since a browser adds `Origin` to every POST.
fn is_grpc(request: &Request<RequestBody>) -> bool {
    let content_type = request.headers().get(header::CONTENT_TYPE).map(HeaderValue::as_bytes);
    let subtype = content_type.and_then(|it| it.strip_prefix(b"application/grpc"));
    request.version() == Version::HTTP_2
        && matches!(subtype, Some([] | [b'+' | b';', ..]))
        && !request.headers().contains_key(header::ORIGIN)
}

fn count(status: &Status) {
    if !status.details().is_empty() {
        metrics::count_refusal(&from_status(status));
    }
}

impl Gateway {
    async fn grpc(&self, request: Request<RequestBody>, caller: Arc<Caller>) -> Response<Body> {
        let response =
            self.guard.pass(request, caller, None).await.unwrap_or_else(Status::into_http);
        // Only a call that fails before any reply has its status among the headers.
        Status::from_header_map(response.headers()).inspect(count);
        response
    }

    async fn web(&self, request: Request<RequestBody>, caller: Arc<Caller>) -> Response<Body> {
        let allowed = browsers::check_origin(request.headers(), &self.access.cors_origins)
            .and_then(|origin| {
                self.access.check_host(&request, caller.has_certificate()).map(|()| origin)
            });
        let origin = match allowed.inspect_err(metrics::count_refusal) {
            Ok(origin) => origin,
            Err(error) => return failure::unary(&to_status(error)),
        };
        let mut response = match request.method() {
            &Method::OPTIONS => browsers::preflight(request.headers()),
            _ => self.connect(request, caller).await,
        };
        browsers::allow(response.headers_mut(), origin);
        response
    }

    async fn connect(
        &self,
        mut request: Request<RequestBody>,
        caller: Arc<Caller>,
    ) -> Response<Body> {
        let path = request.uri().path();
        let Some((_, route)) = routes::find(path).filter(|(_, route)| route.is_public()) else {
            let message = format!(
                "there is no call {}; POST to a path such as /tao.v1.TaoService/ObjGet",
                Excerpt(path)
            );
            return failure::with_code(StatusCode::NOT_FOUND, &Status::unimplemented(message));
        };
        if request.method() != Method::POST {
            let status = Status::unimplemented("every call is a POST");
            let mut response = failure::with_code(StatusCode::METHOD_NOT_ALLOWED, &status);
            response.headers_mut().insert(header::ALLOW, HeaderValue::from_static("POST"));
            return response;
        }
        let dialect = match Dialect::of(request.headers(), route) {
            Ok(dialect) => dialect,
            Err(status) => return failure::with_code(StatusCode::UNSUPPORTED_MEDIA_TYPE, &status),
        };
        let passed = async {
            dialect.translate_headers(request.headers_mut())?;
            self.guard.pass(request, caller, Some(&dialect)).await
        };
        passed.await.inspect_err(count).unwrap_or_else(|status| dialect.failure(&status))
    }
}
