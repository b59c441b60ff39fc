//! A follower's link to one other server: a [leader](leader) or a [neighbour](neighbour).

pub mod leader;
pub mod neighbour;

pub use tao_node::unexpected;

pub type Link = tao_node::Link<neighbour::Cloning>;
