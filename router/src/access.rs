//! Who may do what.

use std::fmt;
use std::sync::Arc;

use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::units::quoted;
use crate::{Code, Result};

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

/// One token and what it allows. Only a digest of the token is kept.
#[derive(Clone)]
pub struct Identity {
    digest: [u8; 32],
    /// Rights, each on the names that start with a prefix.
    grants: Vec<(Right, String)>,
}

impl fmt::Debug for Identity {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.grants.fmt(formatter)
    }
}

/// The tokens that a server knows. The default has none and lets everyone do everything.
#[derive(Clone, Debug, Default)]
pub struct Tokens {
    guarded: bool,
    known: Vec<Arc<Identity>>,
    anonymous: Vec<(Right, String)>,
}

impl Tokens {
    /// Reads lines of `TOKEN RIGHT[,RIGHT...] [PREFIX]`. Errors name the line and never show its words,
    /// any of which may be a token.
    pub fn parse(text: &str) -> Result<Tokens, String> {
        let mut tokens = Tokens { guarded: true, ..Tokens::default() };
        for (line, number) in text.trim_start_matches('\u{feff}').lines().zip(1..) {
            tokens.add_line(line).map_err(|fault| {
                format!("line {number}: {fault}; a line is TOKEN RIGHTS [PREFIX], as in `s3cret push,read sensors-`")
            })?;
        }
        Ok(tokens)
    }

    fn add_line(&mut self, line: &str) -> Result<(), &'static str> {
        let mut words = line.split_whitespace().take_while(|word| !word.starts_with('#')).peekable();
        let Some(token) = words.next() else { return Ok(()) };
        let mut rights = words.next().ok_or("the token has no rights")?.to_owned();
        while let Some(word) = words.next_if(|word| rights.ends_with(',') || word.starts_with(',')) {
            rights += word;
        }
        let prefix = words.next().unwrap_or("");
        if Right::from_word(prefix).is_some() {
            return Err("rights are separated by commas, not spaces");
        } else if words.next().is_some() || prefix.contains(',') {
            return Err("there is more than one prefix (repeat the token on a line for each)");
        } else if prefix.contains(['*', '"', '\'']) {
            return Err("a prefix is plain text, with no * or quotes");
        }
        for word in rights.split(',') {
            let right = Right::from_word(word).ok_or("a right is not one of push, pop, read and admin")?;
            match token {
                "anonymous" => self.anonymous.push((right, prefix.into())),
                _ => self.grant(token, right, prefix),
            }
        }
        Ok(())
    }

    /// Gives `token` a right on the names that start with `prefix`.
    pub fn grant(&mut self, token: &str, right: Right, prefix: &str) {
        self.guarded = true;
        let digest: [u8; 32] = Sha256::digest(token).into();
        let position = self.known.iter().position(|known| known.digest == digest).unwrap_or_else(|| {
            self.known.push(Arc::new(Identity { digest, grants: Vec::new() }));
            self.known.len() - 1
        });
        Arc::make_mut(&mut self.known[position]).grants.push((right, prefix.into()));
    }

    /// Whether rights are checked at all.
    pub fn is_guarded(&self) -> bool {
        self.guarded
    }

    /// What a token that was known before a reload allows now.
    pub fn renew(&self, identity: &Identity) -> Option<Arc<Identity>> {
        self.find(&identity.digest)
    }

    /// A server without tokens ignores the one that a client sends.
    pub(crate) fn identify(&self, token: &[u8]) -> Result<Option<Arc<Identity>>> {
        match self.find(&Sha256::digest(token).into()) {
            None if self.guarded => {
                Err(Code::AUTH.because("the token is not known; check it for typing mistakes"))
            }
            found => Ok(found),
        }
    }

    fn find(&self, digest: &[u8; 32]) -> Option<Arc<Identity>> {
        // No early exit, so the time taken says nothing about which token matched or how nearly.
        self.known.iter().fold(None, |found, known| {
            if bool::from(known.digest.ct_eq(digest)) { Some(Arc::clone(known)) } else { found }
        })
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
