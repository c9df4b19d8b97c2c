//! Input sizes as people type them.

/// Why a size was refused.
#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not a size: give a positive number of bytes, such as 4096, 512KiB or 128MiB")]
pub struct SizeError(String);

/// Reads `4096`, `128MiB` or `1.5 GB` as bytes. `MB` is 10^6 and `MiB` is 2^20.
pub fn parse_size(text: &str) -> Result<u64, SizeError> {
    let bytes = parse_size::parse_size(text.trim()).ok();
    bytes.filter(|&bytes| bytes > 0).ok_or_else(|| SizeError(text.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_units_and_refuses_the_rest() {
        for (text, bytes) in
            [("4096", 4096), ("128MiB", 128 << 20), (" 1.5 gib ", 3 << 29), ("2MB", 2_000_000)]
        {
            assert_eq!(parse_size(text).unwrap(), bytes);
        }
        for text in ["", "0", "-1", "big", "1,5GiB", "99999999999GiB"] {
            assert!(parse_size(text).unwrap_err().to_string().contains(text));
        }
    }
}
