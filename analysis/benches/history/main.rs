//! How well steps are found, and how history scales.
//!
//! `cargo bench -p primfleet-analysis --bench history -- [steps | scale [NIGHTS [CASES]]]`

mod scale;
mod steps;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/support/synthetic.rs"]
mod synthetic;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> Result<()> {
    let arguments: Vec<String> =
        std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] => steps::run().and_then(|()| scale::run(365, 4524)),
        ["steps"] => steps::run(),
        ["scale"] => scale::run(365, 4524),
        ["scale", nights] => scale::run(nights.parse()?, 4524),
        ["scale", nights, cases] => scale::run(nights.parse()?, cases.parse()?),
        ["read", root, nights] => scale::read(root.as_ref(), nights.parse()?),
        _ => Err("expected `steps` or `scale [NIGHTS [CASES]]`".into()),
    }
}
