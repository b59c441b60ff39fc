//! Runs one seed. It takes a process of its own, because the seed stands in for the system's
//! randomness and virtual time for its clock: that reaches tokio, hyper and every hash map too.

use std::process::ExitCode;

use mad_turmoil::time::SimClocksGuard;
use rand::SeedableRng;
use rand::rngs::StdRng;
use tao_sim::{RarePaths, Summary};

fn main() -> anyhow::Result<ExitCode> {
    let args: Vec<_> = std::env::args().skip(1).collect();
    let (seed, is_verbose) = match &args[..] {
        [seed] => (seed.parse()?, false),
        [seed, flag] if flag == "--verbose" => (seed.parse()?, true),
        _ => anyhow::bail!("usage: tao-sim SEED [--verbose]"),
    };
    mad_turmoil::rand::set_rng(StdRng::seed_from_u64(seed));
    // tokio would carry on without a task that has panicked.
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        std::process::exit(1);
    }));
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build()?;
    let _clocks = SimClocksGuard::init();
    let (paths, result) =
        runtime.block_on(async { (RarePaths::count(is_verbose), tao_sim::run(is_verbose).await) });
    let Summary { calls, answered, fingerprint } = match result {
        Ok(summary) => summary,
        Err(error) => {
            eprintln!("{error:#}");
            return Ok(ExitCode::FAILURE);
        }
    };
    println!("{fingerprint} fingerprint\n{calls} calls\n{answered} answered");
    paths.counts().into_iter().for_each(|(path, count)| println!("{count} {}", path.into_str()));
    Ok(ExitCode::SUCCESS)
}
