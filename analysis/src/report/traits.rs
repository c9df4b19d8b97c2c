//! What cases of one family may have in common.

use crate::model::PlannedCase;

/// A parameter and its value, or something that follows from them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Trait {
    pub kind: Kind,
    pub name: String,
    pub value: String,
}

/// In the order of preference, where two describe the same cases.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Parameter,
    /// The size in bytes of a type parameter.
    TypeSize,
    /// A part of the id of a case that has no parameters.
    Segment,
}

pub fn of(case: &PlannedCase) -> Vec<Trait> {
    let new = |kind, name: &str, value: &str| Trait {
        kind,
        name: name.to_owned(),
        value: value.to_owned(),
    };
    if case.parameters.is_empty() {
        let segments = case.case.split('/').enumerate().skip(1);
        return segments
            .map(|(place, segment)| new(Kind::Segment, &place.to_string(), segment))
            .collect();
    }
    let parameters = case.parameters.iter().map(|(name, value)| new(Kind::Parameter, name, value));
    let sizes = types(case).filter_map(|(name, value)| {
        Some(new(Kind::TypeSize, name, &type_size(value)?.to_string()))
    });
    parameters.chain(sizes).collect()
}

/// The case's type parameters, by name. NVBench's examples call theirs `T`.
pub fn types(case: &PlannedCase) -> impl Iterator<Item = (&str, &str)> {
    let all = case.parameters.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    all.filter(|(name, _)| name.to_lowercase().ends_with("type") || ["T", "T{ct}"].contains(name))
}

fn type_size(name: &str) -> Option<u32> {
    if let Some(fields) = name.strip_prefix("custom<").and_then(|rest| rest.strip_suffix('>')) {
        let (first, second) = fields.split_once(',')?;
        return Some(2 * scalar_size(first.trim())?.max(scalar_size(second.trim())?));
    }
    scalar_size(name)
}

fn scalar_size(name: &str) -> Option<u32> {
    match name.to_lowercase().as_str() {
        "half" | "bf16" => Some(2),
        name => {
            name.strip_prefix(['i', 'u', 'f'])?.parse::<u8>().ok().map(|bits| u32::from(bits) / 8)
        }
    }
}

/// `16-byte values`, `ipt 4 or 8`. The traits differ only in value.
pub fn describe(alternatives: &[Trait]) -> String {
    let mut values: Vec<&str> = alternatives.iter().map(|each| each.value.as_str()).collect();
    values.sort_by_key(|value| (value.parse::<u64>().ok(), *value));
    let Trait { kind, name, .. } = &alternatives[0];
    let either = primfleet_model::format::list(&values, "or");
    let items = match name.as_str() {
        "key_type" => Some("keys"),
        "value_type" => Some("values"),
        "data_type" => Some("data"),
        _ => None,
    };
    match (kind, items) {
        (Kind::Segment, _) => either,
        (Kind::TypeSize, items) => format!("{either}-byte {}", items.unwrap_or(name)),
        (Kind::Parameter, Some(items)) => format!("{either} {items}"),
        (Kind::Parameter, None) => format!("{name} {either}"),
    }
}

/// rocPRIM's families read better as words. Other suites' names are left alone.
pub fn family_title(family: &str) -> String {
    let ours = ["device_", "block_", "warp_"].iter().any(|level| family.starts_with(level));
    if ours { family.trim_start_matches("device_").replace('_', " ") } else { family.to_owned() }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_pair_is_padded_to_twice_its_larger_field() {
        let sizes = ["u8", "half", "F32", "i128", "custom<i32,f64>", "float", "index"]
            .map(super::type_size);
        assert_eq!(sizes, [Some(1), Some(2), Some(4), Some(16), Some(16), None, None]);
    }
}
