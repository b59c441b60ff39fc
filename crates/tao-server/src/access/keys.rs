//! The keys in force. They are reloaded when their file changes, and compared only by digest.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, ensure};
use arc_swap::ArcSwap;
use axum::http::{HeaderMap, header};
use constant_time_eq::constant_time_eq_32;
use sha2::{Digest, Sha256};
use tao_model::{Error, Reason, Result};
use tao_rpc::Bearer;
use tokio::sync::SetOnce;

use super::keys_file::{self, Role};
use crate::read_file;

const POLL: Duration = Duration::from_millis(250);

/// The roles that a route accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    Read,
    Write,
    Admin,
    Peer,
    /// Any role.
    Key,
    AdminOrPeer,
}

/// Marks a call whose operations may only read.
#[derive(Clone, Copy)]
pub struct ReadOnly;

/// One line of the file.
pub struct Grant {
    digest: [u8; 32],
    role: Role,
    withdrawn: SetOnce<()>,
}

type Grants = ArcSwap<Vec<Arc<Grant>>>;

#[derive(Clone)]
pub struct Keys {
    grants: Arc<Grants>,
    /// A key that is not in the file: the peer key of an embedded server.
    extra: Option<Arc<Grant>>,
}

fn digest(key: &[u8]) -> [u8; 32] {
    Sha256::digest(key).into()
}

impl Need {
    fn roles(self) -> &'static [Role] {
        match self {
            Self::Read => &[Role::Read, Role::Write, Role::Admin],
            Self::Write => &[Role::Write, Role::Admin],
            Self::Admin => &[Role::Admin],
            Self::Peer => &[Role::Peer],
            Self::Key => &[Role::Read, Role::Write, Role::Admin, Role::Peer],
            Self::AdminOrPeer => &[Role::Admin, Role::Peer],
        }
    }

    fn refusal(self, role: Role) -> Error {
        let roles: Vec<_> = self.roles().iter().map(Role::to_string).collect();
        Reason::PermissionDenied
            .because(format!("this takes a key of the role {}, not {role}", roles.join(" or ")))
    }
}

impl ReadOnly {
    pub fn refusal(self) -> Error {
        Need::Write.refusal(Role::Read)
    }
}

impl Grant {
    fn new(role: Role, key: &str) -> Arc<Self> {
        Arc::new(Self { digest: digest(key.as_bytes()), role, withdrawn: SetOnce::new() })
    }

    fn is(&self, other: &Self) -> bool {
        (self.digest, self.role) == (other.digest, other.role)
    }

    pub fn is_read_only(&self) -> bool {
        self.role == Role::Read
    }

    /// Resolves once the file no longer has this key with this role.
    pub async fn withdrawn(self: Arc<Self>) -> Error {
        self.withdrawn.wait().await;
        Reason::Unauthenticated.because("the key has been withdrawn, or given another role")
    }
}

impl Keys {
    /// Reads the file now and whenever it changes. `own` is set to the file's first peer key.
    pub fn follow(path: &Path, own: Bearer) -> anyhow::Result<Self> {
        // `TAO_KEYS_FILE` may hold the keys by mistake, and the read error would print them.
        let is_text = !path.exists() && keys_file::parse(&path.to_string_lossy()).is_ok();
        ensure!(!is_text, "--keys-file takes the name of a file, and not its text");
        let (text, grants) = (read_file("--keys-file", path)?, Arc::default());
        adopt(&grants, &own, &text).with_context(|| path.display().to_string())?;
        tokio::spawn(reload(path.to_owned(), text, Arc::downgrade(&grants), own));
        Ok(Self { grants, extra: None })
    }

    pub fn with_peer(&self, key: &str) -> Self {
        Self { extra: Some(Grant::new(Role::Peer, key)), ..self.clone() }
    }

    /// The grant of the key in `headers`, if that meets the need.
    pub fn admit(&self, headers: &HeaderMap, need: Need) -> Result<Arc<Grant>> {
        let given = headers
            .get(header::AUTHORIZATION)
            .and_then(|value| value.as_bytes().split_at_checked(7));
        let Some((_, key)) = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"bearer "))
        else {
            return Err(Reason::Unauthenticated
                .because("this server takes a key; send it as `authorization: Bearer KEY`"));
        };
        let (given, grants, mut found) = (digest(key.trim_ascii()), self.grants.load(), None);
        for grant in grants.iter().chain(&self.extra) {
            if constant_time_eq_32(&grant.digest, &given) {
                found = Some(grant);
            }
        }
        let grant = found.ok_or_else(|| {
            Reason::Unauthenticated.because("the key is not in this server's --keys-file")
        })?;
        need.roles()
            .contains(&grant.role)
            .then(|| Arc::clone(grant))
            .ok_or_else(|| need.refusal(grant.role))
    }
}

fn adopt(grants: &Grants, own: &Bearer, text: &str) -> anyhow::Result<()> {
    let (keys, old) = (keys_file::parse(text)?, grants.load_full());
    own.set(keys.iter().find(|(role, _)| *role == Role::Peer).map(|(_, key)| *key))?;
    // An unchanged key keeps its `Grant`, because open streams wait on it for withdrawal.
    let kept = |new: Arc<Grant>| old.iter().find(|old| old.is(&new)).cloned().unwrap_or(new);
    let new: Arc<Vec<_>> =
        Arc::new(keys.into_iter().map(|(role, key)| kept(Grant::new(role, key))).collect());
    grants.store(Arc::clone(&new));
    old.iter()
        .filter(|old| !new.iter().any(|new| new.is(old)))
        .for_each(|gone| _ = gone.withdrawn.set(()));
    Ok(())
}

/// Polls the file. New text is adopted only after two identical reads, because a half-saved file
/// could hold a truncated, weak key.
async fn reload(path: PathBuf, first: String, grants: Weak<Grants>, own: Bearer) {
    let (mut settled, mut last) = (Ok(first.clone()), Ok(first));
    loop {
        tokio::time::sleep(POLL).await;
        let Some(grants) = grants.upgrade() else { return };
        let read = tokio::fs::read_to_string(&path).await.map_err(|error| error.to_string());
        if read == last && read != settled {
            settled.clone_from(&read);
            match settled
                .clone()
                .map_err(anyhow::Error::msg)
                .and_then(|text| adopt(&grants, &own, &text))
            {
                Ok(()) => {
                    tracing::info!("read {} keys from {}", grants.load().len(), path.display())
                }
                Err(error) => {
                    tracing::warn!("keeping the keys as they were: {}: {error}", path.display())
                }
            }
        }
        last = read;
    }
}
