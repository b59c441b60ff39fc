//! A seed replays exactly, down to the time of every call and of every line of the log.

#![cfg(test)]

use std::process::Command;

fn run(seed: u64) -> Vec<u8> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tao-sim"));
    let output = command.args([&seed.to_string(), "--verbose"]).output().unwrap();
    assert!(output.status.success(), "seed {seed}: {}", String::from_utf8_lossy(&output.stderr));
    [output.stdout, output.stderr].concat()
}

#[test]
fn a_seed_replays_exactly_and_another_goes_its_own_way() {
    let [first, second] = [1, 2].map(run);
    assert!(first.len() > 10_000 && first != second);
    assert!([1, 2].map(run) == [first, second]);
}
