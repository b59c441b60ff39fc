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

pub struct Delay {
    pub address: SocketAddr,
    one_way: watch::Sender<Duration>,
    _task: JoinSet<()>,
}

impl Delay {
    /// Leads from a free loopback port to `target`, with no delay at first.
    pub async fn start(target: SocketAddr) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let (address, (one_way, delay)) = (listener.local_addr()?, watch::channel(Duration::ZERO));
        let mut task = JoinSet::new();
        task.spawn(async move {
            while let Ok((near, _)) = listener.accept().await {
                tokio::spawn(relay(near, target, delay.clone()));
            }
        });
        Ok(Self { address, one_way, _task: task })
    }

    pub fn set_round_trip(&self, time: Duration) {
        self.one_way.send_replace(time / 2);
    }
}

async fn relay(
    mut near: TcpStream,
    target: SocketAddr,
    delay: watch::Receiver<Duration>,
) -> Result<()> {
    let mut far = TcpStream::connect(target).await?;
    near.set_nodelay(true).and(far.set_nodelay(true))?;
    let ((from_near, to_near), (from_far, to_far)) = (near.split(), far.split());
    tokio::try_join!(carry(from_near, to_far, &delay), carry(from_far, to_near, &delay)).map(drop)
}

async fn carry(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    delay: &watch::Receiver<Duration>,
) -> Result<()> {
    let (sender, mut in_flight) = mpsc::channel(CHUNKS_IN_FLIGHT);
    let read = async move {
        let mut buffer = vec![0; CHUNK_BYTES];
        while let len @ 1.. = from.read(&mut buffer).await? {
            let due = Instant::now() + *delay.borrow();
            _ = sender.send((due, buffer[..len].to_vec())).await;
        }
        Ok(())
    };
    let write = async {
        while let Some((due, chunk)) = in_flight.recv().await {
            if due > Instant::now() {
                sleep_until(due).await;
            }
            to.write_all(&chunk).await?;
        }
        to.shutdown().await
    };
    tokio::try_join!(read, write).map(drop)
}
