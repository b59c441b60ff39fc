//! A throwaway MySQL or MariaDB server on a free loopback port, with its durability left on.

use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use tempfile::TempDir;

use crate::{provision, run};

const START_TIMEOUT: Duration = Duration::from_mins(2);

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Flavour {
    Mysql,
    Mariadb,
}

pub struct SqlServer {
    process: Child,
    url: String,
    /// Removed after the process has been stopped.
    _dir: TempDir,
}

impl SqlServer {
    pub fn start(wanted: Option<Flavour>) -> anyhow::Result<Self> {
        let program = Program::find(wanted)?;
        let dir = tempfile::tempdir()?;
        let (data, log_path) = (dir.path().join("data"), dir.path().join("log"));
        let log = File::create(&log_path)?;
        let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
        let failure =
            |what: &str| format!("{what}:\n{}", fs::read_to_string(&log_path).unwrap_or_default());
        fs::create_dir(&data)?;

        let mut server = program.command(&data);
        server.args([
            "--bind-address=127.0.0.1",
            "--max-connections=1000",
            "--innodb-buffer-pool-size=1G",
        ]);
        server
            .arg(format!("--port={port}"))
            .arg(format!("--socket={}", dir.path().join("socket").display()));
        let url = match program.flavour {
            Flavour::Mysql => {
                let initialized = run(program
                    .command(&data)
                    .arg("--initialize-insecure")
                    .stderr(log.try_clone()?));
                initialized.with_context(|| failure("mysqld could not create its data"))?;
                // A password makes tests go through the authentication that users meet.
                let init = dir.path().join("init.sql");
                fs::write(
                    &init,
                    "CREATE USER tao IDENTIFIED BY 'hunter2';\nGRANT ALL ON *.* TO tao;\n",
                )?;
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
        let mut server = Self { process, url, _dir: dir };

        let started = Instant::now();
        while TcpStream::connect(("127.0.0.1", port)).is_err() {
            if server.process.try_wait()?.is_some() || started.elapsed() > START_TIMEOUT {
                bail!(failure("the SQL server did not start"));
            }
            std::thread::sleep(Duration::from_millis(50));
        }
        eprintln!("started {} on port {port}", program.path.display());
        Ok(server)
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

    fn command(&self, data: &Path) -> Command {
        let mut command = Command::new(&self.path);
        // Root must say that it means to run a server; for anyone else `--user` is ignored.
        command.args(["--no-defaults", "--user=root"]).arg(format!("--datadir={}", data.display()));
        if let Some(root) = &self.unpacked_in {
            let triplet = format!("lib/{}-linux-gnu", std::env::consts::ARCH);
            let libraries = format!("{0}/usr/{triplet}:{0}/{triplet}", root.display());
            command
                .env("LD_LIBRARY_PATH", libraries)
                .arg(format!("--basedir={}", root.join("usr").display()));
        }
        command
    }
}
