//! The arguments of `tao import`.

use std::path::PathBuf;

use tao_files::time::{TimeZone, Times, Unit};
use tao_files::{Delimiter, Encoding, Format, Options, Subject, value};
use tao_model::{Result, Schema};

#[derive(clap::Subcommand)]
pub enum ImportCommand {
    /// Load objects. The column id is needed, created is optional, and the others are fields
    #[command(after_help = "Examples:
  tao import objects --otype user users.csv
  tao import objects --otype post --id-offset 1000000000 posts.csv.gz
  mysql -N --raw -e \"SELECT JSON_OBJECT('id', id, 'name', name) FROM users\" app |
    tao import objects --otype user -")]
    Objects {
        /// The objects' type, unless each row has an otype
        #[arg(long, value_name = "TYPE")]
        otype: Option<String>,
        /// Add this to each id, to keep it apart from those of another type
        #[arg(long, value_name = "N", default_value = "0", value_parser = value::id)]
        id_offset: u64,
        /// The unit of the numbers in the column created: s, ms, us or ns [default: ms]
        #[arg(long, value_name = "UNIT", value_parser = unit)]
        time_unit: Option<Unit>,
        #[command(flatten)]
        source: Source,
        #[command(flatten)]
        table: TableSettings,
    },
    /// Load associations, with their inverses. The columns id1 and id2 are needed, time is optional,
    /// and the others are fields
    #[command(after_help = "Examples:
  tao import assocs --atype friend edges.txt
  tao import assocs --atype likes --columns id1,id2,-,time --id2-offset 1000000000 likes.csv")]
    Assocs {
        /// The associations' type, unless each row has an atype
        #[arg(long, value_name = "TYPE")]
        atype: Option<String>,
        /// Add this to each id1, as --id-offset did to its objects
        #[arg(long, value_name = "N", default_value = "0", value_parser = value::id)]
        id1_offset: u64,
        /// Add this to each id2
        #[arg(long, value_name = "N", default_value = "0", value_parser = value::id)]
        id2_offset: u64,
        /// The unit of the times: s, ms, us or ns. Numbers are stored as they are, and dates in this unit [default: ms]
        #[arg(long, value_name = "UNIT", value_parser = unit)]
        time_unit: Option<Unit>,
        #[command(flatten)]
        source: Source,
        #[command(flatten)]
        table: TableSettings,
    },
    /// Load objects and associations together, from what `tao export` printed
    #[command(after_help = "Examples:
  tao import graph graph.jsonl
  tao export | tao --addr 10.0.2.1:7070 import graph -")]
    Graph(Source),
}

#[derive(clap::Args)]
pub struct Source {
    /// The file, which may be gzipped, or - for standard input
    pub file: PathBuf,
    /// Check every row, and write nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Leave the objects and associations that exist as they are
    #[arg(long)]
    pub if_absent: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Reading the file")]
pub struct TableSettings {
    /// The columns' names in order, in place of a header. The name - skips a column. Where a type
    /// declares no fields, each is a string unless it is named as in stars:int
    #[arg(long, value_name = "NAMES", value_delimiter = ',', allow_hyphen_values = true)]
    columns: Vec<String>,
    /// csv, tsv (quotes are text), jsonl, mysql (the escaped text of `mysql -B` or INTO OUTFILE), outfile (the same, but
    /// NULL is text) or mtx (MatrixMarket) [default: found from the file, but never MySQL's text]
    #[arg(long, value_parser = format)]
    format: Option<Format>,
    /// The text's encoding, such as windows-1252 or shift_jis [default: UTF-8]
    #[arg(long, value_name = "NAME", value_parser = encoding)]
    encoding: Option<&'static Encoding>,
    /// Add N to an int field that holds ids, as --id-offset did to their objects. It may be repeated
    #[arg(long, value_name = "FIELD=N", value_parser = field_offset)]
    field_offset: Vec<(String, u64)>,
    /// What is between the cells: tab, space, or any characters [default: found from the file]
    #[arg(long, value_name = "TEXT")]
    delimiter: Option<Delimiter>,
    /// Take quotation marks as text like any other
    #[arg(long)]
    no_quotes: bool,
    /// That of times without an offset, such as Europe/Lisbon [default: UTC]
    #[arg(long, value_name = "ZONE", value_parser = TimeZone::get)]
    time_zone: Option<TimeZone>,
}

impl ImportCommand {
    pub fn resolve(self, schema: &Schema) -> Result<(Source, Options)> {
        Ok(match self {
            Self::Objects { otype, id_offset, time_unit, source, table } => {
                let otype = otype.map(|name| schema.object_type_named(&name)).transpose()?;
                let subject = Subject::Objects(otype.map(|otype| otype.number));
                (source, Options { subject, id_offset, ..table.options(time_unit) })
            }
            Self::Assocs { atype, id1_offset: id_offset, id2_offset, time_unit, source, table } => {
                let atype =
                    atype.map(|name| schema.assoc_type_named("atype", &name)).transpose()?;
                let subject = Subject::Assocs(atype.map(|atype| atype.number));
                (source, Options { subject, id_offset, id2_offset, ..table.options(time_unit) })
            }
            Self::Graph(source) => (source, Options::default()),
        })
    }
}

impl TableSettings {
    fn options(self, unit: Option<Unit>) -> Options {
        let Self { columns, format, encoding, field_offset, delimiter, no_quotes, time_zone: zone } =
            self;
        Options {
            format,
            encoding,
            field_offsets: field_offset.into_iter().collect(),
            columns,
            delimiter,
            no_quotes,
            times: Times { unit, zone },
            ..Options::default()
        }
    }
}

fn unit(text: &str) -> Result<Unit, &'static str> {
    text.parse().map_err(|_| "write s, ms, us or ns")
}

fn format(text: &str) -> Result<Format, &'static str> {
    text.parse().map_err(|_| "write csv, tsv, jsonl, mysql, outfile or mtx")
}

fn field_offset(text: &str) -> Result<(String, u64), String> {
    let (field, offset) = text.split_once('=').ok_or("write it as in author=1000000000")?;
    Ok((field.into(), value::id(offset)?))
}

fn encoding(name: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(name.as_bytes()).ok_or("no encoding has that name")
}
