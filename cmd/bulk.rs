//! One request for each line of standard input, with an exact account if it stops part-way.

use std::io::{IsTerminal, stdin, stdout};

use hopperq_client::{Batch, Error};

use crate::failure::{Failure, Result};
use crate::input::{Line, Lines};
use crate::terminal::Progress;
use crate::{output, terminal};

/// Pipelines the lines through `send` as they arrive, and prints what `print` makes of each reply.
/// `verb` is a past participle for messages, such as "pushed".
pub fn for_each_line<T>(
    verb: &str,
    mut send: impl FnMut(&[Line]) -> Batch<T>,
    mut print: impl FnMut(&mut Vec<u8>, &Line, &T),
) -> Result<()> {
    let mut input = Lines::new(stdin());
    let progress = Progress::new(!stdin().is_terminal());
    let (mut accepted, mut longest) = (0, 0);
    let mut printed = Vec::new();
    let tally = |failure: Failure, accepted: u64| {
        let were = if accepted == 1 { "line was" } else { "lines were" };
        Failure::from(format!("{failure}; {accepted} {were} {verb}"))
    };
    while let Some(lines) = input.arrived().map_err(|failure| tally(failure, accepted))? {
        // Only a line longer than all before it can be too large. Ending the pipeline there means
        // that nothing after it has been sent when it is refused.
        let is_longest_yet = |line: &Line| {
            let is_longest = line.text.len() > longest;
            longest = longest.max(line.text.len());
            is_longest
        };
        for lines in lines.split_inclusive(is_longest_yet) {
            let batch = send(lines);
            printed.clear();
            for (line, reply) in lines.iter().zip(&batch.replies) {
                if let Ok(reply) = reply {
                    accepted += 1;
                    print(&mut printed, line, reply);
                }
            }
            if !printed.is_empty() && stdout().is_terminal() {
                terminal::clear_progress();
            }
            let printing = output::print(&printed);
            if let Some((failure, left_over)) = what_failed(lines, &batch) {
                return Err(format!("{}; {left_over}", tally(failure, accepted)).into());
            }
            printing.map_err(|failure| tally(failure, accepted))?;
            progress.show(accepted, || verb);
        }
    }
    Ok(())
}

/// The first fault in a batch, and which lines are still to do.
fn what_failed<T>(lines: &[Line], batch: &Batch<T>) -> Option<(Failure, String)> {
    let first = batch.replies.iter().position(Result::is_err).unwrap_or(batch.replies.len());
    let cause = match batch.replies.get(first) {
        Some(Err(refusal)) => Failure::from(Error::from(refusal.clone())).to_string(),
        _ => batch.cut_short.as_ref()?.to_string(),
    };

    let past_accepted = batch.replies.iter().rposition(Result::is_ok).map_or(0, |last| last + 1);
    let after_all = lines[lines.len() - 1].number + 1;
    let number_at = |index: usize| lines.get(index).map_or(after_all, |line| line.number);
    let gaps: Vec<String> = (0..past_accepted)
        .filter(|&index| batch.replies[index].is_err())
        .map(|index| number_at(index).to_string())
        .collect();
    let mut left_over = format!("go on from line {}", number_at(past_accepted));
    if !gaps.is_empty() {
        left_over += &format!(", and repeat these: {}", gaps.join(" "));
    }
    if let Some(Error::Interrupted(_)) = batch.cut_short {
        let unanswered = number_at(batch.replies.len());
        left_over += &format!(", but lines {unanswered} to {} may have gone through", after_all - 1);
    }
    Some((format!("line {}: {cause}", number_at(first)).into(), left_over))
}
