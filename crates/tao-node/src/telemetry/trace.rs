//! Traces that follow a call from a follower to SQL. Whether to trace is decided here, before any
//! span is made, so that a call which is not traced costs nothing.

use std::collections::HashMap;
use std::sync::OnceLock;

use anyhow::{Context, ensure};
use hyper::HeaderMap;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{TraceContextExt, TracerProvider};
use opentelemetry_otlp::{SpanExporter, WithExportConfig, WithTonicConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tonic::transport::ClientTlsConfig;
use tracing::{Level, Span};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::{Layer, Registry};

const TARGET: &str = "otlp";
const HEADER: &str = "traceparent";

struct Tracing {
    ratio: f64,
    provider: SdkTracerProvider,
}

static TRACING: OnceLock<Tracing> = OnceLock::new();

pub(super) fn layer(
    service: &'static str,
    endpoint: &str,
    ratio: f64,
) -> anyhow::Result<impl Layer<Registry> + use<>> {
    let is_url = ["http://", "https://"].iter().any(|scheme| endpoint.starts_with(scheme));
    ensure!(
        is_url && !endpoint.contains('@'),
        "write --otlp-endpoint as http://HOST:PORT or https://HOST:PORT"
    );
    let mut exporter = SpanExporter::builder().with_tonic().with_endpoint(endpoint);
    if endpoint.starts_with("https") {
        exporter = exporter.with_tls_config(ClientTlsConfig::new().with_native_roots());
    }
    let provider = SdkTracerProvider::builder()
        .with_batch_exporter(exporter.build().context("cannot use --otlp-endpoint")?)
        .with_resource(Resource::builder().with_service_name(service).build())
        .build();
    let layer = tracing_opentelemetry::layer()
        .with_tracer(provider.tracer("tao"))
        .with_location(false)
        .with_threads(false);
    TRACING.get_or_init(|| Tracing { ratio, provider });
    Ok(layer.with_filter(Targets::new().with_target(TARGET, Level::INFO)))
}

/// Sends the spans that are still here. It blocks, for a second at most.
pub(crate) fn flush() {
    if let Some(tracing) = TRACING.get() {
        _ = tracing.provider.shutdown_with_timeout(std::time::Duration::from_secs(1));
    }
}

fn span(parent: &Span, name: &str) -> Span {
    tracing::info_span!(target: TARGET, parent: parent, "step", otel.name = name)
}

/// The span of the call that is being worked on, if that is traced.
pub fn current() -> Span {
    let span = TRACING.get().map(|_| Span::current());
    span.filter(|span| span.metadata().is_some_and(|it| it.target() == TARGET))
        .unwrap_or_else(Span::none)
}

/// Work that several calls share, as a step of each that is traced.
pub fn shared_step<'a>(calls: impl Iterator<Item = &'a Span>, name: &str) -> Vec<Span> {
    calls.filter(|call| !call.is_none()).map(|call| span(call, name)).collect()
}

/// A step of the current trace, or else by chance the first of a new one.
pub fn begin(name: &str) -> Span {
    let parent = current();
    let is_drawn = TRACING.get().is_some_and(|tracing| rand::random_bool(tracing.ratio));
    if is_drawn || !parent.is_none() { span(&parent, name) } else { parent }
}

/// What the next server needs to go on with the current trace. Empty if there is none.
pub fn traceparent() -> String {
    let (span, mut headers) = (current(), HashMap::new());
    if span.is_none() {
        return String::new();
    }
    TraceContextPropagator::new().inject_context(&span.context(), &mut headers);
    headers.remove(HEADER).unwrap_or_default()
}

/// Goes on with a caller's trace, if the caller keeps that.
pub fn resume(name: &str, traceparent: &str) -> Span {
    if traceparent.is_empty() || TRACING.get().is_none() {
        return Span::none();
    }
    let headers = HashMap::from([(HEADER.to_owned(), traceparent.to_owned())]);
    let theirs = TraceContextPropagator::new().extract_with_context(&Default::default(), &headers);
    if !theirs.span().span_context().is_sampled() {
        return Span::none();
    }
    let span = span(&Span::none(), name);
    _ = span.set_parent(theirs);
    span
}

#[inline]
pub(crate) fn of_request(path: &str, headers: &HeaderMap) -> Span {
    let traceparent = TRACING.get().and_then(|_| headers.get(HEADER)?.to_str().ok());
    traceparent.map_or_else(Span::none, |theirs| resume(path.trim_start_matches('/'), theirs))
}
