//! The `tao-leader` binary.

use std::process::ExitCode;
use std::sync::Arc;

use clap::Parser;
use tao_leader::{Leader, LeaderOptions, LeaderSettings};
use tao_node::settings::NodeSettings;
use tao_node::warm::WarmSettings;
use tao_node::{Listeners, MemberSettings};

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
    node: NodeSettings,

    #[command(flatten)]
    member: MemberSettings,

    #[command(flatten)]
    warm: WarmSettings,
}

fn main() -> ExitCode {
    tao_node::process::run(async |settings: Settings| {
        settings.node.telemetry.start("tao-leader")?;
        let (url, access) = (tao_leader::parse_url(&settings.db)?, settings.node.access.load()?);
        let listeners =
            Listeners::bind(&settings.listen, settings.node.admin.as_deref(), &access).await?;
        let membership = settings.member.membership(&settings.listen, access.network);
        settings.leader.read_schema()?;
        tao_leader::check_cluster(&url, &membership).await?;
        let store = settings.leader.open_store(&url, None).await?;
        let (deadline, warm) = (settings.warm.drain_timeout, settings.warm);
        let options =
            LeaderOptions { warm, ..settings.leader.options(settings.node.memory, membership) };
        let leader = Leader::start(store, options).await?;
        url.warn_if_exposed();
        tracing::info!("leading {url}; {}", listeners.announcement());
        tao_node::process::drained(Arc::clone(&leader).serve(listeners), leader.stop(), deadline)
            .await
    })
}
