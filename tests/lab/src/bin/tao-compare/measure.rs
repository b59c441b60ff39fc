//! How a server is measured: the operations, their cost and their answers.

use anyhow::ensure;
use tao_bench::{Connection, Dataset, Digest, Done, Op, Pace, drive};
use tao_lab::cpu_time;
use tao_model::scramble;

/// Every server gets messages of 64 operations, four at a time.
pub const PIPELINED: Pace = Pace::flat_out(64, 256);
/// Rivals take turns this often, and the median counts, so that a noisy moment decides nothing.
pub const ROUNDS: usize = 5;

/// Node numbers below `nodes`, uniformly at random.
pub fn uniform(nodes: u64) -> impl Iterator<Item = u64> + Clone {
    (0..).map(move |n| scramble(n) % nodes)
}

pub fn first_ten(dataset: Dataset) -> impl Fn(u64) -> Op + Clone {
    move |node| Op::Range { id1: dataset.id(node), limit: 10 }
}

/// The servers' CPU time for one operation, in microseconds.
pub async fn cost_us(
    pids: &[u32],
    connection: &mut impl Connection,
    ops: impl Iterator<Item = Op>,
    pace: Pace,
) -> anyhow::Result<f64> {
    let before = cpu_time(pids)?;
    let run = drive(connection, ops, pace, |_| false).await?.flawless()?;
    Ok((cpu_time(pids)? - before).as_secs_f64() * 1e6 / run.answered as f64)
}

/// The answers, in the order of the operations.
pub async fn answers(
    connection: &mut impl Connection,
    ops: &[Op],
    pace: Pace,
) -> anyhow::Result<Vec<Digest>> {
    let mut answers = vec![Digest::default(); ops.len()];
    let note = |done: &Done| {
        answers[done.tag as usize] = done.answer.clone().unwrap_or_default();
        false
    };
    drive(connection, ops.iter().copied(), pace, note).await?.flawless()?;
    ensure!(answers.iter().any(|answer| *answer != Digest::default()), "every answer was empty");
    Ok(answers)
}

/// Runs `round` [`ROUNDS`] times, and returns the median of each of its figures.
pub async fn medians<const N: usize>(
    mut round: impl AsyncFnMut() -> anyhow::Result<[f64; N]>,
) -> anyhow::Result<[f64; N]> {
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        rounds.push(round().await?);
    }
    Ok(std::array::from_fn(|figure| {
        rounds.sort_by(|a, b| a[figure].total_cmp(&b[figure]));
        rounds[ROUNDS / 2][figure]
    }))
}
