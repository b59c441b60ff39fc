//! Loopback ports for servers that must be named before they start.

use std::net::{SocketAddr, TcpListener};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::Context;

/// Below those that systems hand out by themselves, which any socket could be given before the
/// server has bound its own, or while it restarts.
const PORTS: Range<u16> = 20_000..32_000;
/// Between the first ports of two processes whose ids follow one another.
const STRIDE: usize = 211;

pub fn free_address() -> anyhow::Result<SocketAddr> {
    static TRIED: AtomicUsize = AtomicUsize::new(0);
    let next = |_| {
        let turn = std::process::id() as usize * STRIDE + TRIED.fetch_add(1, Relaxed);
        SocketAddr::from(([127, 0, 0, 1], PORTS.start + (turn % PORTS.len()) as u16))
    };
    PORTS.map(next).find(|address| TcpListener::bind(address).is_ok()).context("no port is free")
}
