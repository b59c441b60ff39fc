//! A throwaway MySQL or MariaDB server on a free loopback port, with its durability left on.

use std::fs::{self, File};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use tempfile::TempDir;

use crate::{free_address, provision, run, tools_dir};

const START_TIMEOUT: Duration = Duration::from_mins(2);

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Flavour {
    Mysql,
    Mariadb,
}

pub struct SqlServer {
    pub flavour: Flavour,
    pub address: SocketAddr,
    command: Command,
    process: Child,
    url: String,
    /// Removed after the process has been stopped.
    dir: TempDir,
}

impl SqlServer {
    pub fn start(wanted: Option<Flavour>) -> anyhow::Result<Self> {
        Self::start_with(wanted, &[], "")
    }

    /// MySQL with GTIDs. With a `source`, it is a read-only replica of the server there.
    pub fn start_replicable(server_id: u32, source: Option<SocketAddr>) -> anyhow::Result<Self> {
        let id = format!("--server-id={server_id}");
        let args = [
            &id,
            "--gtid-mode=ON",
            "--enforce-gtid-consistency=ON",
            "--relay-log=relay",
            "--relay-log-recovery=ON",
        ];
        Self::start_with(
            Some(Flavour::Mysql),
            &args,
            &source.map(Self::replication_from).unwrap_or_default(),
        )
    }

    /// The statements that make a server a read-only replica.
    pub fn replication_from(source: SocketAddr) -> String {
        format!(
            "CHANGE REPLICATION SOURCE TO SOURCE_HOST = '{}', SOURCE_PORT = {}, SOURCE_USER = 'tao', \
             SOURCE_PASSWORD = 'hunter2', SOURCE_AUTO_POSITION = 1, GET_SOURCE_PUBLIC_KEY = 1, \
             SOURCE_CONNECT_RETRY = 1, SOURCE_RETRY_COUNT = 0;\n\
             SET GLOBAL super_read_only = ON;\nSTART REPLICA;\n",
            source.ip(),
            source.port()
        )
    }

    fn start_with(wanted: Option<Flavour>, args: &[&str], init_sql: &str) -> anyhow::Result<Self> {
        let program = Program::find(wanted)?;
        let dir = tempfile::tempdir()?;
        let (data, log_path) = (dir.path().join("data"), dir.path().join("log"));
        let log = File::create(&log_path)?;
        let address = free_address()?;
        let port = address.port();

        fs::create_dir(&data)?;

        let mut server = program.command(&data);
        server.args([
            "--bind-address=127.0.0.1",
            "--max-connections=1000",
            "--innodb-buffer-pool-size=1G",
        ]);
        server
            .args(args)
            .arg(format!("--port={port}"))
            .arg(format!("--socket={}", dir.path().join("socket").display()));
        let url = match program.flavour {
            Flavour::Mysql => {
                run(Command::new("cp").arg("-R").arg(program.empty_data()?.join(".")).arg(&data))?;
                // A password makes tests go through the authentication that users meet. Each server
                // has the user already, so it must not be replicated.
                let init = dir.path().join("init.sql");
                let user = "SET sql_log_bin = 0;\nCREATE USER tao IDENTIFIED BY 'hunter2';\n\
                            GRANT ALL ON *.* TO tao WITH GRANT OPTION;\n";
                fs::write(&init, format!("{user}{init_sql}"))?;
                server.arg("--mysqlx=OFF").arg(format!("--init-file={}", init.display()));
                format!("mysql://tao:hunter2@127.0.0.1:{port}")
            }
            Flavour::Mariadb => {
                // Without accounts it needs no system tables, and so no installer script.
                server.args(["--skip-grant-tables", "--character-set-server=utf8mb4"]);
                format!("mysql://tao@127.0.0.1:{port}")
            }
        };
        let process = server.stdout(log.try_clone()?).stderr(log).spawn()?;
        let mut server =
            Self { flavour: program.flavour, address, command: server, process, url, dir };
        server.wait_until_open()?;
        eprintln!("started {} on port {port}", program.path.display());
        Ok(server)
    }

    /// Kills it as `kill -9` does, and starts it again on the same data.
    pub fn crash(&mut self, is_replica: bool) -> anyhow::Result<()> {
        self.process.kill()?;
        self.start_again(if is_replica { "SET GLOBAL super_read_only = ON;\n" } else { "" })
    }

    /// Waits for a `SHUTDOWN` to end, and starts it again with one more argument.
    pub fn restart_with(&mut self, arg: &str) -> anyhow::Result<()> {
        self.command.arg(arg);
        self.start_again("")
    }

    fn start_again(&mut self, init_sql: &str) -> anyhow::Result<()> {
        self.process.wait()?;
        fs::write(self.dir.path().join("init.sql"), init_sql)?;
        self.process = self.command.spawn()?;
        self.wait_until_open()
    }

    fn wait_until_open(&mut self) -> anyhow::Result<()> {
        let started = Instant::now();
        while TcpStream::connect(self.address).is_err() {
            if self.process.try_wait()?.is_some() || started.elapsed() > START_TIMEOUT {
                bail!(
                    "the SQL server did not start:\n{}",
                    fs::read_to_string(self.dir.path().join("log"))?
                );
            }
            std::thread::sleep(Duration::from_millis(50));
        }
        Ok(())
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// Names no database.
    pub fn url(&self) -> &str {
        &self.url
    }
}

impl Drop for SqlServer {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

struct Program {
    flavour: Flavour,
    path: PathBuf,
    /// Set if it was unpacked from Debian packages, whose libraries lie there too.
    unpacked_in: Option<PathBuf>,
}

impl Program {
    fn find(wanted: Option<Flavour>) -> anyhow::Result<Self> {
        let mut installed =
            ["mysqld", "mariadbd"].into_iter().filter_map(provision::on_path).filter_map(|path| {
                // MariaDB also goes by the name of mysqld.
                let version = Command::new(&path).arg("--version").output().ok()?.stdout;
                let is_mariadb = String::from_utf8_lossy(&version).contains("MariaDB");
                Some(Self {
                    flavour: if is_mariadb { Flavour::Mariadb } else { Flavour::Mysql },
                    path,
                    unpacked_in: None,
                })
            });
        if let Some(program) =
            installed.find(|program| wanted.is_none_or(|wanted| wanted == program.flavour))
        {
            return Ok(program);
        }
        let flavour = wanted.unwrap_or(if provision::conda().is_some() {
            Flavour::Mysql
        } else {
            Flavour::Mariadb
        });
        Ok(match flavour {
            Flavour::Mysql => Self {
                flavour,
                path: provision::from_conda("mysqld", "mysql-server=8.4")?,
                unpacked_in: None,
            },
            Flavour::Mariadb => {
                let root = provision::from_apt("mariadb-server-core")?;
                Self { flavour, path: root.join("usr/sbin/mariadbd"), unpacked_in: Some(root) }
            }
        })
    }

    /// A data directory to copy, since making one takes seconds.
    fn empty_data(&self) -> anyhow::Result<PathBuf> {
        let data = tools_dir().join("mysql-data");
        provision::once("mysql-data", || {
            let mut initialize = self.command(&data);
            let output = initialize.arg("--initialize-insecure").output()?;
            let log = String::from_utf8_lossy(&output.stderr);
            ensure!(output.status.success(), "mysqld could not create its data:\n{log}");
            // It holds the server's UUID, which copies must not share.
            Ok(fs::remove_file(data.join("auto.cnf"))?)
        })?;
        Ok(data)
    }

    fn command(&self, data: &Path) -> Command {
        let mut command = Command::new(&self.path);
        // Root must say that it means to run a server; for anyone else `--user` is ignored.
        command.args(["--no-defaults", "--user=root"]).arg(format!("--datadir={}", data.display()));
        if let Some(root) = &self.unpacked_in {
            command
                .env("LD_LIBRARY_PATH", provision::libraries(root))
                .arg(format!("--basedir={}", root.join("usr").display()));
        }
        command
    }
}
