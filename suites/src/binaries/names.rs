//! Kernels' names, which as C++ templates run to hundreds of characters.

use std::{collections::BTreeMap, fmt};

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};
use primfleet_model::format::shortened;
use similar::{Algorithm, DiffTag, capture_diff_slices};

/// Substitutions let a short symbol stand for a name of any length.
const LONGEST_NAME: usize = 16 << 10;
const DEEPEST_NESTING: u32 = 256;
const SHORT_CHARS: usize = 120;
/// The longest lists of arguments that are compared word by word, and the most differences told.
const MOST_WORDS: usize = 1000;
const MOST_DIFFERENCES: usize = 3;

/// A symbol that cannot be demangled stands for itself.
pub(super) fn demangled(symbol: &str) -> String {
    struct Bounded(String);
    impl fmt::Write for Bounded {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            self.0.push_str(text);
            if self.0.len() > LONGEST_NAME { Err(fmt::Error) } else { Ok(()) }
        }
    }
    let demangle = || {
        let parsing = ParseOptions::default().recursion_limit(DEEPEST_NESTING);
        let parsed = Symbol::new_with_options(symbol, &parsing).ok()?;
        let mut name = Bounded(String::new());
        let options = DemangleOptions::new().recursion_limit(DEEPEST_NESTING);
        parsed.structured_demangle(&mut name, &options).ok().map(|()| name.0)
    };
    // Without the prefix, a kernel called `f` would be read as the type `float`.
    symbol.starts_with("_Z").then(demangle).flatten().unwrap_or_else(|| symbol.to_owned())
}

/// A name, as its function and then the words of its template arguments and parameters. Their
/// namespaces are kept apart, since those often hold a library's version.
pub(super) struct Words<'a> {
    pub function: &'a str,
    pub arguments: Vec<&'a str>,
    /// The namespaces and classes that were taken from the function, and from all the words.
    function_scope: &'a str,
    pub scopes: Vec<&'a str>,
}

impl<'a> Words<'a> {
    pub fn of(name: &'a str) -> Words<'a> {
        let (mut words, mut scopes, mut function_scope) = (Vec::new(), Vec::new(), "");
        for piece in name.split(['<', '>', '(', ')', ',']).map(str::trim) {
            let piece = piece.strip_prefix("void ").unwrap_or(piece);
            let (scope, word) = piece.rsplit_once("::").unwrap_or(("", piece));
            if !["", "void", "anonymous namespace"].contains(&word) {
                if words.is_empty() {
                    function_scope = scope;
                }
                words.push(word);
                scopes.extend(scope.split("::").filter(|it| !it.is_empty()));
            }
        }
        let function = if words.is_empty() { name } else { words.remove(0) };
        Words { function, arguments: words, function_scope, scopes }
    }

    /// The function with its innermost namespace.
    fn qualified(&self) -> String {
        match self.function_scope.rsplit("::").next() {
            Some("") | None => self.function.to_owned(),
            Some(scope) => format!("{scope}::{}", self.function),
        }
    }

    /// The arguments with their values blanked, which a tuning commit leaves as they are.
    pub fn types(&self) -> Vec<&'a str> {
        let is_value = |word: &str| {
            word.starts_with(|first: char| first.is_ascii_digit() || first == '-')
                || ["true", "false"].contains(&word)
        };
        self.arguments.iter().map(|&word| if is_value(word) { "" } else { word }).collect()
    }

    /// `8u to 16u`; `None` if the words are the same.
    pub fn change_to(&self, head: &Words) -> Option<String> {
        let [old, new] = [self, head].map(|it| &it.arguments[..it.arguments.len().min(MOST_WORDS)]);
        let list =
            |words: &[&str]| if words.is_empty() { "nothing".into() } else { words.join(", ") };
        let mut changes: Vec<String> = if old.len() == new.len() {
            let differing = old.iter().zip(new).filter(|(old, new)| old != new);
            differing.map(|(old, new)| format!("{old} to {new}")).collect()
        } else {
            let steps = capture_diff_slices(Algorithm::Myers, old, new).into_iter();
            (steps.filter(|step| step.tag() != DiffTag::Equal))
                .map(|step| {
                    format!("{} to {}", list(&old[step.old_range()]), list(&new[step.new_range()]))
                })
                .collect()
        };
        // An argument comes again among the parameters.
        let mut seen = std::collections::HashSet::new();
        changes.retain(|change| seen.insert(change.clone()));
        changes.truncate(MOST_DIFFERENCES);
        (!changes.is_empty()).then(|| shortened(&changes.join(" and "), SHORT_CHARS))
    }
}

/// For each name: its function, and just the arguments that tell it from the others of that function.
pub(super) fn short_names(names: &[&Words]) -> Vec<String> {
    let mut telling: Vec<Vec<&str>> = vec![Vec::new(); names.len()];
    let mut by_function = BTreeMap::<(&str, String), Vec<usize>>::new();
    for (index, name) in names.iter().enumerate() {
        by_function.entry((name.function, name.qualified())).or_default().push(index);
    }
    let mut namesakes = BTreeMap::<&str, usize>::new();
    by_function.keys().for_each(|(function, _)| *namesakes.entry(function).or_default() += 1);
    // Each group agrees in its arguments before `from`, and is split at the next that it does not.
    let mut groups: Vec<(Vec<usize>, usize)> =
        by_function.into_values().map(|it| (it, 0)).collect();
    while let Some((group, from)) = groups.pop() {
        let word = |index: usize, at: usize| {
            let Words { arguments, scopes, .. } = names[index];
            arguments.get(at).or_else(|| scopes.get(at - arguments.len())).copied()
        };
        let length = |&index: &usize| names[index].arguments.len() + names[index].scopes.len();
        let longest = group.iter().map(length).max().unwrap_or(0);
        let differs =
            |&at: &usize| group.iter().any(|&index| word(index, at) != word(group[0], at));
        let Some(at) = (from..longest).find(differs) else { continue };
        let mut parts = BTreeMap::<_, Vec<usize>>::new();
        for &index in &group {
            telling[index].extend(word(index, at));
            parts.entry(word(index, at)).or_default().push(index);
        }
        groups.extend(parts.into_values().filter(|part| part.len() > 1).map(|part| (part, at + 1)));
    }
    let short = |(name, telling): (&&Words, Vec<&str>)| {
        let function =
            if namesakes[name.function] > 1 { name.qualified() } else { name.function.into() };
        match telling[..] {
            [] => shortened(&function, SHORT_CHARS),
            _ => shortened(&format!("{function}<{}>", telling.join(", ")), SHORT_CHARS),
        }
    };
    names.iter().zip(telling).map(short).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_name_keeps_what_tells_kernels_apart() {
        let names = [
            "void lib::v2::scan<lib::config<256u, 8u>, int, lib::plus<int> >(int*, unsigned long)",
            "void lib::v2::scan<lib::config<256u, 8u>, __int128, lib::plus<__int128> >(__int128*)",
            "void lib::v2::scan<lib::config<256u, 8u>, int, lib::max<int> >(int*, unsigned long)",
            "void (anonymous namespace)::fill<float>(float*)",
            "stamp",
            "void lib::radix::pass<8>()",
            "void lib::merge::pass<8>()",
        ];
        let expected = [
            "scan<int, plus>",
            "scan<__int128>",
            "scan<int, max>",
            "fill",
            "stamp",
            "radix::pass",
            "merge::pass",
        ];
        assert_eq!(short_names(&names.map(Words::of).each_ref()), expected);
    }

    #[test]
    fn a_change_of_arguments_is_told_without_the_rest() {
        let change = |base, head| Words::of(base).change_to(&Words::of(head));
        let base = "void a::scan<c<256u, 8u>, int>(c<256u, 8u>)";
        assert_eq!(
            change(base, "void b::scan<c<256u, 16u>, int>(c<256u, 16u>)").unwrap(),
            "8u to 16u"
        );
        assert_eq!(change("f<int>()", "f<int, true>()").unwrap(), "nothing to true");
        assert_eq!(change("v1::f<int>()", "v2::f<int>()"), None);
    }

    #[test]
    fn a_name_that_would_grow_without_bound_stays_mangled() {
        // Each parameter is a pair of the one before it.
        let pairs = (0..30).map(|n| {
            format!("S_IS{0}_S{0}_E", "0123456789ABCDEFGHIJKLMNOPQRSTUV".as_bytes()[n] as char)
        });
        let symbol = format!("_Z1f1pIiiE{}", String::from_iter(pairs));
        assert_eq!(demangled(&symbol), symbol);
        assert_eq!(
            demangled("_Z1f1pIiiES_IS0_S0_E"),
            "f(p<int, int>, p<p<int, int>, p<int, int> >)"
        );
        assert_eq!(demangled("f"), "f");
    }
}
