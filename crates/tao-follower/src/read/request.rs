//! Checks the five read requests and turns each into a [`Read`].

use std::time::Duration;

use tao_model::schema::AssocType;
use tao_model::{
    Catalog, Excerpt, FeatureLevel, ListKey, Mark, Position, Query, Reason, Result, Shard,
    TimeSpan, Token, Window, limits,
};
use tao_proto::{request, v1};

const DEFAULT_PAGE: u32 = 100;

#[derive(Clone)]
pub struct Read {
    pub query: Query,
    pub shard: Shard,
    /// The object version that the caller holds, or 0.
    pub known_version: u64,
    /// The positions that the caller's tokens name on this shard.
    pub at_least: Vec<Position>,
    /// Zero for a critical read.
    pub max_staleness: Option<Duration>,
    pub no_fill: bool,
}

/// A read in a `Batch` or `Pipeline`.
pub struct TaggedRead {
    pub tag: u64,
    pub outcome_field: u32,
    pub read: Read,
}

pub trait ReadRequest {
    /// The field number of the request in `Operation`, and of its response in `Outcome`.
    const FIELD: u32;

    fn parse(self, catalog: &Catalog) -> Result<Read>;
}

impl ReadRequest for v1::ObjGetRequest {
    const FIELD: u32 = 2;

    fn parse(self, catalog: &Catalog) -> Result<Read> {
        let read =
            Read::new(catalog, Query::Object(request::id("id", self.id)?), None, self.options)?;
        Ok(Read { known_version: self.known_version, ..read })
    }
}

impl ReadRequest for v1::AssocGetRequest {
    const FIELD: u32 = 3;

    fn parse(self, catalog: &Catalog) -> Result<Read> {
        let (list, atype) = list(catalog, self.id1, &self.atype)?;
        let query = Query::assocs(list, self.id2s, TimeSpan::new(self.low, self.high));
        if let Query::Assocs { id2s, .. } = &query {
            check_id2s(atype, id2s.len())?;
        }
        Read::new(catalog, query, atype.max_staleness, self.options)
    }
}

impl ReadRequest for v1::AssocCountRequest {
    const FIELD: u32 = 4;

    fn parse(self, catalog: &Catalog) -> Result<Read> {
        let (list, atype) = list(catalog, self.id1, &self.atype)?;
        Read::new(catalog, Query::Count(list), atype.max_staleness, self.options)
    }
}

impl ReadRequest for v1::AssocRangeRequest {
    const FIELD: u32 = 5;

    fn parse(self, catalog: &Catalog) -> Result<Read> {
        let (list, atype) = list(catalog, self.id1, &self.atype)?;
        let window = Window {
            skip: self.pos,
            oldest_first: order(catalog, self.oldest_first)?,
            ..page(atype, self.limit, self.after)
        };
        Read::new(catalog, Query::Range { list, window }, atype.max_staleness, self.options)
    }
}

impl ReadRequest for v1::AssocTimeRangeRequest {
    const FIELD: u32 = 6;

    fn parse(self, catalog: &Catalog) -> Result<Read> {
        let (list, atype) = list(catalog, self.id1, &self.atype)?;
        let window = Window {
            span: TimeSpan::new(self.low, self.high),
            oldest_first: order(catalog, self.oldest_first)?,
            ..page(atype, self.limit, self.after)
        };
        Read::new(catalog, Query::Range { list, window }, atype.max_staleness, self.options)
    }
}

/// Other servers must know `oldest_first` too, or they would answer newest first.
fn order(catalog: &Catalog, oldest_first: bool) -> Result<bool> {
    if oldest_first {
        catalog.level.require(FeatureLevel::JOBS, "oldest_first")?;
    }
    Ok(oldest_first)
}

fn list<'a>(
    catalog: &'a Catalog,
    id1: Option<u64>,
    atype: &str,
) -> Result<(ListKey, &'a AssocType)> {
    let list = request::list(&catalog.schema, id1, atype)?;
    Ok((list, catalog.schema.assoc_type(list.atype)?))
}

/// `given` is the number of distinct id2s.
pub fn check_id2s(atype: &AssocType, given: usize) -> Result<()> {
    let AssocType { name, limit, .. } = atype;
    if given > *limit as usize {
        let message = format!("id2s has {given} ids, but {name} allows {limit}; split the request");
        return Err(Reason::OverLimit.because(message));
    }
    Ok(())
}

#[inline]
pub fn page(atype: &AssocType, limit: u32, after: Option<v1::Cursor>) -> Window {
    let limit = if limit == 0 { DEFAULT_PAGE } else { limit };
    Window { after: after.map(Into::into), ..Window::first(limit.min(atype.limit)) }
}

/// `ReadOptions`, checked.
#[derive(Default)]
pub struct Options {
    marks: Vec<Mark>,
    max_staleness: Option<Duration>,
    no_fill: bool,
}

impl Options {
    #[inline]
    pub fn parse(catalog: &Catalog, options: Option<v1::ReadOptions>) -> Result<Self> {
        options.map_or(Ok(Self::default()), |options| Self::check(catalog, options))
    }

    fn check(catalog: &Catalog, options: v1::ReadOptions) -> Result<Self> {
        if options.at_least.len() > limits::TOKENS {
            let given = options.at_least.len();
            return Err(Reason::OverLimit
                .because(format!("at_least has {given} tokens; send the newest 100 at most")));
        }
        let mut marks = Vec::new();
        for text in &options.at_least {
            marks.extend(token_marks(catalog, text)?);
        }
        let asked = options.max_staleness.map(Duration::try_from).transpose();
        let asked = asked.map_err(|_| {
            Reason::Malformed.because("max_staleness is negative; send zero or more")
        })?;
        let max_staleness = if options.critical { Some(Duration::ZERO) } else { asked };
        Ok(Self { marks, max_staleness, no_fill: options.no_fill })
    }

    /// `type_bound` is the schema's bound on staleness, if the query's type is known.
    #[inline]
    pub fn read(&self, catalog: &Catalog, query: Query, type_bound: Option<Duration>) -> Read {
        let shard = catalog.shard(query.item().id());
        let marks = self.marks.iter().filter(|mark| mark.shard == shard);
        Read {
            query,
            shard,
            known_version: 0,
            at_least: marks.map(|mark| mark.position).collect(),
            max_staleness: type_bound.into_iter().chain(self.max_staleness).min(),
            no_fill: self.no_fill,
        }
    }
}

impl Read {
    #[inline]
    fn new(
        catalog: &Catalog,
        query: Query,
        type_bound: Option<Duration>,
        options: Option<v1::ReadOptions>,
    ) -> Result<Self> {
        Ok(Options::parse(catalog, options)?.read(catalog, query, type_bound))
    }

    pub fn token_marks(&self) -> impl Iterator<Item = Mark> {
        self.at_least.iter().map(|&position| Mark { shard: self.shard, position })
    }
}

fn token_marks(catalog: &Catalog, text: &str) -> Result<Vec<Mark>> {
    let token = Token::decode(text).ok_or_else(|| {
        let text = Excerpt(text);
        Reason::Malformed.because(format!(
            "at_least has {text}, which is not a token; pass a write's token unchanged"
        ))
    })?;
    if token.cluster != catalog.cluster {
        return Err(Reason::TokenLost.because("at_least has a token from another cluster; drop it"));
    }
    Ok(token.marks)
}
