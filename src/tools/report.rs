//! What an examination has found so far.

use std::ops::Range;

pub const MENDED: &str = "mended";
pub const COVERED: &str = "the snapshot has its changes";

#[derive(Debug)]
pub struct Finding {
    /// What is wrong, and where.
    pub fault: String,
    /// What a repair makes of it.
    pub outcome: String,
    /// The changes that it cost, as far as they can still be read, each as a dump shows it.
    pub lost: Vec<String>,
}

#[derive(Default)]
pub struct Report(pub Vec<Finding>);

impl Report {
    pub fn damage(&mut self, path: &str, offset: u64, fault: &str, outcome: &str) {
        self.add(format!("{path} at offset {offset}: {fault}"), outcome);
    }

    pub fn add(&mut self, fault: String, outcome: &str) {
        self.0.push(Finding { fault, outcome: outcome.into(), lost: Vec::new() });
    }

    /// Says that these findings cost no changes after all.
    pub fn excuse(&mut self, findings: Range<usize>, outcome: &str) {
        for finding in self.0[findings].iter_mut().filter(|finding| finding.outcome != MENDED) {
            (finding.outcome, finding.lost) = (outcome.into(), Vec::new());
        }
    }

    /// Puts a lost change down to the latest finding.
    pub fn lose(&mut self, change: String) {
        self.0.last_mut().expect("a loss has a cause").lost.push(change);
    }
}
