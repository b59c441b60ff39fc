//! The distance between the demo's regions, for kernels and containers that have no netem.

use anyhow::Context;
use clap::Parser;
use tao_lab::Delay;

/// Relays TCP connections, and delays all that they carry
#[derive(Parser)]
struct Settings {
    /// The time there and back
    #[arg(long, value_name = "TIME", default_value = "60ms")]
    round_trip: humantime::Duration,

    /// What to relay, each as LISTEN=TARGET
    #[arg(required = true)]
    routes: Vec<String>,
}

fn main() -> std::process::ExitCode {
    tao_server::process::run(async |settings: Settings| {
        tao_server::telemetry::TelemetrySettings::default().start("tao-wan")?;
        let mut relays = Vec::new();
        for route in &settings.routes {
            let (listen, target) =
                route.split_once('=').context("write a route as LISTEN=TARGET")?;
            let relay = Delay::between(listen, target.into()).await;
            let relay = relay.with_context(|| format!("cannot listen on {listen}"))?;
            relay.set_round_trip(*settings.round_trip);
            relays.push(relay);
        }
        std::future::pending().await
    })
}
