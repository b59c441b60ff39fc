//! The `tao-follower` binary.

use std::process::ExitCode;
use std::sync::Arc;

use clap::Parser;
use tao_coherence::WarmSettings;
use tao_follower::{Follower, FollowerOptions, MemcachedSettings};
use tao_model::Address;
use tao_server::settings::ServerSettings;
use tao_server::{Listeners, MemberSettings};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Serves the graph to applications from memory, and forwards misses and writes to a leader
#[derive(Parser)]
#[command(version)]
struct Settings {
    /// Address on which to serve applications
    #[arg(long, env = "TAO_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:7070")]
    listen: String,

    /// Address of a leader, or of several with commas between them
    #[arg(long, env = "TAO_LEADER", value_name = "ADDR", required = true, value_delimiter = ',')]
    leader: Vec<Address>,

    #[command(flatten)]
    memcached: MemcachedSettings,

    #[command(flatten)]
    server: ServerSettings,

    #[command(flatten)]
    member: MemberSettings,

    #[command(flatten)]
    warm: WarmSettings,
}

fn main() -> ExitCode {
    tao_server::process::run(async |settings: Settings| {
        settings.server.start("tao-follower")?;
        let access = settings.server.access()?;
        let mut listeners =
            Listeners::bind(&settings.listen, settings.server.admin.as_deref(), &access).await?;
        settings.memcached.bind(&mut listeners).await?;
        let deadline = settings.warm.drain_timeout;
        let options = FollowerOptions {
            warm: settings.warm,
            leaders: settings.leader,
            memory_bytes: settings.server.memory,
            membership: settings.member.membership(&settings.listen, access.network),
        };
        tracing::info!("following; {}", listeners.announcement());
        let follower = Follower::new().await;
        let serving = async {
            tokio::try_join!(follower.join(options), Arc::clone(&follower).serve(listeners))
                .map(drop)
        };
        tao_server::process::drained(serving, follower.stop(), deadline).await
    })
}
