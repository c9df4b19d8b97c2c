//! Figures and users' text, as people read them.

/// A change with its sign: `+2.1%`.
pub(crate) fn percent(change: f64) -> String {
    // Adding zero turns a negative zero into a positive one.
    format!("{:+.1}%", (change * 1000.0).round() / 10.0 + 0.0)
}

/// A threshold: `2%`, `0.25%`.
pub(crate) fn threshold(part: f64) -> String {
    format!("{}%", (part * 1e6).round() / 1e4)
}

/// A time with at least three digits: `12.3 us`.
pub(crate) fn duration(ns: f64) -> String {
    let units = [(1e9, "s"), (1e6, "ms"), (1e3, "us")];
    let (size, unit) =
        units.into_iter().find(|(size, _)| ns >= size * 0.9995).unwrap_or((1.0, "ns"));
    let value = ns / size;
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    format!("{value:.decimals$} {unit}")
}

/// `1 round`, `2 rounds`.
pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Text on one line, without the control characters that would steer a terminal.
pub(crate) fn one_line(text: &str) -> String {
    text.trim().replace(char::is_control, " ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_are_rounded_before_their_sign_and_unit_are_chosen() {
        assert_eq!([0.0214, -0.0001, -0.5].map(percent), ["+2.1%", "+0.0%", "-50.0%"]);
        assert_eq!([0.02, 0.0025, 0.07].map(threshold), ["2%", "0.25%", "7%"]);
        assert_eq!(
            [1.8, 12_340.0, 999_960.0, 2e11].map(duration),
            ["1.80 ns", "12.3 us", "1.00 ms", "200 s"]
        );
    }
}
