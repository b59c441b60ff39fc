//! The parts of a follower. They need the catalog, so they exist only once a leader has answered.

use std::sync::{Arc, OnceLock};

use tao_coherence::{ReadThrough, WarmSettings, Warmer};
use tao_model::{Catalog, Cause, Result, Update};
use tao_server::Membership;

use crate::read::freshness::Freshness;
use crate::read::local::LocalReader;
use crate::read::reader::Reader;
use crate::tier::leaders::Leaders;
use crate::tier::state::Tier;
use crate::tier::subscriber::Subscriber;
use crate::write::Writer;

pub struct Parts {
    pub tier: Arc<Tier>,
    pub leaders: Arc<Leaders>,
    pub cache: Arc<ReadThrough>,
    pub freshness: Arc<Freshness>,
    pub subscriber: Arc<Subscriber>,
    pub warmer: Arc<Warmer>,
    pub local: Arc<LocalReader>,
    pub reader: Arc<Reader>,
    pub writer: Arc<Writer>,
}

/// The services listen from the start, and refuse every call until they are given the parts.
#[derive(Clone, Default)]
pub struct WhenReady(Arc<OnceLock<Arc<Parts>>>);

impl Parts {
    pub fn new(
        catalog: Catalog,
        starts: &[Update],
        memory_bytes: usize,
        membership: Membership,
        warm: WarmSettings,
    ) -> Self {
        let (sharding, network) = (catalog.sharding, membership.network.clone());
        let tier = Arc::new(Tier::new(membership, sharding));
        let leaders = Arc::new(Leaders::new(&tier, sharding));
        let cache = ReadThrough::start(leaders.clone(), catalog, starts, memory_bytes);
        let freshness = Arc::new(Freshness::new(sharding));
        let local = Arc::new(LocalReader::new(&cache, &tier, &leaders, &freshness));
        Self {
            subscriber: Arc::new(Subscriber::new(&cache, &tier, &freshness)),
            warmer: Warmer::new(&cache, "follower", warm, network),
            reader: Arc::new(Reader::new(&cache, &tier, &local)),
            writer: Arc::new(Writer::new(&cache, &tier, &leaders)),
            tier,
            leaders,
            cache,
            freshness,
            local,
        }
    }
}

impl WhenReady {
    pub fn set(&self, parts: &Arc<Parts>) {
        self.0.get_or_init(|| Arc::clone(parts));
    }

    pub fn get(&self) -> Result<&Parts> {
        let unready =
            || Cause::NotServing.because("this follower has not reached its leader yet; retry");
        self.0.get().map(Arc::as_ref).ok_or_else(unready)
    }
}
