//! The faults. Two go on at a time, and each heals before the next begins.

use std::time::Duration;

use futures_util::future::try_join_all;
use rand::random_range;
use sqlx::{Connection, Executor, MySqlConnection};
use tao_check::{Excuse, Recorder, pick};
use tao_lab::workshop::database_url;
use tao_lab::{Delay, signal};
use tokio::time::{Instant, sleep};

use crate::cluster::{Cluster, Database, Node, REGIONS};

/// For links to come up again once their wires or servers have.
const RECOVERY: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
enum Blow {
    Kill,
    Pause,
    Block,
    Cut,
}

struct Faults<'a> {
    cluster: &'a Cluster,
    recorder: &'a Recorder,
}

/// Some are shorter than the time after which a server is marked down, and some longer.
async fn a_while() {
    sleep(Duration::from_millis(random_range(100..4500))).await;
}

/// Returns how many there were, once all have healed.
pub async fn run(
    cluster: &Cluster,
    recorder: &Recorder,
    duration: Duration,
) -> anyhow::Result<usize> {
    let (faults, end) = (Faults { cluster, recorder }, Instant::now() + duration);
    // The other tier keeps its followers, and so is held to P2 throughout.
    let region = random_range(0..2);
    let nodes: Vec<_> =
        cluster.nodes.iter().filter(|it| it.is_leader || it.region == region).collect();
    let lane = async |_| {
        let mut count = 0;
        while Instant::now() < end {
            let blow = *pick(&[Blow::Kill, Blow::Kill, Blow::Pause, Blow::Block, Blow::Cut]);
            let has_struck = match random_range(0..10) {
                0..=5 => faults.strike_node(nodes[random_range(..nodes.len())], blow).await?,
                6 | 7 => faults.strike_database(pick(&cluster.databases), blow).await?,
                8 => faults.stop_replication(&cluster.databases[*pick(&[1, 3])]).await?,
                _ => faults.partition(blow).await,
            };
            count += usize::from(has_struck);
            sleep(Duration::from_millis(random_range(0..3000))).await;
        }
        anyhow::Ok(count)
    };
    Ok(try_join_all((0..2).map(lane)).await?.into_iter().sum())
}

/// Each returns false if its victim is in the hands of another fault.
impl Faults<'_> {
    async fn strike_node(&self, node: &Node, blow: Blow) -> anyhow::Result<bool> {
        let Some(process) = node.process.take() else { return Ok(false) };
        let began = self.recorder.now();
        if let Blow::Kill = blow {
            self.recorder.note(format!("{} is killed", node.name));
            drop(process);
            a_while().await;
            self.cluster.launch(node).await?;
            let name = node.wire.address.to_string().parse().map_err(anyhow::Error::msg)?;
            self.recorder.excuse(began..self.recorder.now(), Excuse::Restart(name));
        } else {
            self.hinder(&node.name, process.pid(), &node.wire, blow).await?;
            node.process.replace(Some(process));
        }
        self.recorder.note(format!("{} is back", node.name));
        if !node.is_leader {
            let failure = Excuse::Failure(REGIONS[node.region].into());
            self.recorder.excuse(began..self.recorder.now() + RECOVERY, failure);
        }
        Ok(true)
    }

    async fn strike_database(&self, database: &Database, blow: Blow) -> anyhow::Result<bool> {
        let Some(mut server) = database.server.take() else { return Ok(false) };
        if let Blow::Kill = blow {
            self.recorder.note(format!("{} is killed", database.name));
            let is_replica = database.is_replica;
            server = tokio::task::spawn_blocking(move || server.crash(is_replica).map(|()| server))
                .await??;
        } else {
            self.hinder(&database.name, server.pid(), &database.wire, blow).await?;
        }
        database.server.replace(Some(server));
        self.recorder.note(format!("{} is back", database.name));
        Ok(true)
    }

    async fn hinder(&self, name: &str, pid: u32, wire: &Delay, blow: Blow) -> anyhow::Result<()> {
        if let Blow::Pause = blow {
            self.recorder.note(format!("{name} is paused"));
            signal(pid, "STOP")?;
            a_while().await;
            return signal(pid, "CONT");
        }
        self.recorder.note(format!("{name} cannot be reached"));
        block(&[wire], blow).await;
        Ok(())
    }

    async fn stop_replication(&self, replica: &Database) -> anyhow::Result<bool> {
        let Some(server) = replica.server.take() else { return Ok(false) };
        let mut connection = MySqlConnection::connect(&database_url(replica.address)).await?;
        self.recorder.note(format!("{} stops replicating", replica.name));
        connection.execute("STOP REPLICA").await?;
        a_while().await;
        connection.execute("START REPLICA").await?;
        self.recorder.note(format!("{} replicates again", replica.name));
        replica.server.replace(Some(server));
        Ok(true)
    }

    async fn partition(&self, blow: Blow) -> bool {
        self.recorder.note("the regions are parted");
        block(&self.cluster.long_wires.iter().collect::<Vec<_>>(), blow).await;
        self.recorder.note("the regions are joined");
        true
    }
}

/// A cut loses what the block has held back, replies included.
async fn block(wires: &[&Delay], blow: Blow) {
    wires.iter().for_each(|wire| wire.set_blocked(true));
    a_while().await;
    for wire in wires {
        if let Blow::Cut = blow {
            wire.cut();
        }
        wire.set_blocked(false);
    }
}
