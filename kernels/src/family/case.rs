//! A case's identity, and how to prepare it.

use std::{collections::BTreeMap, fmt::Display, sync::Arc};

use anyhow::Result;
use primfleet_proto::{Candidate, ListedCase};

use super::{Config, Setup, Workload};

type Prepare = dyn Fn(&Setup) -> Result<Box<dyn Workload>> + Send + Sync;
type Grid = dyn Fn() -> Vec<Config> + Send + Sync;

/// One benchmark with fixed parameters. Making one needs no device.
#[derive(Clone)]
pub struct Case {
    pub(crate) family: &'static str,
    pub(crate) default_size: u64,
    pub(crate) tuned_type: bool,
    /// The family and types under which the tuning table holds this case's configuration.
    pub(crate) row: Option<(&'static str, String)>,
    /// The configuration that a grid case runs in place of the table's.
    pub(crate) candidate: Option<Config>,
    parameters: BTreeMap<&'static str, String>,
    cfg: BTreeMap<&'static str, String>,
    cost: f64,
    grid: Option<Arc<Grid>>,
    prepare: Arc<Prepare>,
}

impl Case {
    /// A case of `family` whose input is `default_size` bytes unless `--size` says otherwise.
    ///
    /// To find its kernels, the runner also calls `prepare` and [`Workload::launch`] at a small
    /// size on a device that runs nothing. So which kernels they launch should depend neither on
    /// the size nor on anything read from the device; others are still compiled, but serially.
    pub fn new(
        family: &'static str,
        default_size: u64,
        prepare: impl Fn(&Setup) -> Result<Box<dyn Workload>> + Send + Sync + 'static,
    ) -> Self {
        Case {
            family,
            default_size,
            tuned_type: true,
            row: None,
            candidate: None,
            parameters: BTreeMap::new(),
            cfg: BTreeMap::new(),
            cost: 1.0,
            grid: None,
            prepare: Arc::new(prepare),
        }
    }

    /// Adds `key: value` to the id, in which keys are sorted.
    pub fn parameter(mut self, key: &'static str, value: impl Display) -> Self {
        self.parameters.insert(key, value.to_string());
        self
    }

    /// Adds `key: value` to the id's `cfg: { ... }`.
    pub fn cfg(mut self, key: &'static str, value: impl Display) -> Self {
        self.cfg.insert(key, value.to_string());
        self
    }

    /// Whether `--tuned-only` keeps the case; it does by default.
    pub fn tuned_type(mut self, tuned: bool) -> Self {
        self.tuned_type = tuned;
        self
    }

    /// A guess at the time of one launch, in copies of the input; 1 by default.
    pub fn cost(mut self, copies: f64) -> Self {
        self.cost = copies;
        self
    }

    /// Takes [`Setup::config`] from the rows `[ARCH.family."types"]` of the tuning table.
    pub fn row(mut self, family: &'static str, types: impl Into<String>) -> Self {
        self.row = Some((family, types.into()));
        self
    }

    /// The configurations that compete for the case's [`row`](Self::row).
    pub fn grid(mut self, grid: impl Fn() -> Vec<Config> + Send + Sync + 'static) -> Self {
        self.grid = Some(Arc::new(grid));
        self
    }

    /// `family/name`, with the name spelt as primbench spells it.
    pub fn id(&self) -> String {
        fn pairs<'a>(map: impl IntoIterator<Item = (&'a str, String)>) -> String {
            let sorted: BTreeMap<_, _> = map.into_iter().collect();
            let pairs: Vec<_> =
                sorted.iter().map(|(key, value)| format!("{key}: {value}")).collect();
            pairs.join(", ")
        }
        let cfg = pairs(self.nested());
        let cfg = (!cfg.is_empty()).then(|| ("cfg", format!("{{ {cfg} }}")));
        let parameters = self.parameters.iter().map(|(key, value)| (*key, value.clone()));
        format!("{}/{}", self.family, pairs(parameters.chain(cfg)))
    }

    /// The parameters inside `cfg`.
    fn nested(&self) -> impl Iterator<Item = (&str, String)> {
        let own = self.cfg.iter().map(|(key, value)| (*key, value.clone()));
        own.chain(self.candidate.iter().flat_map(Config::spelt))
    }

    pub(crate) fn has_grid(&self) -> bool {
        self.grid.is_some()
    }

    /// This case under each configuration of its grid.
    pub fn grid_cases(&self) -> Vec<Case> {
        let configs = self.grid.iter().flat_map(|grid| grid());
        configs.map(|config| Case { candidate: Some(config), grid: None, ..self.clone() }).collect()
    }

    pub fn prepare(&self, setup: &Setup) -> Result<Box<dyn Workload>> {
        (self.prepare)(setup)
    }

    /// The case's line of `list --json`.
    pub fn listed(&self) -> ListedCase {
        /// What an invocation spends on any case, in the unit of `cost`.
        const OVERHEAD: f64 = 10.0;
        let candidate =
            self.candidate.as_ref().zip(self.row.as_ref()).map(|(config, row)| Candidate {
                default_case: Case { candidate: None, ..self.clone() }.id(),
                family: row.0.to_owned(),
                types: row.1.clone(),
                config: config.literals(),
            });
        let parameters = self.parameters.iter().map(|(key, value)| (*key, value.clone()));
        ListedCase {
            case: self.id(),
            parameters: parameters.chain(self.nested()).map(|(k, v)| (k.to_owned(), v)).collect(),
            cost: (OVERHEAD + self.cost) / (OVERHEAD + 1.0),
            candidate,
            describable: true,
            ..Default::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{env, fs, path::PathBuf};

    #[test]
    #[ignore = "needs the shared data"]
    fn ids_and_default_sizes_are_rocprim_s() {
        let beside = || PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../../shared");
        let shared = env::var_os("PRIMFLEET_SHARED").map_or_else(beside, PathBuf::from);
        let table = fs::read_to_string(shared.join("data/cases.tsv")).unwrap();
        let cases = crate::families::cases();
        assert_eq!(cases.len(), table.lines().count() - 1);
        for (case, line) in cases.iter().zip(table.lines().skip(1)) {
            assert_eq!(format!("{}\t{}", case.id(), case.default_size), line);
        }
    }
}
