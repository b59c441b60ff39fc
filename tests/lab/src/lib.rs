//! What measurements on real processes need: servers to start, and a slow network between them.
//!
//! Internal: the API may change in any release.

mod delay;
mod process;
pub mod workshop;

pub use delay::Delay;
pub use process::{Process, channel_to, children_cpu_time, cpu_time, signal, tao_binary};
pub use xtask::free_address;
