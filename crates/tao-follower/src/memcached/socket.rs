//! A connection's lines, values and replies, in bounded memory and time.
//!
//! An idle connection is never closed, since clients keep theirs open and would lose the next write.

use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tao_rpc::budget::{Account, Charge};
use tao_server::{Connection, Io, SendTimer};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

/// Enough for a `get` of 4,000 keys of the greatest length.
const MAX_LINE_BYTES: usize = 1 << 20;
const READ_BYTES: usize = 4 << 10;
/// Replies are sent once they take this much, or once no whole command is left to run.
const SEND_BYTES: usize = 32 << 10;
const LINGER: Duration = Duration::from_secs(1);

/// The connection must end, after this last reply.
pub struct Hangup(pub Option<&'static str>);

const TOO_SLOW: Hangup = Hangup(Some("CLIENT_ERROR the command arrives too slowly"));
const NO_MEMORY: Hangup = Hangup(Some("SERVER_ERROR out of memory reading request"));

pub struct Socket {
    io: Box<dyn Io>,
    /// Resolves when the server stops, or closes the connection.
    ended: BoxFuture<'static, ()>,
    input: BytesMut,
    pub output: Vec<u8>,
    pub account: Account,
    /// For a line that is longer than usual.
    line_charge: Charge,
}

impl Socket {
    pub fn new(Connection { io, caller, stop }: Connection, account: Account) -> Self {
        let ended = async move {
            tokio::select! { _ = stop.requested() => {} () = caller.closed() => {} }
        };
        let (input, output, line_charge) = (BytesMut::new(), Vec::new(), account.charge(0));
        Self { io, ended: ended.boxed(), input, output, account, line_charge }
    }

    /// Whether some of the next command has arrived.
    pub fn has_input(&mut self) -> bool {
        if self.input.is_empty() {
            self.input.reserve(READ_BYTES);
            // An error or the end of the input is met again by the next read.
            _ = self.io.read_buf(&mut self.input).now_or_never();
        }
        !self.input.is_empty()
    }

    /// The next command's line with its ending, which may be a bare `\n`.
    pub async fn line(&mut self) -> Result<BytesMut, Hangup> {
        if self.input.is_empty() {
            self.await_command().await?;
        }
        // Another protocol's bytes, such as a browser's TLS handshake, may have commands among them.
        if !self.input[0].is_ascii_graphic() && !self.input[0].is_ascii_whitespace() {
            return Err(Hangup(Some("CLIENT_ERROR this port speaks only the text protocol")));
        }
        self.rest_of_line().await
    }

    async fn rest_of_line(&mut self) -> Result<BytesMut, Hangup> {
        let (mut searched, mut timer) = (0, None);
        loop {
            if let Some(end) = memchr::memchr(b'\n', &self.input[searched..]) {
                return Ok(self.input.split_to(searched + end + 1));
            }
            searched = self.input.len();
            if searched >= MAX_LINE_BYTES {
                return Err(Hangup(Some("CLIENT_ERROR the line is longer than 1 MiB")));
            }
            if searched > READ_BYTES {
                self.line_charge.resize(2 * searched);
                self.account.has_room(READ_BYTES).then_some(()).ok_or(NO_MEMORY)?;
            }
            self.flush().await?;
            self.fill(timer.get_or_insert_with(SendTimer::start), searched).await?;
        }
    }

    async fn await_command(&mut self) -> Result<(), Hangup> {
        self.flush().await?;
        if self.account.held() > 0 {
            self.input = BytesMut::new();
            self.line_charge.resize(0);
        }
        self.input.reserve(READ_BYTES);
        // Commands that have arrived are run even during a stop, since nobody repeats one with `noreply`.
        tokio::select! {
            biased;
            read = self.io.read_buf(&mut self.input) => received(read),
            () = &mut self.ended => Err(Hangup(None)),
        }
    }

    async fn fill(&mut self, timer: &SendTimer, received_bytes: usize) -> Result<(), Hangup> {
        self.input.reserve(READ_BYTES);
        let read = self.io.read_buf(&mut self.input);
        received(timer.bound(received_bytes, read).await.ok_or(TOO_SLOW)?)
    }

    /// Reads a value and its line ending. `None` if the value is not of the given length.
    pub async fn value(&mut self, len: usize) -> Result<Option<Bytes>, Hangup> {
        let mut value = Vec::with_capacity(len);
        let is_whole = self.receive(len, |part| value.extend_from_slice(part)).await?;
        Ok(is_whole.then(|| value.into()))
    }

    pub async fn skip_value(&mut self, len: usize) -> Result<(), Hangup> {
        self.receive(len, |_| {}).await.map(drop)
    }

    async fn receive(&mut self, len: usize, mut take: impl FnMut(&[u8])) -> Result<bool, Hangup> {
        let (mut missing, timer) = (len, SendTimer::start());
        loop {
            let part = missing.min(self.input.len());
            take(&self.input[..part]);
            self.input.advance(part);
            missing -= part;
            if !self.input.is_empty() {
                return Ok(self.rest_of_line().await? == "\r\n");
            }
            self.flush().await?;
            self.fill(&timer, len - missing).await?;
        }
    }

    pub fn reply(&mut self, line: &str) {
        self.output.extend_from_slice(line.as_bytes());
        self.output.extend_from_slice(b"\r\n");
    }

    #[inline]
    pub async fn flush_if_full(&mut self) -> Result<(), Hangup> {
        if self.output.len() >= SEND_BYTES { self.flush().await } else { Ok(()) }
    }

    async fn flush(&mut self) -> Result<(), Hangup> {
        if self.output.is_empty() {
            return Ok(());
        }
        // Taken, so that replies which could be sent only in part are not sent again.
        let mut output = std::mem::take(&mut self.output);
        let (_charge, timer) = (self.account.charge(output.len()), SendTimer::start());
        let mut sent = 0;
        while sent < output.len() {
            let written = timer.bound(sent, self.io.write(&output[sent..])).await;
            sent += written.and_then(Result::ok).filter(|it| *it > 0).ok_or(Hangup(None))?;
        }
        timer.bound(sent, self.io.flush()).await.and_then(Result::ok).ok_or(Hangup(None))?;
        output.clear();
        output.shrink_to(READ_BYTES);
        self.output = output;
        Ok(())
    }

    /// Closing a socket with unread input would reset it, and the client could miss the last reply.
    pub async fn close(mut self, Hangup(last_reply): Hangup) {
        last_reply.inspect(|line| self.reply(line));
        let close = async {
            self.flush().await.ok()?;
            self.io.shutdown().await.ok().and(last_reply)?;
            tokio::io::copy(&mut self.io, &mut tokio::io::sink()).await.ok()
        };
        _ = tokio::time::timeout(LINGER, close).await;
    }
}

fn received(read: std::io::Result<usize>) -> Result<(), Hangup> {
    read.ok().filter(|bytes| *bytes > 0).map(drop).ok_or(Hangup(None))
}
