//! Saves a cache's entries in a file: a header and then chunks, each prefixed with its length.
//!
//! The file is gzip without compression, because gzip ends with a checksum and a length. A damaged
//! or unsuitable file causes nothing worse than a cold start.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Seek, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, ensure};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use futures_util::future::join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use prost::Message;
use tao_model::{Mark, Shard, Update, UpdateBody};
use tao_proto::{PEER_MESSAGE_BYTES, peer, updates_within};
use tokio::sync::{Mutex, mpsc};
use tokio::task::spawn_blocking;
use tokio::time::Instant;

use super::chunks::{export, import};
use super::peers::CHUNKS_AT_ONCE;
use crate::ReadThrough;

const FORMAT: u32 = 1;
const EPOCH_WAIT: Duration = Duration::from_secs(3);

pub struct Snapshots {
    path: PathBuf,
    /// Locked during a save. False until loading ends, so a partial cache never replaces the file.
    may_save: Mutex<bool>,
}

fn unix_ms() -> i64 {
    UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64)
}

impl Snapshots {
    pub fn new(dir: &Path, role: &str) -> Self {
        Self { path: dir.join(format!("{role}.snapshot")), may_save: Mutex::new(false) }
    }

    pub async fn save(&self, cache: &Arc<ReadThrough>) {
        let may_save = self.may_save.lock().await;
        if !*may_save {
            return;
        }
        let (path, cache) = (self.path.clone(), Arc::clone(cache));
        match spawn_blocking(move || write(&path, cache)).await.map_err(Into::into).flatten() {
            Ok(entries) => tracing::debug!("saved {entries} entries"),
            Err(error) => tracing::warn!("cannot save {}: {error:#}", self.path.display()),
        }
    }

    /// Logs the outcome, and returns whether any entries were loaded.
    pub async fn load(&self, cache: &ReadThrough, shards: &[Shard], max_age: Duration) -> bool {
        let (started, path) = (Instant::now(), self.path.display());
        let loaded = self.try_load(cache, shards, max_age).await;
        match &loaded {
            Ok(entries) => {
                tracing::info!("loaded {entries} entries from {path} in {:.1?}", started.elapsed())
            }
            Err(_) if !self.path.exists() => tracing::info!("there is no {path} to load yet"),
            Err(error) => tracing::warn!("not loading {path}: {error:#}"),
        }
        *self.may_save.lock().await = true;
        loaded.is_ok_and(|entries| entries > 0)
    }

    async fn try_load(
        &self,
        cache: &ReadThrough,
        shards: &[Shard],
        max_age: Duration,
    ) -> anyhow::Result<usize> {
        let path = self.path.clone();
        let (header, mut input) = spawn_blocking(move || open(&path)).await??;
        report_lost_positions(&header, cache).await?;
        // Chunks beyond these positions may hold lost writes, even if the log gets there later.
        let reached: &BTreeMap<_, _> =
            &shards.iter().map(|shard| (*shard, cache.local().position(*shard))).collect();
        let away = check(header, cache, max_age)?;
        let (sender, mut receiver) = mpsc::channel(1);
        spawn_blocking(move || {
            while let Some(chunk) = next::<peer::LendResponse>(&mut input).transpose() {
                if sender.blocking_send(chunk).is_err() {
                    return;
                }
            }
        });
        let store = |chunk: peer::LendResponse| async move {
            let mark = chunk.mark.unwrap_or_default().within(cache.catalog().sharding)?;
            let is_wanted =
                reached.get(&mark.shard).is_some_and(|reached| mark.position <= *reached);
            // A shard whose database is down stays cold, and the other shards still load.
            Ok(if is_wanted {
                import(cache, chunk, away.as_secs() as u32).await.unwrap_or(0)
            } else {
                0
            })
        };
        let stored = stream::poll_fn(|cx| receiver.poll_recv(cx))
            .map_ok(store)
            .try_buffer_unordered(4 * CHUNKS_AT_ONCE);
        stored.boxed().try_fold(0, |sum, entries| async move { Ok(sum + entries) }).await
    }
}

/// A snapshot that is ahead of its database proves a restore, even if it cannot be loaded. This
/// reports the positions and waits for a new epoch, so that no version is used twice.
async fn report_lost_positions(
    header: &peer::SnapshotHeader,
    cache: &ReadThrough,
) -> anyhow::Result<()> {
    let catalog = cache.catalog().clone();
    if header.format != FORMAT || header.cluster_id != catalog.cluster.to_string() {
        return Ok(());
    }
    let starts = updates_within(header.starts.clone(), catalog.sharding)?;
    let mut ahead: Vec<_> = starts.iter().map(Update::head_mark).collect();
    ahead.retain(|mark| !cache.has_reached(*mark));
    if !ahead.is_empty() {
        cache.report_seen(&ahead).await;
    }
    let reach = async |mark: &Mark| {
        while cache.reach(*mark).await == Ok(false) {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    _ = tokio::time::timeout(EPOCH_WAIT, join_all(ahead.iter().map(reach))).await;
    Ok(())
}

/// Fails if the snapshot must not be loaded, and otherwise returns its age.
fn check(
    header: peer::SnapshotHeader,
    cache: &ReadThrough,
    max_age: Duration,
) -> anyhow::Result<Duration> {
    let catalog = cache.catalog();
    ensure!(
        header.format == FORMAT,
        "it has format {}, but this release reads {FORMAT}",
        header.format
    );
    ensure!(header.cluster_id == catalog.cluster.to_string(), "it is from another cluster");
    let is_same_schema = header.schema_version == catalog.schema_version()
        && header.schema == catalog.schema.source();
    ensure!(is_same_schema, "it was saved under another schema");
    let age = Duration::from_millis(unix_ms().abs_diff(header.saved_ms));
    ensure!(age <= max_age, "it is older than --snapshot-max-age");
    for Update { shard, head, body } in updates_within(header.starts, catalog.sharding)? {
        let is_same_epoch = body == UpdateBody::Reset { gaps: cache.local().gaps(shard) };
        ensure!(
            is_same_epoch || !cache.has_reached(Mark { shard, position: head }),
            "it is from another epoch of the database"
        );
    }
    Ok(age)
}

fn write(path: &Path, cache: Arc<ReadThrough>) -> anyhow::Result<usize> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let draft = path.with_added_extension("new");
    // The file holds users' data, so only its owner may read it.
    let file = File::options().write(true).create(true).truncate(false).mode(0o600).open(&draft)?;
    file.try_lock().context("another server is saving there; give each its own --snapshot-dir")?;
    let written =
        fill(&file, cache).and_then(|entries| Ok(fs::rename(&draft, path).map(|()| entries)?));
    // Remove a failed draft, which would otherwise use up the last space on a full disk.
    written.inspect_err(|_| _ = fs::remove_file(&draft))
}

fn fill(file: &File, cache: Arc<ReadThrough>) -> anyhow::Result<usize> {
    let (catalog, local) = (Arc::clone(&cache.catalog()), cache.local());
    let shards: Vec<_> =
        catalog.sharding.shards().filter(|shard| local.has_entries(*shard)).collect();
    let start = |&shard: &Shard| Update {
        shard,
        head: local.position(shard),
        body: UpdateBody::Reset { gaps: local.gaps(shard) },
    };
    let header = peer::SnapshotHeader {
        format: FORMAT,
        cluster_id: catalog.cluster.to_string(),
        schema_version: catalog.schema_version(),
        schema: catalog.schema.source().to_owned(),
        saved_ms: unix_ms(),
        starts: shards.iter().map(|shard| (&start(shard)).into()).collect(),
    };
    if file.metadata()?.len() > 0 {
        file.set_len(0)?;
    }
    let (mut out, mut entries) = (GzEncoder::new(BufWriter::new(file), Compression::none()), 0);
    put(&mut out, &header)?;
    for chunk in export(cache, &shards).flatten() {
        entries += chunk.entries.len();
        put(&mut out, &chunk)?;
    }
    out.finish()?.flush()?;
    Ok(file.sync_data().map(|()| entries)?)
}

fn put(out: &mut impl Write, message: &impl Message) -> io::Result<()> {
    out.write_all(&(message.encoded_len() as u32).to_le_bytes())?;
    out.write_all(&message.encode_to_vec())
}

/// Reads the whole file once to verify it, since the checksum comes last.
fn open(path: &Path) -> anyhow::Result<(peer::SnapshotHeader, impl BufRead + use<>)> {
    let mut file = File::open(path)?;
    io::copy(&mut GzDecoder::new(&file), &mut io::sink())
        .context("it is cut short, damaged or no snapshot")?;
    file.rewind()?;
    let mut input = BufReader::new(GzDecoder::new(file));
    let header = next(&mut input).and_then(|header| header.context("it is empty"));
    Ok((header.context("it is no snapshot of a known format")?, input))
}

fn next<M: Message + Default>(input: &mut impl BufRead) -> anyhow::Result<Option<M>> {
    if input.fill_buf()?.is_empty() {
        return Ok(None);
    }
    let mut len = [0; 4];
    input.read_exact(&mut len)?;
    let len = u32::from_le_bytes(len) as usize;
    ensure!(len <= PEER_MESSAGE_BYTES, "a part of it is too long");
    let mut bytes = vec![0; len];
    input.read_exact(&mut bytes)?;
    Ok(Some(M::decode(bytes::Bytes::from(bytes))?))
}
