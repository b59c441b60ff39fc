//! The arguments that several commands take.

use std::collections::BTreeMap;
use std::time::Duration;

use tao_client::{Client, Fields, Value};
use tao_files::time::Times;
use tao_files::{field_named, value};
use tao_model::Excerpt;
use tao_model::schema::FieldRules;

use crate::exit;

#[derive(clap::Args)]
#[command(next_help_heading = "Freshness")]
pub struct Freshness {
    /// See every write that has been acknowledged anywhere
    #[arg(long)]
    critical: bool,
    /// See the write that gave this token. May be repeated
    #[arg(long, value_name = "TOKEN", allow_hyphen_values = true)]
    at_least: Vec<String>,
    /// See every write that was acknowledged longer ago than this, such as 500ms
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    max_staleness: Option<Duration>,
    /// Leave the caches as they are on a miss
    #[arg(long)]
    no_fill: bool,
}

impl Freshness {
    /// A client whose reads have these options.
    pub fn apply(&self, client: &Client) -> anyhow::Result<Client> {
        let session = client.session();
        self.at_least
            .iter()
            .try_for_each(|token| session.add_token(token))
            .map_err(exit::refused)?;
        let client = match (self.critical, self.max_staleness) {
            (true, _) => session.critical(),
            (false, Some(bound)) => session.max_staleness(bound),
            (false, None) => Client::clone(&session),
        };
        Ok(if self.no_fill { client.no_fill() } else { client })
    }
}

#[derive(clap::Args)]
pub struct Retry {
    /// A UUID. If the command is repeated with the same one, it applies once
    #[arg(long, value_name = "UUID", default_value = "", hide_default_value = true)]
    pub request_id: String,
}

#[derive(clap::Args)]
pub struct Assignments {
    /// Fields. Bytes are in base64. Where a type declares no fields, each is a string unless it is
    /// written as NAME:int=VALUE, or with float, bool or bytes
    #[arg(value_name = "NAME=VALUE")]
    pub fields: Vec<String>,
}

impl Assignments {
    pub fn parse(&self, type_name: &str, rules: &FieldRules) -> anyhow::Result<Fields> {
        let mut fields = Fields::new();
        for assignment in &self.fields {
            let parts = assignment.split_once('=').filter(|(name, _)| !name.trim().is_empty());
            let (title, text) = parts.ok_or_else(|| {
                exit::invalid(format!(
                    "{} is not a field; write NAME=VALUE, in quotes if it has spaces",
                    Excerpt(assignment)
                ))
            })?;
            let (name, kind) = field_named(type_name, rules, title).map_err(exit::invalid)?;
            let problem = |cause: &str| exit::invalid(format!("field {}: {cause}", Excerpt(&name)));
            let value = value::parse(kind, text).map_err(|cause| problem(&cause))?;
            if fields.insert(name.clone(), Value::from_model(value)).is_some() {
                return Err(problem("it is given twice"));
            }
        }
        Ok(fields)
    }
}

/// What an update does besides setting fields.
#[derive(clap::Args)]
pub struct Changes {
    /// Fields to remove, with commas between them
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub remove: Vec<String>,
    /// Add to an int field. NAME alone adds 1. May be repeated
    #[arg(long, value_name = "NAME=AMOUNT", value_parser = increment)]
    increment: Vec<(String, i64)>,
}

impl Changes {
    pub fn increments(&self) -> anyhow::Result<BTreeMap<&str, i64>> {
        let mut amounts = BTreeMap::new();
        for (name, amount) in &self.increment {
            if amounts.insert(name.as_str(), *amount).is_some() {
                return Err(exit::invalid(format!(
                    "field {}: it is incremented twice",
                    Excerpt(name)
                )));
            }
        }
        Ok(amounts)
    }
}

fn increment(text: &str) -> Result<(String, i64), String> {
    let (name, amount) = text.split_once('=').unwrap_or((text, "1"));
    Ok((name.trim().into(), value::int(amount)?))
}

#[derive(clap::Args)]
pub struct Types {
    /// Only these object types, with commas between them
    #[arg(long, value_name = "TYPE", value_delimiter = ',')]
    pub otype: Vec<String>,
    /// Only these association types, with commas between them
    #[arg(long, value_name = "TYPE", value_delimiter = ',')]
    pub atype: Vec<String>,
}

impl From<Types> for tao_client::Types {
    fn from(types: Types) -> Self {
        Self::all().objects(types.otype).assocs(types.atype)
    }
}

/// An integer, or ISO 8601 for its Unix millisecond.
pub fn time(text: &str) -> Result<i64, String> {
    Times::default().parse(text).map(|(time, _)| time)
}
