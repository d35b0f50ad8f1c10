//! Options from the command line, or else from the environment.

use std::env::{self, VarError};
use std::ffi::OsString;
use std::str::FromStr;

use getopts::Fail;

use crate::suggest;

/// One option. `--data-dir` is also `HOPPERQ_DATA_DIR`.
#[derive(Clone, Copy, Debug)]
pub struct Flag {
    pub name: &'static str,
    /// What `--help` calls its value; empty for a switch.
    pub value: &'static str,
    pub help: &'static str,
}

pub struct Arguments {
    matches: getopts::Matches,
}

impl Arguments {
    pub(super) fn parse(flags: &[Flag]) -> Result<Arguments, String> {
        let mut parser = getopts::Options::new();
        for Flag { name, value, help } in flags {
            let short = short_form(name);
            match *value {
                "" => parser.optflagmulti(short, name, help),
                _ => parser.optmulti(short, name, help, value),
            };
        }
        let words: Result<Vec<_>, _> = env::args_os().skip(1).map(OsString::into_string).collect();
        let words = words.map_err(|word| format!("{word:?} is not UTF-8"))?;
        // getopts would read `-port` as `-p ort`.
        let is_long = |name: &&str| name.len() > 2 && name.starts_with(|it: char| it.is_ascii_alphabetic());
        let one_dash =
            words.iter().filter_map(|word| word.strip_prefix('-')?.split('=').next()).find(is_long);
        let unknown = |typed: &str| match suggest::closest(typed, flags.iter().map(|flag| flag.name)) {
            Some(meant) => format!("unknown option {typed:?}; did you mean --{meant}?"),
            None => format!("unknown option {typed:?}; --help lists them"),
        };
        match (parser.parse(&words), one_dash) {
            (_, Some(typed)) if flags.iter().any(|flag| flag.name == typed) => {
                Err(format!("unknown option -{typed}; did you mean --{typed}?"))
            }
            (Ok(matches), _) => Ok(Arguments { matches }),
            (Err(Fail::UnrecognizedOption(letter)), Some(typed)) if letter.len() == 1 => Err(unknown(typed)),
            (Err(Fail::UnrecognizedOption(typed)), _) => Err(unknown(&typed)),
            (Err(Fail::ArgumentMissing(name)), _) => {
                Err(format!("{} needs a value; see --help", dashed(&name)))
            }
            (Err(Fail::UnexpectedArgument(name)), _) => Err(format!("{} takes no value", dashed(&name))),
            (Err(other), _) => Err(format!("{other}; see --help")),
        }
    }

    /// Every value of an option that may be repeated or hold a list with commas.
    pub fn list(&self, name: &str) -> Result<Vec<String>, String> {
        let values = self.values(name)?;
        let items = values.iter().flat_map(|value| value.split(',')).map(str::trim);
        Ok(items.filter(|item| !item.is_empty()).map(str::to_owned).collect())
    }

    /// Reads an option's last value with `parse`, whose error says what is wrong with it.
    pub fn parsed<T>(
        &self,
        name: &str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<Option<T>, String> {
        self.values(name)?
            .pop()
            .map(|value| parse(&value).map_err(|fault| format!("--{name}: {fault}")))
            .transpose()
    }

    pub fn text(&self, name: &str) -> Result<Option<String>, String> {
        Ok(self.values(name)?.pop())
    }

    /// A whole number of at least 1.
    pub fn count<T: FromStr + Default + PartialOrd>(&self, name: &str) -> Result<Option<T>, String> {
        self.parsed(name, |text| {
            let count = text.trim().parse().ok().filter(|count| *count > T::default());
            count.ok_or_else(|| format!("{text:?} is not a whole number of at least 1"))
        })
    }

    pub fn switch(&self, name: &str) -> Result<bool, String> {
        match environment(name)?.map(|value| value.to_ascii_lowercase()).as_deref() {
            _ if self.matches.opt_present(name) => Ok(true),
            Some("1" | "true" | "yes" | "on") => Ok(true),
            None | Some("0" | "false" | "no" | "off") => Ok(false),
            Some(other) => Err(format!("{}: {other:?} is neither 1 nor 0", variable(name))),
        }
    }

    /// Whether an option is on the command line itself.
    pub(super) fn is_typed(&self, name: &str) -> bool {
        self.matches.opt_present(name)
    }

    /// The words that are not options.
    pub(super) fn words(&self) -> &[String] {
        &self.matches.free
    }

    fn values(&self, name: &str) -> Result<Vec<String>, String> {
        let typed = self.matches.opt_strs(name);
        if typed.is_empty() { Ok(environment(name)?.into_iter().collect()) } else { Ok(typed) }
    }
}

/// `HOPPERQ_<NAME>`, unless it is unset or empty.
pub(super) fn environment(name: &str) -> Result<Option<String>, String> {
    match env::var(variable(name)) {
        Ok(value) => Ok(Some(value).filter(|value| !value.is_empty())),
        Err(VarError::NotPresent) => Ok(None),
        Err(VarError::NotUnicode(_)) => Err(format!("{} is not UTF-8", variable(name))),
    }
}

fn variable(name: &str) -> String {
    format!("HOPPERQ_{}", name.to_uppercase().replace('-', "_"))
}

fn dashed(name: &str) -> String {
    format!("{}{name}", if name.len() == 1 { "-" } else { "--" })
}

fn short_form(name: &str) -> &'static str {
    match name {
        "port" => "p",
        "help" => "h",
        _ => "",
    }
}

pub(super) fn describe(flags: &[Flag]) -> String {
    let line = |Flag { name, value, help }: &Flag| match short_form(name) {
        "" => format!("  {:<26}{help}\n", format!("--{name} {value}")),
        short => format!("  {:<26}{help}\n", format!("-{short}, --{name} {value}")),
    };
    flags.iter().map(line).collect()
}
