//! The API key that is sent with every call, as a bearer token.

use std::sync::Arc;

use parking_lot::RwLock;
use tao_model::{Reason, Result};
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::{Request, Status};

/// Clones share the key, so a new key also applies to connections that are already open.
#[derive(Clone, Default)]
pub struct Bearer(Arc<RwLock<Option<AsciiMetadataValue>>>);

impl Bearer {
    /// Trims whitespace around the key, such as the newline at the end of a file.
    pub fn of(key: &str) -> Result<Self> {
        let bearer = Self::default();
        bearer.set(Some(key.trim())).map(|()| bearer)
    }

    pub fn set(&self, key: Option<&str>) -> Result<()> {
        *self.0.write() = key.map(header).transpose()?;
        Ok(())
    }

    pub fn is_fit(key: &str) -> bool {
        (1..=1024).contains(&key.len()) && key.bytes().all(|byte| byte.is_ascii_graphic())
    }
}

fn header(key: &str) -> Result<AsciiMetadataValue> {
    let header =
        AsciiMetadataValue::try_from(format!("Bearer {key}")).ok().filter(|_| Bearer::is_fit(key));
    let mut header = header.ok_or_else(|| {
        Reason::Malformed.because("a key is 1 to 1,024 ASCII characters, with no spaces")
    })?;
    header.set_sensitive(true);
    Ok(header)
}

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(header) = self.0.read().clone() {
            request.metadata_mut().insert("authorization", header);
        }
        Ok(request)
    }
}
