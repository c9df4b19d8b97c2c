//! Files as text.

use std::{
    fs::File,
    io::{self, ErrorKind, Read},
    path::Path,
};

/// Reads a file in UTF-8, or in the encoding that its byte-order mark names. Bytes that do not
/// decode become U+FFFD.
pub fn read(path: &Path, limit: u64) -> io::Result<String> {
    read_file(File::open(path)?, limit)
}

/// As [`read`], for a file that is open.
pub fn read_file(file: File, limit: u64) -> io::Result<String> {
    let too_large = || {
        let message = format!("larger than the limit of {} MiB", limit >> 20);
        io::Error::new(ErrorKind::FileTooLarge, message)
    };
    if file.metadata()?.len() > limit {
        return Err(too_large());
    }
    // A pipe has no length.
    let mut bytes = Vec::new();
    if file.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        return Err(too_large());
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

/// Refuses text that [`read`] could not decode, except for a last character that was cut in two.
pub fn check_decoded(text: &str) -> Result<(), String> {
    let whole = text.strip_suffix(char::REPLACEMENT_CHARACTER).unwrap_or(text);
    match whole.find([char::REPLACEMENT_CHARACTER, '\0']) {
        Some(at) => Err(format!("line {} is not UTF-8 text", line_of(text, at))),
        None => Ok(()),
    }
}

/// The line that holds a byte, counting from 1.
pub fn line_of(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
}

/// Whether a line is blank, or a remark that someone put above the data.
pub fn is_remark(line: &str) -> bool {
    let line = line.trim_start();
    line.is_empty() || line.starts_with('#') || line.starts_with("//")
}
