//! Shared by the unary services: reads a call's deadline, and turns its result into a response.

use std::time::Duration;

use tao_model::Result;
use tao_proto::{Encoded, to_status};
use tao_rpc::Deadline;
use tao_server::CallContext;
use tonic::metadata::MetadataMap;
use tonic::{Request, Response, Status};

pub type Unary = Result<Response<Encoded>, Status>;

/// The time that the caller allows, from the header in which gRPC sends it.
pub fn timeout(headers: &MetadataMap) -> Option<Duration> {
    let text = headers.get("grpc-timeout")?.to_str().ok()?;
    let (count, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_hours(1),
        "M" => Duration::from_mins(1),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(count.parse().ok()?)
}

pub fn deadline<T>(request: &Request<T>) -> Deadline {
    CallContext::of(request.extensions()).deadline(timeout(request.metadata()))
}

pub fn respond(result: Result<Encoded>) -> Unary {
    result.map(Response::new).map_err(to_status)
}
