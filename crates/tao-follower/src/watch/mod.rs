//! `Watch`. The [`service`] polls the leaders, and a [`watcher`] filters and encodes the changes.

mod service;
mod watcher;

pub use service::Watches;
