//! One round: both sides back to back on one device, done again if the device was disturbed.

use std::sync::PoisonError;

use primfleet_proto::{Invocation, ListedCase, Measured, Shard, Side};
use primfleet_suites::Inputs;

use super::{Job, Setback, package, search};
use crate::{health::Redo, store::Artifact};

/// What one side runs.
struct Half<'a> {
    side: Side,
    artifact: Artifact,
    cases: &'a [ListedCase],
}

impl Job<'_> {
    pub(super) fn measure(&self, shard: &Shard) -> Result<Measured, Setback> {
        let mut halves = Vec::new();
        for (side, hash, cases) in [
            (Side::Base, &shard.base_artifact, &shard.base_cases),
            (Side::Head, &shard.head_artifact, &shard.head_cases),
        ] {
            if !cases.is_empty() {
                halves.push(Half { side, artifact: self.artifact(hash)?, cases });
            }
        }
        if shard.head_first {
            halves.reverse();
        }
        let inputs = Inputs { size: shard.size, seed: shard.seed };

        let policy = &self.node.options.health;
        let gate = &self.node.gates[package(self.device)];
        let mut gate = gate.lock().unwrap_or_else(PoisonError::into_inner);
        let mut redo = Redo::new(policy.redos);
        let mut invocations = Vec::new();
        loop {
            gate.wait(&*self.device.probe, policy, self.stop);
            let mut attempt = Vec::new();
            for half in &halves {
                if !redo.is_lost(&attempt, gate.residents()) {
                    let ran = self.run_half(half, inputs);
                    gate.used();
                    attempt.extend(ran?);
                }
            }
            let Some(reason) = redo.judge(&attempt, gate.residents()) else {
                invocations.extend(attempt);
                return Ok(Measured { invocations });
            };
            tracing::info!("doing a round again, as it was {reason}");
            let discard = |invocation| Invocation { discarded: reason.clone(), ..invocation };
            invocations.extend(attempt.into_iter().map(discard));
        }
    }

    fn artifact(&self, hash: &str) -> Result<Artifact, Setback> {
        let scratch = self.node.store.scratch()?;
        self.node.store.artifacts.get(hash, || {
            let packed = scratch.path().join("artifact");
            self.node.link.fetch_artifact(hash, &packed, self.stop)?;
            Ok(packed)
        })
    }

    fn run_half(&self, half: &Half, inputs: Inputs) -> Result<Vec<Invocation>, Setback> {
        let mut by_binary: Vec<Vec<ListedCase>> = Vec::new();
        for listed in half.cases {
            match by_binary.iter_mut().find(|cases| cases[0].binary == listed.binary) {
                Some(cases) => cases.push(listed.clone()),
                None => by_binary.push(vec![listed.clone()]),
            }
        }
        let mut invocations = Vec::new();
        for cases in by_binary {
            invocations.extend(search::run_all(cases, |cases| {
                if self.stop.is_cancelled() {
                    return Err(Setback::HandBack);
                }
                self.invoke(&half.artifact, cases, inputs)
            })?);
        }
        invocations.iter_mut().for_each(|invocation| invocation.set_side(half.side));
        Ok(invocations)
    }
}
