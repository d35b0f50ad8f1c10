//! `cmd --bloom-add`, `--bloom-check` and `--bloom-delete`.

use hopperq_client::BloomAction;

use crate::arguments::Arguments;
use crate::failure::{Outcome, Result};
use crate::{bulk, output, server};

pub fn run(arguments: &Arguments, option: &str, action: BloomAction) -> Result<Outcome> {
    let item = arguments.bytes(option).unwrap_or_default();
    if item != b"-" && arguments.has("lines") {
        return Err(format!("--lines reads standard input; write cmd --{option} - < FILE").into());
    }
    let mut client = server::filter(arguments)?;
    let mut is_any_present = false;
    if item == b"-" {
        let verb = match action {
            BloomAction::Add => "added",
            BloomAction::Check => "checked",
            BloomAction::Delete => "deleted",
        };
        bulk::for_each_line(
            verb,
            |lines| client.bloom_all(action, lines.iter().map(|line| line.text)),
            |printed, line, &answer| {
                is_any_present |= answer;
                printed.extend_from_slice(if answer { b"1\t" } else { b"0\t" });
                printed.extend_from_slice(line.text);
                printed.push(b'\n');
            },
        )?;
    } else {
        is_any_present = client.bloom_all(action, [item]).into_result()?[0];
        output::print_line(u8::from(is_any_present))?;
    }
    Ok(Outcome::found(is_any_present || action == BloomAction::Add))
}
