//! Where messages become the model's types, and back. Nothing else converts between them.

use std::collections::{BTreeMap, BTreeSet};

use primfleet_model::{self as model, rule::Tally, tuning};

use crate::{journal, v1};

/// A model type that travels, or is stored, as `W`.
///
/// Reading never fails: a name that this release does not know becomes its enum's default.
pub trait Wire<W>: Sized {
    fn from_wire(wire: W) -> Self;
    fn into_wire(self) -> W;
}

/// Types that are the same on both sides.
macro_rules! same {
    ($($name:ty),+) => {$(
        impl Wire<$name> for $name {
            fn from_wire(wire: $name) -> Self {
                wire
            }

            fn into_wire(self) -> $name {
                self
            }
        }
    )+};
}
same!(bool, u32, u64, f64, String);

/// Enums that travel as their names.
macro_rules! named {
    ($($name:ty),+) => {$(
        impl Wire<String> for $name {
            fn from_wire(wire: String) -> Self {
                wire.parse().unwrap_or_default()
            }

            fn into_wire(self) -> String {
                <&str>::from(self).to_owned()
            }
        }
    )+};
}
named!(
    model::Better,
    model::DeviceState,
    model::FailOn,
    model::FindingState,
    model::NightState,
    model::Origin,
    model::ReferenceReason,
    model::ProblemKind,
    model::RunState,
    model::Verdict,
    tuning::CandidateStatus,
    tuning::Purpose,
    tuning::RowOutcome
);

/// Structs whose fields have the same names on both sides. A field that is left out does not compile.
macro_rules! fields {
    ($($module:ident::$name:ident = $package:ident::$message:ident { $($field:ident),+ })+) => {$(
        impl Wire<$package::$message> for $module::$name {
            fn from_wire(wire: $package::$message) -> Self {
                Self { $($field: Wire::from_wire(wire.$field)),+ }
            }

            fn into_wire(self) -> $package::$message {
                $package::$message { $($field: self.$field.into_wire()),+ }
            }
        }
    )+};
}
fields! {
    model::RunStatus = v1::RunStatus {
        run, suite, base_commit, head_commit, head_subject, origin, state, submitted_unix_ms, archs,
        problems, notes, seconds_left, exit_status, verdicts, device_seconds, base_variant,
        head_variant, purpose,
        absent_archs, report_delay
    }
    model::ArchStatus = v1::ArchStatus {
        arch, state, detail, cases, rounds_done, rounds_planned, build_output, wait_seconds
    }
    model::Problem = v1::RunProblem { kind, arch, message, log, cancelled }
    model::DeviceStatus = v1::DeviceStatus {
        device, agent, hostname, arch, model, partition, driver, toolchain, state, reason, run,
        slurm_job, builds_only
    }
    model::Gate = journal::Gate { waivers, mutes, fail_on, required_archs, left_out_archs }
    model::Waiver = v1::Waiver { cases, up_to, reason, by, commits }
    model::Mute = v1::Mute { suite, cases, until_unix_ms, reason, by }
    model::Metric = journal::Metric { name, better, tolerance }
    model::Rename = journal::Rename { from, to }
    model::Bisection = v1::Bisection {
        bisection, suite, good_commit, bad_commit, commits, budget, runs, notes, exit_status,
        culprits, unbuildable, stopped
    }
    model::Culprit = v1::Culprit {
        commit, subject, first_commit, commits, good_commit, reason, cases, change, author, url,
        merge, run
    }
    model::Night = v1::Night {
        night, suite, head_commit, started_unix_ms, state, runs, rechecks, bisections, unbuildable,
        opened, closed, open, culprits, notes, exit_status, webhook, reference_runs
    }
    model::NightList = v1::NightList { schedules, nights }
    model::Schedule = v1::Schedule { suite, schedule, time_zone, due_unix_ms, last }
    model::Finding = v1::Finding {
        finding, suite, effect, size, seed, night, base_commit, head_commit, good_commit, culprits,
        state, reason, last_run, last_verdict, last_change, opened_unix_ms, closed_unix_ms,
        waived_commits, run, causes, by, good_artifact
    }
    model::Disk = v1::Disk { parts, free_bytes, total_bytes }
    model::DiskPart = v1::DiskPart { part, suite, bytes, limit }
    model::Reference = v1::Reference {
        case, arch, model, partition, commit, reason, night, finding, previous_commit, slowdown,
        variance, summed_to, uncleared, previous_reason, previous_night
    }
    tuning::TuneReport = v1::TuneReport { commit, rows, stages, problems, exit_status }
    tuning::TuneStage = v1::TuneStage { arch, run, purpose, measurements, device_seconds }
    tuning::TunedRow = v1::TunedRow {
        arch, family, types, outcome, reason, config, change, change_low, change_high, rounds,
        inputs, standings
    }
    tuning::Standing = v1::Standing { config, status, message, score_ns, inputs_measured }
}

impl Wire<v1::Effect> for model::Effect {
    fn from_wire(wire: v1::Effect) -> Self {
        let v1::Effect { case, arch, model, partition, verdict, change, metric } = wire;
        let key = model::CaseKey { case, platform: model::Platform { arch, model, partition } };
        model::Effect { key, verdict: Wire::from_wire(verdict), change, metric }
    }

    fn into_wire(self) -> v1::Effect {
        let model::CaseKey { case, platform: model::Platform { arch, model, partition } } =
            self.key;
        let (verdict, change, metric) = (self.verdict.into_wire(), self.change, self.metric);
        v1::Effect { case, arch, model, partition, verdict, change, metric }
    }
}

/// A message's field is optional on the wire even where it is always set.
impl Wire<Option<v1::Effect>> for model::Effect {
    fn from_wire(wire: Option<v1::Effect>) -> Self {
        Wire::from_wire(wire.unwrap_or_default())
    }

    fn into_wire(self) -> Option<v1::Effect> {
        Some(self.into_wire())
    }
}

impl Wire<String> for model::RunId {
    fn from_wire(wire: String) -> Self {
        wire.parse().unwrap_or_default()
    }

    fn into_wire(self) -> String {
        self.to_string()
    }
}

impl Wire<u32> for model::ExitStatus {
    fn from_wire(wire: u32) -> Self {
        model::ExitStatus::from_code(wire)
    }

    fn into_wire(self) -> u32 {
        self.code().into()
    }
}

impl<W, M: Wire<W>> Wire<Option<W>> for Option<M> {
    fn from_wire(wire: Option<W>) -> Self {
        wire.map(M::from_wire)
    }

    fn into_wire(self) -> Option<W> {
        self.map(M::into_wire)
    }
}

impl<W, M: Wire<W>> Wire<Vec<W>> for Vec<M> {
    fn from_wire(wire: Vec<W>) -> Self {
        wire.into_iter().map(M::from_wire).collect()
    }

    fn into_wire(self) -> Vec<W> {
        self.into_iter().map(M::into_wire).collect()
    }
}

impl<K: Wire<String> + Ord, V> Wire<BTreeMap<String, V>> for BTreeMap<K, V> {
    fn from_wire(wire: BTreeMap<String, V>) -> Self {
        wire.into_iter().map(|(key, value)| (K::from_wire(key), value)).collect()
    }

    fn into_wire(self) -> BTreeMap<String, V> {
        self.into_iter().map(|(key, value)| (key.into_wire(), value)).collect()
    }
}

impl v1::CaseResult {
    /// What this result adds to its round. See [`Tally::of`].
    pub fn tally(&self, counts: bool) -> Tally {
        Tally::of(self.status(), model::rule::invocation_time(&self.samples_ns), counts)
    }

    pub fn counter(&self, name: &str) -> Option<f64> {
        model::counter(self.status(), &self.details, name)
    }
}

impl v1::CaseDescription {
    /// Whether both are known to run the same code on the same input.
    pub fn is_same_as(&self, other: &Self) -> bool {
        !self.fingerprint.is_empty()
            && self.fingerprint == other.fingerprint
            && self.has_same_kernels_as(other)
    }

    pub fn has_same_kernels_as(&self, other: &Self) -> bool {
        let [own, theirs] = [self, other]
            .map(|it| BTreeSet::from_iter(it.kernels.iter().map(|kernel| &kernel.digest)));
        own == theirs
    }
}

impl journal::Spec {
    pub fn suite(&self) -> &str {
        self.recipe.as_ref().map_or("", |recipe| &recipe.suite)
    }

    pub fn recipe_of(&self, side: model::Side) -> Option<&v1::Recipe> {
        let own = if side == model::Side::Base { self.base_recipe.as_ref() } else { None };
        own.or(self.recipe.as_ref())
    }

    /// Empty for a side without one.
    pub fn variant(&self, side: model::Side) -> &str {
        self.recipe_of(side).map_or("", |recipe| &recipe.variant)
    }

    /// Whether one binary would do the same on both sides.
    pub fn sides_run_alike(&self) -> bool {
        self.base_recipe.as_ref().zip(self.recipe.as_ref()).is_none_or(|(base, head)| {
            (&base.env, &base.wrapper, &base.args) == (&head.env, &head.wrapper, &head.args)
        })
    }

    /// Whether cases with the same code on both sides get no rounds.
    pub fn skips_same_code(&self) -> bool {
        self.skip_same_code && self.sides_run_alike()
    }

    /// Whether an agent without `knows_variants` would do it wrongly.
    pub fn needs_variants(&self) -> bool {
        let is_new = |it: &v1::Recipe| {
            let texts = [&it.workdir, &it.wrapper, &it.variant];
            texts.iter().any(|text| !text.is_empty())
                || !it.env.is_empty()
                || it.advise
                || ["command", "pytest-benchmark"].contains(&it.harness.as_str())
        };
        self.recipe.iter().chain(&self.base_recipe).any(is_new)
    }

    /// What stands for a commit where builds are compared.
    pub fn source<'a>(&'a self, commit: &'a str) -> &'a str {
        self.sources.get(commit).map_or(commit, String::as_str)
    }

    pub fn gate(&self) -> model::Gate {
        Wire::from_wire(self.gate.clone().unwrap_or_default())
    }

    pub fn metrics(&self) -> Vec<model::Metric> {
        Wire::from_wire(self.metrics.clone())
    }

    /// They were checked when the configuration was read.
    pub fn renames(&self) -> model::Renames {
        let renames: Vec<model::Rename> = Wire::from_wire(self.renames.clone());
        model::Renames::new(&renames).unwrap_or_default()
    }

    /// The part of a run's status that never changes.
    pub fn status(&self, run: model::RunId) -> model::RunStatus {
        model::RunStatus {
            run,
            suite: self.suite().to_owned(),
            base_commit: self.base_commit.clone(),
            head_commit: self.head_commit.clone(),
            head_subject: self.head_subject.clone(),
            base_variant: self.variant(model::Side::Base).to_owned(),
            head_variant: self.variant(model::Side::Head).to_owned(),
            origin: self.origin(),
            purpose: self.purpose.clone(),
            absent_archs: self.absent_archs.clone(),
            submitted_unix_ms: self.submitted_unix_ms,
            notes: self.notes.clone(),
            ..Default::default()
        }
    }
}

impl journal::PlannedCase {
    pub fn policy(&self) -> model::Policy {
        let Self { resolution, smallest_effect, max_rounds, .. } = *self;
        model::Policy { resolution, smallest_effect, max_rounds }
    }
}
