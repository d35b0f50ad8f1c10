//! Prometheus's text format.

use std::fmt::{Display, Write};

use crate::host::{Figures, Histogram};
use crate::queues::{Counts, Survey};

type Measure = (&'static str, &'static str, fn(&Counts) -> u64);

/// Each shows twice: for all queues together, and as `queue_NAME` for each.
const MEASURES: [Measure; 7] = [
    ("ready_messages", "Messages that a pop could take.", |it| it.stats.ready as u64),
    ("leased_messages", "Messages that workers hold.", |it| it.stats.leased as u64),
    ("delayed_messages", "Messages that wait for a delay or a retry.", |it| it.stats.delayed as u64),
    ("message_bytes", "The size of the bodies.", |it| it.stats.bytes),
    ("oldest_age_seconds", "The age of the oldest message.", |it| it.stats.oldest_age_seconds.into()),
    ("added_messages_total", "Messages pushed or moved in.", |it| it.traffic.added),
    ("removed_messages_total", "Messages popped, done, expired, purged or moved out.", |it| {
        it.traffic.removed
    }),
];

pub fn text(survey: &Survey, figures: Option<&Figures>, is_healthy: bool) -> String {
    let mut page = Page::default();
    page.single("healthy", "1 unless writes are being refused.", is_healthy.into());
    page.single("queues", "Queues that exist.", survey.queues as u64);
    let labelled = |(name, counts): (&str, Counts)| {
        // A name holds no newline, which is the only other thing to escape.
        (format!("{{queue=\"{}\"}}", name.replace('\\', r"\\").replace('"', "\\\"")), counts)
    };
    let queues: Vec<_> = survey.deepest().into_iter().map(labelled).collect();
    for (name, help, measure) in MEASURES {
        // A sum over some of the queues can fall, and a counter must not.
        if figures.is_some() || kind_of(name) == "gauge" {
            page.single(name, help, measure(&survey.totals));
        }
        let name = format!("queue_{name}");
        page.family(&name, help, kind_of(&name));
        queues.iter().for_each(|(label, counts)| page.sample(&name, label, measure(counts)));
    }
    if let Some(Figures { by_name, syncs, .. }) = figures {
        by_name.iter().for_each(|(name, figure)| page.single(name, figure.help, figure.value));
        page.histogram("sync_seconds", "The time to write and sync one batch of the log.", syncs);
    }
    page.0
}

fn kind_of(name: &str) -> &'static str {
    if name.ends_with("_total") { "counter" } else { "gauge" }
}

#[derive(Default)]
struct Page(String);

impl Page {
    fn family(&mut self, name: &str, help: &str, kind: &str) {
        _ = writeln!(self.0, "# HELP hopperq_{name} {help}\n# TYPE hopperq_{name} {kind}");
    }

    fn sample(&mut self, name: &str, suffix: &str, value: impl Display) {
        _ = writeln!(self.0, "hopperq_{name}{suffix} {value}");
    }

    fn single(&mut self, name: &str, help: &str, value: u64) {
        self.family(name, help, kind_of(name));
        self.sample(name, "", value);
    }

    fn histogram(&mut self, name: &str, help: &str, histogram: &Histogram) {
        self.family(name, help, "histogram");
        let bounds = Histogram::BOUNDS_MICROSECONDS.iter().map(|&bound| (bound as f64 / 1e6).to_string());
        let mut count = 0;
        for (bound, in_bucket) in bounds.chain(["+Inf".into()]).zip(histogram.counts) {
            count += in_bucket;
            self.sample(name, &format!("_bucket{{le=\"{bound}\"}}"), count);
        }
        self.sample(name, "_sum", histogram.sum.as_secs_f64());
        self.sample(name, "_count", count);
    }
}
