//! Who may do what.

use std::collections::HashMap;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use sha2::{Digest as _, Sha256};
use subtle::ConstantTimeEq;

use crate::units::quoted;
use crate::{Code, Result};

/// How many names a listing made in one go looks through for those that a token may read.
pub(crate) const SEARCHED_NAMES: usize = 20_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    /// Add data.
    Push,
    /// Consume data.
    Pop,
    /// Look without consuming.
    Read,
    /// Configure and delete; it includes the other three.
    Admin,
}

impl Right {
    fn word(self) -> &'static str {
        match self {
            Right::Push => "push",
            Right::Pop => "pop",
            Right::Read => "read",
            Right::Admin => "admin",
        }
    }

    fn from_word(word: &str) -> Option<Right> {
        let all = [Right::Push, Right::Pop, Right::Read, Right::Admin];
        all.into_iter().find(|right| right.word().eq_ignore_ascii_case(word))
    }
}

/// All that is kept of a token. It is looked up by a keyed hash and compared in constant time, so the
/// time taken says nothing about how nearly a guess matched.
#[derive(Clone, Copy, Eq)]
struct Digest([u8; 32]);

impl Digest {
    fn of(token: &[u8]) -> Digest {
        Digest(Sha256::digest(token).into())
    }
}

impl PartialEq for Digest {
    fn eq(&self, other: &Digest) -> bool {
        self.0.ct_eq(&other.0).into()
    }
}

impl Hash for Digest {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write(&self.0);
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("(hidden)")
    }
}

/// One token and what it allows.
#[derive(Clone, Debug)]
pub struct Identity {
    digest: Digest,
    /// Rights, each on the names that start with a prefix.
    grants: Vec<(Right, String)>,
}

/// The tokens that a server knows. The default has none and lets everyone do everything.
#[derive(Clone, Debug, Default)]
pub struct Tokens {
    guarded: bool,
    known: HashMap<Digest, Arc<Identity>>,
    anonymous: Vec<(Right, String)>,
}

impl Tokens {
    /// Reads lines of `TOKEN RIGHT[,RIGHT...] [PREFIX]`. Errors name the line and never show its words,
    /// any of which may be a token.
    pub fn parse(text: &str) -> Result<Tokens, String> {
        let mut tokens = Tokens { guarded: true, ..Tokens::default() };
        for (line, number) in text.lines().flat_map(|line| line.split('\r')).zip(1..) {
            tokens.add_line(line.trim_start_matches('\u{feff}')).map_err(|fault| {
                format!("line {number}: {fault}; a line is TOKEN RIGHTS [PREFIX], as in `s3cret push,read sensors-`")
            })?;
        }
        Ok(tokens)
    }

    fn add_line(&mut self, line: &str) -> Result<(), &'static str> {
        // After a token only a lone # starts a comment: to take the prefix #ops for one would grant every name.
        let mut words = line.split_whitespace().take_while(|word| *word != "#").peekable();
        let Some(token) = words.next().filter(|word| !word.starts_with('#')) else { return Ok(()) };
        if !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err("a token is visible ASCII characters, and the file is UTF-8");
        } else if token.starts_with(['"', '\'']) {
            return Err("a token takes no quotes");
        }
        let mut rights = words.next().ok_or("the token has no rights")?.to_owned();
        while let Some(word) = words.next_if(|word| rights.ends_with(',') || word.starts_with(',')) {
            rights += word;
        }
        let prefix = words.next().unwrap_or("");
        if Right::from_word(prefix).is_some() {
            return Err("rights are separated by commas, not spaces");
        } else if prefix.contains(char::is_control) {
            return Err("the prefix holds a control character");
        } else if prefix.starts_with('#') {
            return Err("a comment after a token needs a space after its #");
        } else if words.next().is_some() || prefix.contains(',') {
            return Err("there is more than one prefix (repeat the token on a line for each)");
        } else if prefix.contains(['*', '/', '"', '\'']) {
            return Err("a prefix is the plain start of a name, with no *, / or quotes");
        }
        for word in rights.split(',') {
            let right = Right::from_word(word).ok_or("a right is not one of push, pop, read and admin")?;
            if token.eq_ignore_ascii_case("anonymous") {
                self.anonymous.push((right, prefix.into()));
            } else {
                self.grant(token, right, prefix);
            }
        }
        Ok(())
    }

    /// Gives `token` a right on the names that start with `prefix`.
    pub fn grant(&mut self, token: &str, right: Right, prefix: &str) {
        self.guarded = true;
        let digest = Digest::of(token.as_bytes());
        let identity =
            self.known.entry(digest).or_insert_with(|| Identity { digest, grants: Vec::new() }.into());
        Arc::make_mut(identity).grants.push((right, prefix.into()));
    }

    /// Whether rights are checked at all.
    pub fn is_guarded(&self) -> bool {
        self.guarded
    }

    /// What a token that was known before a reload allows now.
    pub fn renew(&self, identity: &Identity) -> Option<Arc<Identity>> {
        self.known.get(&identity.digest).cloned()
    }

    /// A server without tokens ignores the one that a client sends.
    pub(crate) fn identify(&self, token: &[u8]) -> Result<Option<Arc<Identity>>> {
        match self.known.get(&Digest::of(token)).cloned() {
            None if self.guarded => {
                Err(Code::AUTH.because("the token is not known; check it for typing mistakes"))
            }
            found => Ok(found),
        }
    }

    /// With no `name`, the right on any prefix will do.
    pub(crate) fn allows(&self, identity: Option<&Identity>, right: Right, name: Option<&str>) -> bool {
        let grants = identity.map_or(&self.anonymous, |identity| &identity.grants);
        !self.guarded
            || grants.iter().any(|(held, prefix)| {
                (*held == right || *held == Right::Admin) && name.is_none_or(|name| name.starts_with(prefix))
            })
    }

    #[inline]
    pub(crate) fn check(&self, identity: Option<&Identity>, right: Right, name: Option<&str>) -> Result<()> {
        if self.guarded { self.check_guarded(identity, right, name) } else { Ok(()) }
    }

    fn check_guarded(&self, identity: Option<&Identity>, right: Right, name: Option<&str>) -> Result<()> {
        if self.allows(identity, right, name) {
            return Ok(());
        }
        if identity.is_none() {
            return Err(Code::AUTH.because("this needs a token; send AUTH, Authorization: Bearer or ?token="));
        }
        let scope = match name {
            None => "any name".into(),
            Some("") => "the whole server".into(),
            Some(name) => quoted(name),
        };
        Err(Code::FORBIDDEN.because(format!("the token lacks the {} right on {scope}", right.word())))
    }
}
