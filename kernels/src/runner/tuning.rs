//! The tuning table: kernel configurations by architecture and type.

use std::{collections::BTreeMap, fs, path::Path};

use anyhow::{Context, Result, ensure};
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
    /// What `--set` gave, by family.
    flags: Named<Config>,
}

impl Tuning {
    /// `kernels/tuning.toml`, as it was when the binary was built.
    pub fn built_in() -> Self {
        let table = toml::from_str(include_str!("../../tuning.toml"));
        Tuning { tables: vec![table.expect("tuning.toml is valid")], flags: Named::new() }
    }

    /// Lays the table in `path` over this one. `all` is every default case.
    pub fn overlay(&mut self, path: &Path, all: &[Case]) -> Result<()> {
        let read = || self.parse(&fs::read_to_string(path)?, all);
        let table = read().with_context(|| format!("cannot use the table {}", path.display()))?;
        self.tables.push(table);
        Ok(())
    }

    fn parse(&self, text: &str, all: &[Case]) -> Result<Table> {
        let (table, examples): (Table, _) = (toml::from_str(text)?, self.examples(all));
        for (family, rows) in table.values().flatten() {
            let example = examples.get(family.as_str());
            let example = example.with_context(|| format!("no family `{family}` has settings"))?;
            for (key, value) in rows.values().flat_map(Config::iter) {
                let like = example.value(key).ok();
                check(
                    key,
                    value,
                    like.with_context(|| format!("`{family}` has no setting `{key}`"))?,
                )?;
            }
        }
        Ok(table)
    }

    /// Applies `KEY=VALUE` to every family that has that setting; one must.
    pub fn set(&mut self, assignment: &str, all: &[Case]) -> Result<()> {
        let (key, text) = assignment.split_once('=').context("a setting is KEY=VALUE")?;
        let (key, text) = (key.trim(), text.trim());
        let value = text.parse().unwrap_or_else(|_| Value::from(text));
        let mut examples = self.examples(all);
        examples.retain(|_, example| example.value(key).is_ok());
        ensure!(!examples.is_empty(), "no family has a setting `{key}`");
        for (family, example) in examples {
            check(key, &value, example.value(key)?)?;
            let flags = self.flags.entry(family.to_owned()).or_default();
            *flags = std::mem::take(flags).with(key, value.clone());
        }
        Ok(())
    }

    /// For each family, a configuration with every setting. The table may leave some to the family's
    /// own rule, but its grid names them all.
    fn examples(&self, all: &[Case]) -> BTreeMap<&'static str, Config> {
        let mut examples = BTreeMap::new();
        // A family's example comes from a case with a grid, if it has one.
        for case in all.iter().filter(|case| case.has_grid()).chain(all) {
            if let Some((family, _)) = case.row {
                let example = || self.config(ANY, case.grid_cases().first().unwrap_or(case));
                examples.entry(family).or_insert_with(example);
            }
        }
        examples
    }

    pub fn config(&self, arch: &str, case: &Case) -> Config {
        let Some((family, types)) = &case.row else { return Config::default() };
        let places = [(ANY, ANY), (ANY, types), (arch, ANY), (arch, types)];
        let rows = self.tables.iter().flat_map(|table| {
            places.iter().filter_map(|&(arch, types)| table.get(arch)?.get(*family)?.get(types))
        });
        let layers = rows.chain(self.flags.get(*family)).chain(&case.candidate);
        let with = |config: Config, (key, value): (&str, &Value)| config.with(key, value.clone());
        layers.flat_map(Config::iter).fold(Config::default(), with)
    }
}

fn check(key: &str, value: &Value, like: &Value) -> Result<()> {
    ensure!(like.same_type(value), "the setting `{key}` takes a value like {like}, not {value}");
    Ok(())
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
        Tuning { tables: vec![toml::from_str(TABLE).unwrap()], flags: Named::new() }
    }

    fn case(types: &str) -> Case {
        Case::new("scan", 0, |_| anyhow::bail!("never prepared")).row("scan", types)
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
    fn a_setting_that_only_the_grid_names_can_be_overridden() {
        let all = [case("i8"), case("i32").grid(|| vec![Config::default().with("threshold", 4)])];
        let mut tuning = tuning();
        tuning.parse("gfx942.scan.i8.threshold = 8", &all).unwrap();
        tuning.set("threshold=9", &all).unwrap();
        assert_eq!(tuning.config("gfx942", &all[0]).number("threshold").unwrap(), 9);
    }

    #[test]
    fn the_built_in_table_names_only_real_settings() {
        let (text, all) = (include_str!("../../tuning.toml"), crate::families::cases());
        Tuning { tables: vec![], ..Tuning::built_in() }.parse(text, &all).unwrap();
    }

    #[test]
    fn misspelt_settings_are_refused() {
        let refusal = |assignment| tuning().set(assignment, &[case("i8")]).unwrap_err().to_string();
        assert!(refusal("bz=1").contains("`bz`"));
        assert!(refusal("bs=many").contains(r#"not "many""#));
        let refusal = |text| tuning().parse(text, &[case("i8")]).unwrap_err().to_string();
        assert!(refusal("a.scam.i8.bs = 1").contains("`scam`"));
        assert!(refusal("a.scan.i8.bz = 1").contains("`bz`"));
    }
}
