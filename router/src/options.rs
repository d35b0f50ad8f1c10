//! Reading the options of a request.

use std::borrow::Cow;
use std::time::Duration;

use crate::units::{parse_duration, parse_positive_duration, quoted};
use crate::{Code, Refusal, Result};

/// The decoded `name=value` options of one request, from a line or from a query string.
///
/// Each getter removes its option, and [`Options::finish`] refuses whatever nobody asked for.
#[derive(Debug, Default)]
pub struct Options<'a>(Vec<Pair<'a>>);

type Pair<'a> = (Cow<'a, [u8]>, Cow<'a, [u8]>);

impl<'a> FromIterator<Pair<'a>> for Options<'a> {
    fn from_iter<I: IntoIterator<Item = Pair<'a>>>(pairs: I) -> Self {
        Options(pairs.into_iter().collect())
    }
}

impl<'a> IntoIterator for Options<'a> {
    type Item = Pair<'a>;
    type IntoIter = std::vec::IntoIter<Pair<'a>>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl<'a> Options<'a> {
    /// More than any request knows, so a reader can stop there and still have the request refused.
    pub(crate) const MOST: usize = 32;

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn bytes(&mut self, name: &str) -> Result<Option<Cow<'a, [u8]>>> {
        let named = |pair: &Pair<'_>| pair.0.eq_ignore_ascii_case(name.as_bytes());
        let Some(position) = self.0.iter().position(named) else { return Ok(None) };
        let (_, value) = self.0.remove(position);
        if self.0.iter().any(named) {
            return Err(bad(name, "it is given twice; give it once"));
        }
        Ok(Some(value))
    }

    /// Reads an option with `parse`, whose error says what is wrong with the value.
    pub fn parsed<T>(
        &mut self,
        name: &str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<Option<T>> {
        let Some(value) = self.bytes(name)? else { return Ok(None) };
        let text = str::from_utf8(&value).map_err(|_| bad(name, "its value is not UTF-8"))?;
        parse(text).map(Some).map_err(|fault| bad(name, &fault))
    }

    pub fn duration(&mut self, name: &str) -> Result<Option<Duration>> {
        self.parsed(name, parse_duration)
    }

    pub fn positive_duration(&mut self, name: &str) -> Result<Option<Duration>> {
        self.parsed(name, parse_positive_duration)
    }

    /// A whole number of at least 1.
    pub fn count(&mut self, name: &str) -> Result<Option<u64>> {
        self.parsed(name, count)
    }

    /// Any finite number.
    pub fn number(&mut self, name: &str) -> Result<Option<f64>> {
        self.parsed(name, |text| {
            let number = text.trim().parse().ok().filter(|number: &f64| number.is_finite());
            number.ok_or_else(|| format!("{} is not a finite number", quoted(text)))
        })
    }

    pub fn flag(&mut self, name: &str) -> Result<bool> {
        let flag = self.parsed(name, |text| match text.to_ascii_lowercase().as_str() {
            "" | "1" | "true" | "yes" => Ok(true),
            "0" | "false" | "no" => Ok(false),
            _ => Err(format!("{} is neither 1 nor 0", quoted(text))),
        })?;
        Ok(flag.unwrap_or(false))
    }

    /// Refuses any option that is left. `known` lists the right ones, for the message.
    pub fn finish(&self, known: &str) -> Result<()> {
        match self.0.first() {
            None => Ok(()),
            Some((name, _)) => {
                Err(Code::BAD_OPTION.because(format!("unknown option {}; this takes {known}", quoted(name))))
            }
        }
    }
}

pub(crate) fn count(text: &str) -> Result<u64, String> {
    let count = text.trim().parse().ok().filter(|&count| count > 0);
    count.ok_or_else(|| format!("{} is not a whole number of at least 1", quoted(text)))
}

fn bad(name: &str, fault: &str) -> Refusal {
    Code::BAD_OPTION.because(format!("bad {name}: {fault}"))
}
