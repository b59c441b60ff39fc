//! A certificate authority for one test, and a certificate from it for 127.0.0.1.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;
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
