//! `tao sync`: follows another application's MySQL tables, and hands them over.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use serde_json::json;
use tao_client::Client;
use tao_server::read_file;
use tao_sync::{Checkpoint, Config, Findings, Job, Phase, SourceUrl, Start};
use tokio::net::TcpListener;
use tokio::time::{Instant, sleep};

use crate::exit;
use crate::output::{self, Format};
use crate::remote::Connection;

/// `tao sync status --wait` returns once the lag is below this.
const CAUGHT_UP_SECONDS: f64 = 2.0;

#[derive(clap::Subcommand)]
pub enum SyncCommand {
    /// Read the source's tables, and write a schema.toml and a sync.toml to edit
    #[command(
        after_help = "Examples:\n  tao sync init --source mysql://USER:PASSWORD@HOST:3306/shop --out shop"
    )]
    Init {
        #[command(flatten)]
        source: Source,
        /// The folder for the two files
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
    },
    /// Copy the source, and then follow its binary log until the cut-over
    #[command(after_help = "Examples:\n  tao sync run shop/sync.toml")]
    Run {
        #[command(flatten)]
        settings: Endless,
        /// Follow the source again after a cut-over. Whatever only the graph has is deleted
        #[arg(long)]
        undo_cut_over: bool,
    },
    /// Show the sync's phase and lag. It fails if the sync has stopped with a problem
    #[command(after_help = "Examples:\n  tao sync status shop/sync.toml --wait 10m")]
    Status {
        #[arg(default_value = "sync.toml")]
        file: PathBuf,
        /// First wait up to this long for the copy to end and the lag to fall below 2 s
        #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
        wait: Option<Duration>,
        #[command(flatten)]
        format: Format,
    },
    /// Compare the graph with the source, while both are written. It fails if they differ
    #[command(after_help = "Examples:\n  tao sync verify shop/sync.toml")]
    Verify {
        #[command(flatten)]
        files: Files,
        /// If they differ, make the graph equal to the source. The log is not followed meanwhile
        #[arg(long)]
        repair: bool,
    },
    /// Wait until the graph has all of the source's writes, and end the sync. Stop those writes first
    #[command(after_help = "Examples:\n  tao sync cut-over shop/sync.toml")]
    CutOver {
        #[command(flatten)]
        files: Files,
        /// Give up after this long
        #[arg(long, value_name = "TIME", default_value = "1m", value_parser = humantime::parse_duration)]
        timeout: Duration,
    },
    /// After the cut-over, write the graph's changes to the source
    #[command(after_help = "Examples:\n  tao sync back shop/sync.toml")]
    Back(Endless),
}

#[derive(clap::Args)]
pub struct Source {
    /// The source, as mysql://USER:PASSWORD@HOST:PORT/DATABASE. The variable keeps it out of process lists
    #[arg(long, env = "TAO_SOURCE", value_name = "URL", hide_env_values = true)]
    source: String,
}

#[derive(clap::Args)]
pub struct Files {
    #[command(flatten)]
    source: Source,
    /// The sync.toml
    file: PathBuf,
}

#[derive(clap::Args)]
pub struct Endless {
    #[command(flatten)]
    files: Files,
    /// First compare every row, and overwrite or delete what differs
    #[arg(long)]
    resync: bool,
    /// Serve Prometheus metrics at this address
    #[arg(long, value_name = "ADDR")]
    metrics: Option<SocketAddr>,
}

pub async fn run(target: &Connection, command: SyncCommand) -> anyhow::Result<()> {
    match command {
        SyncCommand::Init { source, out } => init(&source.url()?, &out).await,
        SyncCommand::Run { settings, undo_cut_over } => {
            let start = match (undo_cut_over, settings.resync) {
                (true, _) => Start::UndoCutOver,
                (false, true) => Start::Resync,
                (false, false) => Start::Resume,
            };
            tao_sync::run(&*settings.start(target).await?, start).await
        }
        SyncCommand::Back(settings) => {
            tao_sync::back(&*settings.start(target).await?, settings.resync).await
        }
        SyncCommand::Status { file, wait, format } => {
            status(&target.client().await?, config(&file)?.checkpoint_id, wait, format).await
        }
        SyncCommand::Verify { files, repair } => verify(&files.job(target).await?, repair).await,
        SyncCommand::CutOver { files, timeout } => {
            tao_sync::cut_over(&files.job(target).await?, timeout).await?;
            output::lines([
                "the sync has ended; remove `synced = true` from the schema to let applications write",
            ])
        }
    }
}

fn config(file: &Path) -> anyhow::Result<Config> {
    let text =
        read_file("the sync's file", file).map_err(|error| exit::invalid(format!("{error:#}")))?;
    Config::parse(&text).map_err(exit::invalid).with_context(|| file.display().to_string())
}

impl Source {
    fn url(&self) -> anyhow::Result<SourceUrl> {
        self.source.parse().map_err(|why| exit::invalid(format!("--source: {why}")))
    }
}

impl Files {
    async fn job(&self, target: &Connection) -> anyhow::Result<Job> {
        let (url, config) = (self.source.url()?, config(&self.file)?);
        Ok(Job::new(&target.client_from(Client::builder()).await?, url, config))
    }
}

impl Endless {
    async fn start(&self, target: &Connection) -> anyhow::Result<Arc<Job>> {
        let job = Arc::new(self.files.job(target).await?);
        if let Some(address) = self.metrics {
            let listener = TcpListener::bind(address)
                .await
                .with_context(|| format!("cannot listen on --metrics {address}"))?;
            tracing::info!("metrics: listening on {}", listener.local_addr()?);
            tokio::spawn(serve_metrics(listener, Arc::clone(&job)));
        }
        Ok(job)
    }
}

/// Serves one scrape at a time, which bounds what callers can take.
async fn serve_metrics(listener: TcpListener, job: Arc<Job>) {
    const SCRAPE_TIMEOUT: Duration = Duration::from_secs(2);
    let mut server = auto::Builder::new(TokioExecutor::new());
    server.http1().keep_alive(false);
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            sleep(SCRAPE_TIMEOUT).await;
            continue;
        };
        let text = job.metrics();
        let reply = hyper::service::service_fn(move |_| {
            let mut response = hyper::Response::new(text.clone());
            response.headers_mut().insert(
                "content-type",
                hyper::header::HeaderValue::from_static("text/plain; version=0.0.4"),
            );
            std::future::ready(Ok::<_, Infallible>(response))
        });
        _ = tokio::time::timeout(
            SCRAPE_TIMEOUT,
            server.serve_connection(TokioIo::new(socket), reply),
        )
        .await;
    }
}

async fn init(url: &SourceUrl, out: &Path) -> anyhow::Result<()> {
    let [schema, sync] = ["schema.toml", "sync.toml"].map(|name| out.join(name));
    if let Some(file) = [&schema, &sync].into_iter().find(|it| it.exists()) {
        return Err(exit::invalid(format!("{} exists; give --out another folder", file.display())));
    }
    let proposal = tao_sync::init(url).await?;
    let written = std::fs::create_dir_all(out)
        .and_then(|()| std::fs::write(&schema, proposal.schema))
        .and_then(|()| std::fs::write(&sync, proposal.sync));
    written.with_context(|| format!("cannot write to {}", out.display()))?;
    proposal.notes.iter().for_each(|note| output::remark(format!("note: {note}")));
    output::lines([format!(
        "wrote {} and {}, with {} of the source's tables",
        schema.display(),
        sync.display(),
        proposal.tables
    )])
}

async fn status(
    client: &Client,
    id: u64,
    wait: Option<Duration>,
    format: Format,
) -> anyhow::Result<()> {
    let started = Instant::now();
    let is_caught_up =
        |it: &Checkpoint| it.phase != Phase::Copying && it.lag_seconds() < CAUGHT_UP_SECONDS;
    let checkpoint = loop {
        let stored = Checkpoint::read(client, id).await?;
        if wait.is_none_or(|wait| started.elapsed() > wait)
            || stored.as_ref().is_some_and(|it| is_caught_up(it) || !it.problem.is_empty())
        {
            break stored
                .ok_or_else(|| exit::not_found("no sync has run with this file".into()))?;
        }
        sleep(Duration::from_millis(200)).await;
    };
    let Checkpoint { phase, rows, executed, problem, .. } = &checkpoint;
    format.record(&json!({ "phase": phase, "lag_seconds": checkpoint.lag_seconds(), "rows": rows, "gtids": executed }))?;
    ensure!(problem.is_empty(), "the sync has stopped: {problem}");
    ensure!(
        wait.is_none() || is_caught_up(&checkpoint),
        "the time is up, and the sync has not caught up"
    );
    Ok(())
}

async fn verify(job: &Job, repair: bool) -> anyhow::Result<()> {
    let Findings { rows, differences, unsettled, examples, note } = tao_sync::verify(job).await?;
    note.iter().for_each(|note| output::remark(format!("note: {note}")));
    output::lines(examples)?;
    if unsettled > 0 {
        output::remark(format!("note: {unsettled} items changed too often to be compared"));
    }
    if differences > 0 && !repair {
        bail!("differences in {rows} rows: {differences}; --repair removes them");
    } else if differences > 0 {
        tao_sync::repair(job).await?;
    }
    output::lines([format!(
        "compared {rows} rows; differences {}: {differences}",
        if differences > 0 { "repaired" } else { "found" }
    )])
}
