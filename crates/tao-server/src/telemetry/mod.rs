//! A server's telemetry: its log, event [metrics], stats [figures] and [traces](otlp).

pub(crate) mod figures;
pub mod metrics;
pub(crate) mod otlp;

use std::io::{IsTerminal, stderr};

use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{EnvFilter, Layer, fmt};

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Default, clap::Args)]
pub struct TelemetrySettings {
    /// The form of the log on standard error, which TAO_LOG filters
    #[arg(long, env = "TAO_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,

    /// Where to send traces by OTLP over gRPC, such as http://127.0.0.1:4317
    #[arg(long, env = "TAO_OTLP_ENDPOINT", value_name = "URL")]
    otlp_endpoint: Option<String>,

    /// The share of misses and writes that are traced, beside the calls whose traceparent asks for it
    #[arg(long, env = "TAO_TRACE_RATIO", value_name = "SHARE", default_value = "0.01", value_parser = share)]
    trace_ratio: f64,
}

fn share(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|share| (0.0..=1.0).contains(share))
        .ok_or("write a number from 0 to 1")
}

impl TelemetrySettings {
    /// Starts logging and tracing; call it once. `service` is the process's name in traces.
    pub fn start(&self, service: &'static str) -> anyhow::Result<()> {
        self.start_with(service, "warn,tao=info")
    }

    /// As [`Self::start`], with the log filter to use if `TAO_LOG` is not set.
    pub fn start_with(&self, service: &'static str, default_filter: &str) -> anyhow::Result<()> {
        let given = std::env::var("TAO_LOG").ok().filter(|text| !text.is_empty());
        let filter = given.and_then(|text| EnvFilter::try_new(text).ok());
        let filter = filter.unwrap_or_else(|| default_filter.into());
        // Ignore write errors: once the terminal is gone, reporting them on stderr would panic.
        let log = fmt::layer().with_writer(stderr).log_internal_errors(false);
        let log = match self.log_format {
            LogFormat::Text => log.with_ansi(stderr().is_terminal()).boxed(),
            LogFormat::Json => log.json().flatten_event(true).boxed(),
        };
        let mut layers = vec![log.with_filter(filter).boxed()];
        if let Some(endpoint) = &self.otlp_endpoint {
            layers.push(otlp::layer(service, endpoint, self.trace_ratio)?.boxed());
        }
        Ok(tracing_subscriber::registry().with(layers).try_init()?)
    }
}
