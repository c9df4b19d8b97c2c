//! What the run's report and the history page share: one file that needs nothing else.

use maud::{DOCTYPE, Markup, PreEscaped, html};
use serde::Serialize;

/// The reports' style sheet, on which the coordinator's pages build.
pub const STYLE: &str = include_str!("style.css");
const POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:";

/// A page whose script finds `data` in the constant of that name.
pub fn document(title: &str, body: Markup, data: &impl Serialize, script: &str) -> String {
    let data = serde_json::to_string(data).expect("a page's data has only string keys");
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                link rel="icon" href="data:,";
                title { (title) }
                style { (PreEscaped(STYLE)) }
            }
            body {
                main { (body) }
                // With no `<` in it, no name can end the element.
                script #data type="application/json" { (PreEscaped(data.replace('<', "\\u003c"))) }
                script { (PreEscaped(include_str!("common.js"))) (PreEscaped(script)) }
            }
        }
    };
    page.into_string()
}

/// Five significant digits, which is all that a page shows.
pub fn rounded(value: f64) -> f64 {
    if !value.is_normal() {
        return value;
    }
    let exponent = 4 - value.abs().log10().floor() as i32;
    let scale = 10f64.powi(exponent.abs());
    if exponent < 0 { (value / scale).round() * scale } else { (value * scale).round() / scale }
}
