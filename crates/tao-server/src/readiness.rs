//! Whether a server can answer, as told by gRPC health and by `/readyz`.

use tao_proto::v1::stats_service_server;
use tonic_health::ServingStatus;
use tonic_health::server::{HealthReporter, HealthService};

#[derive(Clone)]
pub struct Readiness {
    reporter: HealthReporter,
    services: &'static [&'static str],
    is_ready: tokio::sync::watch::Sender<bool>,
}

impl Readiness {
    /// Starts as not ready. `services` are the full names of this server's own gRPC services.
    pub async fn new(services: &'static [&'static str]) -> Self {
        let readiness =
            Self { reporter: HealthReporter::new(), services, is_ready: Default::default() };
        readiness.set(false).await;
        readiness
    }

    pub async fn set(&self, is_ready: bool) {
        let status = if is_ready { ServingStatus::Serving } else { ServingStatus::NotServing };
        for service in ["", stats_service_server::SERVICE_NAME].iter().chain(self.services) {
            self.reporter.set_service_status(service, status).await;
        }
        self.is_ready.send_replace(is_ready);
    }

    pub fn is_ready(&self) -> bool {
        *self.is_ready.borrow()
    }

    pub(crate) fn services(&self) -> &'static [&'static str] {
        self.services
    }

    pub(crate) fn health(&self) -> HealthService {
        HealthService::from_health_reporter(self.reporter.clone())
    }
}
