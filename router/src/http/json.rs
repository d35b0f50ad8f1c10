//! JSON that clients send, kept as their text so that numbers lose no digits.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde_json::value::RawValue;

use super::malformed;
use crate::Result;

const MAX_NESTING: usize = 128;

pub type Members<'a> = BTreeMap<String, &'a RawValue>;

pub fn without_bom(body: &[u8]) -> &[u8] {
    body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body)
}

/// The same text without the space between tokens. `depth` is how many arrays and objects lie around it.
pub fn compact(json: &RawValue, mut depth: usize) -> Result<Cow<'_, str>> {
    let (text, mut compacted, mut copied) = (json.get(), String::new(), 0);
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
