//! A setting or grant of a MySQL server that is not as tao needs it.

/// What a shortfall prevents.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Serving,
    Promotion,
    /// Nothing fails now, but the shortfall is a risk.
    Advice,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shortfall {
    pub purpose: Purpose,
    pub problem: String,
    /// The statement that fixes it, or else a SQL comment that says what to do.
    pub remedy: String,
}

impl Shortfall {
    pub(super) fn new(
        purpose: Purpose,
        problem: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Self {
        Self { purpose, problem: problem.into(), remedy: remedy.into() }
    }
}
