//! Writes winners into a tuning table, and leaves the rest of its text as it is.

use std::{
    fs,
    io::{ErrorKind, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use primfleet_proto::TunedRow;
use tempfile::NamedTempFile;
use toml::{
    Spanned, Value,
    de::{DeTable, DeValue},
};

/// Makes sure of the table before device time is spent on what goes into it.
pub fn check(path: &Path) -> Result<()> {
    let usable = read(path).and_then(|_| draft(path));
    usable.map(drop).with_context(|| format!("cannot use the table {}", path.display()))
}

/// Replaces the file in one step, or creates it.
pub fn update(path: &Path, rows: &[&TunedRow]) -> Result<()> {
    let write = || {
        let text = rows.iter().try_fold(read(path)?, |text, row| with_row(text, row))?;
        let (mut file, target) = draft(path)?;
        file.write_all(text.as_bytes())?;
        file.as_file().sync_all()?;
        file.persist(target)?;
        anyhow::Ok(())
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

/// An empty file that can take the table's place, and that place, past any link.
fn draft(path: &Path) -> Result<(NamedTempFile, PathBuf)> {
    let target = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let mode = fs::metadata(&target).map_or(0o666, |old| old.permissions().mode());
    let file = tempfile::Builder::new()
        .permissions(PermissionsExt::from_mode(mode))
        .tempfile_in(target.parent().context("it is a folder")?)?;
    Ok((file, target))
}

fn with_row(mut text: String, row: &TunedRow) -> Result<String> {
    let newline = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let path = [row.arch.as_str(), &row.family, &row.types];
    let header = format!("[{}.{}.{}]", key(path[0]), key(path[1]), Value::from(path[2]));
    if !text.is_empty() && !text.ends_with('\n') {
        text += newline;
    }
    if find(DeTable::parse(&text)?.get_ref(), &path).is_none() {
        let gap = if text.is_empty() { "" } else { newline };
        text += &format!("{gap}{header}{newline}");
    }
    let unfit = || format!("give {header} a header line of its own");
    for (name, literal) in &row.config {
        let value: Value =
            literal.parse().with_context(|| format!("`{literal}` is not a value of `{name}`"))?;
        ensure!(!value.is_table(), "`{literal}` is not a value of `{name}`");
        let document = DeTable::parse(&text).with_context(unfit)?.into_inner();
        let found = find(&document, &path).with_context(unfit)?;
        let settings = found.get_ref().as_table().with_context(unfit)?;
        let (span, setting) = (found.span(), format!("{} = {value}", key(name)));
        let last = settings.values().map(|value| value.span().end).max();
        let (at, new) = match (find(settings, &[name]), &text[span.start..][..1]) {
            (Some(old), _) => (old.span(), value.to_string()),
            (None, "[") => {
                let end = last.unwrap_or(span.end);
                let next_line = end + text[end..].find('\n').with_context(unfit)? + 1;
                (next_line..next_line, setting + newline)
            }
            (None, "{") => match last {
                Some(end) => (end..end, format!(", {setting}")),
                None => (span, format!("{{ {setting} }}")),
            },
            _ => bail!(unfit()),
        };
        drop(document);
        text.replace_range(at, &new);
    }
    DeTable::parse(&text).with_context(unfit)?;
    Ok(text)
}

fn find<'a, 'i>(table: &'a DeTable<'i>, path: &[&str]) -> Option<&'a Spanned<DeValue<'i>>> {
    let (first, rest) = path.split_first()?;
    let (_, value) = table.iter().find(|(name, _)| name.get_ref() == first)?;
    if rest.is_empty() { Some(value) } else { find(value.get_ref().as_table()?, rest) }
}

fn key(name: &str) -> String {
    let bare = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    if !name.is_empty() && name.bytes().all(bare) {
        name.into()
    } else {
        Value::from(name).to_string()
    }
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
    fn a_row_that_cannot_be_extended_is_named() {
        for text in ["sm_90.scan.i8.bs = 1", "sm_90 = { scan = {} }"] {
            let error = with_row(text.into(), &row("i8", "64")).unwrap_err();
            assert!(error.to_string().contains("[sm_90.scan.\"i8\"]"), "{error}");
        }
    }
}
