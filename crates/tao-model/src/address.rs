//! Servers' addresses, and the rendezvous hashing that deals shards out to them.

use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;
use std::sync::Arc;

use crate::{Excerpt, Shard, scramble};

/// `HOST:PORT` in lower case. It is a server's name too, so two spellings are two servers.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address {
    text: Arc<str>,
    hash: u64,
}

impl Address {
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// The host without port or brackets, as a certificate names it.
    pub fn host(&self) -> &str {
        self.text.rsplit_once(':').map_or("", |(host, _)| host.trim_matches(['[', ']']))
    }

    /// A shard goes to the server with the highest claim, so a server that joins or leaves moves
    /// only its own share. Clients compute this too, so it must never change.
    pub fn claim(&self, shard: Shard) -> u64 {
        scramble(self.hash ^ u64::from(shard.0))
    }
}

/// The server with the highest claim on a shard.
pub fn owner<'a>(
    servers: impl IntoIterator<Item = &'a Address>,
    shard: Shard,
) -> Option<&'a Address> {
    servers.into_iter().max_by_key(|address| address.claim(shard))
}

impl FromStr for Address {
    type Err = String;

    fn from_str(given: &str) -> Result<Self, String> {
        let text = given.trim().to_ascii_lowercase();
        let parts = text.strip_prefix("http://").unwrap_or(&text).rsplit_once(':');
        let parts = parts.and_then(|(host, port)| Some((host, port.parse::<u16>().ok()?)));
        let Some((host, port)) = parts.filter(|(host, port)| is_host(host) && *port != 0) else {
            let shown = Excerpt(given.rsplit('@').next().unwrap_or_default());
            return Err(format!("{shown} is not an address; write it as HOST:PORT"));
        };
        let text = format!("{host}:{port}");
        let hash = text.bytes().fold(0, |hash, byte| scramble(hash ^ u64::from(byte)));
        Ok(Self { text: text.into(), hash })
    }
}

fn is_host(host: &str) -> bool {
    match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(inner) => inner.parse::<Ipv6Addr>().is_ok(),
        None => {
            (1..=253).contains(&host.len())
                && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Sharding;

    fn servers(count: usize) -> Vec<Address> {
        (1..=count).map(|n| format!("10.0.0.{n}:7070").parse().unwrap()).collect()
    }

    #[test]
    fn a_new_server_takes_its_share_and_moves_nothing_else() {
        let (three, four) = (servers(3), servers(4));
        let moved: Vec<_> = Sharding::default()
            .shards()
            .filter(|shard| owner(&three, *shard) != owner(&four, *shard))
            .collect();
        assert!((200..312).contains(&moved.len()), "{}", moved.len());
        assert!(moved.iter().all(|shard| owner(&four, *shard) == four.last()));
    }

    #[test]
    fn the_claim_function_is_frozen() {
        assert_eq!(servers(1)[0].claim(Shard(7)), 11_946_481_443_636_359_652);
    }

    #[test]
    fn spellings_are_unified_and_others_refused() {
        assert_eq!(" http://Host:07070 ".parse::<Address>().unwrap().as_str(), "host:7070");
        assert!("[::1]:7070".parse::<Address>().is_ok());
        for text in ["", "host", ":1", "host:0", "host:70000", "::1:7070", "a b:1", "me:secret@h:1"]
        {
            assert!(!text.parse::<Address>().unwrap_err().contains("secret"), "{text}");
        }
    }
}
