//! Exports traces by OTLP, and converts between spans and W3C `traceparent` headers.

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
use tao_rpc::trace::{self, Propagator};
use tonic::transport::ClientTlsConfig;
use tracing::{Level, Span};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::{Layer, Registry};

const HEADER: &str = "traceparent";

static PROVIDER: OnceLock<SdkTracerProvider> = OnceLock::new();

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
    PROVIDER.get_or_init(|| provider);
    trace::install(Propagator { ratio, inject, extract });
    Ok(layer.with_filter(Targets::new().with_target(trace::TARGET, Level::INFO)))
}

/// Sends the spans that have not been exported yet. It blocks for at most a second.
pub(crate) fn flush() {
    if let Some(provider) = PROVIDER.get() {
        _ = provider.shutdown_with_timeout(std::time::Duration::from_secs(1));
    }
}

fn inject(span: &Span) -> String {
    let mut headers = HashMap::new();
    TraceContextPropagator::new().inject_context(&span.context(), &mut headers);
    headers.remove(HEADER).unwrap_or_default()
}

fn extract(name: &str, traceparent: &str) -> Span {
    let headers = HashMap::from([(HEADER.to_owned(), traceparent.to_owned())]);
    let theirs = TraceContextPropagator::new().extract_with_context(&Default::default(), &headers);
    if !theirs.span().span_context().is_sampled() {
        return Span::none();
    }
    let span = trace::span(&Span::none(), name);
    _ = span.set_parent(theirs);
    span
}

/// The span of a gRPC call whose caller asks for a trace.
#[inline]
pub(crate) fn span_of_request(path: &str, headers: &HeaderMap) -> Span {
    let traceparent = trace::is_installed().then(|| headers.get(HEADER)?.to_str().ok()).flatten();
    traceparent.map_or_else(Span::none, |it| trace::resume(path.trim_start_matches('/'), it))
}
