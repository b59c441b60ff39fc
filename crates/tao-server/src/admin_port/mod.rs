//! The admin HTTP port: probes, metrics, and the [console](console) with its [explorer](explorer).
//!
//! The port calls its own server's gRPC services in process, so it shows what a caller would see.

mod console;
mod explorer;
mod failure;
mod types;

use std::sync::Arc;

use axum::extract::{Request, State};

use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Json, Router};
use futures_util::future::BoxFuture;
use hyper::body::Incoming;
use tao_model::{Error, Reason};
use tao_proto::v1;
use tao_proto::v1::job_service_client::JobServiceClient;
use tao_proto::v1::stats_service_client::StatsServiceClient;
use tonic::body::Body;
use tonic::service::Routes;
use tower::ServiceExt;

use self::failure::Failed;
use crate::Readiness;
use crate::access::{Access, Need};
use crate::listen::{Answer, Caller};
use crate::telemetry::figures::Figures;
use crate::telemetry::metrics;

const HEADERS: [(header::HeaderName, &str); 3] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::CACHE_CONTROL, "no-store"),
];

pub struct Admin {
    pub routes: Routes,
    pub embedded_server: Option<Routes>,
    pub readiness: Readiness,
    pub access: Access,
}

type Shared = State<Arc<Admin>>;

impl Admin {
    pub fn pages(self) -> Router {
        let admin = Arc::new(self);
        Router::new()
            .route("/livez", get(async || "alive\n"))
            .route("/readyz", get(ready))
            .route("/metrics", get(scrape))
            .route("/api/cluster", get(cluster))
            .route("/api/jobs", get(jobs))
            .route("/api/objects/{id}", get(explorer::object).with_state(admin.routes.clone()))
            .route(
                "/api/objects/{id}/{atype}",
                get(explorer::page).with_state(admin.routes.clone()),
            )
            .merge(console::files())
            .layer(middleware::from_fn_with_state(Arc::clone(&admin), admit))
            .with_state(admin)
    }

    fn check(&self, request: &Request, caller: &Caller) -> Result<(), Error> {
        let Access { keys, tls, .. } = &self.access;
        if tls.as_ref().is_some_and(|tls| tls.is_mutual) && !caller.has_certificate() {
            return Err(Reason::Unauthenticated.because("this server takes a client certificate"));
        }
        match keys {
            Some(keys) => keys.admit(request.headers(), Need::Read).map(drop),
            None => self.access.check_host(request, caller.has_certificate()),
        }
    }
}

impl Answer for Router {
    fn answer(
        self: Arc<Self>,
        mut request: Request<Incoming>,
        caller: Arc<Caller>,
    ) -> BoxFuture<'static, Response<Body>> {
        request.extensions_mut().insert(caller);
        Box::pin(async move {
            let Ok(mut response) = Arc::unwrap_or_clone(self).oneshot(request).await;
            response
                .headers_mut()
                .extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
            response.map(Body::new)
        })
    }
}

/// Checks access for every path except the probes and the console's files, which hold no data.
async fn admit(
    State(admin): Shared,
    Extension(caller): Extension<Arc<Caller>>,
    request: Request,
    next: Next,
) -> Result<Response, Failed> {
    let path = request.uri().path();
    if !(matches!(path, "/livez" | "/readyz") || console::has(path)) {
        admin.check(&request, &caller).inspect_err(metrics::count_refusal)?;
        caller.note_activity();
    }
    Ok(next.run(request).await)
}

async fn ready(State(admin): Shared) -> impl IntoResponse {
    match admin.readiness.is_ready() {
        true => (StatusCode::OK, "ready\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
    }
}

async fn scrape(State(admin): Shared) -> Response {
    let mut figures = Figures::new(admin.readiness.is_ready());
    for server in [Some(admin.routes.clone()), admin.embedded_server.clone()].into_iter().flatten()
    {
        // A follower has no stats until it is ready.
        if let Ok(stats) = StatsServiceClient::new(server).get_stats(v1::GetStatsRequest {}).await {
            figures.add(stats.get_ref());
        }
    }
    let families: Vec<_> = figures.into_families().chain(metrics::gather()).collect();
    let text = prometheus::TextEncoder::new().encode_to_string(&families);
    let text = text.map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()));
    ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text).into_response()
}

async fn cluster(State(admin): Shared) -> Result<Json<v1::GetClusterStatsResponse>, Failed> {
    let mut service =
        StatsServiceClient::new(admin.routes.clone()).max_decoding_message_size(usize::MAX);
    Ok(Json(service.get_cluster_stats(v1::GetClusterStatsRequest::default()).await?.into_inner()))
}

async fn jobs(State(admin): Shared) -> Result<Json<v1::ListJobsResponse>, Failed> {
    let mut service = JobServiceClient::new(admin.routes.clone());
    Ok(Json(service.list_jobs(v1::ListJobsRequest::default()).await?.into_inner()))
}
