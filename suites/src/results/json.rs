//! JSON as benchmarks write it: with bare `NaN` and `inf`, and cut off where the process died.

use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::Value;

use super::{FormatError, ResultFile};
use crate::text::{is_remark, line_of};

/// The deepest nesting of arrays and objects. NVBench, the deepest of the tools, needs 9.
const DEPTH: usize = 64;
/// The arrays whose elements are rows.
const ROWS: [&str; 3] = ["specializations", "benchmarks", "states"];
const NOT_FINITE: [&str; 4] = ["nan", "inf", "infinity", "nan(ind)"];

/// Valid JSON that holds all of a text's whole rows, each on its own line and column.
pub struct Document {
    json: String,
    /// The keys of the outermost object.
    keys: Vec<String>,
    ending: Ending,
}

enum Ending {
    Whole,
    CutOff,
    Damaged(String),
}

/// A number that may be written as a string. NaN if it is absent or no number.
#[derive(Clone, Copy, Debug)]
pub struct Number(pub f64);

impl Document {
    pub fn parse(text: &str) -> Result<Document, FormatError> {
        let (mut json, keys) = standardize(text)?;
        let mut values = serde_json::Deserializer::from_str(&json).into_iter::<IgnoredAny>();
        let (ending, good) = match values.next() {
            Some(Ok(_)) => match json[values.byte_offset()..].trim_start().len() {
                0 => return Ok(Document { json, keys, ending: Ending::Whole }),
                rest => {
                    let line = line_of(&json, json.len() - rest);
                    let cause = format!(
                        "more follows the end of the JSON, at line {line}: \
                         give each process's output a file of its own"
                    );
                    (Ending::Damaged(cause), values.byte_offset())
                }
            },
            Some(Err(error)) => {
                let lines = json.split_inclusive('\n').take(error.line().saturating_sub(1));
                let at = lines.map(str::len).sum::<usize>() + error.column();
                // A value that the cut has split, such as `1.5e` or `Na`, is a syntax error.
                let rest = json.as_bytes().get(at..).unwrap_or_default();
                let split = rest.trim_ascii_end().iter().all(u8::is_ascii_alphanumeric)
                    && !json.trim_end().ends_with(['}', ']']);
                if error.is_eof() || split {
                    (Ending::CutOff, json.len())
                } else {
                    (Ending::Damaged(format!("not valid JSON: {error}")), at.saturating_sub(1))
                }
            }
            None => (Ending::CutOff, 0),
        };
        close_after_last_row(&mut json, good);
        Ok(Document { json, keys, ending })
    }

    pub fn has(&self, key: &str) -> bool {
        self.keys.iter().any(|known| known == key)
    }

    pub fn check_whole(&self) -> Result<(), FormatError> {
        match &self.ending {
            Ending::Whole => Ok(()),
            Ending::CutOff => Err(FormatError::new("the JSON is cut off before it gives results")),
            Ending::Damaged(cause) => Err(FormatError::new(cause)),
        }
    }

    /// The content, and a file without rows that says how the text ended.
    pub fn read<T: DeserializeOwned>(&self, tool: &str) -> Result<(T, ResultFile), FormatError> {
        let content = serde_json::from_str(&self.json)
            .map_err(|error| FormatError::new(format!("not what {tool} writes: {error}")))?;
        let mut file = ResultFile::default();
        match &self.ending {
            Ending::Whole => {}
            Ending::CutOff => file.warnings.push("cut off: only whole rows were read".into()),
            Ending::Damaged(cause) => file.damage = Some(cause.clone()),
        }
        Ok((content, file))
    }
}

/// Blanks remarks above the JSON and turns bare non-finite numbers into `""`, moving nothing.
fn standardize(text: &str) -> Result<(String, Vec<String>), FormatError> {
    let mut json = String::with_capacity(text.len());
    for remark in text.split_inclusive('\n').take_while(|line| is_remark(line)) {
        json.extend(remark.bytes().map(|byte| if byte == b'\n' { '\n' } else { ' ' }));
    }
    let (mut keys, mut depth, mut previous) = (Vec::new(), 0, "");
    for token in tokens(&text[json.len()..]) {
        match token {
            "{" | "[" if depth == DEPTH => {
                let line = line_of(text, json.len());
                let cause = format!("line {line} is nested deeper than the limit of {DEPTH}");
                return Err(FormatError::new(cause));
            }
            "{" | "[" => depth += 1,
            "}" | "]" => depth = depth.saturating_sub(1),
            ":" if depth == 1 && keys.len() < DEPTH => keys.push(unquoted(previous).to_owned()),
            _ => {}
        }
        let unsigned = token.trim_start_matches(['-', '+']);
        if NOT_FINITE.iter().any(|word| word.eq_ignore_ascii_case(unsigned)) {
            json.push_str("\"\"");
            json.extend(std::iter::repeat_n(' ', token.len() - 2));
        } else {
            json.push_str(token);
        }
        if token.starts_with('"') {
            previous = token;
        }
    }
    Ok((json, keys))
}

/// Ends `json` after the last row that is whole within its first `good` bytes.
fn close_after_last_row(json: &mut String, good: usize) {
    // For each open bracket: what closes it, and whether it holds rows.
    let mut open: Vec<(char, bool)> = Vec::new();
    let (mut end, mut key) = (0, "");
    let (mut keep, mut closing) = (0, String::from("{}"));
    for token in tokens(json) {
        end += token.len();
        match token {
            _ if end > good => break,
            "{" => open.push(('}', false)),
            "[" => open.push((']', ROWS.contains(&key))),
            "}" | "]" => drop(open.pop()),
            _ if token.starts_with('"') => key = unquoted(token),
            _ => {}
        }
        if matches!(token, "[" | "}") && open.last().is_some_and(|&(_, rows)| rows) {
            (keep, closing) = (end, open.iter().rev().map(|&(closer, _)| closer).collect());
        }
    }
    json.truncate(keep);
    json.push_str(&closing);
}

/// Splits a text into strings, punctuation, runs of white space and bare words.
fn tokens(mut text: &str) -> impl Iterator<Item = &str> {
    let punctuation = |byte: u8| matches!(byte, b'{' | b'}' | b'[' | b']' | b':' | b',');
    std::iter::from_fn(move || {
        let mut bytes = text.bytes();
        let more = match bytes.next()? {
            b'"' => {
                let mut escaped = false;
                let closes = |byte| {
                    let closes = byte == b'"' && !escaped;
                    escaped = byte == b'\\' && !escaped;
                    closes
                };
                bytes.position(closes).map(|inside| inside + 1)
            }
            byte if punctuation(byte) => Some(0),
            byte if byte.is_ascii_whitespace() => bytes.position(|b| !b.is_ascii_whitespace()),
            _ => bytes.position(|b| punctuation(b) || b == b'"' || b.is_ascii_whitespace()),
        };
        let token;
        (token, text) = text.split_at(more.map_or(text.len(), |more| 1 + more));
        Some(token)
    })
}

fn unquoted(token: &str) -> &str {
    token.trim_matches('"')
}

impl Default for Number {
    fn default() -> Number {
        Number(f64::NAN)
    }
}

impl From<&Value> for Number {
    fn from(value: &Value) -> Number {
        let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
        number.map(Number).unwrap_or_default()
    }
}

impl<'de> Deserialize<'de> for Number {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Number, D::Error> {
        Ok(Number::from(&Value::deserialize(deserializer)?))
    }
}

/// The first of several places that holds a string, or nothing.
pub fn string_at(value: &Value, pointers: &[&str]) -> String {
    let found = pointers.iter().find_map(|pointer| value.pointer(pointer)?.as_str());
    found.unwrap_or_default().to_owned()
}
