//! Calls on the admin port.

use std::net::SocketAddr;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

/// The status and the body. Each of `headers` ends with CRLF.
pub async fn get(admin: SocketAddr, path: &str, headers: &str) -> (u16, String) {
    get_on(TcpStream::connect(admin).await.unwrap(), path, headers).await
}

pub async fn get_on(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    path: &str,
    headers: &str,
) -> (u16, String) {
    let mut response = String::new();
    stream.write_all(format!("GET {path} HTTP/1.0\r\n{headers}\r\n").as_bytes()).await.unwrap();
    stream.read_to_string(&mut response).await.unwrap();
    (response[9..12].parse().unwrap(), response.split_once("\r\n\r\n").unwrap().1.into())
}

/// The sum of the series that start with `prefix`, of which there must be some.
pub async fn metric(admin: SocketAddr, prefix: &str) -> f64 {
    let page = get(admin, "/metrics", "").await.1;
    let values = page
        .lines()
        .filter(|line| line.starts_with(prefix))
        .map(|line| line.rsplit(' ').next().unwrap().parse().unwrap());
    values.reduce(|sum: f64, value| sum + value).unwrap_or_else(|| panic!("no {prefix} in {page}"))
}
