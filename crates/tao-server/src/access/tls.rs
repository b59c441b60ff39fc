//! TLS: the certificate shown as a server and as a caller, and the authorities that are trusted.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig};
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

use crate::read_file;

#[derive(Clone, Default, clap::Args)]
pub struct TlsSettings {
    /// PEM file of this server's certificate chain. It turns TLS on, for its ports and for its own calls
    #[arg(long, env = "TAO_TLS_CERT", value_name = "FILE")]
    pub tls_cert: Option<PathBuf>,

    /// PEM file of that certificate's private key
    #[arg(long, env = "TAO_TLS_KEY", value_name = "FILE", hide_env_values = true)]
    pub tls_key: Option<PathBuf>,

    /// PEM file of the authorities by which other servers are verified [default: the system's]
    #[arg(long, env = "TAO_TLS_CA", value_name = "FILE")]
    pub tls_ca: Option<PathBuf>,
}

#[derive(Clone)]
pub struct Acceptors {
    pub grpc: TlsAcceptor,
    /// Accepts callers without a certificate, so that they can reach `/livez` and `/readyz`.
    pub admin: TlsAcceptor,
    pub is_mutual: bool,
}

/// The text of a file, and what was parsed from it.
struct Pem<T>(String, T);

fn read(flag: &str, path: &Path) -> anyhow::Result<String> {
    // An environment variable may hold the key by mistake, and the read error would print it.
    ensure!(
        !path.to_string_lossy().contains("-----BEGIN"),
        "{flag} takes the name of a file, and not its text"
    );
    Ok(read_file(flag, path)?.replace('\u{feff}', ""))
}

fn certificates(flag: &str, path: &Path) -> anyhow::Result<Pem<Vec<CertificateDer<'static>>>> {
    let text = read(flag, path)?;
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text.as_bytes()).collect();
    let found = found.ok().filter(|found| !found.is_empty());
    Ok(Pem(
        text,
        found.with_context(|| format!("{flag} {} has no certificate in PEM", path.display()))?,
    ))
}

fn private_key(path: &Path) -> anyhow::Result<Pem<PrivateKeyDer<'static>>> {
    let text = read("--tls-key", path)?;
    let found = PrivateKeyDer::from_pem_slice(text.as_bytes()).ok();
    Ok(Pem(
        text,
        found.with_context(|| {
            format!("--tls-key {} has no unencrypted private key in PEM", path.display())
        })?,
    ))
}

impl TlsSettings {
    fn identity(&self) -> anyhow::Result<Option<(&Path, &Path)>> {
        match (&self.tls_cert, &self.tls_key) {
            (Some(certificate), Some(key)) => Ok(Some((certificate, key))),
            (None, None) => Ok(None),
            _ => bail!("--tls-cert and --tls-key go together"),
        }
    }

    /// `None` unless some file is named, or TLS `is_wanted` anyway.
    pub fn client(&self, is_wanted: bool) -> anyhow::Result<Option<ClientTlsConfig>> {
        let (identity, config) = (self.identity()?, ClientTlsConfig::new());
        let config = match &self.tls_ca {
            Some(path) => {
                config.ca_certificate(Certificate::from_pem(certificates("--tls-ca", path)?.0))
            }
            None if is_wanted || identity.is_some() => config.with_native_roots(),
            None => return Ok(None),
        };
        let Some((certificate, key)) = identity else { return Ok(Some(config)) };
        Ok(Some(config.identity(Identity::from_pem(
            certificates("--tls-cert", certificate)?.0,
            private_key(key)?.0,
        ))))
    }

    pub(super) fn acceptors(&self, client_ca: Option<&Path>) -> anyhow::Result<Option<Acceptors>> {
        let Some((certificate, key)) = self.identity()? else {
            ensure!(client_ca.is_none(), "--tls-client-ca needs --tls-cert and --tls-key");
            return Ok(None);
        };
        let (chain, key) = (certificates("--tls-cert", certificate)?.1, private_key(key)?.1);
        let mut roots = RootCertStore::empty();
        if let Some(path) = client_ca {
            certificates("--tls-client-ca", path)?
                .1
                .into_iter()
                .try_for_each(|root| roots.add(root))
                .context("cannot use --tls-client-ca")?;
        }
        #[allow(
            deprecated,
            reason = "ring has no post-quantum key exchange, but is far quicker to build"
        )]
        let provider = Arc::new(ring::default_provider());
        let acceptor = |is_admin: bool| {
            let callers = WebPkiClientVerifier::builder_with_provider(
                Arc::new(roots.clone()),
                Arc::clone(&provider),
            );
            let callers = match client_ca {
                None => WebPkiClientVerifier::no_client_auth(),
                Some(_) if is_admin => callers.allow_unauthenticated().build()?,
                Some(_) => callers.build()?,
            };
            let config = ServerConfig::builder_with_provider(Arc::clone(&provider))
                .with_safe_default_protocol_versions()?
                .with_client_cert_verifier(callers)
                .with_single_cert(chain.clone(), key.clone_key());
            let mut config = config.context("cannot use --tls-cert with --tls-key")?;
            let http2 = (!is_admin).then_some("h2");
            config.alpn_protocols = http2.into_iter().chain(["http/1.1"]).map(Into::into).collect();
            anyhow::Ok(TlsAcceptor::from(Arc::new(config)))
        };
        Ok(Some(Acceptors {
            grpc: acceptor(false)?,
            admin: acceptor(true)?,
            is_mutual: client_ca.is_some(),
        }))
    }
}
