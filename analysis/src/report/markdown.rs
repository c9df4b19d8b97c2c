//! `summary.md`. Every part is capped, which keeps the whole under GitHub's 65,536 characters.

use super::{
    findings::Finding,
    headline::{Answer, Headline, problem_title},
    reproduce,
    view::View,
};
use crate::{
    Verdict,
    text::{one_line, percent},
    words::{self, count, number, short_commit},
};

const FINDINGS: usize = 10;
const EXAMPLES: usize = 3;
/// Problems, caveats and reasons for not running.
const REMARKS: usize = 5;
const TEXT_CHARS: usize = 240;
const COMMAND_CHARS: usize = 700;
const LOG_CHARS: usize = 1200;
/// Blocks past this many bytes are left out, however odd the names in them.
const BYTES: usize = 60_000;

pub fn render(view: &View) -> String {
    let headline = Headline::of(view);
    let sign = match headline.answer {
        Answer::Fail => "❌",
        Answer::Unknown => "⚠️",
        Answer::Pass => "✅",
        Answer::Info => "ℹ️",
    };
    let mut blocks =
        vec![format!("## {sign} {}", headline.title), subject(view), text(&headline.detail)];
    let counts = view
        .counts()
        .into_iter()
        .map(|(verdict, n)| format!("**{}** {}", number(n), verdict.name()));
    blocks.push(counts.collect::<Vec<_>>().join(" · "));
    blocks.extend(capped(&headline.caveats, REMARKS, |caveat| format!("> {}", text(caveat))));
    blocks.extend(capped(&view.info.problems, REMARKS, |problem| {
        let line = format!("**{}**: {}", text(&problem_title(problem)), text(&problem.message));
        let log = problem.log.trim_end();
        let tail = log.char_indices().rev().nth(LOG_CHARS).map_or(log, |(at, _)| &log[at..]);
        if log.is_empty() { line } else { format!("{line}\n\n{}", fenced("text", tail)) }
    }));

    blocks.extend(view.sections.iter().filter_map(|added| {
        section(added.title, capped(&added.lines, FINDINGS, |line| format!("- {}", text(line))))
    }));

    let (bad, good): (Vec<&Finding>, Vec<&Finding>) = view
        .findings
        .iter()
        .partition(|finding| matches!(finding.verdict, Verdict::Broken | Verdict::Regressed));
    let line = |finding: &&Finding| {
        format!("- **{}** {}: {}", finding.verdict.name(), text(&finding.title), finding.extent)
    };
    blocks.extend(section("What to look at", capped(&bad, FINDINGS, line)));
    if !bad.is_empty() {
        let each: Vec<String> =
            bad.iter().take(FINDINGS).map(|finding| examples(view, finding)).collect();
        let summary =
            "<details><summary>The worst cases of each, and how to reproduce them</summary>";
        blocks.push(format!("{summary}\n\n{}\n\n</details>", each.join("\n\n")));
    }
    blocks.extend(section("Better", capped(&good, REMARKS, line)));
    let omissions = capped(&view.omissions(), REMARKS, |omission| {
        let (cases, on) =
            (count(omission.rows.len(), "case"), text(&view.platforms_of(&omission.rows)));
        format!("- **{}** {cases} on {on}: {}", omission.verdict.name(), text(omission.reason))
    });
    blocks.extend(section("What did not run", omissions));

    let mut summary = String::new();
    for block in blocks.into_iter().filter(|block| !block.is_empty()) {
        if summary.len() + block.len() < BYTES {
            summary += &format!("{block}\n\n");
        }
    }
    summary + "Every case, its rounds and the architectures side by side are in `report.html`.\n"
}

fn subject(view: &View) -> String {
    let info = view.info;
    let named =
        |prefix: &str, name: &str| (!name.is_empty()).then(|| format!("{prefix} {}", code(name)));
    let parts = [
        named("head", short_commit(&info.head_commit)),
        named("base", short_commit(&info.base_commit)),
        named("suite", &info.suite),
        named("run", &info.run),
    ];
    let subject = (!info.head_subject.is_empty()).then(|| text(&info.head_subject));
    subject.into_iter().chain(parts.into_iter().flatten()).collect::<Vec<_>>().join(" · ")
}

fn examples(view: &View, finding: &Finding) -> String {
    let rows = capped(&finding.rows, EXAMPLES, |&row| {
        let row = &view.rows[row];
        let what = match (row.verdict.change, row.verdict.change_low.zip(row.verdict.change_high)) {
            (Some(change), Some((low, high))) => {
                format!("{} ({} to {})", percent(change), percent(low), percent(high))
            }
            _ => text(&row.verdict.reason),
        };
        format!("- {} on {}: {what}", code(row.id()), text(&view.platforms[row.case.platform]))
    });
    let choices = [&finding.rows[..], &finding.rows[..1]].into_iter();
    let command = choices
        .filter_map(|rows| reproduce::command(view, rows))
        .find(|command| command.len() <= COMMAND_CHARS);
    let blocks = [format!("**{}**", text(&finding.title)), rows.join("\n")];
    blocks
        .into_iter()
        .chain(command.map(|command| fenced("sh", &command)))
        .collect::<Vec<_>>()
        .join("\n\n")
}

fn section(title: &str, lines: Vec<String>) -> Option<String> {
    (!lines.is_empty()).then(|| format!("### {title}\n\n{}", lines.join("\n")))
}

fn capped<T>(items: &[T], most: usize, line: impl Fn(&T) -> String) -> Vec<String> {
    let rest = (items.len() > most).then(|| format!("- and {} more", number(items.len() - most)));
    items.iter().take(most).map(line).chain(rest).collect()
}

/// Plain words as they are, and any other as code. Backslashes would not do: a forge makes links
/// of `@name`, `#1` and addresses after it has read the Markdown.
fn text(text: &str) -> String {
    let is_plain = |place: usize, word: &str| {
        let core =
            word.trim_start_matches('(').trim_end_matches([',', '.', ':', ';', ')', '%', '…']);
        let inert = core.chars().all(|c| c.is_alphanumeric() || "_-+,'.".contains(c));
        let marks_up =
            core.starts_with('_') || core.ends_with('_') || core.to_lowercase().contains("www.");
        let numbered =
            word.trim_start_matches(|c: char| c.is_ascii_digit()).starts_with(['.', ')']);
        let starts_a_list = place == 0 && (numbered || word.starts_with(['-', '+']));
        inert && !marks_up && !starts_a_list
    };
    let text = shortened(&one_line(text));
    let words = text.split_whitespace().enumerate();
    let words =
        words.map(|(place, word)| if is_plain(place, word) { word.to_owned() } else { code(word) });
    words.collect::<Vec<_>>().join(" ")
}

fn code(text: &str) -> String {
    let text = shortened(&one_line(text));
    let ticks = "`".repeat(longest_ticks(&text) + 1);
    let pad = if text.contains('`') { " " } else { "" };
    format!("{ticks}{pad}{text}{pad}{ticks}")
}

fn fenced(language: &str, text: &str) -> String {
    let fence = "`".repeat(longest_ticks(text).max(2) + 1);
    format!("{fence}{language}\n{}\n{fence}", words::printable(text))
}

fn longest_ticks(text: &str) -> usize {
    text.split(|c| c != '`').map(str::len).max().unwrap_or(0)
}

fn shortened(text: &str) -> String {
    text.char_indices()
        .nth(TEXT_CHARS)
        .map_or(text.to_owned(), |(at, _)| format!("{}…", &text[..at]))
}
