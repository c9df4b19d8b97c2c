//! The read-only web page, the runs' files and the metrics.

mod culprit;
mod disk;
mod morning;
mod overview;
mod parts;
mod run;
mod suite;

use std::io;

use axum::{
    Router,
    body::Body,
    extract::{Path, State},
    http::{HeaderName, HeaderValue, StatusCode, header},
    middleware::map_response,
    response::{Html, IntoResponse, Response},
    routing::get,
};
use maud::html;
use primfleet_analysis::files::RUN_FILES;
use tokio_util::io::ReaderStream;

use super::metrics::{self, Counters};
use crate::{
    engine::{Runs, run_id},
    error::RequestError,
};

/// The coordinator's own pages run only `live.js`.
const PAGE_POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; \
    script-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'self'; frame-ancestors 'none'";
/// A report is one file, with its script inside, and loads nothing.
const REPORT_POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; \
    script-src 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'";
const HEADERS: [(&str, &str); 5] = [
    ("content-security-policy", PAGE_POLICY),
    ("x-content-type-options", "nosniff"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-store"),
];

type Shared = State<Runs>;
type Page = Result<Response, Failed>;

pub fn pages(runs: Runs, counters: Counters) -> Router {
    let scrape = async |State(runs): Shared| -> Page {
        let text = metrics::scrape(&runs, counters).await?;
        Ok(([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], text).into_response())
    };
    Router::new()
        .route("/", get(overview::page))
        .route("/runs/{run}", get(run::page))
        .route("/runs/{run}/{file}", get(file))
        .route("/suites/{suite}", get(suite::page))
        .route("/suites/{suite}/history", get(suite::history))
        .route("/suites/{suite}/culprits/{culprit}", get(culprit::page))
        .route("/suites/{suite}/review", get(suite::review))
        .route("/disk", get(disk::page))
        .route("/nights/{night}", get(morning::night_page))
        .route(
            "/live.js",
            get(async || ([(header::CONTENT_TYPE, "text/javascript")], include_str!("live.js"))),
        )
        .route("/metrics", get(scrape))
        .fallback(async || Failed::from(RequestError::NotFound("there is no such page".into())))
        .layer(map_response(add_headers))
        .with_state(runs)
}

async fn add_headers(mut response: Response) -> Response {
    for (name, value) in HEADERS {
        let entry = response.headers_mut().entry(HeaderName::from_static(name));
        entry.or_insert(HeaderValue::from_static(value));
    }
    response
}

async fn file(State(runs): Shared, Path((run, name)): Path<(String, String)>) -> Page {
    let absent =
        || RequestError::NotFound("the run has no such file, or it has been pruned".into());
    let name = RUN_FILES.into_iter().find(|known| *known == name).ok_or_else(absent)?;
    let folder = runs.folder(run_id(&run)?).await?;
    let file = match tokio::fs::File::open(folder.join(name)).await {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Err(absent().into()),
        file => file?,
    };
    let (kind, policy) = match name.rsplit('.').next() {
        Some("html") => ("text/html; charset=utf-8", REPORT_POLICY),
        Some("parquet") => ("application/vnd.apache.parquet", PAGE_POLICY),
        _ => ("text/plain; charset=utf-8", PAGE_POLICY),
    };
    let headers = [(header::CONTENT_TYPE, kind), (header::CONTENT_SECURITY_POLICY, policy)];
    Ok((headers, Body::from_stream(ReaderStream::new(file))).into_response())
}

/// Any error, as a page.
struct Failed(anyhow::Error);

impl<E: Into<anyhow::Error>> From<E> for Failed {
    fn from(error: E) -> Failed {
        Failed(error.into())
    }
}

impl IntoResponse for Failed {
    fn into_response(self) -> Response {
        let status = match self.0.downcast_ref() {
            Some(RequestError::BadInput(_)) => StatusCode::BAD_REQUEST,
            Some(RequestError::NotFound(_)) => StatusCode::NOT_FOUND,
            Some(RequestError::NotNow(_) | RequestError::NoReport(_)) => StatusCode::CONFLICT,
            None => {
                tracing::error!("{:#}", self.0);
                StatusCode::INTERNAL_SERVER_ERROR
            }
        };
        let title = status.canonical_reason().unwrap_or_default();
        let body = html! { header.unknown { h1 { (title) } p { (format!("{:#}", self.0)) } } };
        (status, Html(parts::document(title, false, body))).into_response()
    }
}
