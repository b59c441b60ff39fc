//! What every `main` does: read the settings, run, and stop on a signal or with a one-line error.

use std::pin::pin;
use std::process::ExitCode;
use std::sync::LazyLock;
use std::time::Duration;

use tao_rpc::Stop;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::RwLock;

use crate::settings;
use crate::telemetry::otlp;

/// mimalloc's default purge delay of 1 s adds a third to resident memory as hash tables grow.
const PURGE_DELAY_MS: std::ffi::c_long = 10;

static SIGNALLED: LazyLock<Stop> = LazyLock::new(Stop::default);
static HOLDS: RwLock<()> = RwLock::const_new(());

/// Runs `work` to its end even if a signal arrives. A second signal still stops it.
pub async fn uninterrupted<T>(work: impl Future<Output = T>) -> T {
    let _hold = HOLDS.read().await;
    work.await
}

/// Runs a server. After a signal, `stop` and the rest of `serving` have until the deadline.
pub async fn drained(
    serving: impl Future<Output = anyhow::Result<()>>,
    stop: impl Future<Output = ()>,
    deadline: Duration,
) -> anyhow::Result<()> {
    let mut serving = pin!(serving);
    let drain = async {
        tokio::select! {
            result = &mut serving => return result,
            _ = SIGNALLED.requested() => tracing::info!("shutting down"),
        }
        if tokio::time::timeout(deadline, async { tokio::join!(serving, stop) }).await.is_err() {
            tracing::warn!("stopping with work left, as --drain-timeout has passed");
        }
        Ok(())
    };
    uninterrupted(drain).await
}

/// An error with its own exit code. Any other error exits with 1.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub code: u8,
    pub message: String,
}

/// Runs a server's `main`. Stopping at once is safe, as only committed writes are acknowledged.
pub fn run<T: clap::Parser>(main: impl AsyncFnOnce(T) -> anyhow::Result<()>) -> ExitCode {
    run_command(|_| true, main)
}

/// Runs a command. A signal is a failure, unless `is_endless` says that it runs until stopped.
pub fn run_command<T: clap::Parser>(
    is_endless: impl FnOnce(&T) -> bool,
    main: impl AsyncFnOnce(T) -> anyhow::Result<()>,
) -> ExitCode {
    let settings = match settings::parse() {
        Ok(settings) => settings,
        Err(error) => return fail(&error, 2),
    };
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, PURGE_DELAY_MS);

    let is_endless = is_endless(&settings);
    let stopped = |code| {
        if is_endless {
            Ok(())
        } else {
            Err(Failure { code, message: "stopped before the end".into() }.into())
        }
    };
    let result = tokio::runtime::Runtime::new().map_err(Into::into).and_then(|runtime| {
        let result = runtime.block_on(async {
            let mut terminate = signal(SignalKind::terminate())?;
            let mut interrupt = signal(SignalKind::interrupt())?;
            let mut signal = async || {
                tokio::select! {
                    _ = terminate.recv() => 143,
                    _ = interrupt.recv() => 130,
                }
            };
            let mut main = pin!(main(settings));
            let code = tokio::select! {
                result = &mut main => return result,
                code = signal() => code,
            };
            SIGNALLED.request();
            tokio::select! {
                biased;
                _ = HOLDS.write() => stopped(code),
                result = main => result,
                code = signal() => stopped(code),
            }
        });
        otlp::flush();
        runtime.shutdown_background();
        result
    });
    let code = |error: &anyhow::Error| error.downcast_ref().map_or(1, |it: &Failure| it.code);
    result.map_or_else(|error| fail(&error, code(&error)), |()| ExitCode::SUCCESS)
}

fn fail(error: &anyhow::Error, code: u8) -> ExitCode {
    eprintln!("error: {}", one_line_without_passwords(&format!("{error:#}")));
    code.into()
}

/// A URL can reach a message from anywhere, for instance when it is given to the wrong flag.
fn one_line_without_passwords(message: &str) -> String {
    let line = message.split_whitespace().collect::<Vec<_>>().join(" ");
    // MySQL names an account as 'user'@'host', or with backticks.
    let at = line
        .rmatch_indices('@')
        .map(|(at, _)| at)
        .find(|at| !line[at + 1..].starts_with(['\'', '`']));
    match (line.find("://"), at) {
        (Some(scheme), Some(at)) if scheme < at && !line.contains("USER:PASSWORD@") => {
            format!("{}***{}", &line[..scheme + 3], &line[at..])
        }
        _ => line,
    }
}
