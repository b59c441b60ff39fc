//! The two cached forms of an association list: a [`Short`] list is kept whole as the bytes of its
//! reply, and any other list as a packed [`Head`]. A long list that is read oldest first also has a [`Tail`].

mod chunk;
mod encoded;
mod head;
mod select;
mod short;
mod tail;

pub use encoded::EncodedAssocs;
pub use head::{Entries, Head};
pub use short::Short;
pub use tail::Tail;
