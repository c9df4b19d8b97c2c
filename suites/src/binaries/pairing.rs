//! Pairs each of head's kernels with its predecessor at base.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    hash::Hash,
};

use primfleet_model::{KernelRow, KernelState};
use rayon::prelude::*;

use super::{
    Compared, Located,
    names::{Words, demangled, short_names},
};

/// The most pairs of names that are scored in one group of like kernels.
const MOST_SCORED: usize = 100_000;

/// Indices of a kernel at base and at head.
type Pair = (Option<usize>, Option<usize>);

/// A row for each kernel of either side.
pub(super) fn compare(binary: &str, base: Vec<Located>, head: Vec<Located>) -> Vec<Compared> {
    let symbols: HashSet<&str> = base.iter().chain(&head).map(|it| &*it.kernel.symbol).collect();
    let names: HashMap<&str, String> =
        symbols.into_par_iter().map(|symbol| (symbol, demangled(symbol))).collect();
    let mut by_arch = BTreeMap::<&str, [Vec<Named>; 2]>::new();
    for (side, kernels) in [&base, &head].into_iter().enumerate() {
        // A template is instantiated in each translation unit that uses it.
        let mut seen = HashSet::new();
        for located in kernels {
            let (kernel, name) = (&located.kernel, names[&*located.kernel.symbol].as_str());
            if seen.insert((&kernel.arch, name, kernel.digest)) {
                let named = Named { located, name, words: Words::of(name) };
                by_arch.entry(&kernel.arch).or_default()[side].push(named);
            }
        }
    }
    by_arch.values().flat_map(|[base, head]| rows(binary, base, head)).collect()
}

struct Named<'a> {
    located: &'a Located,
    name: &'a str,
    words: Words<'a>,
}

fn rows(binary: &str, base: &[Named], head: &[Named]) -> Vec<Compared> {
    let sides = pairs(base, head)
        .into_iter()
        .map(|(old, new)| (old.map(|at| &base[at]), new.map(|at| &head[at])));
    let sides: Vec<_> = sides.filter_map(|(old, new)| Some((old, new, new.or(old)?))).collect();
    let short_names = short_names(&Vec::from_iter(sides.iter().map(|(.., last)| &last.words)));
    let each = sides.into_iter().zip(short_names).map(|((old, new, last), short_name)| {
        let renamed = old.zip(new).filter(|(old, new)| old.name != new.name);
        let row = KernelRow {
            binary: binary.to_owned(),
            arch: last.located.kernel.arch.clone(),
            kernel: last.name.to_owned(),
            short_name,
            base_kernel: renamed.map(|(old, _)| old.name.to_owned()),
            name_change: renamed.and_then(|(old, new)| old.words.change_to(&new.words)),
            ..KernelRow::default()
        };
        let [old, new] = [old, new].map(|side| side.map(|named| named.located.clone()));
        Compared::of(row, old, new)
    });
    each.collect()
}

impl Compared {
    /// Fills in the row's state and resources.
    pub(super) fn of(row: KernelRow, base: Option<Located>, head: Option<Located>) -> Compared {
        let [old, new] = [&base, &head].map(|side| side.as_ref().map(|it| &it.kernel));
        let state = match (old, new) {
            (Some(old), Some(new))
                if (old.digest, old.resources) == (new.digest, new.resources) =>
            {
                KernelState::Same
            }
            (Some(_), Some(_)) => KernelState::Changed,
            (None, _) => KernelState::Added,
            (_, None) => KernelState::Removed,
        };
        let [old, new] = [old, new].map(|side| side.map(|kernel| kernel.resources));
        Compared { row: KernelRow { state, base: old, head: new, ..row }, base, head }
    }
}

/// Each step pairs what the surer steps before it have left.
fn pairs(base: &[Named], head: &[Named]) -> Vec<Pair> {
    let mut pairing = Pairing {
        base,
        head,
        predecessors: vec![None; head.len()],
        taken: vec![false; base.len()],
    };
    pairing.pair_in_order(|it| (it.name, it.located.kernel.digest));
    pairing.pair_in_order(|it| it.name);
    let parted = pairing.pair_copies();
    // Only values differ, as after a tuning commit, or namespaces, as after a release.
    pairing.pair_nearest(|it| (it.words.function, it.words.types()));
    pairing.pair_in_order(|it| (it.words.function, &it.words.arguments));
    pairing.pair_in_order(|it| (it.words.function, it.words.types()));
    pairing.pair_nearest(|it| it.words.function);
    // The function has a new name, and the same code.
    pairing.pair_in_order(|it| it.located.kernel.digest);

    let Pairing { predecessors, taken, .. } = pairing;
    let kept = predecessors.into_iter().enumerate().map(|(new, old)| (old, Some(new)));
    kept.chain(parted)
        .chain((0..base.len()).filter(|&old| !taken[old]).map(|old| (Some(old), None)))
        .collect()
}

struct Pairing<'a> {
    base: &'a [Named<'a>],
    head: &'a [Named<'a>],
    /// For each of head's kernels.
    predecessors: Vec<Option<usize>>,
    /// For each of base's.
    taken: Vec<bool>,
}

impl<'a> Pairing<'a> {
    /// The unpaired kernels of base and of head that share each key.
    fn groups<K: Hash + Eq>(&self, key: impl Fn(&'a Named) -> K) -> Vec<[Vec<usize>; 2]> {
        let mut groups = HashMap::<K, [Vec<usize>; 2]>::new();
        for old in (0..self.base.len()).filter(|&old| !self.taken[old]) {
            groups.entry(key(&self.base[old])).or_default()[0].push(old);
        }
        for new in (0..self.head.len()).filter(|&new| self.predecessors[new].is_none()) {
            groups.entry(key(&self.head[new])).or_default()[1].push(new);
        }
        groups.into_values().collect()
    }

    fn pair_in_order<K: Hash + Eq>(&mut self, key: impl Fn(&'a Named) -> K) {
        for [old, new] in self.groups(key) {
            old.into_iter().zip(new).for_each(|(old, new)| self.pair(old, new));
        }
    }

    /// Several translation units may have a kernel of one name, whose equal copies count as one. If
    /// just one copy is edited, a kernel has two successors or two predecessors. Returns the pairs
    /// for second predecessors.
    fn pair_copies(&mut self) -> Vec<Pair> {
        let by_name = |side: &'a [Named]| -> HashMap<&str, usize> {
            side.iter().enumerate().map(|(at, it)| (it.name, at)).collect()
        };
        let (at_base, at_head) = (by_name(self.base), by_name(self.head));
        for (predecessor, new) in self.predecessors.iter_mut().zip(self.head) {
            *predecessor = predecessor.or(at_base.get(new.name).copied());
        }
        let mut pairs = Vec::new();
        for (old, taken) in self.taken.iter_mut().enumerate().filter(|(_, taken)| !**taken) {
            if let Some(&new) = at_head.get(self.base[old].name) {
                *taken = true;
                pairs.push((Some(old), Some(new)));
            }
        }
        pairs
    }

    fn pair_nearest<K: Hash + Eq>(&mut self, key: impl Fn(&'a Named) -> K) {
        for [olds, news] in self.groups(key) {
            if olds.len() * news.len() > MOST_SCORED {
                continue;
            }
            let all = olds.iter().flat_map(|&old| news.iter().map(move |&new| (old, new)));
            let scored =
                all.map(|(old, new)| (distance(&self.base[old], &self.head[new]), old, new));
            let mut scored: Vec<_> = scored.collect();
            scored.sort_unstable();
            scored.into_iter().for_each(|(_, old, new)| self.pair(old, new));
        }
    }

    /// Does nothing if either is paired already.
    fn pair(&mut self, old: usize, new: usize) {
        if !self.taken[old] && self.predecessors[new].is_none() {
            (self.taken[old], self.predecessors[new]) = (true, Some(old));
        }
    }
}

/// By their namespaces first, and then by their arguments.
fn distance(base: &Named, head: &Named) -> [usize; 2] {
    let (old, new) = (&base.words, &head.words);
    [differences(&old.scopes, &new.scopes), differences(&old.arguments, &new.arguments)]
}

/// How many words differ in place. They are counted from both ends, since a word that was added
/// shifts all those on one side of it.
fn differences(old: &[&str], new: &[&str]) -> usize {
    let forwards = old.iter().zip(new).filter(|(old, new)| old == new).count();
    let backwards = old.iter().rev().zip(new.iter().rev()).filter(|(old, new)| old == new).count();
    2 * old.len().max(new.len()) - forwards - backwards
}
