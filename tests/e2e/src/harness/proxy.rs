//! A wire to one server, which can be cut, held or led elsewhere.

use std::net::SocketAddr;

use tao_model::Address;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

/// A follower connects for its changes first and for its exchange second.
#[derive(Clone, Copy)]
pub enum Stream {
    Changes = 1,
    Exchange = 0,
}

#[derive(Clone, Copy)]
struct State {
    target: SocketAddr,
    is_cut: bool,
    is_frozen: bool,
    /// It freezes once the server has sent this many more bytes.
    freezes_after: Option<usize>,
    connections: usize,
    /// Connections up to this number have been cut.
    severed: usize,
    /// The connection whose bytes from the leader are held back.
    held: Option<usize>,
}

pub struct Proxy {
    pub address: SocketAddr,
    state: watch::Sender<State>,
}

impl Proxy {
    pub async fn start(target: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let state = watch::Sender::new(State {
            target,
            is_cut: false,
            is_frozen: false,
            freezes_after: None,
            connections: 0,
            severed: 0,
            held: None,
        });
        let proxy = Self { address: listener.local_addr().unwrap(), state: state.clone() };
        tokio::spawn(async move {
            while let Ok((follower, _)) = listener.accept().await {
                state.send_modify(|state| state.connections += 1);
                let now = *state.borrow();
                if !now.is_cut {
                    tokio::spawn(relay(follower, now, state.clone()));
                }
            }
        });
        proxy
    }

    pub fn name(&self) -> Address {
        self.address.to_string().parse().unwrap()
    }

    pub fn point_at(&self, target: SocketAddr) {
        self.state.send_modify(|state| (state.target, state.severed) = (target, state.connections));
    }

    /// As a change of DNS does, it leaves open connections where they are.
    pub fn redirect(&self, target: SocketAddr) {
        self.state.send_modify(|state| state.target = target);
    }

    /// How many connections the follower has opened.
    pub fn attempts(&self) -> usize {
        self.state.borrow().connections
    }

    pub fn is_open(&self) -> bool {
        let state = self.state.borrow();
        !state.is_cut && !state.is_frozen
    }

    pub fn cut(&self) {
        self.state.send_modify(|state| (state.is_cut, state.severed) = (true, state.connections));
    }

    pub fn hold(&self, stream: Stream) {
        self.state.send_modify(|state| state.held = Some(state.connections - stream as usize));
    }

    /// The server seems to hang: connections stay open, but nothing comes from it.
    pub fn freeze(&self) {
        self.state.send_modify(|state| state.is_frozen = true);
    }

    pub fn freeze_after(&self, bytes: usize) {
        self.state.send_modify(|state| state.freezes_after = Some(bytes));
    }

    pub fn heal(&self) {
        self.state.send_modify(|state| {
            (state.is_cut, state.is_frozen, state.held) = (false, false, None)
        });
    }
}

async fn relay(
    mut follower: TcpStream,
    at_start: State,
    shared: watch::Sender<State>,
) -> std::io::Result<()> {
    let (number, mut state, mut holds) =
        (at_start.connections, shared.subscribe(), shared.subscribe());
    let mut leader = TcpStream::connect(at_start.target).await?;
    follower.set_nodelay(true).and(leader.set_nodelay(true))?;
    let ((mut from_follower, mut to_follower), (mut from_leader, mut to_leader)) =
        (follower.split(), leader.split());
    let down = async {
        let mut buffer = vec![0; 1 << 16];
        while let len @ 1.. = from_leader.read(&mut buffer).await? {
            shared.send_if_modified(|state| {
                let Some(left) = state.freezes_after else { return false };
                state.freezes_after = left.checked_sub(len);
                state.is_frozen |= left < len;
                true
            });
            _ = holds.wait_for(|state| !state.is_frozen && state.held != Some(number)).await;
            to_follower.write_all(&buffer[..len]).await?;
        }
        Ok(())
    };
    tokio::select! {
        biased;
        _ = state.wait_for(|state| state.severed >= number) => Ok(()),
        ended = down => ended,
        ended = tokio::io::copy(&mut from_follower, &mut to_leader) => ended.map(drop),
    }
}
