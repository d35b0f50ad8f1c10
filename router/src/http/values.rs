//! The values of a stream post, from a JSON object, a form or a query.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::value::RawValue;

use super::json::{self, Members};
use super::malformed;
use super::request::pairs;
use crate::units::quoted;
use crate::{Options, Result};

type Bytes<'a> = Cow<'a, [u8]>;
type Text<'a> = Cow<'a, str>;

#[derive(Default, Serialize)]
pub struct Values<'a>(BTreeMap<Text<'a>, Vec<Text<'a>>>);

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
            _ if serde_json::from_slice::<Vec<&RawValue>>(body).is_ok()
                || (is_typed(b"application/json") && serde_json::from_slice::<&RawValue>(body).is_ok()) =>
            {
                return Err(malformed(r#"a JSON body must be an object, such as {"a":1}"#));
            }
            _ => values.add_pairs(pairs(body))?,
        }
        values.add_pairs(query)?;
        Ok(values)
    }

    fn add_object(&mut self, body: &'a [u8]) -> Result<()> {
        let members: Members<'a> = serde_json::from_slice(body).map_err(not_json)?;
        for (name, value) in members {
            let list = if value.get().starts_with('[') {
                let elements: Vec<&RawValue> = serde_json::from_str(value.get()).map_err(not_json)?;
                elements.into_iter().map(|element| json_text(element, 2)).collect::<Result<_>>()?
            } else {
                vec![json_text(value, 1)?]
            };
            self.0.insert(name.into(), list);
        }
        Ok(())
    }

    fn add_pairs(&mut self, pairs: impl IntoIterator<Item = (Bytes<'a>, Bytes<'a>)>) -> Result<()> {
        for (name, value) in pairs {
            self.0.entry(utf8(name)?).or_default().push(utf8(value)?);
        }
        Ok(())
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
