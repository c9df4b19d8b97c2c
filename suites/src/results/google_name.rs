//! What a Google Benchmark name says: the case, its parameters, and how it is run.
//!
//! The library joins these parts with `/`, in this order, leaving out those that are not set:
//! the function, its arguments, `min_time:`, `min_warmup_time:`, `iterations:`, `repeats:`,
//! `process_time`, `manual_time` or `real_time`, and `threads:`.

use std::{
    borrow::Cow,
    collections::{BTreeMap, HashMap, HashSet},
    sync::LazyLock,
};

use primfleet_model::Rename;
use regex::Regex;

/// The run options, which say only how long to measure.
const OPTIONS: &str =
    r"(?:/min_time:\d+\.\d+)?(?:/min_warmup_time:\d+\.\d+)?(?:/iterations:\d+)?(?:/repeats:\d+)?";
/// The parts that may follow them. These choose the clock or the number of threads, so they do make
/// another case.
const AFTER_OPTIONS: &str =
    r"(?:/process_time)?(?:/manual_time|/real_time)?(?:/threads:\d+)?(?: #\d+)?";

static RUN_OPTIONS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(&format!("({OPTIONS})({AFTER_OPTIONS})$")).expect("the pattern is valid")
});

/// Earlier releases stored ids with their run options. This rename leads from those to today's.
pub fn rename_without_run_options() -> Rename {
    Rename { from: RUN_OPTIONS.to_string(), to: "$2".into() }
}

/// A name or case id without `min_time`, `min_warmup_time`, `iterations` and `repeats`.
pub fn without_run_options(id: &str) -> Cow<'_, str> {
    match find_run_options(id) {
        Some(found) => format!("{}{}", &id[..found.start()], &id[found.end()..]).into(),
        None => id.into(),
    }
}

/// The run options in a name, such as `min_time:1.000/repeats:5`.
pub fn run_options(name: &str) -> Option<&str> {
    find_run_options(name).map(|found| &found.as_str()[1..])
}

fn find_run_options(name: &str) -> Option<regex::Match<'_>> {
    if !["_time:", "/iterations:", "/repeats:"].iter().any(|key| name.contains(key)) {
        return None;
    }
    RUN_OPTIONS.captures(name)?.get(1).filter(|found| !found.is_empty())
}

/// What each of one binary's cases is called: its name without run options, unless that would make
/// it the namesake of a case with other options.
pub fn case_names<'a>(names: &[&'a str]) -> Vec<Cow<'a, str>> {
    let mut spellings: HashMap<Cow<str>, HashSet<&str>> = HashMap::new();
    for name in names {
        spellings.entry(without_run_options(name)).or_default().insert(name);
    }
    let case_name = |&name: &&'a str| {
        let short = without_run_options(name);
        if spellings[&short].len() == 1 { short } else { name.into() }
    };
    names.iter().map(case_name).collect()
}

/// The parameters in a name:
///
/// | Name | Parameters |
/// |---|---|
/// | `sort/1024/bits:8` | `arg0` = 1024, `bits` = 8 |
/// | `sort<float, 256>` | `template0` = float, `template1` = 256 |
/// | `{"algo":"sort","cfg":{"bs":256}}`, with or without quotes | `algo` = sort, `bs` = 256 |
pub fn parameters(name: &str) -> BTreeMap<String, String> {
    let mut parameters = BTreeMap::new();
    let mut templates = Vec::new();
    for (place, part) in split_outside_brackets(name, '/').into_iter().enumerate() {
        let object = enclosed(part, '{', '}').filter(|_| !is_before(part, '<', '{'));
        if let Some(object) = object {
            add_members(object, &mut parameters);
        } else if let Some((key, value)) = key_and_value(part).filter(|_| place > 0) {
            parameters.insert(key.to_owned(), value.to_owned());
        } else if let Some(arguments) = enclosed(part, '<', '>') {
            templates.extend(split_outside_brackets(arguments, ','));
        } else if place > 0 && part.parse::<i64>().is_ok() {
            parameters.insert(format!("arg{}", place - 1), part.to_owned());
        }
    }
    for (place, argument) in templates.into_iter().filter(|text| !text.is_empty()).enumerate() {
        let (key, value) = match key_and_value(argument) {
            Some((key, value)) => (key.to_owned(), value),
            None => (format!("template{place}"), argument),
        };
        parameters.entry(key).or_insert_with(|| value.to_owned());
    }
    parameters
}

/// Adds an object's members, and those of the objects within it.
fn add_members(object: &str, parameters: &mut BTreeMap<String, String>) {
    let mut objects = vec![object];
    while let Some(object) = objects.pop() {
        for (key, value) in
            split_outside_brackets(object, ',').into_iter().filter_map(key_and_value)
        {
            match value.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')) {
                Some(inner) => objects.push(inner),
                None => drop(parameters.entry(key.to_owned()).or_insert_with(|| value.to_owned())),
            }
        }
    }
}

/// Splits `key:value` and removes quotes. C++'s `::` does not count as a colon.
fn key_and_value(text: &str) -> Option<(&str, &str)> {
    let (key, value) = text.split_once(':')?;
    let is_pair = !key.is_empty() && !value.starts_with(':') && !key.contains(['<', '{']);
    is_pair.then(|| (key.trim().trim_matches('"'), value.trim().trim_matches('"')))
}

/// What lies between the first `open` and the last `close`.
fn enclosed(text: &str, open: char, close: char) -> Option<&str> {
    Some(text.split_once(open)?.1.rsplit_once(close)?.0)
}

fn is_before(text: &str, first: char, second: char) -> bool {
    text.find([first, second]).is_some_and(|at| text[at..].starts_with(first))
}

fn split_outside_brackets(text: &str, separator: char) -> Vec<&str> {
    let (mut depth, mut quoted) = (0usize, false);
    let is_separator = |letter| {
        match letter {
            '"' => quoted = !quoted,
            '<' | '{' | '(' | '[' if !quoted => depth += 1,
            '>' | '}' | ')' | ']' if !quoted => depth = depth.saturating_sub(1),
            _ => {}
        }
        letter == separator && depth == 0 && !quoted
    };
    let parts: Vec<_> = text.split(is_separator).map(str::trim).collect();
    // A bracket that never closes, as in `operator<`, is an ordinary letter.
    if depth == 0 && !quoted { parts } else { text.split(separator).map(str::trim).collect() }
}
