//! The `tao assoc` commands that read a list.

use serde_json::json;
use tao_files::{json_out, value};
use tao_proto::v1;

use super::List;
use crate::arguments::{self, Freshness};
use crate::exit;
use crate::output::{self, Format};
use crate::remote::{Remote, answer};

#[derive(clap::Subcommand)]
pub(super) enum ReadCommand {
    /// Print particular associations of a list. It exits with 3 if none of them exists
    #[command(after_help = "Examples:
  tao assoc get 1 friend 2 6")]
    Get {
        #[command(flatten)]
        list: List,
        #[arg(value_name = "ID2", required = true, value_parser = value::id)]
        id2s: Vec<u64>,
        #[command(flatten)]
        span: Span,
        #[command(flatten)]
        freshness: Freshness,
    },
    /// Print the length of a list
    #[command(after_help = "Examples:
  tao assoc count 101 liked_by")]
    Count {
        #[command(flatten)]
        list: List,
        #[command(flatten)]
        freshness: Freshness,
    },
    /// Print a page of a list, newest first
    #[command(after_help = "Examples:
  tao assoc range 1 friend --limit 2
  tao assoc range 1 friend --all --json")]
    Range {
        /// Entries to skip
        #[arg(long, default_value_t = 0)]
        pos: u64,
        #[command(flatten)]
        paging: Paging,
    },
    /// Print the part of a list that lies between two times
    #[command(after_help = "Examples:
  tao assoc time-range 1 friend --low 2026-01-01")]
    TimeRange {
        #[command(flatten)]
        span: Span,
        #[command(flatten)]
        paging: Paging,
    },
}

#[derive(Clone, Copy, clap::Args)]
pub(super) struct Span {
    /// The earliest time: an integer, or ISO 8601 for Unix milliseconds
    #[arg(long, value_name = "TIME", value_parser = arguments::time, allow_negative_numbers = true)]
    low: Option<i64>,
    /// The latest time
    #[arg(long, value_name = "TIME", value_parser = arguments::time, allow_negative_numbers = true)]
    high: Option<i64>,
}

#[derive(clap::Args)]
pub(super) struct Paging {
    #[command(flatten)]
    list: List,
    /// The most entries to print
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    /// Print the whole list, a page after another
    #[arg(long, conflicts_with = "limit")]
    all: bool,
    /// Start after the entry with this time and id2
    #[arg(long, value_name = "TIME:ID2", value_parser = cursor, allow_hyphen_values = true)]
    after: Option<v1::Cursor>,
    #[command(flatten)]
    freshness: Freshness,
}

fn cursor(text: &str) -> Result<v1::Cursor, String> {
    let (time, id2) =
        text.rsplit_once(':').ok_or("write the entry's time and id2, with a colon between them")?;
    Ok(v1::Cursor { time: arguments::time(time)?, id2: value::id(id2)? })
}

pub(super) async fn run(
    remote: &Remote,
    command: ReadCommand,
    format: Format,
) -> anyhow::Result<()> {
    match command {
        ReadCommand::Get { list, id2s, span: Span { low, high }, freshness } => {
            let (id1, atype, options) = (Some(list.id1), list.atype.clone(), freshness.options());
            let request = v1::AssocGetRequest { id1, atype, id2s, high, low, options };
            match answer(remote.graph().assoc_get(request)).await?.assocs {
                found if found.is_empty() => Err(exit::not_found(format!(
                    "the list of {} {} has none of those",
                    list.id1, list.atype
                ))),
                found => print(&list, found, format),
            }
        }
        ReadCommand::Count { list, freshness } => {
            let request = v1::AssocCountRequest {
                id1: Some(list.id1),
                atype: list.atype,
                options: freshness.options(),
            };
            let count = answer(remote.graph().assoc_count(request)).await?.count;
            output::lines([if format.json { json!({ "count": count }) } else { json!(count) }])
        }
        ReadCommand::Range { mut pos, paging } => {
            let read = async |id1, atype, limit, after, options| {
                let request = v1::AssocRangeRequest {
                    id1,
                    atype,
                    pos: std::mem::take(&mut pos),
                    limit,
                    after,
                    options,
                };
                answer(remote.graph().assoc_range(request))
                    .await
                    .map(|page| (page.assocs, page.has_more))
            };
            paging.print(read, format).await
        }
        ReadCommand::TimeRange { span: Span { low, high }, paging } => {
            let read = async |id1, atype, limit, after, options| {
                let request =
                    v1::AssocTimeRangeRequest { id1, atype, high, low, limit, after, options };
                answer(remote.graph().assoc_time_range(request))
                    .await
                    .map(|page| (page.assocs, page.has_more))
            };
            paging.print(read, format).await
        }
    }
}

/// Some entries, and whether more follow.
type Page = anyhow::Result<(Vec<v1::Assoc>, bool)>;

impl Paging {
    /// A server may cut a page short, so it asks until it has the limit. JSON is printed as it comes.
    async fn print(
        self,
        mut read: impl AsyncFnMut(
            Option<u64>,
            String,
            u32,
            Option<v1::Cursor>,
            Option<v1::ReadOptions>,
        ) -> Page,
        format: Format,
    ) -> anyhow::Result<()> {
        let Self { list, mut limit, all, mut after, freshness } = self;
        let (mut held, mut has_more) = (Vec::new(), true);
        while has_more && limit > 0 {
            let wanted = if all { u32::MAX } else { limit };
            let assocs;
            (assocs, has_more) =
                read(Some(list.id1), list.atype.clone(), wanted, after, freshness.options())
                    .await?;
            after = assocs.last().map(|last| v1::Cursor { time: last.time, id2: last.id2 });
            limit = wanted.saturating_sub(assocs.len() as u32);
            if format.json { print(&list, assocs, format)? } else { held.extend(assocs) }
        }
        print(&list, held, format)?;
        if let Some(last) = after.filter(|_| has_more) {
            output::remark(format!("more follow: go on with --after={}:{}", last.time, last.id2));
        }
        Ok(())
    }
}

fn print(list: &List, assocs: Vec<v1::Assoc>, format: Format) -> anyhow::Result<()> {
    if format.json {
        let listed = |v1::Assoc { id2, time, fields }| v1::Association {
            id1: list.id1,
            atype: list.atype.clone(),
            id2,
            time,
            fields,
        };
        return output::lines(assocs.into_iter().map(listed).map(json_out::association));
    }
    let row = |it: v1::Assoc| (vec![it.id2.to_string(), it.time.to_string()], it.fields);
    output::table_with_fields(&["ID2", "TIME"], assocs.into_iter().map(row).collect())
}
