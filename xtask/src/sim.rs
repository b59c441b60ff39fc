//! `cargo xtask sim`: runs each seed in a process of its own, on every core, and sums them up.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{anyhow, bail, ensure};

/// A seed takes a second at most, unless it spins while virtual time stands still.
const SEED_TIMEOUT: Duration = Duration::from_mins(2);
/// One seed in this many is run twice.
const REPLAYED: u64 = 25;
/// With fewer seeds, a rare path may well be missed.
const SEEDS_FOR_ALL_PATHS: u64 = 100;
const MIN_ANSWERED_PERCENT: u64 = 70;
const MAX_FAILURES: usize = 5;

#[derive(clap::Args)]
pub struct Seeds {
    /// How many seeds to run
    #[arg(long, default_value_t = SEEDS_FOR_ALL_PATHS, value_parser = clap::value_parser!(u64).range(1..))]
    pub seeds: u64,
    #[arg(long, default_value_t = 0)]
    pub first_seed: u64,
}

#[derive(Default)]
pub struct Tally {
    pub failures: Vec<(u64, String)>,
    passed: u64,
    /// For each of the simulation's counters, its sum and the seeds in which it was not zero.
    counters: BTreeMap<String, (u64, u64)>,
}

impl Seeds {
    /// Stops early once `max_failures` seeds have failed.
    pub fn tally(&self, binary: &Path, max_failures: usize) -> anyhow::Result<Tally> {
        ensure!(self.first_seed.checked_add(self.seeds).is_some(), "--first-seed is too large");
        let (next, tally) = (AtomicU64::new(0), Mutex::new(Tally::default()));
        let work = || {
            while let index = next.fetch_add(1, Relaxed)
                && index < self.seeds
            {
                let result = run_and_replay(binary, self.first_seed + index, index % REPLAYED == 0);
                let Ok(mut tally) = tally.lock() else { return };
                tally.add(self.first_seed + index, result);
                if tally.failures.len() >= max_failures {
                    return;
                }
            }
        };
        let cores = thread::available_parallelism()?.get();
        thread::scope(|scope| (0..cores).for_each(|_| _ = scope.spawn(work)));
        tally.into_inner().map_err(|_| anyhow!("a worker has panicked"))
    }

    pub fn run(&self, binary: &Path) -> anyhow::Result<()> {
        let started = Instant::now();
        let Tally { mut failures, passed, mut counters } = self.tally(binary, MAX_FAILURES)?;
        failures.sort();
        for (seed, account) in &failures {
            println!(
                "seed {seed}: {account}\nreplay: cargo xtask sim --seeds 1 --first-seed {seed}\n"
            );
        }
        ensure!(failures.is_empty(), "{} seeds failed, and {passed} passed", failures.len());
        let [_, calls, answered] = ["fingerprint", "calls", "answered"]
            .map(|name| counters.remove(name).unwrap_or_default().0);
        println!("{:>9} {:>7}  RARE PATH", "TIMES", "SEEDS");
        counters
            .iter()
            .for_each(|(path, (times, seeds))| println!("{times:>9} {seeds:>7}  {path}"));
        let (percent, seconds) = (100 * answered / calls.max(1), started.elapsed().as_secs());
        println!("{passed} seeds passed in {seconds} s; {percent}% of {calls} calls were answered");
        if self.seeds >= SEEDS_FOR_ALL_PATHS {
            let missed: Vec<_> =
                counters.iter().filter(|(_, (times, _))| *times == 0).map(|it| it.0).collect();
            ensure!(missed.is_empty(), "no seed reached these paths: {missed:?}");
            ensure!(percent >= MIN_ANSWERED_PERCENT, "too few calls were answered to prove much");
        }
        Ok(())
    }
}

impl Tally {
    fn add(&mut self, seed: u64, result: anyhow::Result<String>) {
        let output = match result {
            Ok(output) => output,
            Err(error) => return self.failures.push((seed, format!("{error:#}"))),
        };
        self.passed += 1;
        for (count, name) in output.lines().filter_map(|line| line.split_once(' ')) {
            let (count, (times, seeds)) =
                (count.parse().unwrap_or(0), self.counters.entry(name.into()).or_default());
            (*times, *seeds) = (times.wrapping_add(count), *seeds + u64::from(count > 0));
        }
    }
}

fn run_and_replay(binary: &Path, seed: u64, is_replayed: bool) -> anyhow::Result<String> {
    let output = run_seed(binary, seed)?;
    ensure!(!is_replayed || run_seed(binary, seed)? == output, "a second run went another way");
    Ok(output)
}

/// What it has printed, if it passes.
fn run_seed(binary: &Path, seed: u64) -> anyhow::Result<String> {
    let (mut reader, writer) = std::io::pipe()?;
    let mut child = Command::new(binary)
        .arg(seed.to_string())
        .stdin(Stdio::null())
        .stdout(writer.try_clone()?)
        .stderr(writer)
        .spawn()?;
    let (sender, printed) = mpsc::channel();
    thread::spawn(move || {
        let mut output = String::new();
        _ = sender.send(reader.read_to_string(&mut output).map(|_| output));
    });
    let Ok(output) = printed.recv_timeout(SEED_TIMEOUT) else {
        child.kill().and_then(|()| child.wait())?;
        bail!("it does not end");
    };
    let (output, status) = (output?, child.wait()?);
    ensure!(status.success(), "{}", if output.is_empty() { status.to_string() } else { output });
    Ok(output)
}
