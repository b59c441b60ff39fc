//! The `tao-leader` binary.

use std::process::ExitCode;
use std::sync::Arc;

use clap::Parser;
use tao_coherence::WarmSettings;
use tao_leader::{Leader, LeaderOptions, LeaderSettings, NotReady};
use tao_rpc::Backoff;
use tao_server::settings::ServerSettings;
use tao_server::{Listeners, MemberSettings};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Writes the graph to its database, caches reads, and streams changes to followers
#[derive(Parser)]
#[command(version)]
struct Settings {
    /// Address on which to serve followers
    #[arg(long, env = "TAO_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:7060")]
    listen: String,

    /// The catalog's database: mysql://USER:PASSWORD@HOST:PORT/DATABASE or sqlite://PATH
    #[arg(long, env = "TAO_DB", value_name = "URL", hide_env_values = true)]
    db: String,

    #[command(flatten)]
    leader: LeaderSettings,

    #[command(flatten)]
    server: ServerSettings,

    #[command(flatten)]
    member: MemberSettings,

    #[command(flatten)]
    warm: WarmSettings,
}

/// Retries `start` until the database is ready, since MySQL may be starting at the same time.
async fn once_reachable<T>(start: impl AsyncFn() -> anyhow::Result<T>) -> anyhow::Result<T> {
    let (mut backoff, mut last_cause) = (Backoff::default(), String::new());
    loop {
        match start().await {
            Err(error) if error.is::<NotReady>() => {
                if std::mem::replace(&mut last_cause, error.to_string()) != last_cause {
                    tracing::warn!("waiting for the database: {error}");
                }
            }
            started => return started,
        }
        tokio::time::sleep(backoff.pause(None)).await;
    }
}

fn main() -> ExitCode {
    tao_server::process::run(async |settings: Settings| {
        settings.server.start("tao-leader")?;
        let (url, access) = (tao_leader::parse_url(&settings.db)?, settings.server.access()?);
        let listeners =
            Listeners::bind(&settings.listen, settings.server.admin.as_deref(), &access).await?;
        let membership = settings.member.membership(&settings.listen, access.network);
        settings.leader.read_schema()?;
        let (deadline, warm) = (settings.warm.drain_timeout, settings.warm);
        let options =
            LeaderOptions { warm, ..settings.leader.options(settings.server.memory, membership) };
        let start = async || {
            tao_leader::check_cluster(&url, &options.membership).await?;
            Leader::start(settings.leader.open_store(&url, None).await?, options.clone()).await
        };
        let leader = listeners.unready_during(once_reachable(start)).await?;
        url.warn_if_exposed();
        tracing::info!("leading {url}; {}", listeners.announcement());
        tao_server::process::drained(Arc::clone(&leader).serve(listeners), leader.stop(), deadline)
            .await
    })
}
