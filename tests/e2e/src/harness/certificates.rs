//! A certificate authority for one test, and a certificate from it for 127.0.0.1.

use std::net::SocketAddr;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ClientConfig, RootCertStore};
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

pub struct Authority(TempDir);

impl Authority {
    pub fn new() -> Self {
        let (mut root, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
        root.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        root.distinguished_name.push(DnType::CommonName, uuid::Uuid::new_v4().to_string());
        let root = CertifiedIssuer::self_signed(root, KeyPair::generate().unwrap()).unwrap();
        let mut leaf = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        // MySQL's replicas look here.
        leaf.distinguished_name.push(DnType::CommonName, "127.0.0.1");
        let dir = tempfile::tempdir().unwrap();
        for (name, pem) in [
            ("ca", root.pem()),
            ("cert", leaf.signed_by(&key, &root).unwrap().pem()),
            ("key", key.serialize_pem()),
        ] {
            std::fs::write(dir.path().join(name), pem).unwrap();
        }
        Self(dir)
    }

    /// Of `ca`, `cert` or `key`.
    /// Opens a TLS connection that trusts this authority.
    pub async fn connect(&self, to: SocketAddr, has_certificate: bool) -> TlsStream<TcpStream> {
        let (certificate, mut roots) = (
            |name| CertificateDer::from_pem_file(self.path(name)).unwrap(),
            RootCertStore::empty(),
        );
        roots.add(certificate("ca")).unwrap();
        #[allow(deprecated, reason = "it is the servers' provider")]
        let config = ClientConfig::builder_with_provider(ring::default_provider().into());
        let config =
            config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
        let key = PrivateKeyDer::from_pem_file(self.path("key")).unwrap();
        let mut config = match has_certificate {
            true => config.with_client_auth_cert(vec![certificate("cert")], key).unwrap(),
            false => config.with_no_client_auth(),
        };
        config.alpn_protocols = vec!["http/1.1".into()];
        let socket = TcpStream::connect(to).await.unwrap();
        TlsConnector::from(Arc::new(config)).connect(to.ip().into(), socket).await.unwrap()
    }

    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    pub fn pem(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn flags(&self) -> [String; 3] {
        ["ca", "cert", "key"].map(|name| format!("--tls-{name}={}", self.path(name)))
    }

    pub fn trusted(&self) -> ClientTlsConfig {
        ClientTlsConfig::new().ca_certificate(Certificate::from_pem(self.pem("ca")))
    }

    pub fn identity(&self) -> Identity {
        Identity::from_pem(self.pem("cert"), self.pem("key"))
    }

    /// The statements that make a MySQL server show the certificate.
    pub fn for_mysql(&self) -> String {
        let files =
            ["ca", "cert", "key"].map(|name| format!("GLOBAL ssl_{name} = '{}'", self.path(name)));
        format!("SET {}; ALTER INSTANCE RELOAD TLS", files.join(", "))
    }
}
