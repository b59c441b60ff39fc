//! Settings come from flags, then `TAO_*` variables, then `--config FILE`, then defaults.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, anyhow, bail};
use clap::error::ErrorKind;
use clap::{ArgMatches, Command};
use tokio::signal::unix::{SignalKind, signal};

use crate::access::{Access, AccessSettings, BASE_CALL_BYTES};
use crate::read_file;
use crate::telemetry::TelemetrySettings;

/// The settings that every server has.
#[derive(clap::Args)]
pub struct ServerSettings {
    /// Memory for cached data, such as 512MiB or 8GiB
    #[arg(long, env = "TAO_MEMORY", value_name = "SIZE", default_value = "256MiB", value_parser = memory)]
    pub memory: usize,

    /// Memory for the requests and replies of calls under way [default: 40MiB and a sixteenth of --memory]
    #[arg(long, env = "TAO_CALL_MEMORY", value_name = "SIZE", value_parser = call_memory)]
    call_memory: Option<usize>,

    /// Address of the admin HTTP port, which serves the console, /metrics, /livez and /readyz
    #[arg(long, env = "TAO_ADMIN", value_name = "ADDR")]
    pub admin: Option<String>,

    /// TOML file with settings, named as the flags are
    #[arg(long, env = "TAO_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,

    #[command(flatten)]
    access: AccessSettings,

    #[command(flatten)]
    telemetry: TelemetrySettings,
}

impl ServerSettings {
    /// Starts logging and tracing, and ignores SIGHUP. `service` is the process's name in traces.
    pub fn start(&self, service: &'static str) -> anyhow::Result<()> {
        // tokio keeps the handler installed after the drop, so SIGHUP is ignored from now on.
        drop(signal(SignalKind::hangup())?);
        self.telemetry.start(service)
    }

    pub fn access(&self) -> anyhow::Result<Access> {
        self.access.load(self.call_memory.unwrap_or(BASE_CALL_BYTES + self.memory / 16))
    }
}

/// The largest request must fit, twice over, in the part that large calls may use.
fn call_memory(text: &str) -> Result<usize, &'static str> {
    memory(text)
        .ok()
        .filter(|bytes| *bytes >= 32 << 20)
        .ok_or("write a size from 32MiB up, with its unit")
}

pub fn memory(text: &str) -> Result<usize, &'static str> {
    let bytes =
        text.parse::<bytesize::ByteSize>().ok().and_then(|size| usize::try_from(size.0).ok());
    let is_bare_number = text.trim().parse::<u64>().is_ok_and(|number| number < 1 << 16);
    bytes
        .filter(|bytes| (1 << 10..1 << 44).contains(bytes) && !is_bare_number)
        .ok_or("write a size from 1KiB up, with its unit, such as 256MiB")
}

pub(crate) fn parse<T: clap::Parser>() -> anyhow::Result<T> {
    let mut command = T::command();
    // The file supplies defaults, so it must be found before the real parse.
    if let Ok(matches) =
        without_empty_variables(command.clone()).ignore_errors(true).try_get_matches()
    {
        command = with_config(command, &matches)?;
    }
    let parsed = without_empty_variables(command)
        .try_get_matches()
        .and_then(|matches| T::from_arg_matches(&matches));
    parsed.map_err(|error| {
        if !error.use_stderr()
            || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand
        {
            error.exit();
        }
        let text = error.to_string();
        let parts = text.trim_start_matches("error: ").split("\n\n").map(str::trim);
        let parts =
            parts.take_while(|part| !part.starts_with("Usage:") && !part.starts_with("For more"));
        anyhow!("{}; see --help", parts.collect::<Vec<_>>().join("; "))
    })
}

/// Ignores empty variables, which Compose and Kubernetes templates use to mean "not set".
fn without_empty_variables(command: Command) -> Command {
    let is_empty = |name| std::env::var_os(name).is_some_and(|value| value.is_empty());
    command
        .mut_args(|arg| {
            if arg.get_env().map(ToOwned::to_owned).is_some_and(is_empty) {
                arg.env(None)
            } else {
                arg
            }
        })
        .mut_subcommands(without_empty_variables)
}

fn with_config(command: Command, matches: &ArgMatches) -> anyhow::Result<Command> {
    if let Some((name, matches)) = matches.subcommand() {
        let Some(subcommand) = command.find_subcommand(name).cloned() else { return Ok(command) };
        let subcommand = with_config(subcommand, matches)?;
        return Ok(command.mut_subcommand(name, |_| subcommand));
    }
    let Ok(Some(path)) = matches.try_get_one::<PathBuf>("config") else { return Ok(command) };
    let text = read_file("--config", path)?;
    with_defaults(command, &text).with_context(|| path.display().to_string())
}

fn with_defaults(mut command: Command, text: &str) -> anyhow::Result<Command> {
    let table: BTreeMap<String, toml::Value> =
        tao_model::parse_toml(text).map_err(|line| anyhow!(line))?;
    for (key, value) in table {
        let settings = command
            .get_arguments()
            .filter(|arg| arg.get_env().is_some() && arg.get_id() != "config");
        let ids: Vec<_> = settings.map(|arg| arg.get_id().to_string()).collect();
        let id = key.replace('-', "_");
        if !ids.contains(&id) {
            bail!("there is no setting {key:?}; use one of: {}", ids.join(", "));
        }
        let value = match value {
            toml::Value::String(text) => text,
            toml::Value::Integer(_) | toml::Value::Float(_) | toml::Value::Boolean(_) => {
                value.to_string()
            }
            toml::Value::Array(items) if items.iter().all(toml::Value::is_str) => {
                items.iter().filter_map(toml::Value::as_str).collect::<Vec<_>>().join(",")
            }
            _ => bail!("the setting {key} must be a string"),
        };
        command = command
            .mut_arg(id, |arg| arg.required(false).default_value(value).hide_default_value(true));
    }
    Ok(command)
}
