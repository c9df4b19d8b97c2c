//! One round: both sides back to back on one device, done again if the device was disturbed.

use std::sync::PoisonError;

use primfleet_proto::{Invocation, Measured, Shard, Side};

use super::{
    Job, WorkError,
    hang::{CaseTimes, Workload},
    message_size, package,
    round::{Round, SideWork},
};
use crate::health::Redo;

impl Job<'_> {
    pub(super) fn measure(&self, shard: &Shard) -> Result<Measured, WorkError> {
        let mut sides = Vec::new();
        for (side, hash, cases) in [
            (Side::Base, &shard.base_artifact, &shard.base_cases),
            (Side::Head, &shard.head_artifact, &shard.head_cases),
        ] {
            if !cases.is_empty() {
                let (artifact, times) =
                    (self.artifact(hash)?, self.of_side(side).case_times(hash, shard));
                sides.push(SideWork { side, artifact, cases, times });
            }
        }
        if shard.head_first {
            sides.reverse();
        }

        let policy = &self.node.options.health;
        let gate = &self.node.gates[package(self.device)];
        let mut gate = gate.lock().unwrap_or_else(PoisonError::into_inner);
        let mut redo = Redo::new(policy.redos);
        let mut invocations = Vec::new();
        let mut hung_cases = shard.hung_cases.iter().cloned().collect();
        loop {
            gate.wait(&*self.device.probe, policy, self.stop);
            let mut round = Round::new(self, shard, &sides, hung_cases);
            let ran = round.run(|so_far| redo.is_lost(so_far, gate.residents()));
            gate.used();
            ran?;
            hung_cases = round.hung_cases;
            let Some(reason) = redo.judge(&round.invocations, gate.residents()) else {
                invocations.extend(round.invocations);
                message_size::fit(&mut invocations);
                return Ok(Measured { invocations });
            };
            tracing::info!("doing a round again, as it was {reason}");
            let discard = |invocation| Invocation { discarded: reason.clone(), ..invocation };
            invocations.extend(round.invocations.into_iter().map(discard));
        }
    }

    fn case_times(&self, hash: &str, shard: &Shard) -> CaseTimes {
        let artifact = format!("{hash}{}", self.settings());
        let workload = Workload { artifact, args: self.recipe.args.clone(), size: shard.size };
        let mut recent = self.node.recent_times.lock().unwrap_or_else(PoisonError::into_inner);
        recent.entry(self.device.info.id.clone()).or_default().of(workload)
    }
}
