//! A regular expression that matches some names and nothing else.

use primfleet_proto::ListedCase;

/// Linux allows 128 KiB in one argument. libstdc++'s `std::regex` allows 100,000 states, makes up
/// to two of each byte, and recurses once for each alternative.
const PATTERN_BYTES: usize = 32 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    EcmaScript,
    PosixExtended,
}

/// Matches the selectors of as many leading cases as fit, and drops the others from `cases`.
pub fn exact(cases: &mut Vec<ListedCase>, dialect: Dialect) -> String {
    let mut names = Vec::new();
    let mut bytes = "^()$".len();
    for listed in cases.iter() {
        let name = literal(&listed.selector[0], dialect);
        bytes += name.len() + 1;
        if bytes > PATTERN_BYTES && !names.is_empty() {
            break;
        }
        names.push(name);
    }
    cases.truncate(names.len());
    format!("^({})$", names.join("|"))
}

/// Brackets stand in for backslashes where they can: primbench's schema 2 copies the filter into
/// its JSON unescaped, and POSIX leaves `\}` undefined.
fn literal(name: &str, dialect: Dialect) -> String {
    let mut pattern = String::new();
    for c in name.chars() {
        match c {
            '\\' | '^' => pattern.extend(['\\', c]),
            ']' if dialect == Dialect::EcmaScript => pattern.extend(['\\', c]),
            '.' | '[' | ']' | '{' | '}' | '(' | ')' | '*' | '+' | '?' | '|' | '$' => {
                pattern.extend(['[', c, ']']);
            }
            _ => pattern.push(c),
        }
    }
    pattern
}
