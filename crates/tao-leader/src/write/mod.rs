//! The write path: a [request](request) is checked, waits in the [queue](queue), and is committed
//! with others in one transaction by the [writer](writer), as the [planner](plan) decides.

mod commit;
mod plan;
mod queue;
mod request;
mod writer;

pub use plan::Written;
pub use request::Write;
pub use writer::Writer;
