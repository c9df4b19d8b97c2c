//! How any command submits a run.

use anyhow::{Result, bail};
use backon::{ConstantBuilder, Retryable};
use primfleet_model::{Origin, RunStatus, format::printable};
use primfleet_proto::{ListMutesRequest, SubmitRequest, Wire};
use tonic::{Code, Status};

use super::{connect::Session, options::Global, wait, work_tree};

/// A submission that finds the coordinator's disk full is repeated each second, for ten minutes.
const UNTIL_THERE_IS_ROOM: ConstantBuilder = ConstantBuilder::new().with_max_times(600);

/// Submits a run and says what it compares.
pub async fn start(
    global: &Global,
    session: &Session,
    request: SubmitRequest,
) -> Result<RunStatus> {
    let status = start_quietly(session, request).await?;
    if status.origin == Origin::Submit {
        work_tree::warn_of_edits(global, &status.suite, &status.head_commit).await;
    }
    Ok(status)
}

/// As [`start`], without the warning about uncommitted edits.
pub async fn start_quietly(session: &Session, request: SubmitRequest) -> Result<RunStatus> {
    let suite = request.suite.clone();
    let submit = async || {
        wait::while_fetching(session, &suite, session.runs().submit(request.clone())).await
    };
    let mut is_told = false;
    let tell = |refusal: &Status, _| {
        if !std::mem::replace(&mut is_told, true) {
            eprintln!("waiting, since {}", printable(refusal.message()));
        }
    };
    let is_disk_full = |refusal: &Status| refusal.code() == Code::ResourceExhausted;
    let submitted = submit.retry(UNTIL_THERE_IS_ROOM).when(is_disk_full).notify(tell).await?;
    let status = RunStatus::from_wire(submitted.into_inner());
    let ([base, head], subject) = (status.sides(), printable(&status.head_subject));
    let against = if base.is_empty() { base } else { format!(" against {base}") };
    eprintln!("run {}: {head} ({subject}){against}", status.run);
    Ok(status)
}

/// Refuses a request that the coordinator would judge on other terms than were asked for.
pub async fn check_supported(session: &Session, request: &SubmitRequest) -> Result<()> {
    let flags = [
        ("--waive", !request.waivers.is_empty()),
        ("--fail-on", !request.fail_on.is_empty()),
        ("--rebuild", request.rebuild),
        ("--measure", !request.measure.is_empty()),
        ("--budget", request.budget_ms.is_some()),
        ("--supersede", !request.supersede.is_empty()),
        ("--cancel-on-exit", request.cancel_if_unattended),
        ("--variant", !request.variant.is_empty()),
        ("--base-variant", !request.base_variant.is_empty()),
        ("the check", request.check),
    ];
    let given = Vec::from_iter(flags.iter().filter(|(_, given)| *given).map(|(flag, _)| *flag));
    check_flags_known(session, &request.suite, &given, "submitted").await
}

/// A coordinator of the first release ignores the fields that it does not know. It also lacks the
/// `Mutes` service, which tells it apart. `action` is what the command would have done.
pub async fn check_flags_known(
    session: &Session,
    suite: &str,
    given: &[&str],
    action: &str,
) -> Result<()> {
    if given.is_empty() {
        return Ok(());
    }
    match session.mutes().list_mutes(ListMutesRequest { suite: suite.to_owned() }).await {
        Ok(_) => Ok(()),
        Err(status) if status.code() == Code::Unimplemented => bail!(
            "the coordinator is older than this client, and would ignore {}: upgrade it. Nothing \
             was {action}",
            given.join(", ")
        ),
        Err(status) => Err(status.into()),
    }
}
