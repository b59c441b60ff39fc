//! Checks a query's steps.

use bytes::Bytes;
use prost::Message;
use tao_model::schema::FieldRules;
use tao_model::{
    Atype, Catalog, Error, Excerpt, Id, Kind, ListKey, Reason, Result, Schema, TimeSpan,
    UniqueValue,
};
use tao_proto::v1::step::Read;
use tao_proto::{features, request, v1};

use super::field_filter::{self, FieldFilter};
use super::merge::{Page, SortKey};
use crate::read::{lookup, request as read};

const MAX_STEPS: usize = 32;
const MAX_IDS: usize = 10_000;
const MAX_FILTERS: usize = 4;
const MAX_NAME_BYTES: usize = 64;

pub struct Step {
    pub name: String,
    pub ids: Vec<Id>,
    /// Indexes of earlier steps.
    pub sources: Vec<usize>,
    pub id_field: Option<String>,
    pub action: Action,
    pub filters: Vec<Filter>,
    pub omit: bool,
    pub field_filters: Vec<FieldFilter>,
    /// If set, the step yields only this many ids: those that the most lists hold.
    pub rank: Option<usize>,
}

pub enum Action {
    Gather,
    Objects,
    Count(Atype),
    Get(Atype, Vec<u64>),
    Range(Page),
    Merge(Page),
    Lookup(Vec<UniqueValue>),
}

pub struct Filter {
    pub list: ListKey,
    pub via: Option<Atype>,
    /// True keeps the ids that are in the list, and false keeps the ids that are not.
    pub keeps_members: bool,
}

pub fn parse(catalog: &Catalog, encoded: &[Bytes]) -> Result<Vec<Step>> {
    if encoded.len() > MAX_STEPS {
        let message = format!("steps has {} steps; send {MAX_STEPS} at most", encoded.len());
        return Err(Reason::OverLimit.because(message));
    }
    let mut steps = Vec::new();
    for encoded in encoded {
        let step = v1::Step::decode(encoded.as_ref()).map_err(request::malformed)?;
        let name = step.name.clone();
        let parsed = features::check_step(&step, catalog.level)
            .and_then(|()| Step::parse(&catalog.schema, step, &steps));
        steps.push(parsed.map_err(|error| within(&name, error))?);
    }
    Ok(steps)
}

/// Refuses a step that `verb` too many ids.
pub fn check_len(verb: &str, ids: usize) -> Result<()> {
    if ids <= MAX_IDS {
        return Ok(());
    }
    Err(Reason::OverLimit.because(format!(
        "it {verb} {ids} ids, but 10,000 is the most; lower its limit or those of the steps that \
         feed it (0 means 100), or use merge or rank"
    )))
}

/// Says which step an error is about.
pub fn within(name: &str, error: Error) -> Error {
    Error {
        message: error.reason.because(format!("step {}: {error}", Excerpt(name))).message,
        ..error
    }
}

impl Step {
    fn parse(schema: &Schema, step: v1::Step, earlier: &[Self]) -> Result<Self> {
        if !(1..=MAX_NAME_BYTES).contains(&step.name.len())
            || earlier.iter().any(|it| it.name == step.name)
        {
            return Err(
                Reason::Malformed.because("give each step a name of its own, of 1 to 64 bytes")
            );
        }
        let sources = sources(schema, &step, earlier)?;
        check_len("takes", step.ids.len())?;
        let filters = filters(schema, &step)?;
        let action = Action::parse(schema, step.read)?;
        if matches!(action, Action::Lookup(_)) && !(step.ids.is_empty() && sources.is_empty()) {
            return Err(Reason::Malformed.because("lookup takes no ids; drop ids and ids_from"));
        }
        if step.rank > 0 && action.listed_type().is_none() {
            return Err(Reason::Malformed
                .because("rank is set, but the step reads no lists; use get, range or merge"));
        }
        Ok(Self {
            name: step.name,
            ids: step.ids.into_iter().map(Id).collect(),
            id_field: Some(step.id_field).filter(|name| !name.is_empty()),
            omit: step.omit,
            field_filters: field_filter::parse(
                schema,
                action.listed_type(),
                matches!(action, Action::Objects | Action::Lookup(_)),
                step.r#where,
            )?,
            rank: (step.rank > 0).then_some(step.rank as usize),
            sources,
            action,
            filters,
        })
    }
}

fn sources(schema: &Schema, step: &v1::Step, earlier: &[Step]) -> Result<Vec<usize>> {
    let mut sources = Vec::new();
    for name in &step.ids_from {
        let index = earlier.iter().position(|step| step.name == *name).ok_or_else(|| {
            Reason::Malformed
                .because(format!("ids_from has {}, which is not an earlier step", Excerpt(name)))
        })?;
        if !step.id_field.is_empty() && !earlier[index].action.may_find_int(schema, &step.id_field)
        {
            return Err(Reason::UnknownField.because(format!(
                "id_field is {}, but nothing that step {} reads can have such an int field",
                Excerpt(&step.id_field),
                Excerpt(name)
            )));
        }
        sources.extend(Some(index).filter(|index| !sources.contains(index)));
    }
    if sources.is_empty() && !step.id_field.is_empty() {
        return Err(Reason::Malformed.because("id_field is set, but ids_from is empty"));
    }
    Ok(sources)
}

fn filters(schema: &Schema, step: &v1::Step) -> Result<Vec<Filter>> {
    if step.intersect.len() + step.exclude.len() > MAX_FILTERS {
        return Err(Reason::OverLimit.because("intersect and exclude may have four lists in all"));
    }
    let parse = |filter: &v1::Filter, keeps_members| {
        let via = (!filter.via.is_empty()).then(|| schema.assoc_type_named("via", &filter.via));
        Ok(Filter {
            list: request::list(schema, filter.id1, &filter.atype)?,
            via: via.transpose()?.map(|atype| atype.number),
            keeps_members,
        })
    };
    let kept = step.intersect.iter().map(|filter| parse(filter, true));
    kept.chain(step.exclude.iter().map(|filter| parse(filter, false))).collect()
}

impl Action {
    /// The type of the associations that the action returns, if it returns any.
    pub fn listed_type(&self) -> Option<Atype> {
        match self {
            Self::Gather | Self::Objects | Self::Count(_) | Self::Lookup(_) => None,
            Self::Get(atype, _)
            | Self::Range(Page { atype, .. })
            | Self::Merge(Page { atype, .. }) => Some(*atype),
        }
    }

    fn may_find_int(&self, schema: &Schema, field: &str) -> bool {
        let may_have = |rules: &FieldRules| {
            rules.accepts_any()
                || rules.get(field).is_some_and(|rule| rule.kind.stored() == Kind::Int)
        };
        match self.listed_type() {
            Some(atype) => schema.assoc_type(atype).is_ok_and(|atype| may_have(&atype.fields)),
            None => {
                matches!(self, Self::Objects | Self::Lookup(_))
                    && schema.declared_object_types().any(|otype| may_have(&otype.fields))
            }
        }
    }

    fn parse(schema: &Schema, read: Option<Read>) -> Result<Self> {
        let named = |name: &str| schema.assoc_type_named("atype", name);
        let page = |page: v1::ReadPage| -> Result<_> {
            let atype = named(&page.atype)?;
            Ok(Page {
                atype: atype.number,
                limit: read::page(atype, page.limit, None).limit as usize,
                max_read: atype.limit,
                oldest_first: page.oldest_first,
                span: TimeSpan::new(page.low, page.high),
                after: page.after.map(|at| SortKey {
                    time: at.time,
                    id2: Id(at.id2),
                    id1: Id(at.id1),
                }),
            })
        };
        Ok(match read {
            None => Self::Gather,
            Some(Read::Objects(_)) => Self::Objects,
            Some(Read::Count(count)) => Self::Count(named(&count.atype)?.number),
            Some(Read::Get(mut get)) => {
                let atype = named(&get.atype)?;
                get.id2s.sort_unstable();
                get.id2s.dedup();
                read::check_id2s(atype, get.id2s.len())?;
                Self::Get(atype.number, get.id2s)
            }
            Some(Read::Lookup(v1::ReadLookup { otype, field, values })) => {
                if values.len() > MAX_IDS {
                    return Err(Reason::OverLimit.because(format!(
                        "values has {} values; send 10,000 at most",
                        values.len()
                    )));
                }
                schema.object_type_named(&otype)?;
                let values = values
                    .into_iter()
                    .map(|value| lookup::parse_value(schema, &otype, &field, Some(value)));
                Self::Lookup(values.collect::<Result<_>>()?)
            }
            Some(Read::Range(range)) => Self::Range(page(range)?),
            Some(Read::Merge(merge)) => Self::Merge(page(merge)?),
        })
    }
}
