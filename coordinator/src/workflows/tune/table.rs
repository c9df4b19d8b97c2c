//! Writes winners into a tuning table, and leaves the rest of its text as it is.

use std::{fs, io::ErrorKind, path::Path};

use anyhow::{Context, Result, ensure};
use primfleet_analysis::files::Draft;
use primfleet_model::tuning::TunedRow;
use toml::Value;
use toml_edit::{Decor, DocumentMut, Item, Key, Table, TableLike};

/// Makes sure of the table before device time is spent on what goes into it.
pub fn check(path: &Path) -> Result<()> {
    let usable = read(path).and_then(|_| draft(path));
    usable.map(drop).with_context(|| format!("cannot use the table {}", path.display()))
}

/// Replaces the file in one step, or creates it.
pub fn update(path: &Path, rows: &[&TunedRow]) -> Result<()> {
    let write = || {
        let text = rows.iter().try_fold(read(path)?, |text, row| with_row(text, row))?;
        let draft = draft(path)?;
        draft.append(text.as_bytes())?;
        anyhow::Ok(draft.publish()?)
    };
    write().with_context(|| format!("cannot update the table {}", path.display()))
}

fn read(path: &Path) -> Result<String> {
    let text = match fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
        text => text?,
    };
    let archs: toml::Table = toml::from_str(&text)?;
    let mut level: Vec<&Value> = archs.values().collect();
    for _ in ["architectures", "families", "types"] {
        let tables: Option<Vec<_>> = level.iter().map(|value| value.as_table()).collect();
        let tables = tables.context("it has a setting outside any [ARCH.FAMILY.\"TYPES\"]")?;
        level = tables.into_iter().flat_map(toml::Table::values).collect();
    }
    Ok(text)
}

/// An empty file that can take the table's place, past any link.
fn draft(path: &Path) -> Result<Draft> {
    Ok(Draft::new(&fs::canonicalize(path).or_else(|_| std::path::absolute(path))?)?)
}

fn with_row(text: String, row: &TunedRow) -> Result<String> {
    // toml_edit keeps comments and spacing, but neither a byte-order mark nor Windows line ends.
    let (mark, body) = text.split_at(text.len() - text.trim_start_matches('\u{feff}').len());
    let mut document: DocumentMut = body.replace("\r\n", "\n").parse()?;
    // It would take the comments of a file with no settings for its end, and write above them.
    let mut heading = String::new();
    if document.is_empty() && !body.trim().is_empty() {
        heading = format!("{}\n\n", std::mem::take(&mut document).to_string().trim_end());
    }
    let mut settings: &mut dyn TableLike = document.as_table_mut();
    // Types are always in quotes, as in the table that `kernels` is built with.
    let types: Key = Value::from(row.types.as_str()).to_string().parse()?;
    for key in [Key::new(&row.arch), Key::new(&row.family), types] {
        let mut new = Table::new();
        new.set_implicit(true);
        let inner = settings.entry_format(&key).or_insert(Item::Table(new)).as_table_like_mut();
        settings = inner.with_context(|| format!("`{key}` is not a table"))?;
    }
    for (name, literal) in &row.config {
        let not_a_value = || format!("`{literal}` is not a value of `{name}`");
        let mut value: toml_edit::Value = literal.parse().with_context(not_a_value)?;
        ensure!(!value.is_inline_table(), not_a_value());
        match settings.get_mut(name).and_then(Item::as_value_mut) {
            Some(old) => {
                let (before, after) = (old.decor().prefix(), old.decor().suffix());
                let comment = after.filter(|text| text.as_str().is_some_and(|it| it.contains('#')));
                *value.decor_mut() = Decor::default();
                before.into_iter().for_each(|text| value.decor_mut().set_prefix(text.clone()));
                comment.into_iter().for_each(|text| value.decor_mut().set_suffix(text.clone()));
                *old = value;
            }
            None => drop(settings.insert(name, Item::Value(value))),
        }
    }
    let newline = if body.contains("\r\n") { "\r\n" } else { "\n" };
    Ok(format!("{mark}{heading}{document}").replace('\n', newline))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(types: &str, bs: &str) -> TunedRow {
        let config = [("bs", bs), ("ipt", "8")].map(|(k, v)| (k.to_owned(), v.to_owned()));
        let (arch, family) = ("sm_90".into(), "scan".into());
        TunedRow { arch, family, types: types.into(), config: config.into(), ..Default::default() }
    }

    #[test]
    fn only_the_winner_s_settings_change() {
        for (before, after) in [
            ("", "[sm_90.scan.\"i8\"]\nbs = 64\nipt = 8\n"),
            ("# mine", "# mine\n\n[sm_90.scan.\"i8\"]\nbs = 64\nipt = 8\n"),
            (
                "[sm_90.scan.i8] # a\nbs=1 # b\nx = 2 # c\n\n# d\n[sm_90.scan.i16]\nbs = 1\n",
                "[sm_90.scan.i8] # a\nbs=64 # b\nx = 2 # c\nipt = 8\n\n# d\n[sm_90.scan.i16]\nbs = 1\n",
            ),
            (
                "\u{feff}[sm_90.scan.'i8']\r\nipt = 1",
                "\u{feff}[sm_90.scan.'i8']\r\nipt = 8\r\nbs = 64\r\n",
            ),
            ("sm_90.scan.i8 = { bs = 1 }\n", "sm_90.scan.i8 = { bs = 64, ipt = 8 }\n"),
            ("[sm_90.scan]\ni8 = {}\n", "[sm_90.scan]\ni8 = { bs = 64, ipt = 8 }\n"),
        ] {
            assert_eq!(with_row(before.into(), &row("i8", "64")).unwrap(), after);
            assert_eq!(with_row(after.into(), &row("i8", "64")).unwrap(), after);
        }
    }

    #[test]
    fn a_runner_s_text_stays_text() {
        let types = "custom<\"a\",b>].x";
        let table: toml::Table =
            with_row(String::new(), &row(types, "'a'")).unwrap().parse().unwrap();
        assert_eq!(table["sm_90"]["scan"][types]["bs"].as_str(), Some("a"));
        assert!(with_row(String::new(), &row("i8", "1\n[other]")).is_err());
    }

    #[test]
    fn a_row_is_added_to_dotted_keys_and_inline_tables_too() {
        for text in ["sm_90.scan.i8.bs = 1", "sm_90 = { scan = {} }"] {
            let table: toml::Table =
                with_row(text.into(), &row("i8", "64")).unwrap().parse().unwrap();
            let settings = &table["sm_90"]["scan"]["i8"];
            assert_eq!(
                [&settings["bs"], &settings["ipt"]].map(Value::as_integer),
                [Some(64), Some(8)]
            );
        }
    }
}
