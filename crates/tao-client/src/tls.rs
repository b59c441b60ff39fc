//! How followers are verified, and how the client proves itself to them.

use std::fmt;

use tonic::transport::{Certificate, ClientTlsConfig, Identity};

/// The TLS settings of a client. A follower's certificate must name the host by which it is called.
#[derive(Clone)]
#[must_use]
pub struct Tls(pub(crate) ClientTlsConfig);

impl Tls {
    /// Trusts the authorities in this PEM text, and no others.
    pub fn trusting(authorities: impl AsRef<[u8]>) -> Self {
        Self(ClientTlsConfig::new().ca_certificate(Certificate::from_pem(authorities)))
    }

    /// Trusts the authorities of the operating system.
    pub fn trusting_system() -> Self {
        Self(ClientTlsConfig::new().with_native_roots())
    }

    /// The certificate and private key, in PEM, for followers that have `--tls-client-ca`.
    pub fn identity(self, certificate: impl AsRef<[u8]>, private_key: impl AsRef<[u8]>) -> Self {
        Self(self.0.identity(Identity::from_pem(certificate, private_key)))
    }
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls").finish_non_exhaustive()
    }
}
