//! `/metrics` and `/stats`: what the connection may see of the queues, and the server's own figures.

mod prometheus;

use serde::Serialize;
use serde_json::{Map, Value, json};

use super::reply::OK;
use super::{Outcome, Request};
use crate::access::Right;
use crate::host::Figures;
use crate::queues::Survey;
use crate::{Context, Result, Step, filters, handoff};

/// How many queues get series of their own, and how many of anything `/stats` lists.
const MEASURED_QUEUES: usize = 1000;
const LISTED: usize = 100;

pub fn metrics(request: &mut Request<'_>, context: &mut Context<'_>) -> Outcome {
    let Some(survey) = survey(request, MEASURED_QUEUES, context)? else { return Ok(Some(Step::Yield)) };
    let is_healthy = context.health().is_ok();
    let text = prometheus::text(&survey, figures(context), is_healthy);
    request.reply.send(context, OK, b"text/plain; version=0.0.4; charset=utf-8", text.as_bytes())
}

pub fn stats(request: &mut Request<'_>, context: &mut Context<'_>) -> Outcome {
    let Some(survey) = survey(request, LISTED, context)? else { return Ok(Some(Step::Yield)) };
    let stats = json!({
        "version": env!("CARGO_PKG_VERSION"),
        "time_ms": context.now().0,
        "refusing": context.health().err().map(|refusal| refusal.message),
        "server": figures(context).map(figures_as_json),
        "queue_count": survey.queues,
        "totals": survey.totals,
        "queues": named(survey.deepest()),
        "filters": named(filters::list(context, LISTED)?),
        "topics": named(handoff::topics(context, LISTED)),
    });
    request.reply.json(context, &stats)
}

/// `None` until it is whole. That is never in the first turn, so the server has time to publish its figures.
fn survey(request: &mut Request<'_>, most: usize, context: &mut Context<'_>) -> Result<Option<Survey>> {
    let text = request.options.parsed("match", |text| Ok(text.to_owned()))?.unwrap_or_default();
    request.options.finish("match")?;
    context.pin_to_node();
    let Some(mut survey) = context.take_notes::<Option<Survey>>() else {
        context.store.figures.wanted |= figures(context).is_some();
        context.keep_notes(Some(Survey::default()));
        return Ok(None);
    };
    if survey.advance(context, most, &text)? {
        return Ok(Some(survey));
    }
    context.keep_notes(Some(survey));
    Ok(None)
}

/// They tell of all names together, so a token with a prefix does not get them.
fn figures<'a>(context: &'a Context<'_>) -> Option<&'a Figures> {
    context.require(Right::Read, "").is_ok().then_some(&context.store.figures)
}

fn figures_as_json(figures: &Figures) -> Map<String, Value> {
    let plain = figures.by_name.iter().map(|(name, figure)| (*name, json!(figure.value)));
    let syncs = [
        ("sync_seconds_count", json!(figures.syncs.counts.iter().sum::<u64>())),
        ("sync_seconds_sum", json!(figures.syncs.sum.as_secs_f64())),
    ];
    plain.chain(syncs).map(|(name, value)| (name.into(), value)).collect()
}

fn named(rows: impl IntoIterator<Item = (impl Serialize, impl Serialize)>) -> Vec<Value> {
    let row = |(name, fields)| {
        let mut row = json!(fields);
        row["name"] = json!(name);
        row
    };
    rows.into_iter().map(row).collect()
}
