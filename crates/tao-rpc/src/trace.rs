//! The spans that follow a call from a follower to SQL.
//!
//! Whether to trace a call is decided before any span is made, so an untraced call costs nothing.
//! Until a server has called [`install`], every function here returns no span.

use std::sync::OnceLock;

use tracing::Span;

/// The target of these spans, by which the exporter picks them out.
pub const TARGET: &str = "otlp";

/// Connects spans to an exporter's trace context, which travels as a W3C `traceparent`.
pub struct Propagator {
    /// The share of misses and writes that begin a trace.
    pub ratio: f64,
    pub inject: fn(&Span) -> String,
    /// Makes a span of the given name in the caller's trace, if the caller samples that trace.
    pub extract: fn(name: &str, traceparent: &str) -> Span,
}

static PROPAGATOR: OnceLock<Propagator> = OnceLock::new();

pub fn install(propagator: Propagator) {
    PROPAGATOR.get_or_init(|| propagator);
}

#[inline]
pub fn is_installed() -> bool {
    PROPAGATOR.get().is_some()
}

pub fn span(parent: &Span, name: &str) -> Span {
    tracing::info_span!(target: TARGET, parent: parent, "step", otel.name = name)
}

/// The span of the call that is being worked on, if that call is traced.
pub fn current() -> Span {
    let span = is_installed().then(Span::current);
    span.filter(|span| span.metadata().is_some_and(|it| it.target() == TARGET))
        .unwrap_or_else(Span::none)
}

/// For work that several calls share, opens a span in each call that is traced.
pub fn shared<'a>(calls: impl Iterator<Item = &'a Span>, name: &str) -> Vec<Span> {
    calls.filter(|call| !call.is_none()).map(|call| span(call, name)).collect()
}

/// Opens a span in the current trace. Without one, it begins a new trace at the sampling ratio.
pub fn begin(name: &str) -> Span {
    let parent = current();
    let is_sampled = PROPAGATOR.get().is_some_and(|it| rand::random_bool(it.ratio));
    if is_sampled || !parent.is_none() { span(&parent, name) } else { parent }
}

/// The header with which the next server continues the current trace. Empty if there is no trace.
pub fn traceparent() -> String {
    let span = current();
    PROPAGATOR.get().filter(|_| !span.is_none()).map(|it| (it.inject)(&span)).unwrap_or_default()
}

/// Continues a caller's trace.
pub fn resume(name: &str, traceparent: &str) -> Span {
    let propagator = PROPAGATOR.get().filter(|_| !traceparent.is_empty());
    propagator.map_or_else(Span::none, |it| (it.extract)(name, traceparent))
}
