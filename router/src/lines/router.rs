use super::Statement;
use crate::{Context, Result, Step};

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
    /// Perhaps options, which have a lasting effect and so must be whole.
    Options,
    /// Something that must be whole, up to the end of the line.
    Inline,
    /// Bytes after the line. Their length is this word after the verb, counting from 0.
    Counted { word: usize },
}

impl Data {
    /// Whether a statement that goes on with `rest` carries any.
    pub(super) fn is_in(self, rest: &[u8]) -> bool {
        match self {
            Data::None => false,
            Data::Options => rest.contains(&b'='),
            Data::Inline | Data::Counted { .. } => true,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Outcome {
    Done,
    /// Not yet: take this step, as from [`Context::wait`], and run the statement again.
    Pending(Step),
}

/// One verb of one router.
#[derive(Clone, Copy)]
pub(super) struct Syntax {
    outline: u32,
    word: &'static str,
    pub usage: &'static str,
    pub data: Data,
    /// The router's position, or `None` if it is turned off.
    pub router: Option<usize>,
    pub position: usize,
}

impl Syntax {
    pub fn all_of<R: Router>(router: Option<usize>) -> impl Iterator<Item = Syntax> {
        R::VERBS.iter().enumerate().map(move |(position, &Verb { usage, data, .. })| {
            let word = usage.split_once(' ').map_or(usage, |(word, _)| word);
            Syntax { outline: outline(word.as_bytes()), word, usage, data, router, position }
        })
    }

    #[inline]
    pub fn find<'a>(verbs: &'a [Syntax], word: &[u8]) -> Option<&'a Syntax> {
        let outline = outline(word);
        let spells = |verb: &[u8]| verb == word || verb.eq_ignore_ascii_case(word);
        verbs.iter().find(|verb| verb.outline == outline && spells(verb.word.as_bytes()))
    }
}

/// The length and the last letter, by which one comparison rules out nearly every other verb.
#[inline]
fn outline(word: &[u8]) -> u32 {
    (word.len() as u32) << 8 | word.last().map_or(0, |letter| u32::from(letter | 0x20))
}

pub(super) trait Erased {
    fn run(
        &mut self,
        verb: usize,
        statement: &mut Statement<'_>,
        context: &mut Context<'_>,
    ) -> Result<Outcome>;
    fn refused(&mut self, usage: &str);
    fn notified(&mut self, context: &mut Context<'_>);
    fn closed(&mut self, context: &mut Context<'_>);
    fn boxed_clone(&self) -> Box<dyn Erased>;
}

impl<R: Router> Erased for R {
    fn run(
        &mut self,
        verb: usize,
        statement: &mut Statement<'_>,
        context: &mut Context<'_>,
    ) -> Result<Outcome> {
        (R::VERBS[verb].run)(self, statement, context)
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
