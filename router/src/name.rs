use std::cmp::Ordering;
use std::fmt;
use std::ops::Deref;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use smol_str::SmolStr;
use xxhash_rust::xxh3::xxh3_64;

use crate::units::quoted;
use crate::{Code, Result};

/// A valid name for a queue, filter, stream or topic.
///
/// Names sort by hash first, which makes a [`crate::SortedMap`] of them nearly as quick as a hash table,
/// with no pause to grow and no harm from names chosen to collide. Receipts carry part of the hash, and
/// stored names are checked as they are read, so the hash can never change nor the rule be tightened.
#[derive(Clone, Debug)]
pub struct Name<'a> {
    hash: u64,
    text: Text<'a>,
}

/// A short name lies inside the map that holds it, which saves a cache miss for each search.
#[derive(Clone, Debug)]
enum Text<'a> {
    Borrowed(&'a str),
    Owned(SmolStr),
}

impl<'a> Name<'a> {
    pub const MAX_BYTES: usize = 255;

    pub fn new(bytes: &'a (impl AsRef<[u8]> + ?Sized)) -> Result<Self> {
        let bytes = bytes.as_ref();
        let text = str::from_utf8(bytes).map_err(|_| bad(bytes, "is not UTF-8"))?;
        fault(text).map_or_else(|| Ok(Name::hashed(text)), |fault| Err(bad(bytes, fault)))
    }

    #[inline(always)]
    fn hashed(text: &'a str) -> Self {
        Name { hash: xxh3_64(text.as_bytes()), text: Text::Borrowed(text) }
    }

    /// What a connection uses until it selects another.
    pub fn initial() -> Name<'static> {
        Name::new("default").expect("a valid name")
    }

    pub fn borrowed(&self) -> Name<'_> {
        Name { hash: self.hash, text: Text::Borrowed(self) }
    }

    pub fn owned(&self) -> Name<'static> {
        Name { hash: self.hash, text: Text::Owned(SmolStr::new(&**self)) }
    }

    pub(crate) fn hash(&self) -> u64 {
        self.hash
    }

    /// Not a name, but a place in the order: just before every name with this hash.
    pub(crate) fn before_hash(hash: u64) -> Name<'static> {
        Name { hash, text: Text::Borrowed("") }
    }
}

/// Kept apart from the making of a name, whose large result is slow to pass on in a replay of millions.
#[inline]
fn fault(text: &str) -> Option<&'static str> {
    let is_plain = |byte: u8| matches!(byte, b'!'..=b'~') & (byte != b'/') & (byte != b',');
    if text.is_empty() {
        Some("is empty")
    } else if text.len() > Name::MAX_BYTES {
        Some("is too long")
    } else if text.bytes().all(is_plain) {
        None
    } else if text.contains(|c: char| c.is_control() || c == '/' || c == ',') {
        Some("holds a forbidden character")
    } else {
        // `USE` trims its line, so it could not tell such a name from the one without.
        (text.trim() != text).then_some("starts or ends with white space")
    }
}

#[cold]
fn bad(name: &[u8], fault: &str) -> crate::Refusal {
    let rule = "a name is 1 to 255 bytes of UTF-8 with no control characters, '/' or ','";
    Code::BAD_NAME.because(format!("the name {} {fault}; {rule}", quoted(name)))
}

impl Deref for Name<'_> {
    type Target = str;

    #[inline]
    fn deref(&self) -> &str {
        match &self.text {
            Text::Borrowed(text) => text,
            Text::Owned(text) => text,
        }
    }
}

impl fmt::Display for Name<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self)
    }
}

impl PartialEq<Name<'_>> for Name<'_> {
    #[inline(always)]
    fn eq(&self, other: &Name<'_>) -> bool {
        self.hash == other.hash && **self == **other
    }
}

impl Eq for Name<'_> {}

impl PartialOrd<Name<'_>> for Name<'_> {
    #[inline]
    fn partial_cmp(&self, other: &Name<'_>) -> Option<Ordering> {
        Some(Name::cmp(self, other))
    }
}

impl Ord for Name<'_> {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        self.hash.cmp(&other.hash).then_with(|| str::cmp(self, other))
    }
}

impl Serialize for Name<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self)
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Name<'a> {
    #[inline(always)]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // Only JSON has escapes, which keep a name from being borrowed.
        if deserializer.is_human_readable() {
            let text = String::deserialize(deserializer)?;
            return Name::new(&text).map(|name| name.owned()).map_err(|bad| de::Error::custom(bad.message));
        }
        let text = <&str>::deserialize(deserializer)?;
        match fault(text) {
            None => Ok(Name::hashed(text)),
            Some(fault) => Err(de::Error::custom(bad(text.as_bytes(), fault).message)),
        }
    }
}
