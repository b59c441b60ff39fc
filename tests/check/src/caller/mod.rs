//! The two ways in which applications call: by plain gRPC, and through `tao-client`.

mod direct;
mod library;

use std::rc::Rc;

use tao_model::{Address, Catalog};
use tao_rpc::Network;

use self::direct::Direct;
use self::library::Library;
use crate::Origin;
use crate::op::{Op, Outcome, Stamp};

pub enum Caller {
    Direct(Direct),
    Library(Library),
}

impl Caller {
    /// One for each follower, and a `tao-client` for each tier. `network` is given the tier's name.
    pub async fn for_every_tier(
        catalog: &Catalog,
        network: impl Fn(&str) -> Network,
    ) -> anyhow::Result<Vec<Self>> {
        let (schema, mut callers) = (Rc::new(catalog.schema.clone()), Vec::new());
        for tier in &catalog.layout.tiers {
            let (name, network) = (&tier.name, network(&tier.name));
            for follower in tier.followers.iter().chain(&tier.gutter) {
                callers.push(Self::Direct(Direct::new(
                    network.clone(),
                    follower.clone(),
                    name,
                    catalog,
                )));
            }
            let seeds = tier.followers.iter().map(Address::as_str);
            let client = tao_client::Client::builder().connect_over(network, seeds).await?;
            callers.push(Self::Library(Library::new(&client, name, &schema)));
        }
        Ok(callers)
    }

    pub(crate) fn client(&self) -> Option<&tao_client::Client> {
        if let Self::Library(library) = self { Some(&library.client) } else { None }
    }

    pub(crate) fn origin(&self) -> Origin {
        match self {
            Self::Direct(it) => {
                Origin { tier: it.tier.clone(), follower: Some(it.follower.clone()) }
            }
            Self::Library(it) => Origin { tier: it.tier.clone(), follower: None },
        }
    }

    /// The outcome, and whether an attempt may have been left on its way.
    pub(crate) async fn call(&self, op: &Op, stamp: Stamp) -> (Outcome, bool) {
        match self {
            Self::Direct(direct) => direct.call(op, stamp).await,
            Self::Library(library) => library.call(op, stamp).await,
        }
    }
}
