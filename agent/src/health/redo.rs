//! Whether an attempt at a round counts.

use std::collections::BTreeSet;

use primfleet_proto::{Invocation, Side};

/// Judges the attempts at one round, in turn.
pub struct Redo {
    left: u32,
    /// The sides that were throttled in the last attempt that had the device to itself.
    throttled_before: BTreeSet<Side>,
}

impl Redo {
    pub fn new(redos: u32) -> Self {
        Redo { left: redos, throttled_before: BTreeSet::new() }
    }

    /// Whether what has run so far already rules the attempt out.
    pub fn is_lost(&self, attempt: &[Invocation], residents: u32) -> bool {
        self.left > 0 && other_users(attempt) > residents
    }

    /// Why the attempt must be discarded; `None` if it counts, as the last one allowed always does.
    pub fn judge(&mut self, attempt: &[Invocation], residents: u32) -> Option<String> {
        let shared = self.is_lost(attempt, residents);
        self.left = self.left.checked_sub(1)?;
        if shared {
            return Some(format!("shared: the device had other users ({})", other_users(attempt)));
        }
        let is_throttled =
            |one: &&Invocation| one.sensors.is_some_and(|sensors| sensors.throttled());
        let throttled: BTreeSet<Side> =
            attempt.iter().filter(is_throttled).map(Invocation::side).collect();
        let repeats = self.throttled_before == throttled;
        self.throttled_before.clone_from(&throttled);
        let side = match Vec::from_iter(throttled)[..] {
            [] => return None,
            // That side's code makes the device throttle, which is a finding.
            [_] if repeats => return None,
            [Side::Base] => "base",
            [_] => "head",
            _ => "both sides",
        };
        Some(format!("throttled: the device slowed its clock under {side}"))
    }
}

fn other_users(attempt: &[Invocation]) -> u32 {
    attempt.iter().filter_map(|one| one.sensors?.other_users).max().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use primfleet_proto::Sensors;

    use super::*;

    /// A letter for base and one for head: fine, `t`hrottled or `s`hared.
    fn attempt(letters: &str) -> Vec<Invocation> {
        let invocation = |(letter, side): (char, Side)| Invocation {
            side: side.into(),
            sensors: Some(Sensors {
                throttled: Some(letter == 't'),
                other_users: Some((letter == 's').into()),
                ..Default::default()
            }),
            ..Default::default()
        };
        letters.chars().zip([Side::Base, Side::Head]).map(invocation).collect()
    }

    fn first_to_count(redos: u32, attempts: &[&str]) -> Option<usize> {
        let mut redo = Redo::new(redos);
        attempts.iter().position(|letters| redo.judge(&attempt(letters), 0).is_none())
    }

    #[test]
    fn a_disturbed_round_is_done_again_a_bounded_number_of_times() {
        assert_eq!(first_to_count(2, &[".."]), Some(0));
        assert_eq!(first_to_count(2, &[".s", "t.", ".."]), Some(2));
        assert_eq!(first_to_count(2, &["ss", "ss", "ss", ".."]), Some(2));
        assert_eq!(first_to_count(0, &["tt"]), Some(0));
    }

    #[test]
    fn throttling_that_repeats_on_one_side_is_kept() {
        assert_eq!(first_to_count(9, &[".t", ".t", ".."]), Some(1));
        assert_eq!(first_to_count(9, &[".t", "t.", "tt", "tt", ".."]), Some(4));
    }

    #[test]
    fn residents_do_not_spoil_a_round() {
        assert_eq!(Redo::new(2).judge(&attempt("ss"), 1), None);
    }
}
