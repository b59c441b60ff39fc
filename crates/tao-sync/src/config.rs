//! The file `sync.toml`, as it is written.

use std::collections::BTreeMap;

use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// The id of the object that holds the sync's position.
    pub checkpoint_id: u64,
    /// The zone of `DATETIME` columns.
    pub(crate) time_zone: String,
    #[serde(default)]
    pub(crate) objects: BTreeMap<String, ObjectSection>,
    #[serde(default)]
    pub(crate) assocs: BTreeMap<String, AssocSection>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ObjectSection {
    pub table: String,
    pub key: String,
    pub id_offset: u64,
    /// A field.
    pub time: Option<String>,
    /// The column of each field.
    #[serde(default)]
    pub fields: BTreeMap<String, String>,
    /// By association type.
    #[serde(default)]
    pub links: BTreeMap<String, LinkSection>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LinkSection {
    pub field: String,
    pub to: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AssocSection {
    pub table: String,
    pub id1: EndSection,
    pub id2: EndSection,
    pub time: Option<String>,
    #[serde(default)]
    pub fields: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EndSection {
    pub column: String,
    pub to: String,
}

impl Config {
    pub fn parse(text: &str) -> Result<Self, String> {
        tao_model::parse_toml(text)
    }
}
