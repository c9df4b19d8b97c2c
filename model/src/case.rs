//! A case, where it runs, and how one of its processes can end.

use serde::{Deserialize, Serialize};
use strum::{EnumString, FromRepr, IntoStaticStr};

use crate::Origin;

/// The devices whose times may be pooled.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Platform {
    pub arch: String,
    pub model: String,
    /// Empty where the device has no partition mode.
    pub partition: String,
}

impl Platform {
    /// `gfx942 MI300X CPX`, without the parts that are empty.
    pub fn full_name(&self) -> String {
        let parts = [&self.arch, &self.model, &self.partition].map(String::as_str);
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" ")
    }

    /// The architecture alone, where that tells this platform from the rest of `all`.
    pub fn label<'a>(&self, all: impl IntoIterator<Item = &'a Platform>) -> String {
        let alike = all.into_iter().filter(|other| other.arch == self.arch).count();
        if alike <= 1 && !self.arch.is_empty() { self.arch.clone() } else { self.full_name() }
    }
}

/// An architecture's name reaches build commands and folder names, so it is one plain word.
pub fn is_arch(name: &str) -> bool {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
    name.len() <= 64
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.bytes().all(plain)
}

/// Architectures as a person typed them: in lower case, sorted, and each once.
pub fn checked_archs(typed: &[String]) -> Result<Vec<String>, String> {
    const MOST_ARCHS: usize = 64;
    if typed.len() > MOST_ARCHS {
        return Err(format!("a run has at most {MOST_ARCHS} architectures"));
    }
    let mut archs: Vec<String> = typed.iter().map(|arch| arch.trim().to_lowercase()).collect();
    archs.retain(|arch| !arch.is_empty());
    if let Some(odd) = archs.iter().find(|arch| !is_arch(arch)) {
        return Err(format!("`{odd:.80}` is not the name of an architecture"));
    }
    archs.sort();
    archs.dedup();
    Ok(archs)
}

/// A case on a platform: what has a verdict.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
pub struct CaseKey {
    pub case: String,
    #[serde(flatten)]
    pub platform: Platform,
}

/// What counts as a change for one case, and how long to look for it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    /// `unchanged` rules out a change this large.
    pub resolution: f64,
    /// A smaller change is never `regressed` or `improved`.
    pub smallest_effect: f64,
    /// The most rounds to spend on timing. `None` leaves that to the rule.
    pub max_rounds: Option<u32>,
}

impl Default for Policy {
    fn default() -> Self {
        Policy { resolution: 0.02, smallest_effect: 0.01, max_rounds: None }
    }
}

/// The numbers are those of the wire.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, FromRepr, IntoStaticStr,
)]
#[strum(serialize_all = "snake_case")]
#[repr(i32)]
pub enum Side {
    /// Only in a message whose sender left the field out.
    #[default]
    Unspecified = 0,
    Base = 1,
    Head = 2,
}

impl Side {
    pub const BOTH: [Side; 2] = [Side::Base, Side::Head];

    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// How a case ended in one process. The numbers are those of the wire.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    EnumString,
    FromRepr,
    IntoStaticStr,
)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
#[repr(i32)]
pub enum Status {
    #[default]
    Unspecified = 0,
    Ok = 1,
    /// The output differs from the reference.
    Wrong = 2,
    /// The binary reported an error for the case.
    Failed = 3,
    /// The case cannot run on this device, or the binary skipped it.
    Unsupported = 4,
    /// The process died in this case.
    Crashed = 5,
    /// The process was killed in this case, at the time limit.
    Hung = 6,
}

impl Status {
    /// The spelling in JSON and in columns.
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Whether the case ran, or tried to, and did not end well.
    pub fn is_broken(self) -> bool {
        !matches!(self, Status::Ok | Status::Unsupported)
    }
}

/// The conversions that generated messages expect of an enum.
macro_rules! numbered {
    ($($name:ident),+) => {$(
        impl From<$name> for i32 {
            fn from(value: $name) -> i32 {
                value as i32
            }
        }

        impl TryFrom<i32> for $name {
            type Error = i32;

            fn try_from(number: i32) -> Result<$name, i32> {
                $name::from_repr(number).ok_or(number)
            }
        }
    )+};
}
numbered!(Side, Status, Origin);
