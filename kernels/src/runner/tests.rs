//! The runner on a small family of its own, whose kernel can be made to misbehave.

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering::Relaxed},
};

use anyhow::{Result, bail};
use cubecl::{prelude::*, server::Handle};
use primfleet_proto::{CaseResult, Status};
use tempfile::TempDir;

use super::{
    Job, Method, Order, Session, Station, Timer, Tuning, outcome::Failure, plan::Plan,
    verify::Verified,
};
use crate::{
    device::Device,
    family::{Case, Client, Counts, Input, Output, Workload, Wrong, read, upload},
    testing,
};

#[cube(launch)]
fn add_kernel(input: &Array<u32>, output: &mut Array<u32>, addend: u32, #[comptime] shared: usize) {
    let mut staging = SharedMemory::<u32>::new(shared);
    staging[UNIT_POS as usize] = input[ABSOLUTE_POS];
    sync_cube();
    output[ABSOLUTE_POS] = staging[UNIT_POS as usize] + addend;
}

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    None,
    WrongOn(Input),
    /// Only the first launch writes anything.
    WritesOnce,
    Panics,
    HugeBuffer,
    HugeSharedMemory,
}

struct Add {
    fault: Fault,
    addend: u32,
    launches: AtomicU32,
    buffers: [Handle; 2],
}

const ITEMS: u32 = 256;

impl Workload for Add {
    fn launch(&self, client: &Client) -> Result<()> {
        if self.launches.fetch_add(1, Relaxed) > 0 && self.fault == Fault::WritesOnce {
            crate::gpu::memory::copy(client, &client.empty(8192), &client.empty(8192));
            return Ok(());
        }
        assert!(self.fault != Fault::Panics, "a planted panic");
        let shared = if self.fault == Fault::HugeSharedMemory { 1 << 20 } else { 64 };
        // SAFETY: both buffers hold `ITEMS`.
        let [input, output] = self
            .buffers
            .clone()
            .map(|buffer| unsafe { ArrayArg::from_raw_parts(buffer, ITEMS as usize) });
        let (count, dim) = (CubeCount::new_1d(ITEMS / 64), CubeDim::new_1d(64));
        add_kernel::launch(client, count, dim, input, output, self.addend, shared);
        Ok(())
    }

    fn outputs(&self) -> Vec<Output> {
        vec![Output { handle: self.buffers[1].clone(), exact: true }]
    }

    fn check(&self, client: &Client) -> Result<()> {
        if !read::<u32>(client, &self.buffers[1], ITEMS as usize)?.iter().copied().eq(1..=ITEMS) {
            bail!(Wrong("the sums differ".into()));
        }
        Ok(())
    }

    fn counts(&self) -> Counts {
        Counts { items: 256, bytes: 1024, bytes_moved: 2048, ..Counts::default() }
    }
}

/// Adds 1, plus whatever `drift` holds when it is prepared.
fn job(fault: Fault, drift: Arc<AtomicU32>) -> Job {
    let case = Case::new("add", 1024, move |setup| {
        let addend = 1 + drift.load(Relaxed) + u32::from(fault == Fault::WrongOn(setup.input));
        let bytes = if fault == Fault::HugeBuffer { 1 << 40 } else { 4 * ITEMS as usize };
        let buffers = [upload(setup.client, &Vec::from_iter(0..ITEMS)), setup.empty(bytes)];
        Ok(Box::new(Add { fault, addend, launches: 0.into(), buffers }))
    });
    Job::new(case, &Device::software().unwrap(), Some(1024), 42, &Tuning::built_in())
}

fn session(state: &TempDir, method: Method) -> Session {
    let verified = Verified::open(&state.path().join("verified")).unwrap();
    Session::new(Station::plain(testing::client()), &Device::software().unwrap(), verified, method)
        .unwrap()
}

fn run(fault: Fault) -> CaseResult {
    let state = TempDir::new().unwrap();
    let mut session = session(&state, Method::default());
    let result = session.run(0, &job(fault, Arc::default()));
    assert!(session.is_usable());
    assert_eq!(session.run(0, &job(Fault::None, Arc::default())).status(), Status::Ok);
    assert_eq!(result.samples_ns.is_empty(), result.status() != Status::Ok);
    result
}

#[test]
fn a_right_case_is_timed_and_counted() {
    let result = run(Fault::None);
    assert!(result.samples_ns.len() >= 2 && result.samples_ns.iter().all(|&time| time > 0.0));
    assert_eq!((result.items, result.bytes_moved), (Some(256.0), Some(2048.0)));
    assert!(result.copy_bytes_per_second.unwrap() > 0.0);
}

#[test]
fn each_fault_has_its_status_and_spares_the_next_case() {
    for (fault, status, message) in [
        (Fault::WrongOn(Input::Random), Status::Wrong, "on the random input: the sums differ"),
        (Fault::WrongOn(Input::Timed), Status::Wrong, "on the timed input: the sums differ"),
        (Fault::WritesOnce, Status::Wrong, "on the timed input"),
        (Fault::Panics, Status::Failed, "a planted panic"),
        (Fault::HugeBuffer, Status::Unsupported, "too little memory"),
        (Fault::HugeSharedMemory, Status::Unsupported, "bytes of shared memory"),
    ] {
        let result = run(fault);
        assert!(result.status() == status && result.message.contains(message), "{result:?}");
    }
}

#[test]
fn too_little_memory_is_named_when_the_timer_meets_it() {
    let client = testing::client();
    let _huge = client.empty(1 << 40);
    let timer = Timer::new(&client, &Device::software().unwrap(), true);
    let failure = Failure::from(timer.batch(Order::ONE, &|| Ok(())).unwrap_err());
    assert_eq!(failure.status, Status::Unsupported, "{failure}");
}

#[test]
fn later_invocations_compare_a_checksum() {
    let (state, drift) = (TempDir::new().unwrap(), Arc::new(AtomicU32::new(0)));
    let job = job(Fault::None, drift.clone());
    let invoke = |job: &Job, method| session(&state, method).run(0, job);
    let checked = |job: &Job, method| invoke(job, method).details["checked"].clone();
    assert_eq!(checked(&job, Method::default()), "reference");
    assert_eq!(checked(&job, Method::default()), "checksum");
    assert_eq!(checked(&job, Method { always_verify: true, ..Method::default() }), "reference");
    assert_eq!(checked(&Job { seed: 7, ..job.clone() }, Method::default()), "reference");

    drift.store(1, Relaxed);
    let result = invoke(&job, Method::default());
    assert!(result.status() == Status::Wrong && result.message.contains("earlier"), "{result:?}");
}

#[test]
fn planning_finds_each_job_s_kernels() {
    let jobs = [Fault::None, Fault::HugeSharedMemory, Fault::Panics, Fault::None]
        .map(|f| job(f, Arc::default()));
    let properties = testing::client().properties().clone();
    let plan = Plan::new(&Device::software().unwrap(), &properties, &jobs, |_| true).unwrap();
    assert_eq!(plan.jobs.iter().map(Vec::len).collect::<Vec<_>>(), [1, 1, 0, 1]);
    assert!(plan.jobs[0] == plan.jobs[3] && plan.jobs[0] != plan.jobs[1]);
}
