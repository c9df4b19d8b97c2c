//! Whether several files can be pooled as invocations of the same cases.

use std::{collections::HashMap, path::Path};

use super::{FormatError, RUN_OPTIONS, ResultFile};

/// Refuses the files of one side, or of one import, if two of them give one id to different cases:
/// those of binaries with one name in different folders, or names that differ in a run option.
/// Each file comes with what to call it.
pub fn check_poolable<'a>(
    files: impl IntoIterator<Item = (&'a Path, &'a ResultFile)>,
) -> Result<(), FormatError> {
    let mut first_seen = HashMap::new();
    for (path, file) in files {
        for row in &file.rows {
            let (case, binary) = (&row.result.case, file.executable.as_str());
            let options = row.result.details.get(RUN_OPTIONS).map_or("none", String::as_str);
            let (other_path, other_binary, other_options) =
                *first_seen.entry((case, &row.device)).or_insert((path, binary, options));
            let difference = if !may_be_same_file(binary, other_binary) {
                format!("from different binaries, `{other_binary}` and `{binary}`")
            } else if options != other_options {
                format!("with different run options, {other_options} and {options}")
            } else {
                continue;
            };
            return Err(FormatError(format!(
                "{} and {} both hold `{case}`, but {difference}: give them to separate commands",
                other_path.display(),
                path.display()
            )));
        }
    }
    Ok(())
}

/// A path is as the binary was started, so `./bench` and `/work/build/bench` may be one file.
fn may_be_same_file(one: &str, other: &str) -> bool {
    let is_name = |part: &&str| !matches!(*part, "" | "." | "..");
    let [one, other] = [one, other].map(|path| path.rsplit(['/', '\\']).filter(is_name));
    one.zip(other).all(|(one, other)| one == other)
}
