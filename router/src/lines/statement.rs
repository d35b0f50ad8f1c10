use std::borrow::Cow;
use std::fmt::Display;
use std::str::FromStr;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode, percent_encode};

use crate::units::{quoted, unsigned};
use crate::{Code, Name, Options, Refusal, Result};

/// What follows a verb, read from left to right.
pub struct Statement<'a> {
    pub(super) usage: &'static str,
    pub(super) rest: &'a [u8],
    pub(super) data: &'a [u8],
}

impl<'a> Statement<'a> {
    /// The next word, if there is one.
    pub fn next_word(&mut self) -> Option<&'a [u8]> {
        let rest = self.rest.trim_ascii_start();
        let end = rest.iter().position(u8::is_ascii_whitespace).unwrap_or(rest.len());
        self.rest = rest.get(end + 1..).unwrap_or_default();
        (end > 0).then(|| &rest[..end])
    }

    pub fn word(&mut self) -> Result<&'a [u8]> {
        self.next_word().ok_or_else(|| self.misused("an argument is missing"))
    }

    /// The next word as a number.
    pub fn number<T: FromStr>(&mut self) -> Result<T> {
        let word = self.word()?;
        let number = str::from_utf8(word).ok().and_then(|word| word.parse().ok());
        number.ok_or_else(|| self.misused(&format!("{} is not a valid number", quoted(word))))
    }

    /// The next word as a name. It is percent-encoded, so that it can hold spaces.
    pub fn name(&mut self) -> Result<Name<'a>> {
        match percent_decode(self.word()?).into() {
            Cow::Borrowed(name) => Name::new(name),
            Cow::Owned(name) => Ok(Name::new(&name)?.owned()),
        }
    }

    /// Every byte up to the end of the line, of which there may be none.
    pub fn rest(&mut self) -> &'a [u8] {
        std::mem::take(&mut self.rest)
    }

    /// Every byte up to the end of the line, of which there must be some.
    pub fn text(&mut self) -> Result<&'a [u8]> {
        Some(self.rest()).filter(|text| !text.is_empty()).ok_or_else(|| self.misused("the text is missing"))
    }

    /// The bytes that follow the line of a [`super::Data::Counted`] statement.
    pub fn data(&self) -> &'a [u8] {
        self.data
    }

    /// Reads the remaining words as `name=value` options, refusing any that `read` leaves.
    #[inline]
    pub fn options<T>(&mut self, read: impl FnOnce(&mut Options<'a>) -> Result<T>) -> Result<T> {
        let pair = |word: &'a [u8]| match word.iter().position(|&byte| byte == b'=') {
            Some(equals) => Ok((word[..equals].into(), percent_decode(&word[equals + 1..]).into())),
            None => {
                Err(Code::BAD_OPTION.because(format!("{} is not name=value: {}", quoted(word), self.usage)))
            }
        };
        let words = words(std::mem::take(&mut self.rest)).take(Options::MOST);
        let mut options = words.map(pair).collect::<Result<Options<'a>>>()?;
        let value = read(&mut options)?;
        options.finish(self.usage)?;
        Ok(value)
    }

    /// Refuses any word that is left.
    pub fn end(&mut self) -> Result<()> {
        self.next_word()
            .map_or(Ok(()), |word| Err(self.misused(&format!("{} is not expected", quoted(word)))))
    }

    fn misused(&self, fault: &str) -> Refusal {
        Code::SYNTAX.because(format!("{fault}: {}", self.usage))
    }
}

/// A value made safe to stand as one word of a reply.
pub fn percent_encoded(value: &[u8]) -> impl Display {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'%');
    percent_encode(value, ESCAPED)
}

pub(super) fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
}

/// The `nth` word as a length. One too long to count is as large as can be, and so refused as too large.
pub(super) fn length(text: &[u8], nth: usize) -> Option<u64> {
    unsigned(words(text).nth(nth)?, 10)
}
