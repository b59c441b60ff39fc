//! The two ways in which applications call: by plain gRPC, and through `tao-client`.

mod direct;
mod library;

pub use direct::Direct;
pub use library::Library;

use crate::Origin;
use crate::op::{Op, Outcome, Stamp};

pub enum Caller {
    Direct(Direct),
    Library(Library),
}

impl Caller {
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
