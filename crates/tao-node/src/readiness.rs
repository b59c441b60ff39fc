//! Whether a server can answer, as told by gRPC health and by `/readyz`.

use tonic_health::ServingStatus;
use tonic_health::server::{HealthReporter, HealthService};

#[derive(Clone)]
pub struct Readiness {
    reporter: HealthReporter,
    service: &'static str,
    is_ready: tokio::sync::watch::Sender<bool>,
}

impl Readiness {
    /// Not ready yet. `service` is the full name of the server's main service.
    pub async fn new(service: &'static str) -> Self {
        let readiness =
            Self { reporter: HealthReporter::new(), service, is_ready: Default::default() };
        readiness.set(false).await;
        readiness
    }

    pub async fn set(&self, is_ready: bool) {
        let status = if is_ready { ServingStatus::Serving } else { ServingStatus::NotServing };
        for service in ["", self.service] {
            self.reporter.set_service_status(service, status).await;
        }
        self.is_ready.send_replace(is_ready);
    }

    pub fn is_ready(&self) -> bool {
        *self.is_ready.borrow()
    }

    pub(crate) fn health(&self) -> HealthService {
        HealthService::from_health_reporter(self.reporter.clone())
    }
}
