//! The memcached text protocol, over objects of [one built-in type](tao_model::memcached).
//!
//! A [`session`] takes lines from a [`socket`], and has [`request`] parse them. It reads [`items`]
//! from the cache. [`rules`] says what a command does to an item, and [`writes`] stores the result.

mod items;
mod reply;
mod request;
mod rules;
mod server;
mod session;
mod shared;
mod socket;
mod stats;
mod writes;

pub use server::{Memcached, MemcachedSettings};
