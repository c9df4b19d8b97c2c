//! The order of a file's commits.

use std::collections::BTreeSet;

/// Each commit's place, such that every series keeps its own order. Commits are numbered by first
/// appearance, which is not their order in a file sorted by case whose first case skipped some.
///
/// Fails with two commits that come in both orders.
pub fn places(
    commits: usize,
    series: impl Iterator<Item = Vec<u32>>,
) -> Result<Vec<u32>, (u32, u32)> {
    let mut earlier: Vec<BTreeSet<u32>> = vec![BTreeSet::new(); commits];
    let mut later = earlier.clone();
    for commits in series {
        for pair in commits.windows(2) {
            later[pair[0] as usize].insert(pair[1]);
            earlier[pair[1] as usize].insert(pair[0]);
        }
    }
    let mut ready: BTreeSet<u32> =
        (0..commits as u32).filter(|&commit| earlier[commit as usize].is_empty()).collect();
    let mut places = vec![0; commits];
    let mut placed = 0;
    while let Some(commit) = ready.pop_first() {
        places[commit as usize] = placed;
        placed += 1;
        for &next in &later[commit as usize] {
            earlier[next as usize].remove(&commit);
            if earlier[next as usize].is_empty() {
                ready.insert(next);
            }
        }
    }
    let Some(stuck) = earlier.iter().position(|earlier| !earlier.is_empty()) else {
        return Ok(places);
    };
    // Going back as many times as there are commits ends on a cycle.
    let back = |commit: u32| {
        *earlier[commit as usize].first().expect("a commit that is stuck waits for another")
    };
    let on_cycle = (0..commits).fold(stuck as u32, |commit, _| back(commit));
    Err((back(on_cycle), on_cycle))
}
