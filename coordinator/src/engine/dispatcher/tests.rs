use primfleet_model::DeviceState;

use super::*;
use crate::engine::scheduler::tests::rig::{node, spec};

fn resources(folder: &tempfile::TempDir) -> Resources {
    Resources {
        store: Store::open(&folder.path().join("db")).unwrap(),
        config: Arc::new(Config { suites: Default::default(), slurm: Default::default() }),
        artifacts: Arc::new(Artifacts::open(&folder.path().join("artifacts"), 0).unwrap()),
    }
}

#[tokio::test]
async fn a_lease_that_finds_its_device_gone_is_taken_back_at_once() {
    let folder = tempfile::tempdir().unwrap();
    let dispatcher = Dispatcher::start(Settings { lease_ms: 60_000 }, resources(&folder)).unwrap();
    let states = dispatcher.call(|core| {
        core.scheduler.register(node("a", "gfx942", 1));
        core.transaction().submit(spec("base", "head", &["gfx942"]))?;
        let (receiver, mut offers) = (core.wait_for_work("a".into(), "a.0".into()), Vec::new());
        core.offer_work(true, &mut offers)?;
        let leased = core.scheduler.device_statuses().remove(0).state;
        drop(receiver);
        offers.into_iter().for_each(|offer| core.deliver(offer));
        Ok([leased, core.scheduler.device_statuses().remove(0).state])
    });
    assert_eq!(states.await.unwrap(), [DeviceState::Building, DeviceState::Idle]);
}

#[tokio::test]
async fn a_full_database_refuses_clearly_and_forgets_only_what_it_refused() {
    let folder = tempfile::tempdir().unwrap();
    let dispatcher = Dispatcher::start(Settings { lease_ms: 60_000 }, resources(&folder)).unwrap();
    let large = "x".repeat(100_000);
    let agent = |name: &str| primfleet_proto::RegisterRequest {
        agent: name.into(),
        toolchain: large.clone(),
        ..Default::default()
    };
    let register = |request| dispatcher.call(move |core| Ok(core.scheduler.register(request)));
    let knows = |name: &'static str| {
        dispatcher.call(move |core| Ok(core.scheduler.heartbeat(name, &[]).is_ok()))
    };

    register(agent("early")).await.unwrap();
    dispatcher.call(|core| core.store().limit_pages(1)).await.unwrap();
    let refusal = register(agent("late")).await.unwrap_err().to_string();
    assert!(refusal.contains("disk is full"), "{refusal}");
    assert!(knows("early").await.unwrap() && !knows("late").await.unwrap());

    dispatcher.call(|core| core.store().limit_pages(1 << 20)).await.unwrap();
    register(agent("late")).await.unwrap();
    assert!(knows("late").await.unwrap());
}
