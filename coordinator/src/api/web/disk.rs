//! What the data directory holds.

use axum::{
    extract::State,
    response::{Html, IntoResponse},
};
use maud::html;
use primfleet_model::format::rough_size;

use super::{
    Page, Shared,
    parts::{document, table},
};
use crate::workflows::storage::Storage;

pub async fn page(State(runs): Shared) -> Page {
    let disk = Storage(runs).disk().await?;
    let rows = disk.parts.iter().map(|part| {
        html! {
            tr {
                td { (part.part) } td { (part.suite) } td { (rough_size(part.bytes)) }
                td { @if !part.limit.is_empty() { "at most " (part.limit) } }
            }
        }
    });
    let body = html! {
        header.info { h1 { "Disk" } p.lead { (disk.summary()) } }
        section { (table(&["Part", "Suite", "Size", "Kept"], rows, "")) }
    };
    Ok(Html(document("Disk", false, body)).into_response())
}
