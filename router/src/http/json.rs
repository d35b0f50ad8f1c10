//! JSON that clients send, kept as their text so that numbers lose no digits.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, Error as _, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::malformed;
use crate::{Refusal, Result};

const MAX_NESTING: usize = 128;

pub type Text<'a> = Cow<'a, str>;

/// Gives `take` each member of an object, until it refuses. `bad` words a fault in the JSON itself.
pub fn members<'a>(
    json: &'a [u8],
    bad: impl FnOnce(serde_json::Error) -> Refusal,
    take: impl FnMut(Text<'a>, &'a RawValue) -> Result<()>,
) -> Result<()> {
    let (mut parser, mut walk) = (serde_json::Deserializer::from_slice(json), Walk { take, refusal: None });
    let parsed = parser.deserialize_map(&mut walk).and_then(|()| parser.end());
    parsed.map_err(|fault| walk.refusal.unwrap_or_else(|| bad(fault)))
}

/// As [`members`], for an array that is known to be sound.
pub fn elements<'a>(array: &'a RawValue, mut take: impl FnMut(&'a RawValue) -> Result<()>) -> Result<()> {
    let mut walk = Walk { take: |_, element| take(element), refusal: None };
    let parsed = array.deserialize_seq(&mut walk);
    parsed.map_err(|fault| walk.refusal.unwrap_or_else(|| malformed(fault.to_string())))
}

/// Collecting the parts first would take long over a body that is to be refused for their number.
struct Walk<F> {
    take: F,
    refusal: Option<Refusal>,
}

impl<'a, F: FnMut(Text<'a>, &'a RawValue) -> Result<()>> Visitor<'a> for &mut Walk<F> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<(), A::Error> {
        #[derive(Deserialize)]
        struct Borrowed<'a>(#[serde(borrow)] Cow<'a, str>);

        while let Some((Borrowed(name), value)) = map.next_entry()? {
            (self.take)(name, value).map_err(|it| A::Error::custom(self.refusal.insert(it)))?;
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut array: A) -> Result<(), A::Error> {
        while let Some(element) = array.next_element()? {
            (self.take)(Text::default(), element).map_err(|it| A::Error::custom(self.refusal.insert(it)))?;
        }
        Ok(())
    }
}

pub fn without_bom(body: &[u8]) -> &[u8] {
    body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body)
}

/// The same text without the space between tokens. `depth` is how many arrays and objects lie around it.
pub fn compact(json: &RawValue, mut depth: usize) -> Result<Cow<'_, str>> {
    let (text, mut compacted, mut copied) = (json.get(), String::new(), 0);
    if !text.starts_with(['[', '{']) {
        return Ok(text.into());
    }
    let mut bytes = text.bytes().enumerate();
    while let Some((position, byte)) = bytes.next() {
        match byte {
            b'"' => {
                while bytes.find(|(_, byte)| matches!(byte, b'"' | b'\\')).is_some_and(|it| it.1 == b'\\') {
                    bytes.next();
                }
            }
            b'[' | b'{' if depth == MAX_NESTING => return Err(malformed("the JSON is nested over 128 deep")),
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth -= 1,
            b' ' | b'\t' | b'\r' | b'\n' => {
                compacted += &text[copied..position];
                copied = position + 1;
            }
            _ => {}
        }
    }
    Ok(if copied == 0 { text.into() } else { (compacted + &text[copied..]).into() })
}
