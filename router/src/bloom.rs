//! The bloom filter verbs of the line protocol.

use crate::lines::{Data, Outcome, Router, Statement, Verb, acknowledge, reply, reply_json};
use crate::{Code, Context, Name, Result, filters};

#[derive(Clone, Debug)]
pub struct Bloom {
    /// `None` after a refused `BLOOM_USE`.
    selected: Option<Name<'static>>,
}

impl Default for Bloom {
    fn default() -> Self {
        Bloom { selected: Some(Name::initial()) }
    }
}

impl Router for Bloom {
    const VERBS: &'static [Verb<Self>] = &[
        Verb {
            usage: "BLOOM_ADD item",
            data: Data::Inline,
            run: |bloom, statement, context| bloom.answer(filters::add, statement, context),
        },
        Verb {
            usage: "BLOOM_CHECK item",
            data: Data::Inline,
            run: |bloom, statement, context| bloom.answer(filters::check, statement, context),
        },
        Verb {
            usage: "BLOOM_DELETE item",
            data: Data::Inline,
            run: |bloom, statement, context| bloom.answer(filters::delete, statement, context),
        },
        Verb { usage: "BLOOM_USE name [capacity= error=]", data: Data::Options, run: Bloom::select },
        Verb { usage: "BLOOM_INFO", data: Data::None, run: Bloom::info },
        Verb { usage: "BLOOM_SAVE", data: Data::None, run: Bloom::save },
        Verb { usage: "BLOOM_DROP", data: Data::None, run: Bloom::remove },
    ];

    fn refused(&mut self, usage: &str) {
        if usage.starts_with("BLOOM_USE ") {
            self.selected = None;
        }
    }
}

impl Bloom {
    fn filter(&self) -> Result<&Name<'static>> {
        let refusal = || Code::NOT_SELECTED.because("the last BLOOM_USE was refused; send a valid one");
        self.selected.as_ref().ok_or_else(refusal)
    }

    fn answer(
        &self,
        rule: impl Fn(&mut Context<'_>, &Name<'_>, &[u8]) -> Result<bool>,
        statement: &mut Statement<'_>,
        context: &mut Context<'_>,
    ) -> Result<Outcome> {
        let yes = rule(context, self.filter()?, statement.text()?)?;
        reply(context, if yes { b"1" } else { b"0" })
    }

    fn select(&mut self, statement: &mut Statement<'_>, context: &mut Context<'_>) -> Result<Outcome> {
        let name = statement.name()?;
        statement.options(|options| {
            if options.is_empty() { Ok(()) } else { filters::create(context, &name, options) }
        })?;
        self.selected = Some(name.owned());
        acknowledge(context)
    }

    fn info(&mut self, statement: &mut Statement<'_>, context: &mut Context<'_>) -> Result<Outcome> {
        statement.end()?;
        let info = filters::info(context, self.filter()?)?;
        reply_json(context, &info)
    }

    fn save(&mut self, statement: &mut Statement<'_>, context: &mut Context<'_>) -> Result<Outcome> {
        statement.end()?;
        context.save()?.map_or_else(|| acknowledge(context), |step| Ok(Outcome::Pending(step)))
    }

    fn remove(&mut self, statement: &mut Statement<'_>, context: &mut Context<'_>) -> Result<Outcome> {
        statement.end()?;
        filters::remove(context, self.filter()?)?;
        acknowledge(context)
    }
}
