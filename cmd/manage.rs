//! Looking at and changing a queue as a whole.

use std::num::NonZeroUsize;

use hopperq::suggest::closest;
use hopperq_client::Setting;
use hopperq_router::units::{parse_duration, quoted};

use crate::arguments::{Arguments, COUNT, parse_number};
use crate::failure::{Outcome, Result};
use crate::{output, server};

const ID: &str = "a message id";

pub fn peek(arguments: &Arguments) -> Result<Outcome> {
    match server::queue(arguments)?.peek()? {
        Some(message) => output::print_body(message.body, arguments.has("raw")),
        None => Ok(Outcome::NothingThere),
    }
}

pub fn list(arguments: &Arguments) -> Result<Outcome> {
    const PAGE_MESSAGES: usize = 100;
    let max = arguments.number("max", COUNT)?.map_or(usize::MAX, NonZeroUsize::get);
    let mut after = arguments.number("after", ID)?;
    let mut client = server::queue(arguments)?;
    let mut count = 0;
    loop {
        let page = client.list(after, PAGE_MESSAGES.min(max - count))?;
        count += page.messages.len();
        after = page.next;
        let is_still_read = output::print_listing(page.messages.iter().map(output::json))?;
        if after.is_none() || count >= max || !is_still_read {
            return Ok(Outcome::found(count > 0));
        }
    }
}

pub fn queues(arguments: &Arguments) -> Result<Outcome> {
    let names = server::connect(arguments)?.queues()?;
    let outcome = Outcome::found(!names.is_empty());
    output::print_listing(names)?;
    Ok(outcome)
}

pub fn cancel(arguments: &Arguments) -> Result<Outcome> {
    let id = arguments.number("cancel", ID)?.unwrap_or_default();
    Ok(Outcome::found(server::queue(arguments)?.cancel(id)?))
}

pub fn move_all(arguments: &Arguments) -> Result<Outcome> {
    let destination = arguments.text("move")?.unwrap_or_default();
    let count = server::queue(arguments)?.move_all(&destination)?;
    output::print_line(count)?;
    Ok(Outcome::found(count > 0))
}

pub fn settings(arguments: &Arguments) -> Result<Outcome> {
    let changes = arguments
        .words()
        .iter()
        .map(|word| parse_setting(word).map_err(|reason| format!("{}: {reason}", quoted(word))))
        .collect::<Result<Vec<_>, _>>()?;
    output::print_json(&server::queue(arguments)?.change_settings(&changes)?)
}

fn parse_setting(word: &[u8]) -> Result<Setting, String> {
    const NAMES: [&str; 4] = ["max_attempts", "dead_letter", "max_length", "ttl"];
    let word = str::from_utf8(word).map_err(|_| "a setting must be UTF-8")?;
    let (name, value) =
        word.split_once('=').ok_or("write a setting as NAME=VALUE, or NAME=none to clear it")?;
    let value = (value != "none").then_some(value);
    Ok(match name.replace('-', "_").as_str() {
        "max_attempts" => Setting::MaxAttempts(value.map(|text| parse_number(text, COUNT)).transpose()?),
        "dead_letter" => Setting::DeadLetter(value.map(String::from)),
        "max_length" => Setting::MaxLength(value.map(|text| parse_number(text, COUNT)).transpose()?),
        "ttl" => Setting::Ttl(value.map(parse_duration).transpose()?),
        _ => {
            return Err(match closest(name, NAMES) {
                Some(meant) => format!("there is no such setting; did you mean {meant}?"),
                None => format!("there is no such setting; they are {}", NAMES.join(", ")),
            });
        }
    })
}
