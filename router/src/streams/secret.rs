//! What a client shows to reach a stream.

use std::borrow::Cow;

use sha2::{Digest as _, Sha256};

use super::state::Digest;
use crate::units::hexadecimal_digit;
use crate::{Code, Key, Name, Result};

/// A stream's key, which lets one read and write, or the key's SHA-256, which lets one only write.
///
/// It has no `Debug`, so that it cannot end up in a log.
#[derive(Clone)]
pub struct Secret<'a> {
    key: Option<Name<'a>>,
    hash_in_hex: [u8; 64],
    digest: Digest,
}

impl<'a> Secret<'a> {
    pub fn key(key: &'a [u8]) -> Result<Self> {
        let name = Name::new(key)?;
        let hash = Sha256::digest(key);
        let digit = |nth: usize| hexadecimal_digit(hash[nth / 2].into(), 1 - nth as u32 % 2);
        Ok(Secret::new(Some(name), std::array::from_fn(digit)))
    }

    pub fn hash(hex: &[u8]) -> Result<Self> {
        match <[u8; 64]>::try_from(hex) {
            Ok(hex) if hex.iter().all(u8::is_ascii_hexdigit) => {
                Ok(Secret::new(None, hex.map(|digit| digit.to_ascii_lowercase())))
            }
            _ => Err(Code::BAD_NAME.because("this takes the SHA-256 of a key, as 64 hexadecimal digits")),
        }
    }

    fn new(key: Option<Name<'a>>, hash_in_hex: [u8; 64]) -> Self {
        let digest = *Sha256::digest(hash_in_hex).first_chunk().expect("32 bytes hold 16");
        Secret { key, hash_in_hex, digest }
    }

    pub(super) fn owned(&self) -> Secret<'static> {
        Secret { key: self.key.as_ref().map(Name::owned), hash_in_hex: self.hash_in_hex, digest: self.digest }
    }

    pub(super) fn is_hash(&self) -> bool {
        self.key.is_none()
    }

    /// The secret as it was shown, which is what a token's prefix must match.
    pub(super) fn text(&self) -> &str {
        self.key.as_deref().unwrap_or_else(|| self.hex())
    }

    /// A message's name, escaped for a JSON string. A key has no control characters.
    pub(super) fn name(&self, by_hash: bool) -> Cow<'_, str> {
        match if by_hash { self.hex() } else { self.text() } {
            name if name.contains(['"', '\\']) => name.replace('\\', r"\\").replace('"', r#"\""#).into(),
            name => name.into(),
        }
    }

    pub(super) fn digest(&self) -> Digest {
        self.digest
    }

    pub(super) fn wait_key(&self) -> Key {
        Key::new("stream", &self.digest)
    }

    fn hex(&self) -> &str {
        str::from_utf8(&self.hash_in_hex).expect("hexadecimal digits")
    }
}
