//! The memcached text protocol, on real processes.

mod bad_input;
mod commands;
mod durability;

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::harness::{Database, Process, SCHEMA, eventually};

const ANY_PORT: &str = "--memcached=127.0.0.1:0";

async fn leader(database: &Database, listen: &str) -> Process {
    let schema = database.write_file("schema.toml", SCHEMA);
    Process::start(&["tao-leader", "--db", &database.url, "--schema", &schema, "--listen", listen])
        .await
}

async fn follower(leader: &Process, flags: &[&str]) -> Process {
    let always =
        ["tao-follower", "--listen=127.0.0.1:0", "--leader", &leader.address.to_string(), ANY_PORT];
    let follower = Process::start(&[&always, flags].concat()).await;
    eventually("the follower is ready", async || follower.output().contains("ready to serve"))
        .await;
    follower
}

/// A leader and a follower.
async fn start(database: &Database) -> [Process; 2] {
    let leader = leader(database, "127.0.0.1:0").await;
    let follower = follower(&leader, &[]).await;
    [leader, follower]
}

struct Connection<S = TcpStream>(BufReader<S>);

impl Connection {
    async fn to(server: &Process) -> Self {
        let stream = TcpStream::connect(server.memcached()).await.unwrap();
        stream.set_nodelay(true).unwrap();
        Self(BufReader::new(stream))
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> Connection<S> {
    async fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.write_all(bytes.as_ref()).await.unwrap();
        self.0.flush().await.unwrap();
    }

    /// Sends lines, and returns all of their replies. In both, `|` stands for a line ending.
    async fn ask(&mut self, lines: &str) -> String {
        self.send(format!("{lines}|version|").replace('|', "\r\n")).await;
        let mut replies = Vec::new();
        loop {
            let mut line = String::new();
            self.0.read_line(&mut line).await.unwrap();
            if line.starts_with("VERSION ") {
                return replies.join("|");
            }
            replies.push(
                line.strip_suffix("\r\n").unwrap_or_else(|| panic!("{replies:?}")).to_owned(),
            );
        }
    }

    async fn cas_of(&mut self, key: &str) -> String {
        self.ask(&format!("gets {key}")).await.split([' ', '|']).nth(4).unwrap().to_owned()
    }

    /// All that the server sends until it closes the connection.
    async fn rest(&mut self) -> String {
        let mut rest = String::new();
        self.0.read_to_string(&mut rest).await.unwrap();
        rest
    }
}
