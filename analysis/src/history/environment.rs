//! Changes of what a case was measured with, which move times without any commit's doing.

use std::{collections::BTreeSet, fmt};

use serde::Serialize;

use super::detect::SHORTEST_LEVEL;

/// Also the names of their columns.
pub const ASPECTS: [&str; 4] = ["driver", "toolchain", "timing_method", "device"];
/// A fleet's devices take turns, so it takes this many points to see that one has left.
const DEVICE_WINDOW: usize = 50;

/// A value for each aspect, empty where it is not known.
pub type Environment = [String; 4];

#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    /// The first point with the new value.
    pub point: usize,
    pub cause: Cause,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Cause {
    pub aspect: &'static str,
    pub from: String,
    pub to: String,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} changed from {} to {}", self.aspect.replace('_', " "), self.from, self.to)
    }
}

/// The points at which an aspect leaves its values behind, in order.
pub fn changes(points: &[&Environment]) -> Vec<Change> {
    let mut changes = Vec::new();
    for (index, aspect) in ASPECTS.into_iter().enumerate() {
        let known = points
            .iter()
            .enumerate()
            .map(|(point, environment)| (point, environment[index].as_str()));
        let (numbers, values): (Vec<usize>, Vec<&str>) =
            known.filter(|(_, value)| !value.is_empty()).unzip();
        let window = if aspect == "device" { DEVICE_WINDOW } else { SHORTEST_LEVEL };
        for at in (1..values.len()).filter(|&at| values[at - 1] != values[at]) {
            let (before, after) = (
                &values[at.saturating_sub(window)..at],
                &values[at..values.len().min(at + window)],
            );
            // Devices that were each seen but once or twice may just not have come round again.
            let settled = |side: &[&str]| {
                aspect != "device" || 3 * BTreeSet::from_iter(side).len() <= side.len()
            };
            if !after.iter().any(|value| before.contains(value))
                && settled(before)
                && settled(after)
            {
                let cause =
                    Cause { aspect, from: values[at - 1].to_owned(), to: values[at].to_owned() };
                changes.push(Change { point: numbers[at], cause });
            }
        }
    }
    changes.sort_by_key(|change| change.point);
    changes
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Where the aspect changes, given its value at each point as a letter, or `.` if unknown.
    fn points(aspect: usize, values: &str) -> Vec<usize> {
        let environment = |value: char| {
            std::array::from_fn(|at| {
                if at == aspect && value != '.' { value.into() } else { String::new() }
            })
        };
        let environments: Vec<Environment> = values.chars().map(environment).collect();
        changes(&environments.iter().collect::<Vec<_>>())
            .iter()
            .map(|change| change.point)
            .collect()
    }

    #[test]
    fn an_upgrade_and_its_undoing_are_changes_but_an_unknown_value_is_not() {
        assert_eq!(points(0, "aaaabbbbaaaa"), [4, 8]);
        assert_eq!(points(1, "..aa.a..bb"), [8]);
    }

    #[test]
    fn devices_that_take_turns_are_no_change_but_their_replacement_is() {
        assert_eq!(points(3, "abcabbacbcaaacbbbcad"), [0usize; 0]);
        assert_eq!(points(3, "abcdefghijkl"), [0usize; 0]);
        assert_eq!(points(3, "ababbabacddcdccd"), [8]);
    }
}
