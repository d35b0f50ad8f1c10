//! Figures, and the Markdown tables that compare them.

use crate::latency::Histogram;
use crate::row::{Entrant, Role, Row, Target, Unit};
use crate::servers::Kind;

/// Where this share of the bare loop is less than a target, the kernel and the disk are in the way.
const BARE_LOOP_BAR: f64 = 0.9;

#[derive(Clone, Copy)]
pub struct Figure {
    pub value: f64,
    /// p50, p99 and p99.9, in seconds.
    latency: Option<[f64; 3]>,
}

impl From<f64> for Figure {
    fn from(value: f64) -> Self {
        Self { value, latency: None }
    }
}

impl Figure {
    pub fn with_latency(value: f64, latency: &Histogram) -> Self {
        Self { value, latency: Some([0.5, 0.99, 0.999].map(|share| latency.quantile(share))) }
    }
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

/// One entrant's figures, one for each round, or `None` if any round failed.
pub struct Score<'a> {
    pub entrant: &'a Entrant,
    pub figures: Option<Vec<Figure>>,
}

impl Score<'_> {
    fn value(&self) -> Option<f64> {
        Some(median(self.figures.as_ref()?.iter().map(|figure| figure.value)))
    }
}

pub struct Standing<'a> {
    pub row: &'a Row,
    pub scores: Vec<Score<'a>>,
}

impl Standing<'_> {
    fn value_of(&self, is_wanted: impl Fn(&Entrant) -> bool) -> Option<f64> {
        self.scores.iter().find(|score| is_wanted(score.entrant))?.value()
    }

    fn ours(&self) -> Option<f64> {
        self.value_of(|entrant| entrant.role == Role::Subject)
    }

    /// On the kind of blocks that hopperq writes to in this row.
    fn bare_loop(&self) -> Option<f64> {
        self.value_of(|entrant| entrant.role == Role::BareLoop).filter(|_| self.is_rate())
    }

    fn is_rate(&self) -> bool {
        self.row.unit == Unit::PerSecond
    }

    fn best_peer(&self) -> Option<(&str, f64)> {
        let peers = self.scores.iter().filter(|score| score.entrant.role == Role::Peer);
        let values = peers.filter_map(|score| Some((score.entrant.label, score.value()?)));
        values.reduce(|best, other| if (other.1 > best.1) == self.is_rate() { other } else { best })
    }

    /// The best other server, and how many times better hopperq did: faster, or smaller.
    pub fn advantage(&self) -> Option<(&str, f64)> {
        let is_other_server = |label| Kind::ALL.map(Kind::name).contains(&label);
        let (label, best) = self.best_peer().filter(|&(label, _)| is_other_server(label))?;
        let ratio = if self.is_rate() { self.ours()? / best } else { best / self.ours()? };
        (ratio.is_finite() && ratio > 0.0).then_some((label, ratio))
    }

    /// The figure that meets every target, if there are targets and all that they name was measured.
    fn bar(&self) -> Option<f64> {
        let bar = |target: &Target| match *target {
            Target::Times(ratio) => Some(ratio * self.best_peer()?.1),
            Target::TimesThatOf(kind, ratio) => Some(ratio * self.value_of(|entrant| entrant.kind == kind)?),
            Target::Under(limit) => Some(limit),
        };
        let bars = self.row.targets.iter().map(bar).collect::<Option<Vec<_>>>()?;
        bars.into_iter().reduce(if self.is_rate() { f64::max } else { f64::min })
    }

    fn verdict(&self, bar: Option<f64>) -> Option<String> {
        let is_met = if self.is_rate() { self.ours()? >= bar? } else { self.ours()? <= bar? };
        Some(if is_met { "met" } else { "**missed**" }.into())
    }

    fn summary(&self) -> Vec<Option<String>> {
        let unit = self.row.unit;
        let sign = if self.is_rate() { '≥' } else { '≤' };
        let target = |target: &Target| match *target {
            Target::Times(ratio) => format!("{sign} {ratio:.2}x"),
            Target::TimesThatOf(kind, ratio) => format!("{sign} {ratio:.2}x {}", kind.name()),
            Target::Under(limit) => format!("{sign} {}", quantity(limit, unit)),
        };
        let subject = self.scores.iter().find(|score| score.entrant.role == Role::Subject);
        let lower_bar =
            self.bare_loop().map(|bare| bare * BARE_LOOP_BAR).filter(|&bar| Some(bar) < self.bar());
        vec![
            Some(self.row.name.clone()),
            subject.map(|score| score.value().map_or("**failed**".into(), |value| quantity(value, unit))),
            self.best_peer().map(|(label, value)| format!("{} {label}", quantity(value, unit))),
            self.ours().zip(self.best_peer()).map(|(ours, (_, best))| format!("{:.2}x", ours / best)),
            Some(self.row.targets.iter().map(target).collect::<Vec<_>>().join(", ")),
            self.verdict(self.bar()),
            self.bare_loop().map(|bare| quantity(bare, unit)),
            self.ours().zip(self.bare_loop()).map(|(ours, bare)| format!("{:.0}%", 100.0 * ours / bare)),
            self.verdict(lower_bar),
        ]
    }

    pub fn print_details(&self) {
        println!("\n### {}\n\n{}\n", self.row.name, self.row.about);
        print_table(
            &["Server", "Median", "Range", "p50", "p99", "p99.9"],
            self.scores.iter().map(|s| self.detail(s)),
        );
    }

    fn detail(&self, score: &Score) -> Vec<Option<String>> {
        let label = Some(score.entrant.label.into());
        let Some(figures) = &score.figures else { return vec![label, Some("**failed**".into())] };
        let show = |value| quantity(value, self.row.unit);
        let extreme =
            |pick: fn(f64, f64) -> f64| figures.iter().map(|figure| figure.value).reduce(pick).map(show);
        let range = extreme(f64::min).zip(extreme(f64::max)).filter(|_| figures.len() > 1);
        let percentile = |index: usize| {
            let rounds: Option<Vec<_>> = figures.iter().map(|figure| Some(figure.latency?[index])).collect();
            Some(quantity(median(rounds?), Unit::Seconds))
        };
        let range = range.map(|(low, high)| format!("{low} to {high}"));
        vec![label, score.value().map(show), range, percentile(0), percentile(1), percentile(2)]
    }
}

pub fn print_summary(standings: &[Standing]) {
    println!("\n## Summary\n");
    let headings = [
        "Row",
        "hopperq",
        "Best peer",
        "Ratio",
        "Target",
        "Result",
        "Bare loop",
        "Share",
        "90% of bare loop",
    ];
    print_table(&headings, standings.iter().map(Standing::summary));
    println!("\nThe last column is filled only where 90% of the bare loop is less than the target.");
}

fn print_table(headings: &[&str], lines: impl Iterator<Item = Vec<Option<String>>>) {
    let mut lines: Vec<Vec<_>> =
        lines.map(|line| line.into_iter().map(Option::unwrap_or_default).collect()).collect();
    lines.insert(0, headings.iter().map(|&heading| heading.to_owned()).collect());
    lines.iter_mut().for_each(|line| line.resize(headings.len(), String::new()));
    let width =
        |column: usize| lines.iter().map(|line| line[column].chars().count()).max().unwrap_or_default();
    let widths: Vec<_> = (0..headings.len()).map(width).collect();
    lines.insert(1, widths.iter().map(|&width| "-".repeat(width)).collect());
    for line in lines {
        let cells: Vec<_> = line.iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$}")).collect();
        println!("| {} |", cells.join(" | "));
    }
}

/// Three significant digits and a unit.
fn quantity(value: f64, unit: Unit) -> String {
    let scales = match unit {
        Unit::PerSecond => [(1e6, "M/s"), (1e3, "k/s"), (1.0, "/s")],
        Unit::Seconds => [(1.0, " s"), (1e-3, " ms"), (1e-6, " µs")],
        Unit::Bytes => [(1e6, " MB"), (1e3, " KB"), (1.0, " B")],
    };
    let (scale, suffix) = scales.into_iter().find(|&(scale, _)| value >= scale).unwrap_or(scales[2]);
    let scaled = value / scale;
    let decimals = usize::from(scaled < 100.0) + usize::from(scaled < 10.0);
    format!("{scaled:.decimals$}{suffix}")
}
