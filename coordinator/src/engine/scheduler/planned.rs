//! A run's cases, as they are held for as long as it lasts. There may be 100,000, so the parts of a
//! listing that only agents and the report need stay encoded.

use primfleet_model::Policy;
use primfleet_proto::{ListedCase, journal};
use prost::Message;

pub struct PlannedCase {
    pub base: Option<Listed>,
    pub head: Option<Listed>,
    pub policy: Policy,
    pub muted: bool,
    /// It is skipped, since its binary and the suite's `files` are the same on both sides.
    pub same_code: bool,
    /// Whether both sides can say what they would run.
    pub describable: bool,
    /// What its listing expects it to cost.
    pub cost: f64,
}

/// A case on one side.
pub struct Listed {
    pub case: Box<str>,
    pub binary: Box<str>,
    /// The other fields of the [`ListedCase`].
    rest: Box<[u8]>,
}

impl From<&journal::PlannedCase> for PlannedCase {
    fn from(case: &journal::PlannedCase) -> PlannedCase {
        let sides = [&case.head, &case.base];
        PlannedCase {
            base: case.base.as_ref().map(Listed::new),
            head: case.head.as_ref().map(Listed::new),
            policy: case.policy(),
            muted: case.muted,
            same_code: case.same_code,
            describable: sides.iter().all(|side| side.as_ref().is_some_and(|it| it.describable)),
            cost: sides.into_iter().flatten().next().map_or(0.0, |listed| listed.cost),
        }
    }
}

impl Listed {
    fn new(listed: &ListedCase) -> Listed {
        let rest = ListedCase { case: String::new(), binary: String::new(), ..listed.clone() };
        let (case, binary) = (listed.case.as_str().into(), listed.binary.as_str().into());
        Listed { case, binary, rest: rest.encode_to_vec().into() }
    }

    pub fn whole(&self) -> ListedCase {
        let rest = ListedCase::decode(&*self.rest).expect("it was encoded here");
        ListedCase { case: self.case.to_string(), binary: self.binary.to_string(), ..rest }
    }
}
