//! The tuning table: kernel configurations by architecture and type.

use std::{collections::BTreeMap, fs, path::Path};

use anyhow::{Context, Result, bail, ensure};
use toml::Value;

use crate::family::{Case, Config};

const ANY: &str = "default";

type Named<T> = BTreeMap<String, T>;
/// Architecture, family, types.
type Table = Named<Named<Named<Config>>>;

#[derive(Debug, Clone)]
pub struct Tuning {
    /// Later tables override earlier ones.
    tables: Vec<Table>,
    settings: Config,
}

impl Tuning {
    /// `kernels/tuning.toml`, as it was when the binary was built.
    pub fn built_in() -> Self {
        let table = toml::from_str(include_str!("../../tuning.toml"));
        Tuning { tables: vec![table.expect("tuning.toml is valid")], settings: Config::default() }
    }

    /// Lays the table in `path` over this one.
    pub fn overlay(&mut self, path: &Path) -> Result<()> {
        let read = || self.parse(&fs::read_to_string(path)?);
        let table = read().with_context(|| format!("cannot use the table {}", path.display()))?;
        self.tables.push(table);
        Ok(())
    }

    fn parse(&self, text: &str) -> Result<Table> {
        let table: Table = toml::from_str(text)?;
        for (family, rows) in table.values().flatten() {
            let known = self.tables[0].get(ANY).and_then(|families| families.get(family));
            let known = known.with_context(|| format!("no family `{family}` has settings"))?;
            for (key, _) in rows.values().flat_map(Config::iter) {
                let exists = known.values().any(|row| row.value(key).is_ok());
                ensure!(exists, "`{family}` has no setting `{key}`");
            }
        }
        Ok(table)
    }

    /// Applies `KEY=VALUE` to every case that has that setting; one of `cases` must.
    pub fn set(&mut self, assignment: &str, cases: &[Case]) -> Result<()> {
        let (key, text) = assignment.split_once('=').context("a setting is KEY=VALUE")?;
        let (key, text) = (key.trim(), text.trim());
        let value = text.parse().unwrap_or_else(|_| Value::from(text));
        let Some(config) =
            cases.iter().map(|case| self.config(ANY, case)).find(|row| row.value(key).is_ok())
        else {
            bail!("none of the chosen cases has a setting `{key}`");
        };
        let old = config.value(key)?;
        ensure!(old.same_type(&value), "the setting `{key}` takes a value like {old}, not {text}");
        self.settings = std::mem::take(&mut self.settings).with(key, value);
        Ok(())
    }

    pub fn config(&self, arch: &str, case: &Case) -> Config {
        let Some((family, types)) = &case.row else { return Config::default() };
        let places = [(ANY, ANY), (ANY, types), (arch, ANY), (arch, types)];
        let rows = self.tables.iter().flat_map(|table| {
            places.iter().filter_map(|&(arch, types)| table.get(arch)?.get(*family)?.get(types))
        });
        let with = |config: Config, (key, value): (&str, &Value)| config.with(key, value.clone());
        let table = rows.flat_map(Config::iter).fold(Config::default(), with);
        let settings = self.settings.iter().filter(|(key, _)| table.value(key).is_ok());
        settings.chain(case.candidate.iter().flat_map(Config::iter)).fold(table.clone(), with)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TABLE: &str = r#"
        default.scan.default = { bs = 1, ipt = 1, method = "a" }
        default.scan.i8 = { bs = 2, ipt = 2 }
        gfx942.scan.default = { bs = 3 }
        gfx942.scan."custom<f32,f32>" = { bs = 4 }
    "#;

    fn tuning() -> Tuning {
        Tuning { tables: vec![toml::from_str(TABLE).unwrap()], settings: Config::default() }
    }

    fn case(types: &str) -> Case {
        Case::new("scan", 0, |_| bail!("never prepared")).row("scan", types)
    }

    fn shape(tuning: &Tuning, arch: &str, case: &Case) -> (u32, u32) {
        let config = tuning.config(arch, case);
        (config.number("bs").unwrap(), config.number("ipt").unwrap())
    }

    #[test]
    fn each_setting_comes_from_the_most_particular_row() {
        assert_eq!(shape(&tuning(), "sm_90", &case("i32")), (1, 1));
        assert_eq!(shape(&tuning(), "sm_90", &case("i8")), (2, 2));
        assert_eq!(shape(&tuning(), "gfx942", &case("i8")), (3, 2));
        assert_eq!(shape(&tuning(), "gfx942", &case("custom<f32,f32>")), (4, 1));
    }

    #[test]
    fn a_flag_beats_the_table_and_a_grid_case_beats_both() {
        let (mut tuning, case) = (tuning(), case("i8"));
        for assignment in ["bs = 64", "ipt=5", "method=b"] {
            tuning.set(assignment, std::slice::from_ref(&case)).unwrap();
        }
        assert_eq!(shape(&tuning, "gfx942", &case), (64, 5));
        assert_eq!(tuning.config("gfx942", &case).text("method").unwrap(), "b");
        let grid = case.grid(|| vec![Config::default().with("bs", 128)]).grid_cases();
        assert_eq!(shape(&tuning, "gfx942", &grid[0]), (128, 5));
    }

    #[test]
    fn misspelt_settings_are_refused() {
        let refusal = |assignment| tuning().set(assignment, &[case("i8")]).unwrap_err().to_string();
        assert!(refusal("bz=1").contains("`bz`"));
        assert!(refusal("bs=many").contains("not many"));
        let refusal = |text| tuning().parse(text).unwrap_err().to_string();
        assert!(refusal("a.scam.i8.bs = 1").contains("`scam`"));
        assert!(refusal("a.scan.i8.bz = 1").contains("`bz`"));
    }
}
