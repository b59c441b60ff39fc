//! The arguments of `tao import`.

use std::path::PathBuf;

use tao_files::time::{TimeZone, Times, Unit};
use tao_files::{Delimiter, Options, Subject, value};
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
        /// The unit in which ISO 8601 times are stored: s, ms, us or ns. Integers are stored as they are [default: ms]
        #[arg(long, value_name = "UNIT", value_parser = |text: &str| text.parse::<Unit>().map_err(|_| "write s, ms, us or ns"))]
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
    /// Leave the associations that exist as they are. Objects are still replaced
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
    /// What is between the cells: one character, or tab, or space [default: found from the file]
    #[arg(long, value_name = "CHAR")]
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
            Self::Objects { otype, id_offset, source, table } => {
                let otype = otype.map(|name| schema.object_type_named(&name)).transpose()?;
                let subject = Subject::Objects(otype.map(|otype| otype.number));
                (source, Options { subject, id_offset, ..table.options(None) })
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
        let Self { columns, delimiter, no_quotes, time_zone: zone } = self;
        Options { columns, delimiter, no_quotes, times: Times { unit, zone }, ..Options::default() }
    }
}
