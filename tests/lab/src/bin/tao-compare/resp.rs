//! A connection to a Valkey server that speaks RESP2. Replies are read in place, so that the
//! client's own cost does not count against Valkey.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, bail, ensure};
use tao_lab::Process;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::cores::start_server;

pub struct Resp {
    pub process: Process,
    stream: TcpStream,
    outgoing: Vec<u8>,
    incoming: Vec<u8>,
}

impl Resp {
    /// Starts a server without persistence, and connects to it.
    pub async fn start(program: &Path, flags: &[&str]) -> anyhow::Result<Self> {
        let args = |address: std::net::SocketAddr| {
            let port = address.port().to_string();
            let always = ["--bind", "127.0.0.1", "--save", "", "--port", &port];
            always.iter().chain(flags).map(ToString::to_string).collect()
        };
        let process = start_server(program, args).await?;
        let stream = TcpStream::connect(process.address).await?;
        stream.set_nodelay(true)?;
        Ok(Self { process, stream, outgoing: Vec::new(), incoming: Vec::new() })
    }

    /// Queues a command, which [`Self::exchange`] sends.
    pub fn command(&mut self, words: &[&[u8]]) {
        _ = write!(self.outgoing, "*{}\r\n", words.len());
        for word in words {
            _ = write!(self.outgoing, "${}\r\n", word.len());
            self.outgoing.extend_from_slice(word);
            self.outgoing.extend_from_slice(b"\r\n");
        }
    }

    /// Sends or receives some bytes. It is safe to cancel.
    pub async fn exchange(&mut self) -> anyhow::Result<()> {
        let (mut reader, mut writer) = self.stream.split();
        self.incoming.reserve(1 << 16);
        tokio::select! {
            biased;
            written = writer.write(&self.outgoing), if !self.outgoing.is_empty() => drop(self.outgoing.drain(..written?)),
            read = reader.read_buf(&mut self.incoming) => {
                ensure!(read.context("cannot read from Valkey")? > 0, "Valkey has closed the connection");
            }
        }
        Ok(())
    }

    /// Lets `take` read one reply after another, until it finds one that has not arrived in full.
    pub fn take_replies(
        &mut self,
        mut take: impl FnMut(&mut Reader<'_>) -> Option<()>,
    ) -> anyhow::Result<()> {
        let mut rest = self.incoming.as_slice();
        loop {
            if rest.starts_with(b"-") {
                bail!("Valkey answered {}", String::from_utf8_lossy(rest));
            }
            let mut reader = Reader(rest);
            let Some(()) = take(&mut reader) else { break };
            rest = reader.0;
        }
        self.incoming.drain(..self.incoming.len() - rest.len());
        Ok(())
    }
}

/// Each method returns `None` if the reply has not arrived in full.
pub struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    /// Without its type byte.
    pub fn line(&mut self) -> Option<&'a [u8]> {
        let end = self.0.iter().position(|byte| *byte == b'\n')?;
        self.0.split_off(..=end)?.get(1..end - 1)
    }

    pub fn string(&mut self) -> Option<Option<&'a [u8]>> {
        match self.line()? {
            b"-1" => Some(None),
            len => {
                let len = number(len).0 as usize;
                Some(self.0.split_off(..len + 2)?.get(..len))
            }
        }
    }
}

pub fn key(kind: char, id: u64) -> Vec<u8> {
    format!("{kind}{id}").into_bytes()
}

/// The leading digits, and the rest. Payloads are letters.
pub fn number(text: &[u8]) -> (u64, &[u8]) {
    let (digits, rest) =
        text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count());
    (digits.iter().fold(0, |sum, digit| sum * 10 + u64::from(digit - b'0')), rest)
}
