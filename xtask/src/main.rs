//! Developer commands: `cargo xtask --help`.

mod dist;
mod mutants;
mod release;
mod sim;

use std::path::PathBuf;
use std::process::{Command, ExitCode};

use clap::Parser;
use xtask::{Flavour, SqlServer, provision, root, run, target_dir};

/// Where tests and benchmarks find a server on which they may create databases.
const URL_VARIABLE: &str = "TAO_TEST_MYSQL_URL";

/// Developer commands. Each starts the SQL servers that it needs
#[derive(Parser)]
#[command(name = "cargo xtask")]
enum Task {
    /// Run the tests
    Test {
        /// The SQL server to use. By default, whichever can be found or installed
        #[arg(long)]
        server: Option<Flavour>,
        /// Arguments for `cargo test`
        #[arg(last = true)]
        args: Vec<String>,
    },
    /// Measure tao beside Valkey and MySQL, and redraw the README's chart
    Bench {
        /// Arguments for the benchmark; see `cargo xtask bench -- --help`
        #[arg(last = true)]
        args: Vec<String>,
    },
    /// Kill, stop and overload the servers of a cluster, and report what its callers saw
    Drills {
        /// Arguments for the drills; see `cargo xtask drills -- --help`
        #[arg(last = true)]
        args: Vec<String>,
    },
    /// Check the promises on simulated clusters, in virtual time and under faults
    Sim {
        #[command(flatten)]
        seeds: sim::Seeds,
        /// Use the build of the tests, which runs about ten times slower
        #[arg(long)]
        unoptimized: bool,
    },
    /// Check the promises on real servers and MySQL, while they are killed, paused and cut off
    Faults {
        /// How many runs to make, each on a new cluster
        #[arg(long, default_value_t = 3)]
        runs: u32,
        /// How long the faults of each run go on
        #[arg(long, default_value_t = 60)]
        seconds: u32,
        /// Use the build of the tests
        #[arg(long)]
        unoptimized: bool,
    },
    /// Build an earlier release, and roll a loaded cluster from it to this tree
    Upgrade {
        /// The release's commit
        #[arg(long, default_value = release::OLDEST)]
        from: String,
    },
    /// Break each safeguard in turn, in a copy of the tree, and see a check fail
    Mutants {
        /// Run only these
        #[arg(long, value_delimiter = ',')]
        only: Vec<String>,
        /// Simulate with the build of the tests, which is quicker to build and slower to run
        #[arg(long)]
        unoptimized: bool,
    },
    /// Bring up two regions in Docker, and take a guided tour of them
    Demo {
        /// Do not wait between the steps, and remove everything afterwards
        #[arg(long)]
        check: bool,
    },
    /// Pack the binaries and the manual into a tarball, and print its path
    Dist {
        /// Use the build of the tests
        #[arg(long)]
        unoptimized: bool,
    },
    /// Run a command with the server's URL in TAO_TEST_MYSQL_URL
    WithSql {
        #[arg(long)]
        server: Option<Flavour>,
        #[arg(last = true, required = true)]
        command: Vec<String>,
    },
}

fn main() -> ExitCode {
    let Err(error) = perform(Task::parse()) else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

fn perform(task: Task) -> anyhow::Result<()> {
    match task {
        Task::Test { server, args } => {
            // Some tests run the binaries, which `cargo test` would not rebuild.
            build_for_tests()?;
            let server = SqlServer::start(server)?;
            let mut test = cargo();
            test.args(["test", "--workspace"]).args(&args).env(URL_VARIABLE, server.url());
            if server.flavour == Flavour::Mariadb {
                eprintln!("note: the tests that start MySQL 8.4 servers of their own are left out");
                test.args((!args.contains(&"--".into())).then_some("--"));
                test.args([
                    "--skip=regions::",
                    "--skip=operations::",
                    "--skip=sync::",
                    "--skip=error_class::",
                ]);
            }
            run(&mut test)
        }
        Task::Bench { args } => {
            build_release()?;
            let valkey = provision::on_path("valkey-server");
            let valkey = valkey
                .map_or_else(|| provision::from_conda("valkey-server", "valkey-server"), Ok)?;
            let server = SqlServer::start(Some(Flavour::Mysql))?;
            let mut compare = Command::new(target_dir().join("release/tao-compare"));
            compare.current_dir(root()).args(args).env("TAO_TEST_VALKEY", valkey);
            if provision::on_path("memcached").is_none() {
                let unpacked = provision::from_apt("memcached")?;
                compare.env("TAO_TEST_MEMCACHED", unpacked.join("usr/bin/memcached"));
                compare.env("LD_LIBRARY_PATH", provision::libraries(&unpacked));
            }
            run(compare
                .env(URL_VARIABLE, server.url())
                .env("TAO_TEST_MYSQL_PID", server.pid().to_string()))
        }
        Task::Drills { args } => {
            build_release()?;
            run(Command::new(target_dir().join("release/tao-drills")).args(args))
        }
        Task::Sim { seeds, unoptimized } => {
            seeds.run(&build_for_checks(unoptimized, &["tao-sim"])?.join("tao-sim"))
        }
        Task::Faults { runs, seconds, unoptimized } => {
            let packages = ["tao-lab", "tao-cli", "tao-leader", "tao-follower"];
            let mut faults =
                Command::new(build_for_checks(unoptimized, &packages)?.join("tao-faults"));
            run(faults.arg(format!("--runs={runs}")).arg(format!("--seconds={seconds}")))
        }
        Task::Upgrade { from } => {
            build_for_tests()?;
            let mut drills = Command::new(target_dir().join("debug/tao-drills"));
            run(drills.arg("--upgrade-from").arg(release::build(&from)?))
        }
        Task::Mutants { only, unoptimized } => mutants::run_all(&only, unoptimized),
        Task::Demo { check } => {
            let mut demo = Command::new("bash");
            run(demo.arg(root().join("deploy/demo.sh")).args(check.then_some("--check")))
        }
        Task::Dist { unoptimized } => {
            let folder = if unoptimized {
                build_for_tests().map(|()| "debug")
            } else {
                build_release().map(|()| "release")
            };
            dist::pack(&target_dir().join(folder?)).map(|tarball| println!("{}", tarball.display()))
        }
        Task::WithSql { server, command } => {
            let server = SqlServer::start(server)?;
            run(Command::new(&command[0]).args(&command[1..]).env(URL_VARIABLE, server.url()))
        }
    }
}

fn build_for_tests() -> anyhow::Result<()> {
    run(cargo().args(["build", "--workspace", "--all-targets"]))
}

/// Returns the folder of the binaries.
fn build_for_checks(is_unoptimized: bool, packages: &[&str]) -> anyhow::Result<PathBuf> {
    if is_unoptimized {
        return build_for_tests().map(|()| target_dir().join("debug"));
    }
    let packages = packages.iter().map(|name| format!("--package={name}"));
    run(cargo().args(["build", "--profile=sim"]).args(packages)).map(|()| target_dir().join("sim"))
}

/// The simulation would give tokio its test features.
fn build_release() -> anyhow::Result<()> {
    run(cargo().args(["build", "--release", "--workspace", "--exclude=tao-sim"]))
}

fn cargo() -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(root());
    // `cargo run` describes this package in the environment, and some build scripts would rerun.
    let is_ours =
        |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for (name, _) in std::env::vars_os().filter(|(name, _)| is_ours(&name.to_string_lossy())) {
        cargo.env_remove(name);
    }
    cargo
}
