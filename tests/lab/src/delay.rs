//! A TCP relay that holds all bytes back for a fixed time, as a distant link does.

use std::io::Result;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

const CHUNK_BYTES: usize = 64 << 10;
const CHUNKS_IN_FLIGHT: usize = 1024;

#[derive(Clone, Copy, Default)]
struct State {
    one_way: Duration,
    is_blocked: bool,
    /// Each ends all connections.
    cuts: u64,
}

pub struct Delay {
    pub address: SocketAddr,
    state: watch::Sender<State>,
    target: watch::Sender<String>,
    _task: JoinSet<()>,
}

impl Delay {
    /// Leads from a free loopback port to `target`, with no delay at first.
    pub async fn start(target: SocketAddr) -> Result<Self> {
        Self::between("127.0.0.1:0", target.to_string()).await
    }

    /// `target` is looked up for each connection.
    pub async fn between(listen: &str, target: String) -> Result<Self> {
        let listener = TcpListener::bind(listen).await?;
        let (address, (state, changes)) =
            (listener.local_addr()?, watch::channel(State::default()));
        let ((target, current), mut task) = (watch::channel(target), JoinSet::new());
        task.spawn(async move {
            while let Ok((near, _)) = listener.accept().await {
                tokio::spawn(relay(near, current.borrow().clone(), changes.clone()));
            }
        });
        Ok(Self { address, state, target, _task: task })
    }

    /// As a change of DNS does, it leaves open connections where they are.
    pub fn redirect(&self, target: SocketAddr) {
        self.target.send_replace(target.to_string());
    }

    pub fn set_round_trip(&self, time: Duration) {
        self.state.send_modify(|state| state.one_way = time / 2);
    }

    pub fn cut(&self) {
        self.state.send_modify(|state| state.cuts += 1);
    }

    /// While it is blocked, nothing arrives and no connection ends.
    pub fn set_blocked(&self, is_blocked: bool) {
        self.state.send_modify(|state| state.is_blocked = is_blocked);
    }
}

async fn relay(mut near: TcpStream, target: String, state: watch::Receiver<State>) -> Result<()> {
    let mut far = TcpStream::connect(target).await?;
    near.set_nodelay(true).and(far.set_nodelay(true))?;
    let ((from_near, to_near), (from_far, to_far)) = (near.split(), far.split());
    let both = async {
        tokio::try_join!(carry(from_near, to_far, &state), carry(from_far, to_near, &state))
    };
    let (cuts, mut changes) = (state.borrow().cuts, state.clone());
    tokio::select! {
        ended = both => ended.map(drop),
        _ = changes.wait_for(|state| state.cuts > cuts) => Ok(()),
    }
}

async fn carry(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    state: &watch::Receiver<State>,
) -> Result<()> {
    let (sender, mut in_flight) = mpsc::channel(CHUNKS_IN_FLIGHT);
    let read = async move {
        let mut buffer = vec![0; CHUNK_BYTES];
        while let len @ 1.. = from.read(&mut buffer).await? {
            let due = Instant::now() + state.borrow().one_way;
            _ = sender.send((due, buffer[..len].to_vec())).await;
        }
        Ok(())
    };
    let write = async {
        while let Some((due, chunk)) = in_flight.recv().await {
            if due > Instant::now() {
                sleep_until(due).await;
            }
            _ = state.clone().wait_for(|state| !state.is_blocked).await;
            to.write_all(&chunk).await?;
        }
        to.shutdown().await
    };
    tokio::try_join!(read, write).map(drop)
}
