//! Turns an error into an HTTP response.

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use tao_model::{Error, Reason};
use tao_proto::from_status;

pub struct Failed(Error);

impl From<Error> for Failed {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl From<tonic::Status> for Failed {
    fn from(status: tonic::Status) -> Self {
        Self(match status.code() {
            tonic::Code::Unimplemented => Reason::Malformed
                .because("a leader does not serve the graph; open a follower's console"),
            _ => from_status(&status),
        })
    }
}

impl IntoResponse for Failed {
    fn into_response(self) -> Response {
        let Error { reason, message, .. } = self.0;
        let body = Json(serde_json::json!({ "reason": <&str>::from(reason), "message": message }));
        match reason {
            Reason::Unauthenticated => {
                (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], body)
                    .into_response()
            }
            Reason::PermissionDenied => (StatusCode::FORBIDDEN, body).into_response(),
            Reason::Malformed | Reason::UnknownType => {
                (StatusCode::BAD_REQUEST, body).into_response()
            }
            _ => (StatusCode::SERVICE_UNAVAILABLE, body).into_response(),
        }
    }
}
