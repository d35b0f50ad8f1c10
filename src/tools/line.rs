//! The lines of a dump, as laid out in docs/backup.md.

use std::borrow::Cow;
use std::io::{self, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use hopperq_router::Time;
use serde::Deserialize;
use serde_json::value::RawValue;
use xxhash_rust::xxh3::xxh3_64_with_seed;

pub const VERSION: u64 = 1;

#[derive(Deserialize)]
pub struct First {
    pub hopperq_dump: u64,
    /// The server's clock, which must not go back.
    #[serde(default)]
    pub time: Time,
}

/// Any line after the first.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Line<'a> {
    #[serde(borrow)]
    pub structure: Option<Text<'a>>,
    #[serde(borrow)]
    pub change: Option<&'a RawValue>,
    pub change_base64: Option<Text<'a>>,
    pub label: Option<Text<'a>>,
    pub label_base64: Option<Text<'a>>,
    pub body: Option<Text<'a>>,
    pub body_base64: Option<Text<'a>>,
    #[serde(default)]
    pub end: bool,
    #[serde(rename = "check")]
    _check: Option<serde::de::IgnoredAny>,
}

/// Borrowed unless it has escapes, which a bare `Cow` inside an `Option` never is.
#[derive(Deserialize)]
pub struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// Adds `,"NAME":"text"`, or `,"NAME_base64":"..."` for bytes that are not UTF-8.
pub fn put_bytes(line: &mut Vec<u8>, name: &str, bytes: &[u8]) -> io::Result<()> {
    let Ok(text) = str::from_utf8(bytes) else { return put_base64(line, name, bytes) };
    write!(line, ",\"{name}\":")?;
    Ok(serde_json::to_writer(line, text)?)
}

pub fn put_base64(line: &mut Vec<u8>, name: &str, bytes: &[u8]) -> io::Result<()> {
    write!(line, ",\"{name}_base64\":\"{}\"", BASE64_STANDARD.encode(bytes))
}

/// The reverse of [`put_bytes`].
pub fn take_bytes<'a>(
    name: &str,
    text: Option<&'a Text<'_>>,
    base64: Option<&Text<'_>>,
) -> Result<Option<Cow<'a, [u8]>>, String> {
    match (text, base64) {
        (Some(_), Some(_)) => Err(format!("it has both {name} and {name}_base64")),
        (_, Some(Text(base64))) => match BASE64_STANDARD.decode(&**base64) {
            Ok(bytes) => Ok(Some(bytes.into())),
            Err(error) => Err(format!("{name}_base64 is not base64: {error}")),
        },
        (text, None) => Ok(text.map(|Text(text)| text.as_bytes().into())),
    }
}

/// The checksums that end the lines. Each starts from the one before, so a lost or moved line shows too.
#[derive(Default)]
pub struct Chain(u32);

type Ending = [u8; 20];

impl Chain {
    /// What follows a line's last field.
    pub fn ending(&mut self, fields: &[u8]) -> Ending {
        self.0 = xxh3_64_with_seed(fields, self.0.into()) as u32;
        let mut ending = *br#","check":"01234567"}"#;
        write!(&mut ending[10..18], "{:08x}", self.0).expect("eight digits");
        ending
    }

    pub fn accepts(&mut self, line: &[u8]) -> bool {
        line.split_last_chunk().is_some_and(|(fields, ending)| self.ending(fields) == *ending)
    }
}
