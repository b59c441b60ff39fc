//! A relay on loopback that counts the round trips of the connections that pass through it.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;

/// A round trip is counted whenever a server speaks after its client has.
pub struct RoundTrips {
    /// Clients connect here in place of the server.
    pub address: SocketAddr,
    count: Arc<AtomicU64>,
}

impl RoundTrips {
    /// The relay runs until the process ends.
    pub fn relay_to(server: SocketAddr) -> io::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let relay = Self { address: listener.local_addr()?, count: Arc::default() };
        let count = Arc::clone(&relay.count);
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                _ = TcpStream::connect(server).and_then(|server| join(client, server, &count));
            }
        });
        Ok(relay)
    }

    pub fn count(&self) -> u64 {
        self.count.load(SeqCst)
    }
}

fn join(client: TcpStream, server: TcpStream, count: &Arc<AtomicU64>) -> io::Result<()> {
    let (has_asked, count) = (Arc::new(AtomicBool::new(false)), Arc::clone(count));
    let asked = Arc::clone(&has_asked);
    copy(client.try_clone()?, server.try_clone()?, move || asked.store(true, SeqCst))?;
    copy(server, client, move || _ = count.fetch_add(has_asked.swap(false, SeqCst).into(), SeqCst))
}

fn copy(
    mut from: TcpStream,
    mut to: TcpStream,
    note: impl Fn() + Send + 'static,
) -> io::Result<()> {
    to.set_nodelay(true)?;
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(len @ 1..) = from.read(&mut buffer) {
            note();
            if to.write_all(&buffer[..len]).is_err() {
                break;
            }
        }
        _ = to.shutdown(Shutdown::Both);
    });
    Ok(())
}
