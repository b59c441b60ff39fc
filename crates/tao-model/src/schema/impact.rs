//! The ways in which a new schema can reach stored rows.

use super::history::Type;

#[derive(Clone, Debug, PartialEq)]
pub struct Impact {
    pub on: Type,
    pub kind: ImpactKind,
    /// The line and the key in the new file, as a message begins with them.
    pub place: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ImpactKind {
    DropType,
    DropField,
    /// A field gets a new name or loses its default.
    Rewrite,
    AddUnique,
    DropUnique,
    AddInverse,
    /// A type becomes its own inverse, so two associations in opposite directions become one pair.
    MakeSymmetric,
    /// An inverse changes in a way that only a type without data allows.
    Rewire,
    /// A cap is added or lowered.
    Cap,
    /// An expiry is added or shortened.
    Expiry,
}
