//! A suite's `args`, seen as flags.

/// How a tool tells a flag's value from the next flag.
#[derive(Clone, Copy)]
pub enum Syntax {
    /// `--flag=value`.
    Joined,
    /// `--flag value...`, up to the next word that begins with `--`.
    Words,
}

/// `args` without the named flags and their values.
pub fn without(args: &[String], syntax: Syntax, flags: &[&str]) -> Vec<String> {
    let mut dropping = false;
    let kept = args.iter().filter(|arg| {
        if matches!(syntax, Syntax::Joined) || arg.starts_with("--") {
            dropping = flags.contains(&name(arg));
        }
        !dropping
    });
    kept.cloned().collect()
}

pub fn has(args: &[String], flag: &str) -> bool {
    args.iter().any(|arg| name(arg) == flag)
}

/// The number after the last `flag`.
pub fn number(args: &[String], flag: &str) -> Option<f64> {
    args.windows(2).rfind(|pair| pair[0] == flag)?[1].parse().ok()
}

fn name(arg: &str) -> &str {
    arg.split('=').next().unwrap_or_default()
}
