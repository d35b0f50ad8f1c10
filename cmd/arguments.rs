//! The command line: which options exist, which go together, and their values.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::str::FromStr;
use std::time::Duration;

use getopts::{Fail, HasArg, Matches, Occur, Options};
use hopperq::suggest::closest;
use hopperq_router::units::{parse_duration, quoted};

use crate::failure::{Failure, Result};

/// Each action, with the options that only it and its like accept. `=` marks those that take a value.
const ACTIONS: &[(&str, &str)] = &[
    ("push=", "queue= lines priority= delay= ttl= dedup= type= id raw"),
    ("pop", "queue= wait= raw follow exec= jobs= attempts= retry-delay= lease= drain"),
    ("peek", "queue= raw"),
    ("list", "queue= max= after="),
    ("stats", "queue="),
    ("queues", ""),
    ("settings", "queue="),
    ("cancel=", "queue="),
    ("move=", "queue="),
    ("purge", "queue="),
    ("drop", "queue="),
    ("call=", "wait= no-wait raw"),
    ("serve=", "exec= jobs="),
    ("subscribers=", ""),
    ("bloom-add=", "filter= capacity= error= lines"),
    ("bloom-check=", "filter= lines"),
    ("bloom-delete=", "filter= lines"),
    ("bloom-info", "filter="),
    ("bloom-drop", "filter="),
];
const FOR_ANY_ACTION: &str = "host= port= token= tls ca= timeout= help version";
const LETTERS: &[(&str, &str)] =
    &[("push", "u"), ("pop", "o"), ("wait", "w"), ("queue", "q"), ("host", "h"), ("port", "p")];
const FROM_ENVIRONMENT: &[&str] = &["queue", "host", "port", "token", "ca"];

pub struct Arguments(Matches);

impl Arguments {
    pub fn parse(arguments: impl Iterator<Item = OsString>) -> Result<Self> {
        let mut declared: Vec<&str> = ACTIONS
            .iter()
            .flat_map(|(action, options)| options.split_whitespace().chain([*action]))
            .chain(FOR_ANY_ACTION.split(' '))
            .collect();
        declared.sort_unstable();
        declared.dedup();
        let mut options = Options::new();
        for option in &declared {
            let name = name_of(option);
            let takes_value = if name == *option { HasArg::No } else { HasArg::Yes };
            options.opt(letter_of(name).unwrap_or(""), name, "", "", takes_value, Occur::Optional);
        }

        let arguments: Vec<String> = arguments.map(|argument| widen(argument.as_bytes())).collect();
        refuse_likely_slips(&arguments, &declared)?;
        options.parse(arguments).map(Self).map_err(|fail| explain(fail, &declared))
    }

    /// The one action asked for, provided that every other option suits it.
    pub fn action(&self) -> Result<&'static str> {
        let mut given = ACTIONS.iter().map(|&(action, options)| (name_of(action), options));
        let Some((action, accepted)) = given.find(|(action, _)| self.has(action)) else {
            return Err("say what to do, such as -u TEXT to push or -o to pop; see cmd --help".into());
        };
        if let Some((other, _)) = given.find(|(other, _)| self.has(other)) {
            return Err(
                format!("{} and {} cannot be done at once; choose one", flag(action), flag(other)).into()
            );
        }
        let stray = ACTIONS.iter().flat_map(|(_, options)| options.split_whitespace()).find(|option| {
            self.has(name_of(option)) && !accepted.split(' ').any(|accepted| accepted == *option)
        });
        if let Some(stray) = stray {
            self.refuse_with(action, &[name_of(stray)])?;
        }
        match self.words().first() {
            Some(word) if !matches!(action, "call" | "settings") => {
                Err(format!("{} belongs to no option; put quotes around a text with spaces", quoted(word))
                    .into())
            }
            _ => Ok(action),
        }
    }

    /// Fails if `option` was given together with any of `others`.
    pub fn refuse_with(&self, option: &str, others: &[&str]) -> Result<()> {
        match others.iter().find(|other| self.has(option) && self.has(other)) {
            Some(other) => {
                Err(format!("{} does not go with {}; see cmd --help", flag(other), flag(option)).into())
            }
            None => Ok(()),
        }
    }

    /// Fails if any of `others` was given without `option`.
    pub fn refuse_without(&self, option: &str, others: &[&str]) -> Result<()> {
        match others.iter().find(|other| !self.has(option) && self.has(other)) {
            Some(other) => Err(format!("{} needs {}; see cmd --help", flag(other), flag(option)).into()),
            None => Ok(()),
        }
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.opt_present(name)
    }

    /// The arguments that are not options.
    pub fn words(&self) -> Vec<Vec<u8>> {
        self.0.free.iter().map(|word| narrow(word)).collect()
    }

    pub fn bytes(&self, name: &str) -> Option<Vec<u8>> {
        self.0.opt_str(name).map(|value| narrow(&value)).or_else(|| {
            let value = FROM_ENVIRONMENT.contains(&name).then(|| std::env::var_os(variable(name)))??;
            // An empty queue name is refused, or a script with an unset variable would act on `default`.
            (!value.is_empty() || name == "queue").then(|| value.into_vec())
        })
    }

    pub fn os_string(&self, name: &str) -> Option<OsString> {
        self.bytes(name).map(OsString::from_vec)
    }

    pub fn text(&self, name: &str) -> Result<Option<String>> {
        self.read(name, |text| Ok(text.to_owned()))
    }

    pub fn duration(&self, name: &str) -> Result<Option<Duration>> {
        self.read(name, parse_duration)
    }

    pub fn number<T: FromStr>(&self, name: &str, expected: &str) -> Result<Option<T>> {
        self.read(name, |text| parse_number(text, expected))
    }

    pub fn read<T>(&self, name: &str, parse: impl FnOnce(&str) -> Result<T, String>) -> Result<Option<T>> {
        let Some(bytes) = self.bytes(name) else { return Ok(None) };
        let value = str::from_utf8(&bytes).map_err(|_| "the value must be UTF-8".to_owned()).and_then(parse);
        let source = if self.has(name) { flag(name) } else { variable(name) };
        Ok(Some(value.map_err(|reason| format!("{source}: {reason}"))?))
    }
}

pub const COUNT: &str = "a whole number above 0";

pub fn parse_number<T: FromStr>(text: &str, expected: &str) -> Result<T, String> {
    text.trim().parse().map_err(|_| format!("{} is not {expected}", quoted(text)))
}

/// getopts would read `-u --lines` as a text to push, and `-help` as the host "elp".
fn refuse_likely_slips(arguments: &[String], declared: &[&str]) -> Result<()> {
    let mut arguments = arguments.iter().take_while(|argument| *argument != "--");
    while let Some(argument) = arguments.next() {
        match spelled(argument, declared) {
            Some(option) if option.ends_with('=') => {
                if let Some(next) = arguments.next().filter(|next| spelled(next, declared).is_some()) {
                    let escape = format!("if that is the value, write --{option}{next}");
                    return Err(format!("{argument} needs a value before {next}; {escape}").into());
                }
            }
            None if spelled(&format!("-{argument}"), declared).is_some() && argument.starts_with('-') => {
                return Err(format!("there is no option {argument}; did you mean -{argument}?").into());
            }
            _ => {}
        }
    }
    Ok(())
}

fn explain(fail: Fail, declared: &[&str]) -> Failure {
    let dashed = |name: &str| format!("{}{name}", if name.chars().count() == 1 { "-" } else { "--" });
    let problem = match fail {
        Fail::UnrecognizedOption(name) => {
            let unknown = format!("there is no option {}", quoted(narrow(&dashed(&name))));
            match closest(&name, declared.iter().map(|option| name_of(option))) {
                Some(meant) => return format!("{unknown}; did you mean --{meant}?").into(),
                None => unknown,
            }
        }
        Fail::ArgumentMissing(name) | Fail::OptionMissing(name) => format!("{} needs a value", dashed(&name)),
        Fail::OptionDuplicated(name) => format!("{} was given twice", flag(&name)),
        Fail::UnexpectedArgument(name) => format!("{} takes no value", dashed(&name)),
    };
    format!("{problem}; see cmd --help").into()
}

fn name_of(declared: &str) -> &str {
    declared.trim_end_matches('=')
}

fn letter_of(name: &str) -> Option<&'static str> {
    LETTERS.iter().find(|(long, _)| *long == name).map(|&(_, letter)| letter)
}

/// An option as people usually type it.
fn flag(name: &str) -> String {
    letter_of(name).map_or_else(|| format!("--{name}"), |letter| format!("-{letter}"))
}

fn variable(name: &str) -> String {
    format!("HOPPERQ_{}", name.to_uppercase())
}

/// The declared option that `argument` spells, long or short.
fn spelled<'a>(argument: &str, declared: &[&'a str]) -> Option<&'a str> {
    let rest = argument.strip_prefix('-')?;
    let spells = |name| rest.strip_prefix('-') == Some(name) || letter_of(name) == Some(rest);
    declared.iter().copied().find(|option| spells(name_of(option)))
}

/// getopts takes only UTF-8, so each byte passes through it as one character.
fn widen(bytes: &[u8]) -> String {
    bytes.iter().copied().map(char::from).collect()
}

fn narrow(widened: &str) -> Vec<u8> {
    widened.chars().map(|byte| byte as u8).collect()
}
