//! A server's place in a cluster of several.

use std::time::Duration;

use tao_model::{Address, Catalog, ClusterId, Layout, parse_timeout};
use tao_rpc::Network;

/// The settings that leaders and followers have, but `tao dev` does not.
#[derive(clap::Args)]
pub struct MemberSettings {
    /// This server's address in the cluster file, if it differs from --listen
    #[arg(long, env = "TAO_ADVERTISE", value_name = "ADDR")]
    advertise: Option<Address>,

    /// Refuse to join any cluster but this one, whose id `tao cluster show` prints
    #[arg(long, env = "TAO_CLUSTER", value_name = "ID")]
    cluster: Option<ClusterId>,

    /// How long a server or database may be silent before it is marked down
    #[arg(long, env = "TAO_PEER_TIMEOUT", value_name = "TIME", default_value = "1s", value_parser = parse_timeout)]
    peer_timeout: Duration,
}

#[derive(Clone)]
pub struct Membership {
    /// `None` if no cluster file can name this server.
    pub address: Option<Address>,
    pub cluster: Option<ClusterId>,
    pub peer_timeout: Duration,
    pub network: Network,
}

impl MemberSettings {
    pub fn membership(self, listen: &str, network: Network) -> Membership {
        let address = self.advertise.or_else(|| listen.parse().ok());
        let Self { cluster, peer_timeout, .. } = self;
        Membership { address, cluster, peer_timeout, network }
    }
}

impl Default for Membership {
    fn default() -> Self {
        let (peer_timeout, network) = (Duration::from_secs(1), Network::default());
        Self { address: None, cluster: None, peer_timeout, network }
    }
}

impl Membership {
    /// How long one of `peers` leaders or databases may be silent. A sole peer gets longer, since
    /// there is nothing to fail over to.
    pub fn silence_timeout(&self, peers: usize) -> Duration {
        if peers > 1 { self.peer_timeout } else { self.peer_timeout * 5 }
    }

    pub fn check_cluster(&self, found: Option<ClusterId>) -> anyhow::Result<()> {
        let Some(wanted) = self.cluster.filter(|wanted| found != Some(*wanted)) else {
            return Ok(());
        };
        let found = found.map_or("no cluster".into(), |found| format!("cluster {found}"));
        anyhow::bail!("it belongs to {found}, but --cluster is {wanted}")
    }

    /// A cluster that has a file takes only the servers that it lists.
    pub fn check_named(
        &self,
        role: &str,
        catalog: &Catalog,
        is_listed: impl Fn(&Layout, &Address) -> bool,
    ) -> anyhow::Result<()> {
        let Catalog { layout, cluster, .. } = catalog;
        if !layout.has_file() || self.address.as_ref().is_some_and(|me| is_listed(layout, me)) {
            return Ok(());
        }
        let address = self.address.as_ref().map_or("this server", Address::as_str);
        anyhow::bail!(
            "the file of cluster {cluster} does not list {address} as a {role}; check that this is \
             the right cluster, then add it with `tao cluster apply` or set --advertise"
        )
    }
}
