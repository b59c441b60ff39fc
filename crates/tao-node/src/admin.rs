//! The admin HTTP port.

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use tokio::net::TcpListener;

use crate::Readiness;

pub async fn serve(listener: TcpListener, readiness: Readiness) -> std::io::Result<()> {
    let ready = move || {
        std::future::ready(match readiness.is_ready() {
            true => (StatusCode::OK, "ready\n"),
            false => (StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
        })
    };
    let routes =
        Router::new().route("/livez", get(async || "alive\n")).route("/readyz", get(ready));
    axum::serve(listener, routes).await
}
