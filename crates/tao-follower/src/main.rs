//! The `tao-follower` binary.

use std::process::ExitCode;

use clap::Parser;
use tao_follower::Follower;
use tao_node::settings::NodeSettings;
use tao_node::{Listeners, channel_to};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Serves the graph to applications from memory, and forwards misses and writes to a leader
#[derive(Parser)]
#[command(version)]
struct Settings {
    /// Address on which to serve applications
    #[arg(long, env = "TAO_LISTEN", value_name = "ADDR")]
    listen: String,

    /// Address of the leader
    #[arg(long, env = "TAO_LEADER", value_name = "ADDR")]
    leader: String,

    #[command(flatten)]
    node: NodeSettings,
}

fn main() -> ExitCode {
    tao_node::process::run(async |settings: Settings| {
        let leader = channel_to("--leader", &settings.leader)?;
        let listeners = Listeners::bind(&settings.listen, settings.node.admin.as_deref()).await?;
        tracing::info!("following {}; {}", settings.leader, listeners.announcement());
        Follower::start(leader, settings.node.memory).await.serve(listeners).await
    })
}
