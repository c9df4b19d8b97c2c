//! What the run's report and the history page share: one file that needs nothing else.

use std::io::{self, Write};

use maud::{DOCTYPE, Markup, PreEscaped, html};
use serde::Serialize;
use serde_json::{Serializer, ser::Formatter};

/// The reports' style sheet, on which the coordinator's pages build.
pub const STYLE: &str = include_str!("style.css");
const POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:";

/// A page whose script finds `data` in the constant of that name.
pub fn document(title: &str, body: Markup, data: &impl Serialize, script: &str) -> String {
    let mut page = Vec::new();
    write(&mut page, title, body, data, script).expect("a page's data has only string keys");
    String::from_utf8(page).expect("all of it is text")
}

/// As [`document`], without holding the page.
pub fn write(
    mut to: impl Write,
    title: &str,
    body: Markup,
    data: &impl Serialize,
    script: &str,
) -> io::Result<()> {
    let head = html! {
        head {
            meta charset="utf-8";
            meta name="viewport" content="width=device-width, initial-scale=1";
            meta http-equiv="Content-Security-Policy" content=(POLICY);
            link rel="icon" href="data:,";
            title { (title) }
            style { (PreEscaped(STYLE)) }
        }
    };
    write!(to, r#"{}<html lang="en">{}<body><main>{}</main>"#, DOCTYPE.0, head.0, body.0)?;
    write!(to, r#"<script id="data" type="application/json">"#)?;
    data.serialize(&mut Serializer::with_formatter(&mut to, WithinScript))?;
    write!(to, "</script><script>{}{script}</script></body></html>", include_str!("common.js"))
}

/// Writes JSON with no `<` in it, so that no name can end the element.
struct WithinScript;

impl Formatter for WithinScript {
    fn write_string_fragment<W: Write + ?Sized>(
        &mut self,
        to: &mut W,
        text: &str,
    ) -> io::Result<()> {
        to.write_all(text.replace('<', "\\u003c").as_bytes())
    }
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
