//! The figures of a run, each against its target.

use std::fmt::Write;

use crate::chart::Panel;

#[derive(Clone, Copy)]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
}

#[derive(Default)]
pub struct Report {
    rows: Vec<String>,
    pub panels: Vec<Panel>,
}

impl Report {
    /// `figures` are the measurements from which `value` follows.
    pub fn add(&mut self, name: &str, figures: &str, value: f64, unit: &str, target: Target) {
        let (relation, bound, is_met) = match target {
            Target::AtLeast(bound) => ("≥", bound, value >= bound),
            Target::AtMost(bound) => ("≤", bound, value <= bound),
        };
        let verdict = if is_met { "" } else { ", **missed**" };
        self.push(name, figures, &format!("{value:.2}{unit} | {relation} {bound}{unit}{verdict}"));
    }

    /// Adds a row without a target.
    pub fn note(&mut self, name: &str, figures: &str) {
        self.push(name, figures, "|");
    }

    fn push(&mut self, name: &str, figures: &str, result: &str) {
        let row = format!("| {name} | {figures} | {result} |");
        eprintln!("{row}");
        self.rows.push(row);
    }

    pub fn table(&self) -> String {
        let header = "| | Measured | Result | Target |\n|---|---|---|---|".to_owned();
        self.rows.iter().fold(header, |mut table, row| {
            _ = write!(table, "\n{row}");
            table
        })
    }
}
