//! What a command's exit status means.

use serde::{Serialize, Serializer};

/// Ordered by precedence: where several apply, the greatest is the one to exit with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum ExitStatus {
    #[default]
    Passed,
    /// The question was not answered: the run was cut short, or base does not build.
    Incomplete,
    /// The commit is at fault.
    Failed,
    /// The command line, a file or the configuration is at fault.
    BadInput,
}

impl ExitStatus {
    pub fn code(self) -> u8 {
        match self {
            ExitStatus::Passed => 0,
            ExitStatus::Failed => 1,
            ExitStatus::BadInput => 2,
            ExitStatus::Incomplete => 3,
        }
    }

    /// A code that this release does not know is no answer.
    pub fn from_code(code: u32) -> ExitStatus {
        let known = [ExitStatus::Passed, ExitStatus::Failed, ExitStatus::BadInput];
        let found = known.into_iter().find(|status| u32::from(status.code()) == code);
        found.unwrap_or(ExitStatus::Incomplete)
    }
}

impl Serialize for ExitStatus {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u8(self.code())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_codes_apply_in_the_order_2_1_3_0() {
        let mut statuses = [0, 1, 2, 3].map(ExitStatus::from_code);
        statuses.sort_by(|a, b| b.cmp(a));
        assert_eq!(statuses.map(ExitStatus::code), [2, 1, 3, 0]);
    }
}
