//! Cleaning what a process printed before it leaves the node.

use primfleet_proto::{BuildFailed, complete_request::Outcome};

/// A build runs as the agent's user, so it may come upon the token's file and print it.
pub fn redact(outcome: &mut Outcome, token: &str) {
    let mut texts = Vec::new();
    match outcome {
        Outcome::BuildFailed(BuildFailed { reason, log, .. }) => texts.extend([reason, log]),
        Outcome::NodeFault(fault) => texts.push(&mut fault.reason),
        Outcome::Measured(measured) => {
            for invocation in &mut measured.invocations {
                let results = invocation.results.iter_mut().chain(&mut invocation.failures);
                texts.extend(results.map(|result| &mut result.message));
                texts.push(&mut invocation.log);
            }
        }
        Outcome::Built(built) => texts.extend(&mut built.warnings),
        Outcome::Described(described) => texts.push(&mut described.problem),
        Outcome::HandedBack(_) => {}
    }
    for text in texts {
        *text = without_token(text, Some(token));
    }
}

pub fn without_token(text: &str, token: Option<&str>) -> String {
    token.map_or_else(|| text.to_owned(), |token| text.replace(token, "[token]"))
}

/// A line's letters, less control characters and the sequences that colour a terminal.
pub fn without_escapes(line: &str) -> impl Iterator<Item = char> {
    let mut in_sequence = false;
    line.chars().filter(move |&letter| {
        let is_shown = !in_sequence && !letter.is_control();
        in_sequence = letter == '\x1b' || (in_sequence && !letter.is_ascii_alphabetic());
        is_shown
    })
}
