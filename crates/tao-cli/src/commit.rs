//! `tao commit`: conditions and writes, each written like a command of its own, in one call.

use anyhow::Context;
use clap::Parser;
use serde_json::json;
use tao_client::{Commit, Condition};
use tao_files::value;

use crate::arguments::{Assignments, Retry};
use crate::assoc::List;
use crate::output::{self, Format};
use crate::remote::Connection;
use crate::write::{self, FieldParser};
use crate::{assoc, exit, obj};

#[derive(clap::Args)]
#[command(after_help = "A step is a write of `tao obj` or `tao assoc`, or one of these conditions:
  require obj ID [--absent | --version N]
  require assoc ID1 ATYPE ID2 [--absent | NAME=VALUE...]
  require count ID1 ATYPE [--min N] [--max N]

Examples:
  tao commit require assoc 2 friend 1 --absent + assoc add 1 likes 101
  tao commit obj update 1 --increment karma=-5 + obj update 2 --increment karma=5")]
pub struct CommitSettings {
    #[command(flatten)]
    retry: Retry,
    #[command(flatten)]
    format: Format,
    /// The steps, with a + between them. Flags for the whole commit go before the first step
    #[arg(value_name = "STEP", required = true, trailing_var_arg = true)]
    words: Vec<String>,
}

#[derive(Parser)]
#[command(name = "STEP", no_binary_name = true)]
enum Step {
    #[command(subcommand)]
    Require(Requirement),
    #[command(subcommand)]
    Obj(obj::WriteCommand),
    #[command(subcommand)]
    Assoc(assoc::WriteCommand),
}

#[derive(clap::Subcommand)]
enum Requirement {
    Obj {
        #[arg(value_parser = value::id)]
        id: u64,
        #[arg(long, conflicts_with = "version")]
        absent: bool,
        #[arg(long)]
        version: Option<u64>,
    },
    Assoc {
        #[command(flatten)]
        list: List,
        #[arg(value_parser = value::id)]
        id2: u64,
        #[command(flatten)]
        fields: Assignments,
        #[arg(long, conflicts_with = "fields")]
        absent: bool,
    },
    Count {
        #[command(flatten)]
        list: List,
        #[arg(long, required_unless_present = "max")]
        min: Option<u64>,
        #[arg(long)]
        max: Option<u64>,
    },
}

impl Requirement {
    async fn parse(self, parser: &FieldParser<'_>) -> anyhow::Result<Condition> {
        Ok(match self {
            Self::Obj { id, absent: true, .. } => Condition::no_object(id),
            Self::Obj { id, version, .. } => {
                version.map_or(Condition::object(id), |it| Condition::version(id, it))
            }
            Self::Assoc { list, id2, absent: true, .. } => {
                Condition::no_assoc(list.id1, &list.atype, id2)
            }
            Self::Assoc { list, id2, fields, .. } => Condition::assoc_with(
                list.id1,
                &list.atype,
                id2,
                parser.of_atype(&list.atype, &fields).await?,
            ),
            Self::Count { list, min, max } => {
                Condition::count(list.id1, &list.atype, min.unwrap_or(0)..=max.unwrap_or(u64::MAX))
            }
        })
    }
}

pub async fn run(
    target: &Connection,
    CommitSettings { retry, format, words }: CommitSettings,
) -> anyhow::Result<()> {
    let in_step = |words: &[String]| format!("step {}", tao_model::Excerpt(&words.join(" ")));
    let mut steps = Vec::new();
    for words in words.split(|word| word == "+") {
        steps.push((
            words,
            Step::try_parse_from(words).map_err(exit::invalid).with_context(|| in_step(words))?,
        ));
    }
    let client = target.client().await?;
    let (mut commit, mut parser) =
        (Commit::new().request_id(&retry.request_id), FieldParser::new(&client));
    for (words, step) in steps {
        let added = match step {
            Step::Require(required) => required.parse(&parser).await.map(|it| commit.require(it)),
            Step::Obj(command) => command.parse(&mut parser).await.map(|it| commit.write(it)),
            Step::Assoc(command) => command.parse(&parser).await.map(|it| commit.write(it)),
        };
        commit = added.with_context(|| in_step(words))?;
    }
    let done = client.write(commit).await.map_err(exit::refused)?;
    let results: Vec<_> = done.output.into_iter().map(write::record).collect();
    if format.json {
        return output::lines([json!({ "results": results, "token": done.token })]);
    }
    let lines =
        results.iter().enumerate().map(|(index, result)| format!("write {index}: {result}"));
    output::lines(lines.chain([format!("token: {}", done.token)]))
}
