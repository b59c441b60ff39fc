//! `Watch`. The [`service`] polls the leaders, and a [`watcher`] filters and encodes what they send.

mod service;
mod watcher;

pub use service::Watches;
