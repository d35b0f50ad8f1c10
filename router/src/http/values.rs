//! The values of a stream post, from a JSON object, a form or a query.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::Serialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::json::{self, Text};
use super::malformed;
use super::request::pairs;
use crate::units::quoted;
use crate::{Code, Options, Result};

/// A few milliseconds of work.
const MAX_VALUES: usize = 10_000;

type Bytes<'a> = Cow<'a, [u8]>;

#[derive(Default, Serialize)]
#[serde(transparent)]
pub struct Values<'a> {
    lists: BTreeMap<Text<'a>, Vec<Text<'a>>>,
    #[serde(skip)]
    count: usize,
}

impl<'a> Values<'a> {
    /// The body's shape says what it is, since small clients send any Content-Type or none.
    pub fn read(body: &'a [u8], content_type: Option<&[u8]>, query: Options<'a>) -> Result<Self> {
        let is_typed = |kind: &[u8]| {
            content_type
                .and_then(|given| given.get(..kind.len()))
                .is_some_and(|it| it.eq_ignore_ascii_case(kind))
        };
        let (mut values, body) = (Values::default(), json::without_bom(body).trim_ascii());
        match body.first() {
            None => {}
            Some(b'{') => values.add_object(body)?,
            _ if is_typed(b"multipart/") => {
                return Err(malformed("a multipart body is not read; send a=1&b=2 or a JSON object"));
            }
            _ if body.contains(&0) => {
                return Err(malformed("the body holds a NUL; send a form or JSON in UTF-8"));
            }
            Some(first)
                if (*first == b'[' || is_typed(b"application/json"))
                    && serde_json::from_slice::<IgnoredAny>(body).is_ok() =>
            {
                return Err(malformed(r#"a JSON body must be an object, such as {"a":1}"#));
            }
            _ => values.add_pairs(pairs(body))?,
        }
        values.add_pairs(query)?;
        Ok(values)
    }

    fn add_object(&mut self, body: &'a [u8]) -> Result<()> {
        json::members(body, not_json, |name, value| {
            let mut list = Vec::new();
            if value.get().starts_with('[') {
                json::elements(value, |element| self.admit(json_text(element, 2)?).map(|it| list.push(it)))?;
            } else {
                list.push(self.admit(json_text(value, 1)?)?);
            }
            // A name with an empty list is as much work as any.
            let name = if list.is_empty() { self.admit(name)? } else { name };
            self.lists.entry(name).or_default().append(&mut list);
            Ok(())
        })
    }

    fn add_pairs(&mut self, pairs: impl IntoIterator<Item = (Bytes<'a>, Bytes<'a>)>) -> Result<()> {
        for (name, value) in pairs {
            let value = self.admit(utf8(value)?)?;
            self.lists.entry(utf8(name)?).or_default().push(value);
        }
        Ok(())
    }

    fn admit(&mut self, value: Text<'a>) -> Result<Text<'a>> {
        self.count += 1;
        if self.count > MAX_VALUES {
            let fault =
                format!("a post has at most {MAX_VALUES} values; send fewer, or put them in one string");
            return Err(Code::TOO_LARGE.because(fault));
        }
        Ok(value)
    }
}

/// A string as itself, and anything else as its JSON.
fn json_text(value: &RawValue, depth: usize) -> Result<Text<'_>> {
    match value.get().strip_prefix('"').and_then(|text| text.strip_suffix('"')) {
        Some(text) if !text.contains('\\') => Ok(text.into()),
        Some(_) => serde_json::from_str::<String>(value.get()).map(Cow::Owned).map_err(not_json),
        None => json::compact(value, depth),
    }
}

fn utf8(bytes: Bytes<'_>) -> Result<Text<'_>> {
    let refusal = |bytes: &[u8]| malformed(format!("{} is not UTF-8, which a stream holds", quoted(bytes)));
    match bytes {
        Cow::Borrowed(bytes) => str::from_utf8(bytes).map(Cow::Borrowed).map_err(|_| refusal(bytes)),
        Cow::Owned(bytes) => String::from_utf8(bytes).map(Cow::Owned).map_err(|it| refusal(it.as_bytes())),
    }
}

fn not_json(fault: serde_json::Error) -> crate::Refusal {
    malformed(format!("the body starts like JSON but is not: {fault}"))
}
