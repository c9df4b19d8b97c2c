//! A run's cases, as they are held for as long as it lasts. There may be 100,000, so the parts of a
//! listing that only agents and the report need stay encoded.

use primfleet_model::{Policy, Side};
use primfleet_proto::{
    Built, ListedCase,
    journal::{self, SideBuilt},
};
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
#[derive(Clone)]
pub struct Listed {
    pub case: Box<str>,
    pub binary: Box<str>,
    /// The other fields of the [`ListedCase`].
    rest: Box<[u8]>,
}

impl PlannedCase {
    /// `listings` are those of base and of head.
    pub fn new(case: &journal::PlannedCase, listings: &[Vec<Listed>; 2]) -> PlannedCase {
        let find = |own: Option<&ListedCase>, index: Option<u32>, listing: &[Listed]| {
            own.map(Listed::new).or(index.map(|index| listing[index as usize].clone()))
        };
        let base = find(case.base.as_deref(), case.base_index, &listings[0]);
        let head = find(case.head.as_deref(), case.head_index, &listings[1]);
        let sides = [&head, &base].map(|side| side.as_ref().map(Listed::whole));
        PlannedCase {
            base,
            head,
            policy: case.policy(),
            muted: case.muted,
            same_code: case.same_code,
            describable: sides.iter().all(|side| side.as_ref().is_some_and(|it| it.describable)),
            cost: sides.iter().flatten().next().map_or(0.0, |listed| listed.cost),
        }
    }
}

/// The fact that a side is built. A builder's entries stay in `built`, which a device is sent to list.
pub fn side_built(side: Side, mut built: Built) -> SideBuilt {
    let cases = if built.unlisted { Vec::new() } else { std::mem::take(&mut built.cases) };
    let encoded_cases = Vec::from_iter(cases.iter().map(ListedCase::encode_to_vec));
    SideBuilt { side: side.into(), built: Some(built), encoded_cases }
}

/// The cases that such a fact lists.
pub fn listing(fact: &SideBuilt) -> Vec<Listed> {
    let decode = |bytes: &[u8]| ListedCase::decode(bytes).expect("`side_built` encoded it");
    let whole = fact.built.iter().flat_map(|built| &built.cases).map(Listed::new);
    whole.chain(fact.encoded_cases.iter().map(|bytes| Listed::new(&decode(bytes)))).collect()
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
