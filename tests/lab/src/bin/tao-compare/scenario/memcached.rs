//! `get` hits on tao's memcached port, against memcached itself.

use std::io::Write;
use std::net::SocketAddr;
use std::time::Instant;

use anyhow::ensure;
use futures_util::future::try_join_all;
use tao_lab::{cpu_time, free_address, tao_binary};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::ROOMY;
use crate::cores::start_server;
use crate::lab::{Lab, node};
use crate::measure::{medians, uniform};
use crate::report::{Report, Target};

const CONNECTIONS: u64 = 32;
const VALUE_BYTES: usize = 100;

pub async fn run(lab: &Lab, report: &mut Report) -> anyhow::Result<()> {
    let (items, port) = (lab.size(100_000), free_address()?);
    let leader = lab.leader("memcached", &[], ROOMY).await?;
    let flags = [("leader", leader.process.address), ("memcached", port)];
    let flags = flags.map(|(name, address)| format!("--{name}={address}"));
    let flags = flags.into_iter().chain([format!("--memory={ROOMY}")]).collect();
    let follower = node(tao_binary("tao-follower")?, flags).await?;
    // One worker suits its one core. It asks for a user only if it is started as root.
    let flags = |address: SocketAddr| {
        let always = ["--listen=127.0.0.1", "--threads=1", "--memory-limit=1024", "--user=nobody"];
        always.map(String::from).into_iter().chain([format!("--port={}", address.port())]).collect()
    };
    let peer = start_server(&lab.programs.memcached, flags).await?;
    let ours = (port, &[follower.process.pid(), leader.process.pid()][..]);
    let theirs = (peer.address, &[peer.pid()][..]);
    for (address, _) in [ours, theirs] {
        try_join_all((0..CONNECTIONS).map(|first| fill(address, first, items))).await?;
    }
    for (name, keys) in [("A memcached `get` of one key", 1), ("The same for 20 keys at once", 20)]
    {
        let cost = async |server| cost_us(lab, server, items, keys).await;
        let [tao, memcached] =
            medians(async || Ok([cost(ours).await?, cost(theirs).await?])).await?;
        let figures = format!("tao {tao:.2} µs, memcached {memcached:.2} µs");
        report.add(name, &figures, tao / memcached, "x", Target::AtMost(1.5));
    }
    Ok(())
}

/// Sends a request, and checks every byte of its reply.
async fn exchange(stream: &mut TcpStream, request: &[u8], expected: &[u8]) -> anyhow::Result<()> {
    stream.write_all(request).await?;
    let mut reply = Vec::with_capacity(expected.len());
    while reply != expected {
        let is_open = stream.read_buf(&mut reply).await? > 0;
        ensure!(is_open && expected.starts_with(&reply), "got {}", reply.escape_ascii());
    }
    Ok(())
}

/// Stores the items of one connection, and reads each so that it is cached.
async fn fill(address: SocketAddr, first: u64, items: u64) -> anyhow::Result<()> {
    let mut stream = TcpStream::connect(address).await?;
    for item in (first..items).step_by(CONNECTIONS as usize) {
        let (key, value) = (format!("session:{item}"), format!("{item:0VALUE_BYTES$}"));
        let request = format!("set {key} 0 0 {VALUE_BYTES}\r\n{value}\r\nget {key}\r\n");
        let reply = format!("STORED\r\nVALUE {key} 0 {VALUE_BYTES}\r\n{value}\r\nEND\r\n");
        exchange(&mut stream, request.as_bytes(), reply.as_bytes()).await?;
    }
    Ok(())
}

/// The servers' CPU time for one key, while each connection sends one `get` after another.
async fn cost_us(
    lab: &Lab,
    (address, pids): (SocketAddr, &[u32]),
    items: u64,
    keys: usize,
) -> anyhow::Result<f64> {
    let (before, started, filler) = (cpu_time(pids)?, Instant::now(), "0".repeat(VALUE_BYTES));
    let connection = async |number: u64| {
        let (mut stream, mut hits) = (TcpStream::connect(address).await?, 0);
        let mut wanted = uniform(items).map(|item| (item + number * items / CONNECTIONS) % items);
        while started.elapsed() < lab.round() {
            let (mut request, mut reply) = (b"get".to_vec(), Vec::new());
            for item in wanted.by_ref().take(keys).map(|item| item.to_string()) {
                let zeros = &filler[item.len()..];
                write!(request, " session:{item}")?;
                write!(reply, "VALUE session:{item} 0 {VALUE_BYTES}\r\n{zeros}{item}\r\n")?;
            }
            request.extend(b"\r\n");
            reply.extend(b"END\r\n");
            exchange(&mut stream, &request, &reply).await?;
            hits += keys;
        }
        anyhow::Ok(hits)
    };
    let hits: usize = try_join_all((0..CONNECTIONS).map(connection)).await?.into_iter().sum();
    Ok((cpu_time(pids)? - before).as_secs_f64() * 1e6 / hits as f64)
}
