//! `cargo xtask mutants`: breaks one safeguard at a time, and requires a check to fail.
//!
//! It edits a copy of the tree and builds in a folder of its own, so the code has no switches and no
//! broken binary can be taken for a real one.

mod table;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, ensure};
use xtask::{Flavour, SqlServer, root, target_dir};

use self::table::{MUTANTS, Mutant, SYSTEM, Suite};
use crate::sim::Seeds;
use crate::{URL_VARIABLE, cargo};

const SEEDS: Seeds = Seeds { seeds: 10_000, first_seed: 0 };

struct Copy {
    tree: PathBuf,
    build: PathBuf,
    is_unoptimized: bool,
}

pub fn run_all(only: &[String], is_unoptimized: bool) -> anyhow::Result<()> {
    let names = MUTANTS.map(|mutant| mutant.name);
    ensure!(only.iter().all(|name| names.contains(&name.as_str())), "the mutants are {names:?}");
    let dir = target_dir().join("mutants");
    let copy = Copy { tree: dir.join("tree"), build: dir.join("build"), is_unoptimized };
    copy.refresh()?;
    let sound = dir.join("sound-sim");
    fs::copy(copy.build_sim()?, &sound)?;
    let mut survivors = Vec::new();
    for mutant in
        MUTANTS.iter().filter(|it| only.is_empty() || only.iter().any(|name| name == it.name))
    {
        let verdict = match mutant.test {
            None => copy.simulate(mutant, &sound)?,
            Some(test) => copy.test(mutant, test)?,
        };
        println!("| `{}` | {} |", mutant.name, verdict.as_deref().unwrap_or("It survived"));
        survivors.extend(verdict.is_none().then_some(mutant.name));
        copy.refresh()?;
    }
    ensure!(survivors.is_empty(), "no check failed for {survivors:?}");
    Ok(())
}

/// Keeps quiet about the code that a mutant leaves unused.
fn build(mut cargo: Command) -> anyhow::Result<()> {
    let output = cargo.output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

impl Copy {
    /// Writes only the files that differ, so that only those are built again.
    fn refresh(&self) -> anyhow::Result<()> {
        let mut git = Command::new("git");
        let files = git
            .current_dir(root())
            .args(["ls-files", "--cached", "--others", "--exclude-standard"])
            .output()?;
        for file in String::from_utf8(files.stdout)?.lines() {
            let (source, copy) = (root().join(file), self.tree.join(file));
            fs::create_dir_all(copy.parent().unwrap_or(&self.tree))?;
            if let Ok(target) = fs::read_link(&source) {
                if !copy.is_symlink() {
                    symlink(target, copy)?;
                }
            } else if let Ok(bytes) = fs::read(source)
                && fs::read(&copy).ok().as_ref() != Some(&bytes)
            {
                fs::write(copy, bytes)?;
            }
        }
        Ok(())
    }

    fn break_it(&self, mutant: &Mutant) -> anyhow::Result<()> {
        let path = self.tree.join("crates").join(mutant.file);
        let source = fs::read_to_string(&path)?;
        ensure!(source.matches(mutant.sound).count() == 1, "{} no longer applies", mutant.name);
        Ok(fs::write(path, source.replace(mutant.sound, mutant.broken))?)
    }

    fn cargo(&self, args: &[&str]) -> Command {
        let mut cargo = cargo();
        cargo.current_dir(&self.tree).env("CARGO_TARGET_DIR", &self.build).args(args);
        cargo
    }

    fn build_sim(&self) -> anyhow::Result<PathBuf> {
        if self.is_unoptimized {
            // Building the simulation's own test gives it the dependencies of the other tests.
            build(self.cargo(&["test", "--workspace", "--test=replay", "--no-run"]))?;
            return Ok(self.build.join("debug/tao-sim"));
        }
        build(self.cargo(&["build", "--profile=sim", "--package=tao-sim"]))?;
        Ok(self.build.join("sim/tao-sim"))
    }

    fn simulate(&self, mutant: &Mutant, sound: &Path) -> anyhow::Result<Option<String>> {
        self.break_it(mutant)?;
        let Some((seed, account)) = SEEDS.tally(&self.build_sim()?, 1)?.failures.into_iter().min()
        else {
            return Ok(None);
        };
        let control = Seeds { seeds: 1, first_seed: seed }.tally(sound, 1)?;
        ensure!(control.failures.is_empty(), "seed {seed} fails without a mutant too");
        let cause: Vec<_> =
            account.lines().next().context("no account")?.split(": ").take(2).collect();
        Ok(Some(format!("Seed {seed}: {}", cause.join(": "))))
    }

    fn test(
        &self,
        mutant: &Mutant,
        (suite, name): (Suite, &str),
    ) -> anyhow::Result<Option<String>> {
        let server = SqlServer::start(Some(Flavour::Mysql))?;
        let test = |arg| self.cargo(&["test", suite[0], suite[1], arg]);
        let rebuild = || match suite {
            // Some of these tests run the binaries, which `cargo test` would not rebuild.
            SYSTEM => build(self.cargo(&["build", suite[0], suite[1], "--bins"])),
            _ => build(test("--no-run")),
        };
        let passes =
            || anyhow::Ok(test(name).env(URL_VARIABLE, server.url()).output()?.status.success());
        rebuild()?;
        ensure!(passes()?, "{name} fails without a mutant too");
        self.break_it(mutant)?;
        rebuild()?;
        Ok((!passes()?).then(|| format!("The test `{name}`")))
    }
}
