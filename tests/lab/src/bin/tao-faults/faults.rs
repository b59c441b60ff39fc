//! The faults. Two go on at a time, and each heals before the next begins. Shards move meanwhile.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use futures_util::future::try_join_all;
use rand::random_range;
use rand::seq::SliceRandom;
use sqlx::{Connection, Executor, MySqlConnection};
use tao_check::{Excuse, Recorder, pick};
use tao_lab::workshop::database_url;
use tao_lab::{Delay, signal};
use tokio::time::{Instant, sleep, timeout};

use crate::cluster::{Cluster, Database, Node, REGIONS};
use crate::dba::CHORES;

/// For links to come up again once their wires or servers have.
const RECOVERY: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
enum Blow {
    Kill,
    /// SIGTERM for a leader or follower.
    Stop,
    Pause,
    Block,
    Cut,
}

pub struct Faults<'a> {
    pub cluster: &'a Cluster,
    pub recorder: &'a Recorder,
    pub killed_promotions: Cell<usize>,
}

/// Some are shorter than the time after which a server is marked down, and some longer.
pub async fn a_while() {
    sleep(Duration::from_millis(random_range(100..4500))).await;
}

/// Says how many there were, once all have healed.
pub async fn run(
    cluster: &Cluster,
    recorder: &Recorder,
    duration: Duration,
) -> anyhow::Result<String> {
    let faults = Faults { cluster, recorder, killed_promotions: Cell::new(0) };
    let (end, owed) = (Instant::now() + duration, RefCell::new(CHORES.to_vec()));
    owed.borrow_mut().shuffle(&mut rand::rng());
    // The other tier keeps its followers, and so is held to P2 throughout.
    let region = random_range(0..2);
    let nodes: Vec<_> =
        cluster.nodes.iter().filter(|it| it.is_leader || it.region == region).collect();
    let lane = async |lane: usize| {
        let mut count = 0;
        // However short the run, it has each chore once.
        while let Some(chore) = (lane == 0).then(|| owed.borrow_mut().pop()).flatten() {
            sleep(Duration::from_secs(1)).await;
            while !faults.do_chore(chore).await? {
                sleep(Duration::from_millis(100)).await;
            }
            count += 1;
        }
        while Instant::now() < end {
            let blow = *pick(&[Blow::Kill, Blow::Stop, Blow::Pause, Blow::Block, Blow::Cut]);
            let has_struck = match random_range(0..13) {
                0..=5 => faults.strike_node(nodes[random_range(..nodes.len())], blow).await?,
                6 | 7 => faults.strike_database(pick(&cluster.databases), blow).await?,
                8 => faults.stop_replication(pick(&cluster.databases)).await?,
                9 => faults.partition(blow).await,
                _ => faults.do_chore(*pick(&CHORES)).await?,
            };
            count += usize::from(has_struck);
            sleep(Duration::from_millis(random_range(0..3000))).await;
        }
        anyhow::Ok(count)
    };
    let (counts, moves) =
        tokio::try_join!(try_join_all((0..2).map(lane)), faults.move_shards(end))?;
    let (all, killed) = (counts.into_iter().sum::<usize>() + moves, faults.killed_promotions.get());
    Ok(format!("{all} faults, and {killed} promotions killed"))
}

/// Each returns false if its victim is in the hands of another fault.
impl Faults<'_> {
    /// Beside the other faults. Most runs of the command are killed, and it is then run again.
    async fn move_shards(&self, end: Instant) -> anyhow::Result<usize> {
        let (mut count, mut is_swapped) = (0, true);
        loop {
            let is_last = Instant::now() >= end;
            let life = if is_last || rand::random_bool(0.3) {
                Duration::MAX
            } else {
                Duration::from_millis(random_range(500..5000))
            };
            self.recorder.note(format!(
                "a rebalance begins, to {}",
                if is_swapped { "swap two shards" } else { "put them back" }
            ));
            let ended = timeout(life, self.cluster.rebalance(is_swapped)).await;
            self.recorder.note(format!(
                "the rebalance has ended: {}",
                match &ended {
                    Ok(Ok(())) => "done".into(),
                    Ok(Err(error)) => error.to_string(),
                    Err(_) => "killed".into(),
                }
            ));
            count += 1;
            match ended {
                Ok(Ok(())) if is_last => return Ok(count),
                Ok(Ok(())) => is_swapped = !is_swapped,
                _ => {
                    is_swapped ^= rand::random_bool(0.3);
                    sleep(Duration::from_millis(200)).await;
                }
            }
        }
    }

    async fn strike_node(&self, node: &Node, blow: Blow) -> anyhow::Result<bool> {
        let Some(mut process) = node.process.take() else { return Ok(false) };
        let began = self.recorder.now();
        if let Blow::Kill | Blow::Stop = blow {
            if let Blow::Stop = blow {
                self.recorder.note(format!("{} is stopped", node.name));
                process.stop().await?;
            } else {
                self.recorder.note(format!("{} is killed", node.name));
            }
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
        if let Blow::Kill | Blow::Stop = blow {
            self.recorder.note(format!("{} is killed", database.name));
            let is_replica = database.is_replica.get();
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
        let Some(server) = replica.is_replica.get().then(|| replica.server.take()).flatten() else {
            return Ok(false);
        };
        let mut connection = MySqlConnection::connect(&database_url(server.address)).await?;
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
