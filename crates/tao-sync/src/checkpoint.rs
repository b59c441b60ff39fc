//! The sync's position, which is an object in the graph so that it commits together with the rows.

use std::time::SystemTime;

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use tao_client::{Client, NewObject};
use tao_model::schema::CHECKPOINT_TYPE;

const FORMAT: i64 = 1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// The graph is being made equal to a snapshot.
    #[default]
    Copying,
    Following,
    /// Applications write the graph, and the source follows it.
    CutOver,
}

/// It is stored as JSON in the field `state`, beside the field `format`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Checkpoint {
    /// The object's version, or 0 if there is no object yet.
    #[serde(skip)]
    pub(crate) version: u64,
    pub phase: Phase,
    /// The GTIDs of the transactions that the graph has.
    pub executed: String,
    /// A transaction that is too large for one commit, and how many of its rows the graph has.
    pub(crate) partial: Option<(String, u64)>,
    /// The fingerprint of each table at the last copy.
    pub(crate) tables: std::collections::BTreeMap<String, String>,
    /// After the cut-over, the position in the graph's changes that the source has reached.
    pub(crate) watch: String,
    /// Every change that was made before this time has been synced. In Unix milliseconds.
    pub synced_to_ms: i64,
    /// The rows that have been copied or applied since the last copy began.
    pub rows: u64,
    /// Why the sync has stopped, or empty.
    pub problem: String,
    /// False once the process that wrote it has ended on purpose.
    pub(crate) is_held: bool,
}

pub fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |it| it.as_millis() as i64)
}

impl Checkpoint {
    pub async fn read(client: &Client, id: u64) -> anyhow::Result<Option<Self>> {
        let Some(object) = client.critical().obj_get(id).await? else { return Ok(None) };
        ensure!(
            object.otype == CHECKPOINT_TYPE,
            "checkpoint_id {id} is taken by an object of type {}; choose another",
            object.otype
        );
        ensure!(
            object.fields.get("format") == Some(&FORMAT.into()),
            "a later release of tao has written the checkpoint; run that release"
        );
        let state =
            object.fields.get("state").and_then(|it| serde_json::from_str(it.as_str()?).ok());
        Ok(Some(Self {
            version: object.version,
            ..state.context("the checkpoint cannot be read")?
        }))
    }

    pub fn lag_seconds(&self) -> f64 {
        (now_ms() - self.synced_to_ms).max(0) as f64 / 1e3
    }

    /// Whether the source has every change of the graph up to another checkpoint of a watch.
    pub(crate) fn covers(&self, watch: &str) -> bool {
        let [own, wanted] = [&*self.watch, watch].map(tao_model::Checkpoint::decode);
        own.zip(wanted).is_some_and(|(own, wanted)| {
            own.positions.iter().zip(&wanted.positions).all(|(own, wanted)| own >= wanted)
        })
    }

    /// Each write names the version that it replaces, so that even an unchanged state gets a new version.
    pub(crate) fn write(&self, id: u64) -> anyhow::Result<NewObject> {
        let object = NewObject::new(CHECKPOINT_TYPE)
            .id(id)
            .replace()
            .set("format", FORMAT)
            .set("replaces", self.version.cast_signed());
        Ok(object.set("state", serde_json::to_string(self)?))
    }
}
