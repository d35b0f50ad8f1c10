//! Counts of what happened, to report and to show that a run reached what it is meant to test.

use std::borrow::Cow;
use std::collections::BTreeMap;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Tally(pub BTreeMap<Cow<'static, str>, u64>);

impl Tally {
    pub fn add(&mut self, what: impl Into<Cow<'static, str>>) {
        *self.0.entry(what.into()).or_default() += 1;
    }

    pub fn merge(mut self, other: Tally) -> Tally {
        other.0.into_iter().for_each(|(what, count)| *self.0.entry(what).or_default() += count);
        self
    }
}
