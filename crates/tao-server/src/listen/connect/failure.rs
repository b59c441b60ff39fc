//! A gRPC status as Connect's JSON error.

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use hyper::header::{self, HeaderValue};
use hyper::{Response, StatusCode};
use prost::Message;
use serde_json::{Value, json};
use tonic::body::Body;
use tonic::{Code, Status};
use tonic_types::StatusExt;

/// Connect's name and HTTP status for a code.
fn name_and_status(code: Code) -> (&'static str, u16) {
    match code {
        Code::Cancelled => ("canceled", 499),
        Code::Ok | Code::Unknown => ("unknown", 500),
        Code::InvalidArgument => ("invalid_argument", 400),
        Code::DeadlineExceeded => ("deadline_exceeded", 504),
        Code::NotFound => ("not_found", 404),
        Code::AlreadyExists => ("already_exists", 409),
        Code::PermissionDenied => ("permission_denied", 403),
        Code::ResourceExhausted => ("resource_exhausted", 429),
        Code::FailedPrecondition => ("failed_precondition", 400),
        Code::Aborted => ("aborted", 409),
        Code::OutOfRange => ("out_of_range", 400),
        Code::Unimplemented => ("unimplemented", 501),
        Code::Internal => ("internal", 500),
        Code::Unavailable => ("unavailable", 503),
        Code::DataLoss => ("data_loss", 500),
        Code::Unauthenticated => ("unauthenticated", 401),
    }
}

/// Clients decode each detail's `value`. Its `debug` shows the same to people and scripts.
fn error(status: &Status) -> Value {
    let details = tonic_types::pb::Status::decode(status.details()).unwrap_or_default().details;
    let details = details.iter().map(|detail| {
        let name = detail.type_url.rsplit('/').next().unwrap_or_default();
        let debug = crate::json::message(name).and_then(|it| crate::json::print(&it, &detail.value));
        let debug = debug.and_then(|text| serde_json::from_slice::<Value>(&text).ok());
        json!({ "type": name, "value": BASE64_STANDARD_NO_PAD.encode(&detail.value), "debug": debug })
    });
    let (code, message) = (name_and_status(status.code()).0, status.message());
    json!({ "code": code, "message": message, "details": Vec::from_iter(details) })
}

/// The last message of a stream.
pub fn end_of_stream(result: Result<(), &Status>) -> Vec<u8> {
    result
        .map_or_else(|status| json!({ "error": error(status) }), |()| json!({}))
        .to_string()
        .into()
}

pub fn unary(status: &Status) -> Response<Body> {
    with_code(StatusCode::from_u16(name_and_status(status.code()).1).unwrap_or_default(), status)
}

pub fn with_code(code: StatusCode, status: &Status) -> Response<Body> {
    let mut response = Response::new(Body::new(error(status).to_string()));
    *response.status_mut() = code;
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    if code == StatusCode::UNAUTHORIZED {
        headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    if let Some(wait) = status.get_details_retry_info().and_then(|info| info.retry_delay) {
        headers.insert(header::RETRY_AFTER, (wait.as_secs_f64().ceil() as u64).into());
    }
    response
}
