//! The `tao assoc` commands that read a list.

use std::ops::RangeInclusive;

use crate::arguments::{self, Freshness};
use crate::dates::Dates;
use crate::exit;
use crate::output::{self, Format};
use serde_json::json;
use tao_client::{Assoc, Client, Cursor, Page};
use tao_files::{json_out, value};
#[derive(clap::Args)]
pub struct List {
    #[arg(value_parser = value::id)]
    pub id1: u64,
    pub atype: String,
}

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
    /// Read the list in the opposite order
    #[arg(long)]
    oldest_first: bool,
    /// Start after the entry with this time and id2
    #[arg(long, value_name = "TIME:ID2", value_parser = cursor, allow_hyphen_values = true)]
    after: Option<Cursor>,
    #[command(flatten)]
    freshness: Freshness,
}

fn cursor(text: &str) -> Result<Cursor, String> {
    let (time, id2) =
        text.rsplit_once(':').ok_or("write the entry's time and id2, with a colon between them")?;
    Ok(Cursor::new(arguments::time(time)?, value::id(id2)?))
}

impl Span {
    fn times(self) -> RangeInclusive<i64> {
        self.low.unwrap_or(i64::MIN)..=self.high.unwrap_or(i64::MAX)
    }
}

pub(super) async fn run(
    client: &Client,
    command: ReadCommand,
    format: Format,
) -> anyhow::Result<()> {
    let dates = Dates::of(client).await?;
    match command {
        ReadCommand::Get { list, id2s, span, freshness } => {
            let client = freshness.apply(client)?;
            match client
                .assoc_get(list.id1, &list.atype, &id2s, span.times())
                .await
                .map_err(exit::refused)?
            {
                found if found.is_empty() => Err(exit::not_found(format!(
                    "the list of {} {} has none of those",
                    list.id1, list.atype
                ))),
                found => print(&list, found, &dates, format),
            }
        }
        ReadCommand::Count { list, freshness } => {
            let client = freshness.apply(client)?;
            let count = client.assoc_count(list.id1, &list.atype).await.map_err(exit::refused)?;
            output::lines([if format.json { json!({ "count": count }) } else { json!(count) }])
        }
        ReadCommand::Range { mut pos, paging } => {
            let client = paging.client(client)?;
            let read = async |list: &List, after, limit| {
                client
                    .assoc_range_after(
                        list.id1,
                        &list.atype,
                        after,
                        std::mem::take(&mut pos),
                        limit,
                    )
                    .await
            };
            paging.print(read, &dates, format).await
        }
        ReadCommand::TimeRange { span, paging } => {
            let client = paging.client(client)?;
            let read = async |list: &List, after, limit| {
                client.assoc_time_range(list.id1, &list.atype, span.times(), after, limit).await
            };
            paging.print(read, &dates, format).await
        }
    }
}

impl Paging {
    fn client(&self, client: &Client) -> anyhow::Result<Client> {
        self.freshness
            .apply(client)
            .map(|it| if self.oldest_first { it.oldest_first() } else { it })
    }

    /// Reads pages until it has `limit` entries, since a page may be short. JSON is streamed.
    async fn print(
        self,
        mut read: impl AsyncFnMut(&List, Option<Cursor>, u32) -> tao_client::Result<Page>,
        dates: &Dates,
        format: Format,
    ) -> anyhow::Result<()> {
        let Self { list, mut limit, all, mut after, .. } = self;
        let (mut held, mut has_more) = (Vec::new(), true);
        while has_more && limit > 0 {
            let wanted = if all { u32::MAX } else { limit };
            let assocs;
            Page { assocs, has_more, .. } =
                read(&list, after, wanted).await.map_err(exit::refused)?;
            after = assocs.last().map(Assoc::cursor);
            limit = wanted.saturating_sub(assocs.len() as u32);
            if format.json { print(&list, assocs, dates, format)? } else { held.extend(assocs) }
        }
        print(&list, held, dates, format)?;
        if let Some(last) = after.filter(|_| has_more) {
            output::remark(format!("more follow: go on with --after={}:{}", last.time, last.id2));
        }
        Ok(())
    }
}

fn print(list: &List, mut assocs: Vec<Assoc>, dates: &Dates, format: Format) -> anyhow::Result<()> {
    assocs.iter_mut().for_each(|it| dates.in_assoc(&list.atype, &mut it.fields));
    if format.json {
        let json = |it: Assoc| {
            json_out::association(
                list.id1,
                &list.atype,
                it.id2,
                it.time,
                output::field_map(it.fields),
            )
        };
        return output::lines(assocs.into_iter().map(json));
    }
    let row = |it: Assoc| (vec![it.id2.to_string(), it.time.to_string()], it.fields);
    output::table_with_fields(&["ID2", "TIME"], assocs.into_iter().map(row).collect())
}
