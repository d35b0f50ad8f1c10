use super::Statement;
use crate::{Code, Context, Result, Step};

/// A set of verbs for [`super::Lines`], and what they remember about one connection.
pub trait Router: Clone + 'static {
    const VERBS: &'static [Verb<Self>];

    /// A one-line statement with this usage was refused, by the router or before it could run.
    fn refused(&mut self, _usage: &str) {}

    /// Called between two replies after a [`Context::notify`], to write lines that were not asked for.
    fn notified(&mut self, _context: &mut Context<'_>) {}

    /// The connection is gone.
    fn closed(&mut self, _context: &mut Context<'_>) {}
}

pub struct Verb<R> {
    /// The verb and its arguments, as `HELP` and syntax errors show them: `"POP [seconds]"`.
    pub usage: &'static str,
    pub data: Data,
    /// Writes the reply, or refuses having written and changed nothing.
    pub run: fn(&mut R, &mut Statement<'_>, &mut Context<'_>) -> Result<Outcome>,
}

/// What a statement carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Data {
    /// Nothing that is harmful when cut short, so it may run at the end of input without its newline.
    None,
    /// Something that must be whole, up to the end of the line.
    Inline,
    /// Bytes after the line. Their length is this word after the verb, counting from 0.
    Counted { word: usize },
}

#[derive(Clone, Copy, Debug)]
pub enum Outcome {
    Done,
    /// Not yet: take this step, as from [`Context::wait`], and run the statement again.
    Pending(Step),
}

#[derive(Clone, Copy)]
pub(super) struct Syntax {
    position: usize,
    pub usage: &'static str,
    pub data: Data,
}

pub(super) trait Erased {
    fn find(&self, word: &[u8]) -> Option<Syntax>;
    fn usages(&self) -> Vec<&'static str>;
    fn run(&mut self, syntax: Syntax, rest: &[u8], data: &[u8], context: &mut Context<'_>)
    -> Result<Outcome>;
    fn refused(&mut self, _usage: &str) {}
    fn notified(&mut self, _context: &mut Context<'_>) {}
    fn closed(&mut self, _context: &mut Context<'_>) {}
    fn boxed_clone(&self) -> Box<dyn Erased>;
}

impl<R: Router> Erased for R {
    fn find(&self, word: &[u8]) -> Option<Syntax> {
        let position =
            R::VERBS.iter().position(|verb| match verb.usage.as_bytes().split_at_checked(word.len()) {
                Some((name, [] | [b' ', ..])) => name.eq_ignore_ascii_case(word),
                _ => false,
            })?;
        Some(Syntax { position, usage: R::VERBS[position].usage, data: R::VERBS[position].data })
    }

    fn usages(&self) -> Vec<&'static str> {
        R::VERBS.iter().map(|verb| verb.usage).collect()
    }

    fn run(
        &mut self,
        syntax: Syntax,
        rest: &[u8],
        data: &[u8],
        context: &mut Context<'_>,
    ) -> Result<Outcome> {
        (R::VERBS[syntax.position].run)(self, &mut Statement { usage: syntax.usage, rest, data }, context)
    }

    fn refused(&mut self, usage: &str) {
        R::refused(self, usage);
    }

    fn notified(&mut self, context: &mut Context<'_>) {
        R::notified(self, context);
    }

    fn closed(&mut self, context: &mut Context<'_>) {
        R::closed(self, context);
    }

    fn boxed_clone(&self) -> Box<dyn Erased> {
        Box::new(self.clone())
    }
}

/// A router that is turned off.
#[derive(Clone)]
pub(super) struct Off<R>(pub R);

impl<R: Router> Erased for Off<R> {
    fn find(&self, word: &[u8]) -> Option<Syntax> {
        self.0.find(word)
    }

    fn usages(&self) -> Vec<&'static str> {
        Vec::new()
    }

    fn run(&mut self, _: Syntax, _: &[u8], _: &[u8], _: &mut Context<'_>) -> Result<Outcome> {
        Err(Code::ROUTER_OFF.because("this verb's router is off; add it to the server's --routers"))
    }

    fn boxed_clone(&self) -> Box<dyn Erased> {
        Box::new(self.clone())
    }
}
